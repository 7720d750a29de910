"""Bytes to text, in the encoding that the user names."""

import codecs
import io
import logging
from contextlib import suppress
from pathlib import Path

import regex

from fast_tts.errors import InputError

logger = logging.getLogger(__name__)

LARGEST_TEXT = 32_000_000  # Bytes. The longest novels take a third of this.
_FEW_BYTES = 10
_ADVICE = "name its encoding with --encoding (such as utf-16, cp1252 or gb18030), or save it as UTF-8"


def decoder_for(encoding: str | None) -> io.IncrementalNewlineDecoder:
    try:
        b" ".decode(encoding or "utf-8", "ignore")  # It refuses codecs such as base64, too.
        return io.IncrementalNewlineDecoder(
            codecs.getincrementaldecoder(encoding or "utf-8")(), translate=True
        )
    except LookupError as error:
        raise InputError(f"unknown encoding {encoding!r}; try utf-8, utf-16, cp1252 or gb18030") from error


def read_bytes(file: Path, most: int = LARGEST_TEXT) -> bytes:
    try:
        with file.open("rb") as opened:
            data = opened.read(most + 1)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    if len(data) > most:
        raise too_large(file)
    return data


def read_text_file(file: Path, encoding: str | None, advice: str = _ADVICE) -> str:
    return decode(read_bytes(file), encoding, str(file), advice=advice)


def decode_markup(data: bytes, encoding: str | None, name: str) -> str:
    """Decode HTML or XML, which states its own encoding. As in a browser, a few bad bytes are passed over.

    An editor that saves as UTF-8 keeps the old statement, so text that is valid UTF-8 is read as that.
    """
    from w3lib.encoding import html_body_declared_encoding, read_bom

    if not (encoding := read_bom(data)[0] or encoding):
        with suppress(InputError):
            return decode(data, None, name)
    meta = regex.search(rb"(?i)<meta[^<>]{0,200}charset", data)  # A browser also heeds one that comes late.
    stated = (
        encoding
        or html_body_declared_encoding(data)
        or (meta and html_body_declared_encoding(data[meta.start() :]))
    )
    decoder_for(stated)
    with suppress(UnicodeError):
        text = data.decode(stated or "utf-8", "replace")
        bad, others = text.count("\ufffd"), len(text) - len(text.encode("ascii", "ignore"))
        if 0 < bad <= max(others / 2, _FEW_BYTES if stated else 0):  # With more, the encoding is wrong.
            logger.warning(
                "%s has bytes that are not %s (%d); they are left out", name, stated or "UTF-8", bad
            )
            return decode(text.replace("\ufffd", "").encode(), None, name)
    return decode(data, stated, name)


def decode(
    data: bytes,
    encoding: str | None,
    name: str,
    decoder: io.IncrementalNewlineDecoder | None = None,
    advice: str = _ADVICE,
) -> str:
    """With a `decoder`, the data is the next piece of a stream, and an empty piece is its end."""
    try:
        text = (decoder or decoder_for(encoding)).decode(data, final=not (decoder and data))
    except UnicodeError as error:
        raise InputError(f"{name} is not {encoding or 'UTF-8'}; {advice}") from error
    if "\0" in text:
        raise InputError(f"{name} holds zero bytes, so it is not {encoding or 'UTF-8'} text; {advice}")
    return text.replace("\ufeff", "")


def too_large(file: Path | str) -> InputError:
    return InputError(f"{file} holds over {LARGEST_TEXT // 10**6} MB of text; split it")


def check_unreadable(file: Path, problem: str, pages: list[str], skip_unreadable: bool) -> None:
    """Refuse a document whose `pages` would be missing from the speech, unless the user accepts that."""
    message = f"{file} {problem} ({len(pages)}): {', '.join(pages):.200}"
    if pages and not skip_unreadable:
        raise InputError(f"{message}; --skip-unreadable (skip_unreadable=True) reads the rest")
    if pages:
        logger.warning("%s", message)
