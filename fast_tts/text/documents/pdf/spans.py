"""Turns the characters of a PDF's page into spans: pieces of a line, each with its place."""

import ctypes
import html
import math
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import pypdfium2 as pdfium
import regex
from pypdfium2 import raw

from fast_tts.text.words import UNSPACED

WIDEST_SPACE = 0.8  # Of the font's size. A wider gap may lie between two columns.
_TOKEN = regex.compile(r"[\p{L}\p{M}]++|\d++|[^\s\p{Cc}]")
_SQUARE = regex.compile(f"[{UNSPACED}]")
_NOT_A_CHARACTER = regex.compile(r"[^\P{Cc}\r\n\t]|[\p{Co}\ufffd]")
# Old TeX fonts do not say what their glyphs mean. These are the codes of the OT1 and T1 encodings.
_LIGATURES = ("ff", "fi", "fl", "ffi", "ffl")
_TEX_CODES = dict(
    zip("\x0b\x0c\r\x0e\x0f\x1b\x1c\x1d\x1e\x1f\x10\x11\x15\x16", (*_LIGATURES * 2, *"“”–—"), strict=True)
)
_TEX_CODE = regex.compile(
    r"(?<=[A-Za-z])[\x0b-\x0f\x1b-\x1f]|[\x0b-\x0f\x1b-\x1f](?=[a-z])|[\x10\x11\x15\x16]"
)
_COMBINING = "\u0300\u0301\u0302\u0302\u0303\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328"
_ACCENTS = dict(zip("`´ˆ^˜~¯˘˙¨˚˝ˇ¸˛", _COMBINING, strict=True))
_ACCENT = regex.compile(f"[{''.join(_ACCENTS)}]")
_PLAIN = str.maketrans(dict(zip("ﬀﬁﬂﬃﬄﬅﬆ", (*_LIGATURES, "st", "st"), strict=True)))
_MAY_BE_RAISED = regex.compile(r"[\d*∗†‡−-]")


class UnknownCharacters(Exception):
    """The page's fonts do not say which characters they draw."""


class Span(NamedTuple):
    """Its text is HTML. Places are in points, on a page that is turned so that most text is upright."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    position: int = 0  # In the order of storage.
    is_turned: bool = False
    is_in_margin: bool = False


def read_spans(page: pdfium.PdfTextPage, bounds: tuple[float, float, float, float]) -> list[Span]:
    runs: list[tuple[int, list[Span]]] = []  # Each has an angle, and tokens that follow one another.
    weights: Counter[int] = Counter()
    for angle, token in _tokens(page):
        weights[angle] += len(token.text)
        if runs and runs[-1][0] == angle and _follows(runs[-1][1][-1], token):
            runs[-1][1].append(token)
        else:
            runs.append((angle, [token]))
    upright = max(weights, key=lambda angle: weights[angle] * (1 if angle % 90 else 100), default=0)
    spans = []
    for position, (angle, tokens) in enumerate(runs):
        span = _join(tokens)
        low, high = sorted(_turn(x, y, angle)[1] for x, y in (bounds[:2], bounds[2:]))
        is_in_margin = angle % 90 == 0 and not 0.08 < (span.baseline - low) / (high - low or 1) < 0.92
        spans.append(span._replace(position=position, is_turned=angle != upright, is_in_margin=is_in_margin))
    return spans


def _tokens(page: pdfium.PdfTextPage) -> Iterator[tuple[int, Span]]:
    """Yield each word, number and sign with its angle. One that follows a space begins with it."""
    text = page.get_text_range(errors="surrogatepass")
    if len(text) != page.count_chars():  # Each character must have the index of its box.
        codes = (raw.FPDFText_GetUnicode(page, at) for at in range(page.count_chars()))
        text = "".join(chr(min(code, 0x10FFFF)) if code else " " for code in codes)
    # PDFium puts one of these two in place of a hyphen at a line's end.
    text = text.replace("\x02", "-").replace("\ufffe", "-")
    text, changes = _repair(page, text)
    is_vertical, done = _is_vertical(page, text), 0
    matrix, x, y = raw.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
    for start, end in _ranges(page, text):
        raw.FPDFText_GetMatrix(page, start, matrix)
        raw.FPDFText_GetCharOrigin(page, start, x, y)
        first, last = page.get_charbox(start, loose=True), page.get_charbox(end - 1, loose=True)
        size = abs(raw.FPDFText_GetFontSize(page, start)) * math.hypot(matrix.c, matrix.d)
        sign = math.copysign(1, raw.FPDFText_GetFontSize(page, start))
        if not math.isfinite(size + matrix.a + matrix.b + x.value + y.value + sum(first) + sum(last)):
            raise UnknownCharacters
        angle = round(math.degrees(math.atan2(sign * matrix.b, sign * matrix.a)) / 15) * 15 % 360
        if not size / 5 < (extent := max(first[3] - first[1], first[2] - first[0])) < size * 5 and size < 2:
            size = extent  # A bitmap font has a scale of its own.
        if is_vertical and not angle:
            angle, x.value = 270, first[2]
        along = [_turn(box[at], box[at + 1], angle)[0] for box in (first, last) for at in (0, 2)]
        word = "".join(changes.get(at, text[at]) for at in range(start, end)) if changes else text[start:end]
        space = " " * any(changes.get(at, text[at]) in (" ", "\xa0", "\t") for at in range(done, start))
        done, baseline = end, _turn(x.value, y.value, angle)[1]
        yield angle, Span(space + word, min(along), max(along), baseline, max(size, 1))


def _ranges(page: pdfium.PdfTextPage, text: str) -> Iterator[tuple[int, int]]:
    """Yield where each token starts and ends. A word is split where another font or place may begin."""

    def drawn_by(at: int) -> bytes:
        return bytes(raw.FPDFText_GetTextObject(page, at))

    for token in _TOKEN.finditer(text):
        start, end = token.span()
        if end - start == 1 or drawn_by(start) == drawn_by(end - 1):
            yield start, end
        else:
            parts = (list(part) for _, part in groupby(range(start, end), drawn_by))
            yield from ((part[0], part[-1] + 1) for part in parts)


def _repair(page: pdfium.PdfTextPage, text: str) -> tuple[str, dict[int, str]]:
    """Find ligatures and accents. Return a text of the same length, and what to put at some indexes."""
    odd = [found.start() for found in _NOT_A_CHARACTER.finditer(text)]
    if len(odd) > max(20, len(text) / 8):
        raise UnknownCharacters
    letters, changes = list(text), {}
    for code in _TEX_CODE.finditer(text):
        if raw.FPDFText_HasUnicodeMapError(page, at := code.start()) == 1:
            changes[at] = _TEX_CODES[code[0]]
            letters[at] = changes[at][0]
    for accent in _ACCENT.finditer(text):
        left, bottom, right, top = page.get_charbox(at := accent.start(), loose=True)
        # PDFium may put an accent anywhere in its line. Code has many `^` and `~`, so those must be near.
        steps = (sign * step for step in range(1, 4 if accent[0] in "^~" else 100) for sign in (1, -1))
        for base in (at + step for step in steps if 0 <= at + step < len(text)):
            box = page.get_charbox(base, loose=True)
            is_over = box[0] < (left + right) / 2 < box[2] and abs(bottom - box[1]) < (top - bottom) / 2
            if is_over and text[base].isalpha() and text[base] not in _ACCENTS:
                for between in (at - 1, at + 1, base - 1):
                    if raw.FPDFText_IsGenerated(page, between) == 1:  # PDFium took the step for a space.
                        changes[between] = ""
                letter = changes.get(base, text[base]).replace("ı", "i")
                changes[base] = unicodedata.normalize("NFC", letter + _ACCENTS[accent[0]])
                letters[at] = "\0"
                break
    return "".join(letters), changes


def _is_vertical(page: pdfium.PdfTextPage, text: str) -> bool:
    """Say whether the page is Chinese or Japanese that runs downwards."""
    boxes = [page.get_charbox(found.start(), loose=True) for found in _SQUARE.finditer(text, 0, 400)]
    steps = [
        abs(a[0] - b[0]) < (a[3] - a[1]) / 2 < a[1] - b[1] < 2 * (a[3] - a[1]) for a, b in pairwise(boxes)
    ]
    return sum(steps) > max(5, len(steps) / 2)


def _turn(x: float, y: float, angle: int) -> tuple[float, float]:
    if not angle:
        return x, y
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    return x * cos + y * sin, y * cos - x * sin


def _follows(last: Span, token: Span) -> bool:
    small, large = sorted((last.size, token.size))
    is_level = abs(token.baseline - last.baseline) < min(0.65 * large, small)
    return is_level and last.left - large < token.left < last.right + WIDEST_SPACE * min(large, 1.5 * small)


def _join(tokens: list[Span]) -> Span:
    weights: Counter[float] = Counter()
    for token in tokens:
        weights[round(token.size, 1)] += len(token.text) * (3 if token.text[-1:].isalpha() else 1)
    size = max(weights, key=lambda size: weights[size] * size)
    baseline = next(token.baseline for token in tokens if round(token.size, 1) == size)
    parts, right, was_raised = [], tokens[0].left, False
    for token in tokens:
        word = token.text.lstrip(" ")
        space = " " * (word != token.text or (token.left - right > 0.2 * size and not _SQUARE.match(word)))
        is_raised = token.size < 0.9 * size and token.baseline - baseline > 0.2 * size
        is_raised &= was_raised or _MAY_BE_RAISED.match(word) is not None
        tag = "<sup>" * (is_raised > was_raised)
        parts += ["</sup>" * (was_raised > is_raised), space, tag, html.escape(word, quote=False)]
        right, was_raised = token.right, is_raised
    text = "".join([*parts, "</sup>" * was_raised]).translate(_PLAIN)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    # The mark of a note may stand a little apart from its word.
    text = regex.sub(r"(?<=\S) (?=<sup>[\d,]+</sup>(?![\w/⁄]))", "", text)
    return Span(text.strip(" ") or " ", tokens[0].left, max(token.right for token in tokens), baseline, size)
