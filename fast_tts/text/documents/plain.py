"""Plain text: its paragraphs and its headings."""

import regex

from fast_tts.text.documents.chapters import mark_numbered_headings, separate_chapter_lines
from fast_tts.text.documents.hyphens import join_hyphenated
from fast_tts.text.documents.markdown import read_markdown
from fast_tts.text.documents.model import Document
from fast_tts.text.words import usual_seconds

_BLANK_LINE = regex.compile(r"\n[^\S\n]*\n")
_WRAPPED_SEC = 10  # No wrapped line takes longer to say.
_WIDE_INDENT = regex.compile(r"\n(?=\u3000)")  # It starts a paragraph in Chinese and Japanese.
_TILDES = regex.compile(r"(?m)^[^\S\n]*+~{3,}[^\S\n]*$")  # A scene break here, but a code fence in Markdown.
_GUTENBERG_MARK = regex.compile(r"(?m)^\*\*\* ?(?:START|END) OF [^*]{1,300}\*\*\*")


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
