"""HTML and XHTML to blocks."""

import html
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

import regex
from selectolax.lexbor import LexborHTMLParser, LexborNode

from fast_tts.errors import InputError
from fast_tts.text.documents.elements import NOT_TEXT, Attributes, ElementRules
from fast_tts.text.documents.model import NEVER_SPOKEN, NEW_SPEAKER, NOTES, Block, add_paragraph
from fast_tts.text.items import Boundary, Item, split_tags
from fast_tts.text.markdown import BLOCK_TAGS, FORMULA, boundary_of
from fast_tts.text.normalize import SCENE_BREAK
from fast_tts.text.spoken import CITATION, SpokenText, join_lines
from fast_tts.text.tex import tex_to_text

DEEPEST = 1000  # The parser's time grows with the square of the depth.
_BLOCKS = BLOCK_TAGS | {"address", "dialog", "fieldset", "form", "hgroup", "legend", "menu", "nav"}
_VOID = "area|base|br|col|embed|hr|img|input|link|meta|param|source|track|wbr"
_TAG = regex.compile(rf"(?i)<(/)?(?!(?:{_VOID}|li|dd|dt|td|th|tr|option|rt|rp)\b)([a-z][\w:-]*+)")
_SELF_CLOSING = regex.compile(rf"(?i)<(?!(?:{_VOID})\b)([a-z][\w:-]*+)((?:\s[^<>]*?[\"'\s])?)\s?/>")
_CDATA = regex.compile(r"(?s)<!\[CDATA\[((?:(?!<!\[CDATA\[).)*?)\]\]>")
_BLANK_LINE = regex.compile(r"\n[^\S\n]*\n")
_IN_TEXT = regex.compile(rf"(?P<citation>{CITATION.pattern})|(?=\\|\$\$)(?:{FORMULA.pattern})")
_NOTE_LINK = regex.compile(r"\[\w{1,4}\]|\(?\d{1,3}\)?|[*†‡§¶↩↑]\W?")
_DITTO = regex.compile(r"\s*(?:[\"”„〃]\s*)+")
_MATH_LAYOUTS = {
    "mfrac": r"\frac{{{}}}{{{}}}",
    "msup": "{}^{{{}}}",
    "msub": "{}_{{{}}}",
    "msubsup": "{}_{{{}}}^{{{}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
}


class _Context(NamedTuple):
    """What a node inherits from the elements around it."""

    left_out: str = ""
    heading_level: int = 0
    in_link: bool = False
    in_pre: bool = False
    in_code: bool = False


def parse_html(text: str, name: str) -> LexborHTMLParser:
    """An HTML parser knows no CDATA sections and no `<title/>`, so they are rewritten first."""
    text = _SELF_CLOSING.sub(r"<\1\2></\1>", _CDATA.sub(lambda cdata: html.escape(cdata[1], False), text))
    stack, counts = list[str](), Counter[str]()
    for match in _TAG.finditer(text):
        tag = match[2].lower()
        while counts[tag] and (match[1] or tag in ("p", "a")):
            counts[closed := stack.pop()] -= 1
            if closed == tag:
                break
        if not match[1]:
            stack.append(tag)
            counts[tag] += 1
            if len(stack) > DEEPEST:
                raise InputError(f"{name} has elements nested over {DEEPEST} deep")
    return LexborHTMLParser(text)


def read_element(source: str, spoken: SpokenText, read_text: Callable[[str], None]) -> None:
    """Add an element that stands in Markdown. `read_text` reads the Markdown inside it."""
    _ElementReader(LexborHTMLParser(f"<body>{source}"), spoken, read_text)


class HtmlReader:
    """Reads one file into `blocks`. It does not recurse, because pages can be deeply nested."""

    def __init__(
        self,
        tree: LexborHTMLParser,
        raw: bool,
        css: str = "",
        is_web_page: bool = False,
        spoken: SpokenText | None = None,
    ) -> None:
        self.blocks: list[Block] = []
        self.anchors: dict[str, int] = {}  # For each id, the index of its block.
        self.articles: list[tuple[int, int]] = []  # The blocks of each element that may be the main text.
        self._raw, self._spoken = raw, spoken or SpokenText()
        self._context, self._letters, self._linked = _Context(), 0, 0  # Of the block that is being read.
        self._next_numbers: list[int | None] = []  # One for each open list.
        css += "".join(style.text() for style in tree.css("style") if not style.attributes.get("media"))
        tree.strip_tags(["script", "style", "template"])
        if tree.body:
            self._rules = ElementRules(tree.body, css, is_web_page)
            self._walk(tree.body)

    def _walk(self, body: LexborNode) -> None:
        # An entry with a start index is the end of its element.
        stack: list[tuple[LexborNode, _Context, int | None]] = [(body, _Context(), None)]
        while stack:
            node, context, start = stack.pop()
            tag = node.tag or "-"
            if start is not None:
                self._leave(node, tag, context, start)
            elif tag == "-text":
                self._add_text(node.text_content or "", context)
            elif tag[0].isalpha() and tag not in NOT_TEXT and (inner := self._enter(node, tag, context)):
                stack.append((node, context, len(self.blocks)))
                stack += ((child, inner, None) for child in reversed(list(node.iter(include_text=True))))

    def _enter(self, node: LexborNode, tag: str, context: _Context) -> _Context | None:
        """The context of the element's children, or None if they have been dealt with."""
        attributes, is_block = node.attributes, self._is_block(node, tag)
        reason = self._rules.reason(node, tag, attributes)
        inner = _Context(
            reason if reason in NEVER_SPOKEN else context.left_out or reason,
            (is_block and boundary_of(tag).level) or context.heading_level,
            context.in_link or (tag == "a" and "href" in attributes),
            context.in_pre or tag == "pre",
            context.in_code or tag == "code",
        )
        if is_block:
            self._end_block(inner)
        if anchor := attributes.get("id") or (tag == "a" and attributes.get("name")):
            self.anchors.setdefault(anchor, len(self.blocks))
        if (reason and not self._keeps(is_block)) or self._is_note_link(node, tag, attributes):
            if text := join_lines(node.text(separator=" ")).strip():
                self._spoken.skip(inner.left_out or NOTES, text)
            self._spoken.drop("markup")
            return None
        return None if self._read_element(node, tag, attributes, inner) else inner

    def _keeps(self, is_block: bool) -> bool:
        """Whether an element that is left out keeps its structure, for `read_all`."""
        return is_block

    def _read_element(self, node: LexborNode, tag: str, attributes: Attributes, context: _Context) -> bool:
        """Returns whether its content has been read too."""
        spoken = self._spoken
        spoken.drop("cell" if tag in ("td", "th") else "content" if tag == "img" else "markup")
        if tag == "td" and node.first_child == node.last_child and _DITTO.fullmatch(node.text(deep=False)):
            return True
        if tag == "br":
            if spoken.tail.endswith("\n") and not context.heading_level:
                self._end_block(context)
            else:
                spoken.add_exactly("\n")
        elif tag == "hr":
            self.blocks.append(Block("", "break", left_out=context.left_out))
        elif tag in ("ol", "ul"):
            start = (attributes.get("start") or "")[:9]
            self._next_numbers.append(None if tag == "ul" else int(start) if start.isdecimal() else 1)
        elif tag == "li" and self._next_numbers and (number := self._next_numbers[-1]) is not None:
            spoken.label, self._next_numbers[-1] = str(number), number + 1
        elif tag == "img" and regex.search(r"\b(?:math|(?:la)?tex)\b", attributes.get("class") or ""):
            spoken.add_exactly(tex_to_text(attributes.get("alt") or ""))
        elif tag in ("math", "m:math", "mml:math"):
            spoken.add_exactly(tex_to_text(attributes.get("alttext") or _math_as_tex(node)))
            spoken.drop("markup")
            return True
        elif tag == "sup" and (len(text := join_lines(node.text())) < 30 or text[0] == "["):
            has_link = context.in_link or node.css_first("a[href]") is not None
            following = (node.next and node.next.text()) or ""
            if not spoken.add_superscript(text, has_link, following[:1] in ("/", "⁄")):
                spoken.skip(context.left_out or NOTES, text)
            return True
        return False

    def _is_note_link(self, node: LexborNode, tag: str, attributes: Attributes) -> bool:
        if tag != "a" or "#" not in (attributes.get("href") or ""):
            return False
        text = node.text().strip()
        return bool(_NOTE_LINK.fullmatch(text) and (text[0] in "[¶↩↑" or self._spoken.tail[-1:].strip()))

    def _leave(self, node: LexborNode, tag: str, outer: _Context, start: int) -> None:
        self._spoken.drop("markup")
        if self._is_block(node, tag):
            self._end_block(outer)
            attributes = node.attributes
            if (
                tag in ("article", "main")
                or attributes.get("role") == "main"
                or attributes.get("itemprop") == "articleBody"
            ):
                self.articles.append((start, len(self.blocks)))
        if tag in ("ol", "ul"):
            self._next_numbers.pop()
        elif tag == "li":
            self._spoken.label = ""

    def _add_text(self, text: str, context: _Context) -> None:
        for index, part in enumerate(_BLANK_LINE.split(text) if context.in_pre else [text]):
            if index:
                self._end_block(context)
            part = join_lines(part)
            if part == " " and self._spoken.tail[-1:] in ("", " ", "\n"):
                continue
            letters = sum(map(str.isalnum, part))
            self._letters += letters
            self._linked += letters * context.in_link
            for item in [part] if context.in_code or context.left_out else split_tags(part):
                if isinstance(item, str):
                    self._read_text(item)
                else:
                    self._spoken.emit(item)

    def _read_text(self, text: str) -> None:
        spoken, done = self._spoken, 0
        for match in () if self._raw else _IN_TEXT.finditer(text):
            spoken.add(text[done : match.start()])
            if match["citation"]:
                spoken.add_citation(match[0])
            else:
                spoken.add_formula(match["tex"])
            done = match.end()
        (spoken.add_exactly if self._raw else spoken.add)(text[done:])

    def _end_block(self, following: _Context) -> None:
        self._spoken.emit(Boundary())
        start, context = len(self.blocks), self._context
        for items in _by_speaker(self._spoken.take()[:-1]):
            add_paragraph(self.blocks, items, context.heading_level, context.left_out)
        for block in self.blocks[start:]:
            if block.left_out == context.left_out and SCENE_BREAK.fullmatch(block.text):
                block.text, block.kind = "", "break"
            elif block.left_out == context.left_out:
                block.is_link = self._linked > 0.75 * self._letters
        self._context, self._letters, self._linked = following, 0, 0

    def _is_block(self, node: LexborNode, tag: str) -> bool:
        """A cell's only paragraph continues its row."""
        if tag == "p" and (cell := node.parent) and cell.tag in ("td", "th"):
            return any(sibling and sibling.tag != "-text" for sibling in _neighbours(node))
        if tag.count("-") and tag[0] != "-":  # A custom element.
            return node.css_first("p, div, li") is not None
        return tag in _BLOCKS


class _ElementReader(HtmlReader):
    """Adds its items to those of the Markdown around it, and makes no blocks."""

    def __init__(self, tree: LexborHTMLParser, spoken: SpokenText, read_text: Callable[[str], None]) -> None:
        self._read_markdown = read_text
        super().__init__(tree, raw=False, spoken=spoken)

    def _read_text(self, text: str) -> None:
        self._read_markdown(text)

    def _end_block(self, following: _Context) -> None:
        self._spoken.emit(
            Boundary("heading", following.heading_level) if following.heading_level else Boundary()
        )

    def _keeps(self, is_block: bool) -> bool:
        return False

    def _is_block(self, node: LexborNode, tag: str) -> bool:
        return tag != "body" and super()._is_block(node, tag)


def _by_speaker(items: list[Item]) -> Iterator[list[Item]]:
    """Split a paragraph at each line break before a name such as "Anna:"."""
    current: list[Item] = []
    for is_text, run in groupby(items, lambda item: isinstance(item, str)):
        if not is_text:
            current += run
            continue
        *lines, rest = NEW_SPEAKER.split("".join(map(str, run)))
        for line in lines:
            yield [*current, line]
            current = []
        current.append(rest)
    yield current


def _neighbours(node: LexborNode) -> tuple[LexborNode | None, ...]:
    before, after = node.prev, node.next
    return before, before and before.prev, after, after and after.next


def _math_as_tex(node: LexborNode, depth: int = 30) -> str:
    tag = (node.tag or "").rpartition(":")[2]
    children = [child for child in node.iter() if "annotation" not in (child.tag or "")]
    if not (children and depth):
        return regex.sub(r"[{}%&#$]", r"\\\g<0>", node.text(separator=" ").strip())
    parts = [_math_as_tex(child, depth - 1) for child in children]
    if tag in _MATH_LAYOUTS and len(parts) == 2 + (tag == "msubsup"):
        return _MATH_LAYOUTS[tag].format(*parts)
    return rf"\sqrt{{{' '.join(parts)}}}" if tag == "msqrt" else " ".join(parts)
