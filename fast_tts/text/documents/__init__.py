"""Reads a file of any supported kind. Each reader produces a `Document`, and is imported only when needed."""

import logging
import os
from collections.abc import Iterable
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from fast_tts.errors import CompatibilityError, InputError
from fast_tts.text.decoding import decode_markup, read_bytes, read_text_file
from fast_tts.text.documents.chapters import choose_chapters, select_chapters
from fast_tts.text.documents.matter import leave_out_matter
from fast_tts.text.documents.model import NEVER_SPOKEN, Document
from fast_tts.text.documents.plain import read_markdown, read_plain
from fast_tts.text.documents.rendering import DocumentText, render
from fast_tts.text.documents.subtitles import read_subtitles
from fast_tts.text.items import NOT_PROSE, describe_left_out
from fast_tts.text.words import is_speakable

__all__ = ["DocumentText", "read_document"]

logger = logging.getLogger(__name__)

_MARKDOWN = (".md", ".markdown", ".mdown", ".mkd")
_UNSUPPORTED = (".doc", ".odt", ".rtf", ".mobi", ".azw3", ".pages")
_NEEDS_PACKAGE = {".pdf": "pypdfium2", ".docx": "anydoc"}


def read_document(
    path: str | os.PathLike[str],
    encoding: str | None = None,
    *,
    read_all: bool = False,
    raw_text: bool = False,
    chapters: str | Iterable[int] | None = None,
    skip_unreadable: bool = False,
) -> DocumentText:
    """Return a document's text for speaking, with `[pause]` tags at its paragraphs and headings.

    A warning is logged that says what was left out, and how many words that is.

    Args:
        path: Markdown, HTML, EPUB, PDF, DOCX, SRT or VTT, by the end of its name. Others are plain text.
        encoding: For a file that does not state its own. It is UTF-8 by default, and is never guessed.
        read_all: Also keep the table of contents, notes, code, licences and the text around an article.
        raw_text: Keep Markdown, TeX, URLs and the like as they are written.
        chapters: Read only these, such as "2-5,7" or `[1, 2]`. The result's `chapters` lists them.
        skip_unreadable: Read the rest of a PDF, EPUB or DOCX file that has damaged or missing pages.

    Raises:
        InputError: The file cannot be read or decoded, is too large, or has nothing to say.
        CompatibilityError: A PDF or DOCX file needs the `documents` extra.

    Example:
        >>> tts.save(read_document("book.epub"), "book.mp3")
    """
    file = Path(os.path.expanduser(path))
    kind = file.suffix.lower()
    try:
        document = _read(file, kind, encoding, raw_text, skip_unreadable)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror or error}") from error
    leave_out_matter(document, has_imprint=kind not in (*_MARKDOWN, ".srt", ".vtt"))
    for block in document.blocks if read_all else ():
        block.left_out = block.left_out if block.left_out in NEVER_SPOKEN else ""
    counts = document.left_out()
    can_be_kept = any(reason not in NEVER_SPOKEN for reason in counts)
    report = describe_left_out(counts) + "; --read-all (read_all=True) reads more" * can_be_kept
    if not any(is_speakable(block.text) for block in document.blocks if not block.left_out):
        raise InputError(
            f"nothing to say: the file {file} has no letters or digits"
            + f" but those {report}" * bool(report)
        )
    if report:
        logger.warning("%s", report)
    first = islice((block for block in document.blocks if block.left_out not in NOT_PROSE), 3)
    document.title = document.title or next((block.text for block in first if block.level == 1), file.stem)
    document.chapters = choose_chapters(document)
    return render(document, file.absolute(), raw_text, select_chapters(chapters, len(document.chapters)))


def _read(file: Path, kind: str, encoding: str | None, raw: bool, skip_unreadable: bool) -> Document:
    if kind in _UNSUPPORTED:
        raise InputError(f"cannot read {file}: save it as plain text, EPUB, DOCX or PDF")
    if kind in _NEEDS_PACKAGE and find_spec(_NEEDS_PACKAGE[kind]) is None:
        raise CompatibilityError(
            f'a {kind} file needs {_NEEDS_PACKAGE[kind]}; run: pip install "qwen3-fast-tts[documents]"'
        )
    if kind == ".pdf":
        from fast_tts.text.documents.pdf import read_pdf

        return read_pdf(file, raw, skip_unreadable)
    if kind == ".docx":
        from fast_tts.text.documents.docx import read_docx

        return read_docx(file, raw, skip_unreadable)
    if kind == ".epub":
        from fast_tts.text.documents.epub import read_epub

        return read_epub(file, encoding, raw, skip_unreadable)
    if kind in (".html", ".htm", ".xhtml"):
        from fast_tts.text.documents.web_page import read_web_page

        return read_web_page(decode_markup(read_bytes(file), encoding, str(file)), str(file), raw)
    read = read_markdown if kind in _MARKDOWN else read_subtitles if kind in (".srt", ".vtt") else read_plain
    return read(read_text_file(file, encoding), raw)
