"""Word documents. mammoth turns one into HTML."""

from pathlib import Path
from xml.parsers.expat import ExpatError

import mammoth

from fast_tts.errors import InputError, first_line
from fast_tts.text.decoding import LARGEST_TEXT
from fast_tts.text.documents.archive import open_archive, text_of
from fast_tts.text.documents.html import HtmlReader, parse_html
from fast_tts.text.documents.model import Document
from fast_tts.text.documents.plain import mark_numbered_headings

_LARGEST_XML = 2 * LARGEST_TEXT  # Most of it is formatting.
_STYLES = """
p[style-name='Title'] => h1:fresh
p[style-name^='toc '] => p.toc:fresh
"""


def read_docx(file: Path, raw: bool = False) -> Document:
    with open_archive(file, "Word document, or has a password") as archive:
        if (
            sum(size for name, size in archive.sizes.items() if name.endswith((".xml", ".rels")))
            > _LARGEST_XML
        ):
            raise InputError(f"{file} holds over {_LARGEST_XML // 10**6} MB of text and formatting; split it")
        try:
            with file.open("rb") as opened:
                html = mammoth.convert_to_html(
                    opened, style_map=_STYLES, convert_image=lambda image: []
                ).value
        except (ExpatError, OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{file} is not a whole Word document ({first_line(error)})") from error
        document = Document(HtmlReader(parse_html(html, str(file)), raw).blocks, html)
        if archive.find("docProps/core.xml"):
            properties = archive.xml("docProps/core.xml")
            document.title, document.author = (
                text_of(properties, "{*}title"),
                text_of(properties, "{*}creator"),
            )
    mark_numbered_headings(document.blocks)
    return document
