"""The lines of a PDF with their places, its outline and its metadata."""

import html
import logging
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pypdfium2 as pdfium
import regex

from fast_tts.errors import InputError, first_line
from fast_tts.text.checks import is_speakable
from fast_tts.text.decoding import LARGEST_TEXT, too_large
from fast_tts.text.documents.html import HtmlReader, parse_html
from fast_tts.text.documents.model import Chapter, Document
from fast_tts.text.documents.pdf_layout import Line, lines_to_html
from fast_tts.text.documents.plain import mark_numbered_headings

logger = logging.getLogger(__name__)

MOST_PAGES = 10_000
_LOCK = threading.Lock()  # PDFium is not thread-safe.
# PDFium puts one of these two in place of a hyphen at a line's end, and gives no line break after it.
_LINE = regex.compile(r"[^\s\x02\ufffe][^\r\n\x02\ufffe]*+[\x02\ufffe]?")
_MAY_BE_RAISED = regex.compile(r"(?<=\S)[\d*†−-]")
_LIGATURES = str.maketrans(
    {"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "\x02": "-", "\ufffe": "-"}
)


def read_pdf(file: Path, raw: bool = False) -> Document:
    with _LOCK, file.open("rb") as opened:
        try:
            with closing(pdfium.PdfDocument(opened)) as pdf:
                pages, metadata = _read_pages(pdf, file), pdf.get_metadata_dict()
                targets = [(mark.get_title(), mark.get_dest(), mark.level) for mark in pdf.get_toc()]
                outline = [(title, dest.get_index(), level) for title, dest, level in targets if dest]
        except pdfium.PdfiumError as error:
            problem = "has a password; remove it first" if "password" in str(error) else "is not a whole PDF"
            raise InputError(f"{file} {problem} ({first_line(error)})") from error
    blank = sum(not any(is_speakable(line.text) for line in page) for page in pages)
    if blank == len(pages):
        raise InputError(
            f"{file} has no text; if it is a scan, add text with an OCR program such as OCRmyPDF"
        )
    if blank > len(pages) / 4:
        logger.warning("%d of the %d pages of %s have no text; they may be scans", blank, len(pages), file)
    source = lines_to_html(pages)
    reader = HtmlReader(parse_html(source, str(file)), raw)
    document = Document(reader.blocks, source, title=metadata["Title"], author=metadata["Author"])
    mark_numbered_headings(document.blocks)
    for title, page, level in outline:
        if (start := reader.anchors.get(f"page-{page}")) is not None:
            end = reader.anchors.get(f"page-{page + 1}", len(reader.blocks) - 1)
            # An entry names only a page. The chapter starts at its heading, if that is found there.
            texts = [block.text.casefold() for block in reader.blocks[start : end + 1]]
            found = (
                at for at, text in enumerate(texts) if len(text) < 200 and title.casefold().strip() in text
            )
            document.chapters.append(Chapter(title.strip(), start + next(found, 0), level + 1))
    return document


def _read_pages(pdf: pdfium.PdfDocument, file: Path) -> list[list[Line]]:
    if len(pdf) > MOST_PAGES:
        raise InputError(f"{file} has over {MOST_PAGES:,} pages; split it")
    pages, size = [], 0
    for page in pdf:
        with closing(page), closing(page.get_textpage()) as text:
            if (size := size + text.count_chars()) > LARGEST_TEXT:
                raise too_large(file)
            pages.append(list(_lines(text, page.get_height())))
    return pages


def _lines(page: pdfium.PdfTextPage, page_height: float) -> Iterator[Line]:
    text = page.get_text_range()
    if len(text) != page.count_chars():  # Each character must have the index of its box.
        codes = (pdfium.raw.FPDFText_GetUnicode(page, at) for at in range(page.count_chars()))
        text = "".join(chr(min(code, 0x10FFFF)) if code else " " for code in codes)

    def box(at: int) -> tuple[float, float, float, float]:
        return page.get_charbox(at, loose=True)

    for line in _LINE.finditer(text):
        start, end = line.start(), line.start() + len(line[0].rstrip())
        parts, done = [], start
        for mark in _MAY_BE_RAISED.finditer(text, start, end):
            if (at := mark.start()) > done and _is_raised(box(at), base := box(at - 1)):
                stop = next((i for i in range(at, end) if not _is_raised(box(i), base)), end)
                parts += [_escaped(text[done:at]), f"<sup>{_escaped(text[at:stop])}</sup>"]
                done = stop
        letters = [at for at in range(start, end, max(1, (end - start) // 7)) if not text[at].isspace()]
        _, bottom, _, top = sorted(map(box, letters), key=lambda box: box[3] - box[1])[len(letters) // 2]
        is_in_margin = not 0.08 < bottom / (page_height or 1) < 0.92
        content = "".join([*parts, _escaped(text[done:end])])
        yield Line(content, box(start)[0], box(end - 1)[2], bottom, top - bottom, is_in_margin)


def _is_raised(box: tuple[float, ...], base: tuple[float, ...]) -> bool:
    height = base[3] - base[1]
    return 0 < box[3] - box[1] < 0.9 * height and 0.2 * height < box[1] - base[1] < height


def _escaped(text: str) -> str:
    whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    return html.escape(whole.translate(_LIGATURES), quote=False)
