"""An EPUB's chapters, in reading order."""

import posixpath
import zipfile
import zlib
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from fast_tts.errors import InputError, first_line
from fast_tts.text.documents.decoding import LARGEST_TEXT, decode, too_large
from fast_tts.text.documents.markup import Block, html_blocks


def epub_blocks(file: Path, encoding: str | None) -> list[Block]:
    try:
        with zipfile.ZipFile(file) as book:
            chapters = _chapters(book, file)
            if sum(book.getinfo(name).file_size for name in chapters) > LARGEST_TEXT:
                raise too_large(file)
            if _encrypted(book, file) & set(chapters):
                raise InputError(f"{file} is locked by DRM, and cannot be read")
            texts = [decode(book.read(name), encoding, f"{name} in {file}") for name in chapters]
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        RuntimeError,
        ElementTree.ParseError,
    ) as error:
        raise InputError(f"{file} is not a whole EPUB ({first_line(error)})") from error
    return [block for text in texts for block in html_blocks(text)]


def _xml(book: zipfile.ZipFile, name: str, file: Path) -> ElementTree.Element:
    if book.getinfo(name).file_size > LARGEST_TEXT:
        raise too_large(file)
    return ElementTree.fromstring(book.read(name))


def _chapters(book: zipfile.ZipFile, file: Path) -> list[str]:
    """Without the table of contents, and what the book marks as outside its flow."""
    root = _xml(book, "META-INF/container.xml", file).find(".//{*}rootfile")
    package_name = "" if root is None else root.get("full-path", "")
    package = _xml(book, package_name, file)
    items = {item.get("id"): item for item in package.iterfind(".//{*}item")}
    spine = [
        items[ref.get("idref")] for ref in package.iterfind(".//{*}itemref") if ref.get("linear") != "no"
    ]
    return [
        posixpath.normpath(posixpath.join(posixpath.dirname(package_name), unquote(item.attrib["href"])))
        for item in spine
        if "html" in item.get("media-type", "html") and "nav" not in item.get("properties", "").split()
    ]


def _encrypted(book: zipfile.ZipFile, file: Path) -> set[str]:
    if "META-INF/encryption.xml" not in book.namelist():
        return set()
    references = _xml(book, "META-INF/encryption.xml", file).iterfind(".//{*}CipherReference")
    return {unquote(reference.get("URI", "")) for reference in references}
