"""The ZIP file that holds an EPUB or a Word document."""

import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from fast_tts.errors import InputError, first_line
from fast_tts.text.decoding import LARGEST_TEXT, decode_markup, too_large

_DAMAGED = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    RuntimeError,
    UnicodeError,
    ElementTree.ParseError,
)


class Archive:
    """Reads at most `LARGEST_TEXT` bytes at a time, whatever size the file states."""

    def __init__(self, file: Path, zipped: zipfile.ZipFile) -> None:
        self.file, self._zipped = file, zipped
        self.sizes = {info.filename: info.file_size for info in zipped.infolist()}
        self._loose_names = {_loose(name): name for name in self.sizes}

    def find(self, name: str) -> str | None:
        """The stored name, which may be in another case."""
        return name if name in self.sizes else self._loose_names.get(_loose(name))

    def read(self, name: str, most: int = LARGEST_TEXT) -> bytes:
        name = self.find(name) or name
        if self._zipped.getinfo(name).file_size > most:
            raise too_large(self.file)
        with self._zipped.open(name) as opened:
            return opened.read(most)

    def text(self, name: str, encoding: str | None = None) -> str:
        return decode_markup(self.read(name), encoding, f"{name} in {self.file}")

    def xml(self, name: str, encoding: str | None = None) -> ElementTree.Element:
        return ElementTree.fromstring(self.text(name, encoding).lstrip())


@contextmanager
def open_archive(file: Path, kind: str) -> Iterator[Archive]:
    try:
        with zipfile.ZipFile(file) as zipped:
            yield Archive(file, zipped)
    except _DAMAGED as error:
        raise InputError(f"{file} is not a whole {kind} ({first_line(error)})") from error


def text_of(root: ElementTree.Element, path: str) -> str:
    return " ".join((root.findtext(path) or "").split())


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")
