"""Text as people and language models write it, to the characters that are spoken. It may come in pieces."""

from collections.abc import Iterator
from typing import NamedTuple

import regex

from fast_tts.errors import InputError
from fast_tts.text.writing_systems import UNSPACED

LONGEST_PAUSE_SEC = 60
_PLAIN_PAUSE_SEC = 1.0
_MOST_HELD = 4000

PAUSE = regex.compile(r"(?i:\[pause(?::?\s{0,9}(\d{0,9}[.,]?\d{1,9})\s{0,9}(ms|s|sec|seconds?)?)?\])")
_NO_PAUSE = rf"!?(?!{PAUSE.pattern})"
_LINK = regex.compile(
    _NO_PAUSE + r"\[(?P<label>[^\[\]\n]{0,200})\]\((?=[^\s()]*[./:#])(?:[^\s()]|\([^\s()]*\)){1,2000}\)"
)
# A link, a pause or a code fence that is still being written.
_OPEN_BRACKET = regex.compile(
    _NO_PAUSE + r"\[[^\[\]\n]{0,200}(?:\](?:\((?:[^\s()]|\([^\s()]*\)?){0,2000})?)?\Z|```\p{L}{0,20}\Z"
)
# Nothing that comes later can change the text up to the last of these.
_STABLE_END = regex.compile(rf"{_LINK.pattern}|{PAUSE.pattern}|\p{{L}}+(?: \p{{L}}+)*|\n[^\S\n]*\n")
_CSI = r"\x1b\[[0-9;:?]{0,40}"  # How a terminal's codes for colours and the cursor begin.
_OPEN_ESCAPE = regex.compile(rf"(?:{_CSI}|\x1b)\Z")
_INVISIBLE = regex.compile(rf"{_CSI}[@-~]|[\ufeff\u200b\u2060\u00ad\x01-\x08\x0e-\x1b\x7f]")
_LINE_END = regex.compile(r"\r\n?|[\x85\u2028]")
_OWN_LINE = regex.compile(r"(?<=\n)[^\S\n]*(?:#{1,6}[^\S\n]|\|)[^\n]*+")  # A heading, or a table's row.
_NEW_ITEM = regex.compile(
    r"(?<=\n)[^\S\n]*(?:(?:#{1,6}|[-*+•>])[^\S\n]+|\||```\p{L}*|(?=\d{1,2}[.)][^\S\n]))"
)
_SPACED = rf"(?<=[\p{{L}}\p{{N}})])(?<![{UNSPACED}])"
_EMOJI = r"(?:\p{Emoji_Presentation}|\p{ExtPict}\ufe0f)(?:[\u200d\ufe0f]|\p{ExtPict})*+"
_EMOJI_BETWEEN_WORDS = regex.compile(rf"{_SPACED}{_EMOJI}(?=[\p{{L}}\p{{N}}])")
_MARKUP = regex.compile(
    rf"(?:{_SPACED}\*\*\d|(?<=\))\*[\p{{L}}(])(*SKIP)(*FAIL)|{_EMOJI}"  # A power or a product stays.
    r"|\*{2,}|(?<![\p{L}\p{N}\s])\*(?!\d)|(?<!\S)\*(?=[\p{L}\p{P}])|(?<=\p{L})\*(?![\p{L}\p{N}(])"
    r"|`|~~|__|(?<!\S)_(?=\p{L})|(?<=\S)_(?![\p{L}\p{N}])"
)
_CELL_END = regex.compile(r"[^\S\n]+\|(?=\s)")
_SPACE = regex.compile(r"\s{2,}|[^\S ]")  # All but a single plain space.
_BLANK_LINE = regex.compile(r"\n[^\S\n]*\n|\u2029")
_WRAPS_WITHOUT_SPACE = regex.compile(
    rf"(?<=[{UNSPACED}，。、！？])\n(?=[{UNSPACED}])|(?<=\p{{L}}-)\n(?=\p{{L}})"
)
_CHARACTER_CLASSES = [
    (regex.compile(pattern), c)
    for pattern, c in ((f"[{UNSPACED}]", "中"), (r"\p{L}", "a"), ("\n", "\n"), (r"\)", ")"))
]


class Pause(NamedTuple):
    """A `[pause]` tag."""

    seconds: float


def check_pauses(text: str) -> None:
    for tag in PAUSE.finditer(text):
        _pause_of(tag)


def _pause_of(tag: regex.Match[str]) -> Pause:
    number, unit = tag.groups()
    seconds = float(number.replace(",", ".")) if number else _PLAIN_PAUSE_SEC
    seconds /= 1000 if unit and unit.lower() == "ms" else 1
    if seconds > LONGEST_PAUSE_SEC:
        raise InputError(f"{tag[0]} is too long; a pause lasts at most {LONGEST_PAUSE_SEC} s")
    return Pause(seconds)


class TextNormalizer:
    """Drops Markdown's marks and emoji, and joins wrapped lines. A newline in its output ends a paragraph."""

    def __init__(self) -> None:
        self._held = self._open_escape = ""
        self._before = "\n"  # The last character that was normalised, as it was written.
        self._in_own_line = False

    def add(self, piece: str) -> Iterator[str | Pause]:
        piece, self._open_escape = _split_open_escape(self._open_escape + piece)
        text = self._held + _INVISIBLE.sub("", piece)
        unfinished = _OPEN_BRACKET.search(text)
        ends = (
            match.end()
            for match in _STABLE_END.finditer(text, endpos=unfinished.start() if unfinished else None)
        )
        stable = max(ends, default=0)
        if len(text) - stable > _MOST_HELD:
            stable = len(text.removesuffix("\r"))
        self._held = text[stable:]
        return self._normalize(text[:stable])

    @classmethod
    def spoken_text(cls, text: str) -> str:
        """A whole text, normalised and without its pauses."""
        return " ".join(part for part in cls()._normalize(_INVISIBLE.sub("", text)) if isinstance(part, str))

    def flush(self) -> Iterator[str | Pause]:
        text = self._held + _INVISIBLE.sub("", self._open_escape)
        self._held = self._open_escape = ""
        return self._normalize(text)

    def flush_on_stall(self) -> Iterator[str | Pause]:
        """All but a link or a pause that is still being written."""
        unfinished = _OPEN_BRACKET.search(self._held)
        end = unfinished.start() if unfinished else len(self._held.removesuffix("\r"))
        text, self._held = self._held[:end], self._held[end:]
        return self._normalize(text)

    def _normalize(self, text: str) -> Iterator[str | Pause]:
        # A placeholder for the previous character lets the patterns look back, and is cut off again.
        before = next((c for pattern, c in _CHARACTER_CLASSES if pattern.match(self._before)), ".")
        self._before = text[-1:] or self._before
        text = self._end_own_lines(before, _LINE_END.sub("\n", text))
        parts: list[str | Pause] = []
        start = 0
        for tag in PAUSE.finditer(text):
            parts += [_spoken(before, text[start : tag.start()]), _pause_of(tag)]
            start, before = tag.end(), "."
        return (part for part in (*parts, _spoken(before, text[start:])) if part != "")

    def _end_own_lines(self, before: str, text: str) -> str:
        """Follow each heading and row with a blank line."""
        start = "\n|" if self._in_own_line else before
        last = list(_OWN_LINE.finditer(start + text))[-1:]
        self._in_own_line = bool(last) and last[0].end() == len(start + text)
        whole = start + text
        return _OWN_LINE.sub(lambda line: line[0] + "\n" * (line.end() < len(whole)), whole)[len(start) :]


def _split_open_escape(text: str) -> tuple[str, str]:
    escape = _OPEN_ESCAPE.search(text)
    return (text[: escape.start()], escape[0]) if escape else (text, "")


def _spoken(before: str, text: str) -> str:
    text = _CELL_END.sub(",", _WRAPS_WITHOUT_SPACE.sub("", _NEW_ITEM.sub("\n", before + text)))
    text = _LINK.sub(r"\g<label>", _MARKUP.sub("", _EMOJI_BETWEEN_WORDS.sub(" ", text)))
    starts_a_line = before == "\n"
    spaced = _SPACE.sub(lambda space: "\n" if _BLANK_LINE.search(space[0]) else " ", text)
    return spaced if starts_a_line else spaced[1:]
