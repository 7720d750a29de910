"""Markdown and plain text files. They go through the normaliser, and so give the words of a string."""

import regex

from fast_tts.text.documents.chapters import mark_numbered_headings, separate_chapter_lines
from fast_tts.text.documents.hyphens import join_hyphenated
from fast_tts.text.documents.model import NEW_SPEAKER, Block, Document, add_paragraph
from fast_tts.text.items import FRONT_MATTER, Boundary, Item, Skipped
from fast_tts.text.normalize import TextNormalizer
from fast_tts.text.words import usual_seconds

_BLANK_LINE = regex.compile(r"\n[^\S\n]*\n")
_WRAPPED_SEC = 10  # No wrapped line takes longer to say.
_WIDE_INDENT = regex.compile(r"\n(?=\u3000)")  # It starts a paragraph in Chinese and Japanese.
_TILDES = regex.compile(r"(?m)^[^\S\n]*+~{3,}[^\S\n]*$")  # A scene break here, but a code fence in Markdown.
_GUTENBERG_MARK = regex.compile(r"(?m)^\*\*\* ?(?:START|END) OF [^*]{1,300}\*\*\*")


def read_markdown(text: str, raw: bool = False) -> Document:
    blocks, inside, level = list[Block](), list[Item](), 0
    items = [*TextNormalizer(raw).close(NEW_SPEAKER.sub("\n\n", text)), Boundary()]
    for item in items:
        if isinstance(item, Boundary):
            add_paragraph(blocks, inside, item.level if item.kind == "underline" else level)
            blocks += [Block("", "break")] * (item.kind == "break")
            inside, level = [], item.level * (item.kind == "heading")
        else:
            inside.append(item)
    fields = items[0].text if isinstance(items[0], Skipped) and items[0].reason == FRONT_MATTER else ""
    return Document(blocks, text, title=_field(fields, "title"), author=_field(fields, "author"))


def read_plain(text: str, raw: bool = False) -> Document:
    # With no blank line, and lines too long to have been wrapped, each line is a paragraph.
    if not _BLANK_LINE.search(text.strip()) and any(
        usual_seconds(line[:1000]) > _WRAPPED_SEC for line in text.split("\n", 200)[:200]
    ):
        text = text.replace("\n", "\n\n")
    prepared = _GUTENBERG_MARK.sub(r"\n\g<0>\n", _WIDE_INDENT.sub("\n\n", text.replace("\f", "\n")))
    prepared = separate_chapter_lines(prepared)
    document = read_markdown(prepared if raw else join_hyphenated(_TILDES.sub("\n* * *\n", prepared)), raw)
    mark_numbered_headings(document.blocks)
    document.source = text
    return document


def _field(front_matter: str, name: str) -> str:
    line = regex.search(rf"(?m)^{name} *[:=] *(\S.*)", front_matter)
    return line[1].strip().strip("\"'") if line else ""
