"""Reads a PDF's text in the order of its layout, with its outline and its metadata."""

import ctypes
import logging
import threading
from contextlib import closing, suppress
from pathlib import Path

import pypdfium2 as pdfium

from fast_tts.errors import InputError, first_line
from fast_tts.text.decoding import LARGEST_TEXT, check_unreadable, too_large
from fast_tts.text.documents.chapters import mark_numbered_headings
from fast_tts.text.documents.html import HtmlReader, parse_html
from fast_tts.text.documents.model import Chapter, Document
from fast_tts.text.documents.pdf.paragraphs import pages_to_html
from fast_tts.text.documents.pdf.spans import Span, UnknownCharacters, read_spans
from fast_tts.text.words import is_speakable

logger = logging.getLogger(__name__)

MOST_PAGES = 10_000
_LOCK = threading.Lock()  # PDFium is not thread-safe.


def read_pdf(file: Path, raw: bool = False, skip_unreadable: bool = False) -> Document:
    with _LOCK, file.open("rb") as opened:
        try:
            with closing(pdfium.PdfDocument(opened)) as pdf:
                pages, unreadable = _read_pages(pdf, file)
                outline, title, author, language = [], "", "", _language(pdf)
                with suppress(pdfium.PdfiumError, UnicodeError):  # The text can be read without these.
                    title, author = map(pdf.get_metadata_value, ("Title", "Author"))
                with suppress(pdfium.PdfiumError, UnicodeError):
                    marks = [
                        (mark.get_title().strip(), mark.get_dest(), mark.level) for mark in pdf.get_toc()
                    ]
                    outline = [(name, dest.get_index(), level) for name, dest, level in marks if dest]
        except pdfium.PdfiumError as error:
            problem = "has a password; remove it first" if "password" in str(error) else "is not a whole PDF"
            raise InputError(f"{file} {problem} ({first_line(error)})") from error
    blank = [str(n) for n, page in enumerate(pages, 1) if not any(is_speakable(span.text) for span in page)]
    if len(blank) == len(pages):
        problem = "no text that can be read" if unreadable else "no text"
        raise InputError(
            f"{file} has {problem}; if it is a scan, add text with an OCR program such as OCRmyPDF"
        )
    check_unreadable(file, "has pages that cannot be read", unreadable, skip_unreadable)
    if blank := sorted(set(blank) - set(unreadable), key=int):
        logger.warning("%s has no text on these pages, which may be scans: %.200s", file, ", ".join(blank))
    source = pages_to_html(pages)
    reader = HtmlReader(parse_html(source, str(file)), raw)
    document = Document(reader.blocks, source, title=title, author=author, language=language)
    mark_numbered_headings(document.blocks)
    for name, page, level in outline:
        if (start := reader.anchors.get(f"page-{page}")) is not None:
            end = reader.anchors.get(f"page-{page + 1}", len(reader.blocks))
            # An entry names only a page. The chapter starts at its heading, if that is found there.
            texts = ("" if block.left_out else block.text.casefold() for block in reader.blocks[start:end])
            found = (at for at, text in enumerate(texts) if len(text) < 200 and name.casefold() in text)
            document.chapters.append(Chapter(name, start + next(found, 0), level + 1))
    return document


def _language(pdf: pdfium.PdfDocument) -> str:
    tag = (ctypes.c_ushort * 64)()
    if get := getattr(pdfium.raw, "FPDFCatalog_GetLanguage", None):  # Older builds of PDFium lack it.
        get(pdf, tag, ctypes.sizeof(tag))
    return bytes(tag).decode("utf-16-le", "ignore").strip("\0 ")


def _read_pages(pdf: pdfium.PdfDocument, file: Path) -> tuple[list[list[Span]], list[str]]:
    """Return each page's spans, and the numbers of the pages that cannot be read."""
    if len(pdf) > MOST_PAGES:
        raise InputError(f"{file} has over {MOST_PAGES:,} pages; split it")
    pages, unreadable, size = [], [], 0
    for index in range(len(pdf)):
        try:
            with closing(pdf[index]) as page, closing(page.get_textpage()) as text:
                if (size := size + text.count_chars()) > LARGEST_TEXT:
                    raise too_large(file)
                pages.append(read_spans(text, page.get_bbox()))
        except (pdfium.PdfiumError, UnknownCharacters):
            pages.append([])
            unreadable.append(str(index + 1))
    return pages, unreadable
