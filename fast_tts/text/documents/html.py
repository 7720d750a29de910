"""HTML and XHTML to blocks."""

import html
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import regex
from selectolax.lexbor import LexborHTMLParser, LexborNode

from fast_tts.errors import InputError
from fast_tts.text.documents.chapters import NUMBERED_HEADING
from fast_tts.text.documents.elements import NOT_TEXT, Attributes, ElementRules
from fast_tts.text.documents.model import NEVER_SPOKEN, NEW_SPEAKER, NOTES, Block, add_paragraph
from fast_tts.text.items import BREAK, PICTURES, Boundary, Item, Skipped, pause_of, split_tags
from fast_tts.text.markdown import BLOCK_TAGS, FORMULA, boundary_of
from fast_tts.text.normalize import SCENE_BREAK
from fast_tts.text.spoken import CITATION, SpokenText, join_lines, letter_in_picture
from fast_tts.text.tex import mathml_to_tex, tex_to_text
from fast_tts.text.words import letters_of

DEEPEST = 1000  # The parser's time grows with the square of the depth.
_BLOCKS = BLOCK_TAGS | {"address", "dialog", "fieldset", "form", "hgroup", "legend", "menu", "nav"}
_VOID = "area|base|br|col|embed|hr|img|input|link|meta|param|source|track|wbr"
_TAG = regex.compile(rf"(?i)<(/)?(?!(?:{_VOID}|li|dd|dt|td|th|tr|option|rt|rp)\b)([a-z][\w:-]*+)")
_SELF_CLOSING = regex.compile(rf"(?i)<(?!(?:{_VOID})\b)([a-z][\w:-]*+)((?:\s[^<>]*?[\"'\s])?)\s?/>")
_CDATA = regex.compile(r"(?s)<!\[CDATA\[((?:(?!<!\[CDATA\[).)*?)\]\]>")
_BLANK_LINE = regex.compile(r"\n[^\S\n]*\n")
_IN_TEXT = regex.compile(rf"(?P<citation>{CITATION.pattern})|(?=\\|\$\$)(?:{FORMULA.pattern})")
_NOTE_LINK = regex.compile(r"[\[〔【]\w{1,4}[\]〕】]|[(（]?[※＊*注]?\d{1,3}[)）]?|[*†‡§¶※↩↑①-⑳]\W?")
_DITTO = regex.compile(r"\s*(?:[\"”„〃]\s*)+")
_INITIAL_BOX = regex.compile(r"(?i)drop|\bcap\b|initial|lettrine|versal|first[-_]?letter|float\s*:\s*left")
_TITLE_BOX = regex.compile(r"(?i)chap|title|heading")
_LIST_STYLE = regex.compile(r"list-style(?:-type)?\s*:\s*(?:(none)|(lower|upper)-(alpha|latin|roman))")
_ROMAN = {"M": 1000, "CM": 900, "D": 500, "CD": 400, "C": 100, "XC": 90, "L": 50, "XL": 40, "X": 10, "IX": 9}
_ROMAN |= {"V": 5, "IV": 4, "I": 1}


class _Context(NamedTuple):
    """What a node inherits from the elements around it."""

    left_out: str = ""
    heading_level: int = 0
    in_link: bool = False
    in_pre: bool = False
    in_code: bool = False

    @property
    def boundary(self) -> Boundary:
        return Boundary("heading", self.heading_level) if self.heading_level else Boundary()


class _Numbering:
    """Gives the items of an `<ol>` the labels that a browser shows."""

    def __init__(self, node: LexborNode, attributes: Attributes, css: str) -> None:
        self._type, self._step = attributes.get("type") or "1", -1 if "reversed" in attributes else 1
        if style := _LIST_STYLE.search(css):
            letter = "i" if style[3] == "roman" else "a"
            self._type = style[1] or (letter.upper() if style[2] == "upper" else letter)
        first = sum(child.tag == "li" for child in node.iter()) if self._step < 0 else 1
        self._next = _integer(attributes.get("start"), first)

    def label(self, value: str | None) -> str:
        number = _integer(value, self._next)
        self._next, label = number + self._step, ""
        if self._type not in ("a", "A", "i", "I") or not 0 < number < 4000:
            return "" if self._type == "none" else str(number)
        while number and self._type in "aA":
            number, letter = divmod(number - 1, 26)
            label = chr(ord("A") + letter) + label
        for numeral, size in _ROMAN.items():
            label, number = label + numeral * (number // size), number % size
        return label.lower() if self._type.islower() else label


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
    _ElementReader(parse_html(f"<body>{source}", "the text"), spoken, read_text)


@lru_cache(256)
def is_left_out(start_tag: str) -> bool:
    """Whether the attributes of a tag in Markdown may be a reason to leave its element out."""
    body = LexborHTMLParser(f"<body>{start_tag}").body
    node = body and body.first_child
    return bool(body and node and ElementRules(body, "", False).reason(node, node.tag or "", node.attributes))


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
        self._raw, self._is_web_page, self._spoken = raw, is_web_page, spoken or SpokenText()
        self._context, self._letters, self._linked = _Context(), 0, 0  # Of the block that is being read.
        self._lists: list[_Numbering | None] = []
        self._initial = ""  # A first letter that is set apart, and waits for the rest of its word.
        css += "".join(style.text() for style in tree.css("style") if not style.attributes.get("media"))
        tree.strip_tags(["script", "style", "template"])
        if tree.body:
            self._rules = ElementRules(tree.body, css, is_web_page)
            self._walk(tree.body)

    def _walk(self, body: LexborNode) -> None:
        stack = [(body, _Context(), False)]
        while stack:
            node, context, is_end = stack.pop()
            tag = node.tag or "-"
            if is_end:
                self._leave(node, tag, context)
            elif tag == "-text":
                self._add_text(node.text_content or "", context)
            elif tag[0].isalpha() and tag not in NOT_TEXT and (inner := self._enter(node, tag, context)):
                stack.append((node, context, True))
                stack += ((child, inner, False) for child in reversed(list(node.iter(include_text=True))))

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
        spoken.drop("cell" if tag in ("td", "th") else "markup")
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
            self._lists.append(
                _Numbering(node, attributes, self._rules.style(node, attributes)) if tag == "ol" else None
            )
        elif tag == "li" and self._lists and (numbering := self._lists[-1]):
            spoken.label = numbering.label(attributes.get("value"))
        elif tag == "break" and (pause := BREAK.match(node.html or "")):
            spoken.emit(pause_of(pause))
        elif tag in ("img", "svg"):
            self._read_picture(node, attributes, context)
            return True
        elif tag in ("div", "p") and not context.left_out and (letter := self._initial_in(node, attributes)):
            self._initial = letter
            return True
        elif tag in ("math", "m:math", "mml:math"):
            spoken.add_exactly(tex_to_text(attributes.get("alttext") or mathml_to_tex(node)))
            spoken.drop("markup")
            return True
        elif tag == "sup" and (len(text := join_lines(node.text())) < 30 or text[0] == "["):
            has_link = context.in_link or node.css_first("a[href]") is not None
            following = (node.next and node.next.text()) or ""
            if not spoken.add_superscript(text, has_link, following[:1] in ("/", "⁄")):
                spoken.skip(context.left_out or NOTES, text)
            return True
        return False

    def _read_picture(self, node: LexborNode, attributes: Attributes, context: _Context) -> None:
        texts = (text.text() for text in node.css("text") or node.css("title")) if node.child else ()
        spoken, alt = self._spoken, join_lines(attributes.get("alt") or " ".join(texts)).strip()
        starts_block, letter = not spoken.tail.strip(), letter_in_picture(alt)
        if regex.search(r"\b(?:math|(?:la)?tex)\b", attributes.get("class") or ""):
            spoken.drop()
            spoken.add_exactly(tex_to_text(attributes.get("alt") or ""))
        elif context.left_out or (context.in_link and self._is_web_page):  # Such as a site's logo.
            spoken.skip(PICTURES, alt)
        elif starts_block and letter.isupper() and not context.heading_level:
            self._initial = letter
        elif starts_block and not letter and NUMBERED_HEADING.match(alt):
            spoken.add_exactly(f"{alt} ")
        else:
            classes = " ".join(each.attributes.get("class") or "" for each in (node, node.parent) if each)
            spoken.add_picture(alt, not self._is_web_page and _TITLE_BOX.search(classes) is not None)

    def _initial_in(self, box: LexborNode, attributes: Attributes) -> str:
        is_marked = _INITIAL_BOX.search(self._rules.style(box, attributes))
        letter = letter_in_picture(box.text()) if is_marked else ""
        return letter if letter.isupper() else ""

    def _is_note_link(self, node: LexborNode, tag: str, attributes: Attributes) -> bool:
        if tag != "a" or "#" not in (attributes.get("href") or ""):
            return False
        text = node.text().strip()
        return bool(_NOTE_LINK.fullmatch(text) and (text[0] in "[¶↩↑" or self._spoken.tail[-1:].strip()))

    def _leave(self, node: LexborNode, tag: str, outer: _Context) -> None:
        if tag == "body":
            self._spoken.add_exactly(self._initial)
        self._spoken.drop("markup")
        if self._is_block(node, tag):
            self._end_block(outer)
        if tag in ("ol", "ul"):
            self._lists.pop()
        elif tag == "li":
            self._spoken.label = ""

    def _add_text(self, text: str, context: _Context) -> None:
        for index, part in enumerate(_BLANK_LINE.split(text) if context.in_pre else [text]):
            if index:
                self._end_block(context)
            part = join_lines(part)
            if part == " " and self._spoken.tail[-1:] in ("", " ", "\n") and not self._spoken.is_waiting:
                continue
            if self._initial and part.strip() and not context.left_out:
                part, self._initial = _with_initial(self._initial, part), ""
            letters = len(letters_of(part))
            self._letters += letters
            self._linked += letters * context.in_link
            for item in (
                [part] if context.in_code or context.left_out else split_tags(part, self._spoken.is_voice)
            ):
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
        self._spoken.emit(following.boundary)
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
        self._spoken.emit(following.boundary)

    def _keeps(self, is_block: bool) -> bool:
        return False

    def _is_block(self, node: LexborNode, tag: str) -> bool:
        return tag != "body" and super()._is_block(node, tag)


def _integer(text: str | None, default: int) -> int:
    return int(match[0]) if (match := regex.match(r" *-?\d{1,9}", text or "")) else default


def _with_initial(initial: str, text: str) -> str:
    """Join an initial to the text after it. Some books have the letter in both."""
    rest = text.lstrip()
    if rest.lstrip("“‘\"'«„").startswith(initial[-1]):
        return rest
    if rest[:1].isupper() and rest[1:2].islower():
        return f"{initial} {rest}"
    return initial + (text if initial[-1] in "AEIOYÀÉАВИКОСУЯ" else rest)  # These may be whole words.


def _by_speaker(items: list[Item]) -> Iterator[list[Item]]:
    """Split a paragraph at each line break before a name such as "Anna:"."""
    current: list[Item] = []
    items.sort(key=lambda item: isinstance(item, Skipped))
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
