"""A document as text to speak, with `[pause]` tags at its paragraphs and headings."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import regex

from fast_tts.errors import InputError
from fast_tts.text.checks import check_speakable, is_speakable
from fast_tts.text.documents.decoding import LARGEST_TEXT, decode, too_large
from fast_tts.text.documents.epub import epub_blocks
from fast_tts.text.documents.markup import Block, html_blocks, markdown_blocks
from fast_tts.text.normalize import PAUSE
from fast_tts.text.writing_systems import is_tiny, usual_seconds

_AFTER_PARAGRAPH, _BEFORE_HEADING, _AFTER_HEADING = 0.4, 1.0, 0.7
_NOT_TEXT = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".mobi", ".azw3", ".pages")
_BLANK_LINE = regex.compile(r"\n[^\S\n]*\n")
_PARAGRAPH_END = regex.compile(r"\n\s*\n|\n(?=\u3000)")  # Chinese and Japanese indent with a wide space.
_WRAPPED_SEC = 10  # No wrapped line takes longer to say.
_ENDS_IN_PAUSE = regex.compile(rf"(?r){PAUSE.pattern}\Z")


def read_document(path: str | os.PathLike[str], encoding: str | None = None) -> str:
    """Return a document's text for speaking, with `[pause]` tags at its paragraphs and headings.

    Args:
        path: Markdown, HTML or EPUB, by the end of its name. Any other file is plain text.
        encoding: UTF-8 by default. It is never guessed.

    Raises:
        InputError: The file cannot be read or decoded, is too large, or has nothing to say.

    Example:
        >>> tts.save(read_document("book.epub"), "book.mp3")
    """
    file = Path(os.path.expanduser(path))
    kind = file.suffix.lower()
    if kind in _NOT_TEXT:
        raise InputError(f"cannot read {file}: save it as plain text, Markdown or EPUB")
    try:
        if kind == ".epub":
            blocks = epub_blocks(file, encoding)
        else:
            with file.open("rb") as opened:
                data = opened.read(LARGEST_TEXT + 1)
            if len(data) > LARGEST_TEXT:
                raise too_large(file)
            blocks = _blocks(decode(data, encoding, str(file)), kind)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    check_speakable(" ".join(PAUSE.sub("", block.text) for block in blocks), f"file {file}")
    return unicodedata.normalize("NFC", "".join(_with_pauses(blocks)))


def _blocks(text: str, kind: str) -> list[Block]:
    if kind in (".md", ".markdown", ".mdown", ".mkd"):
        return markdown_blocks(text)
    if kind in (".html", ".htm", ".xhtml"):
        return html_blocks(text)
    # With no blank line, and lines too long to have been wrapped, each line is a paragraph.
    by_line = not _BLANK_LINE.search(text.strip()) and any(
        usual_seconds(line) > _WRAPPED_SEC for line in text.split("\n", 200)[:200]
    )
    return [
        Block(paragraph.strip())
        for paragraph in (text.split("\n") if by_line else _PARAGRAPH_END.split(text))
    ]


def _with_pauses(blocks: Iterable[Block]) -> Iterator[str]:
    """The author's own pause takes the place of ours. A tiny block gets none, so that it joins the next."""
    previous = None
    for block in blocks:
        if not is_speakable(block.text):
            continue
        if previous:
            seconds = (
                _BEFORE_HEADING
                if block.is_heading
                else _AFTER_HEADING
                if previous.is_heading
                else _AFTER_PARAGRAPH
            )
            has_own = _ENDS_IN_PAUSE.search(previous.text) or PAUSE.match(block.text)
            yield "\n\n" if has_own or is_tiny(previous.text[:200]) else f" [pause {seconds}s]\n\n"
        yield block.text
        previous = block
