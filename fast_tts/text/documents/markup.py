"""HTML and Markdown to the blocks of text that a listener expects."""

import logging
from html.parser import HTMLParser
from typing import NamedTuple

import regex
from markdown_it import MarkdownIt

from fast_tts.text.writing_systems import with_closing_mark

logger = logging.getLogger(__name__)

_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_BLOCKS = _HEADINGS | set(
    "address article aside blockquote body caption dd details div dt figcaption footer header hr li main "  # noqa: SIM905
    "ol p pre section summary table tr ul".split()
)
_UNSPOKEN = {"script", "style", "svg", "template", "title"}
_RUBY = {"rt", "rp"}  # The readings above Chinese characters. Their end tags may be left out.
_UNSPOKEN_ROLES = regex.compile(r"\b(?:noteref|pagebreak)\b")
_FRONT_MATTER = regex.compile(r"\A\s*---[^\S\n]*\n(?=[\w-]+:).*?\n(?:---|\.\.\.)[^\S\n]*\n", regex.DOTALL)
_FORMATTING = regex.compile(
    r"(?i)<!--|</?(?:a|abbr|b|br|code|del|details|div|em|font|i|img|ins|kbd|mark|p|rp|rt|ruby|s|small|span"
    r"|strong|sub|summary|sup|u)[\s/>]"
)
_FOOTNOTE_MARK = regex.compile(r"\[\^[\w-]+\]:?")
_CHECKBOX = regex.compile(r"\A\[[ xX]\] ")
_WRAP = regex.compile(r"\s*\n\s*")


class Block(NamedTuple):
    """A paragraph or a heading."""

    text: str
    is_heading: bool = False


def markdown_blocks(text: str) -> list[Block]:
    # Without the rule for indented code, indented prose is spoken.
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable("code")
    tokens = markdown.parse(_FOOTNOTE_MARK.sub("", _FRONT_MATTER.sub("", text)))
    prose = [token for token in tokens if token.type != "fence"]
    for child in (child for token in prose for child in token.children or ()):
        if child.type == "html_inline" and not _FORMATTING.match(child.content):  # As in "a <script> tag".
            child.type = "text"
    if skipped := len(tokens) - len(prose):
        logger.warning("fenced code is not spoken (blocks: %d)", skipped)
    return html_blocks(markdown.renderer.render(prose, markdown.options, {}))


def html_blocks(text: str) -> list[Block]:
    reader = _HtmlReader()
    reader.feed(text)
    reader.close()
    reader.end_block()
    return reader.blocks


class _HtmlReader(HTMLParser):
    """Collects the visible text."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[Block] = []
        self._parts: list[str] = []
        self._numbers: list[int | None] = []  # The next item's, in each open list.
        self._number = ""
        self._unspoken_until: str | None = None
        self._in_heading = self._in_ruby = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        is_mark = tag in ("a", "span") and _UNSPOKEN_ROLES.search(
            values.get("epub:type") or values.get("role", "")
        )
        if tag in _UNSPOKEN or is_mark:
            self._unspoken_until = self._unspoken_until or tag
        self._in_ruby = tag in _RUBY or (self._in_ruby and tag != "rb")
        if tag in _BLOCKS:
            self.end_block()
        self._in_heading |= tag in _HEADINGS
        if tag == "br":
            self._parts.append("\n")
        elif tag in ("td", "th") and (row := "".join(self._parts).strip()):
            self._parts = [with_closing_mark(row, ends_sentence=False), " "]
        elif tag in ("ol", "ul"):
            start = values.get("start", "")[:9]
            self._numbers.append(None if tag == "ul" else int(start) if start.isdecimal() else 1)
        elif tag == "li" and self._numbers and (number := self._numbers[-1]) is not None:
            self._number, self._numbers[-1] = f"{number}. ", number + 1

    def handle_endtag(self, tag: str) -> None:
        if tag == self._unspoken_until:
            self._unspoken_until = None
        self._in_ruby &= tag not in (*_RUBY, "ruby")
        if tag in _BLOCKS:
            self.end_block()
        self._in_heading &= tag not in _HEADINGS
        if tag in ("ol", "ul") and self._numbers:
            self._numbers.pop()

    def handle_data(self, data: str) -> None:
        if not (self._unspoken_until or self._in_ruby):
            self._parts.append(data)

    def end_block(self) -> None:
        if text := _CHECKBOX.sub("", _WRAP.sub("\n", "".join(self._parts)).strip()):
            self.blocks.append(Block(self._number + text, self._in_heading))
            self._number = ""
        self._parts.clear()
        if self._unspoken_until in ("a", "span"):  # It was never closed.
            self._unspoken_until = None
