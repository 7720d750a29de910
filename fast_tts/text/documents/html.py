"""HTML and XHTML to blocks."""

import html
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import regex
from selectolax.lexbor import LexborHTMLParser, LexborNode

from fast_tts.errors import InputError
from fast_tts.text.documents.elements import NOT_TEXT, Attributes, ElementRules
from fast_tts.text.documents.model import NEVER_SPOKEN, NEW_SPEAKER, NOTES, Block
from fast_tts.text.markdown import BLOCK_TAGS, FORMULA
from fast_tts.text.normalize import SCENE_BREAK, joined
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


@dataclass
class _Paragraph:
    """A block that is being collected."""

    context: _Context
    spoken: SpokenText
    number: str = ""  # Of a list's item.
    letters: int = 0
    linked: int = 0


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


class HtmlReader:
    """Reads one file into `blocks`. It does not recurse, because pages can be deeply nested."""

    def __init__(self, tree: LexborHTMLParser, raw: bool, css: str = "", is_web_page: bool = False) -> None:
        self.blocks: list[Block] = []
        self.anchors: dict[str, int] = {}  # For each id, the index of its block.
        self.articles: list[tuple[int, int]] = []  # The blocks of each element that may be the main text.
        self._raw, self._paragraph = raw, _Paragraph(_Context(), SpokenText())
        self._after_paragraph: list[Block] = []  # What was left out from inside it.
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
        self._end_block(_Context())

    def _enter(self, node: LexborNode, tag: str, context: _Context) -> _Context | None:
        """The context of the element's children, or None if they have been dealt with."""
        attributes, is_block = node.attributes, _is_block(node, tag)
        reason = self._rules.reason(node, tag, attributes)
        inner = _Context(
            reason if reason in NEVER_SPOKEN else context.left_out or reason,
            int(tag[1]) if len(tag) == 2 and tag[0] == "h" and tag[1] in "123456" else context.heading_level,
            context.in_link or (tag == "a" and "href" in attributes),
            context.in_pre or tag == "pre",
        )
        if is_block:
            self._end_block(inner)
        if anchor := attributes.get("id") or (tag == "a" and attributes.get("name")):
            self.anchors.setdefault(anchor, len(self.blocks))
        if not is_block and (reason or self._is_note_link(node, tag, attributes)):
            text = joined(join_lines(node.text(separator=" ")))
            self._after_paragraph.append(Block(text, left_out=inner.left_out or NOTES))
            self._paragraph.spoken.drop("markup" if not text else "content")
            return None
        return None if self._read_element(node, tag, attributes, inner) else inner

    def _read_element(self, node: LexborNode, tag: str, attributes: Attributes, context: _Context) -> bool:
        """Returns whether its content has been read too."""
        spoken = self._paragraph.spoken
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
            self._paragraph.number, self._next_numbers[-1] = f"{number}. ", number + 1
        elif tag == "img" and regex.search(r"\b(?:math|(?:la)?tex)\b", attributes.get("class") or ""):
            spoken.add_exactly(tex_to_text(attributes.get("alt") or ""))
        elif tag in ("math", "m:math", "mml:math"):
            spoken.add_exactly(tex_to_text(attributes.get("alttext") or _math_as_tex(node)))
            spoken.drop("markup")
            return True
        elif tag == "sup" and len(text := join_lines(node.text())) < 30:
            has_link = context.in_link or node.css_first("a[href]") is not None
            following = (node.next and node.next.text()) or ""
            if not spoken.add_superscript(text, has_link, following[:1] in ("/", "⁄")):
                self._after_paragraph.append(Block(text, left_out=context.left_out or NOTES))
            return True
        return False

    def _is_note_link(self, node: LexborNode, tag: str, attributes: Attributes) -> bool:
        if tag != "a" or "#" not in (attributes.get("href") or ""):
            return False
        text = node.text().strip()
        return bool(
            _NOTE_LINK.fullmatch(text) and (text[0] in "[¶↩↑" or self._paragraph.spoken.tail[-1:].strip())
        )

    def _leave(self, node: LexborNode, tag: str, outer: _Context, start: int) -> None:
        self._paragraph.spoken.drop("markup")
        if _is_block(node, tag):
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
            self._paragraph.number = ""

    def _add_text(self, text: str, context: _Context) -> None:
        for index, part in enumerate(_BLANK_LINE.split(text) if context.in_pre else [text]):
            if index:
                self._end_block(context)
            paragraph, part, done = self._paragraph, join_lines(part), 0
            if part == " " and paragraph.spoken.tail[-1:] in ("", " ", "\n"):
                continue
            letters = sum(map(str.isalnum, part))
            paragraph.letters += letters
            paragraph.linked += letters * context.in_link
            for match in () if self._raw else _IN_TEXT.finditer(part):
                paragraph.spoken.add(part[done : match.start()])
                if match["citation"]:
                    paragraph.spoken.add_citation(match[0])
                else:
                    paragraph.spoken.add_formula(match["tex"])
                done = match.end()
            (paragraph.spoken.add_exactly if self._raw else paragraph.spoken.add)(part[done:])

    def _end_block(self, following: _Context) -> None:
        paragraph = self._paragraph
        *lines, text = map(joined, NEW_SPEAKER.split(paragraph.spoken.take()))
        context = paragraph.context
        self.blocks += [Block(line, left_out=context.left_out) for line in lines]
        block = Block(paragraph.number + text, left_out=context.left_out, level=context.heading_level)
        if SCENE_BREAK.fullmatch(text):
            self.blocks.append(replace(block, text="", kind="break"))
        elif text:
            is_link = paragraph.linked > 0.75 * paragraph.letters
            self.blocks.append(
                replace(block, kind="heading" if block.level else "paragraph", is_link=is_link)
            )
        self.blocks += self._after_paragraph
        self._after_paragraph = []
        self._paragraph = _Paragraph(following, SpokenText(), "" if text else paragraph.number)


def _is_block(node: LexborNode, tag: str) -> bool:
    """A cell's only paragraph continues its row."""
    if tag == "p" and (cell := node.parent) and cell.tag in ("td", "th"):
        return any(sibling and sibling.tag != "-text" for sibling in _neighbours(node))
    if tag.count("-") and tag[0] != "-":  # A custom element.
        return node.css_first("p, div, li") is not None
    return tag in _BLOCKS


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
