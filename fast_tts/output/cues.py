"""Cuts a segment's words into subtitles that fit a screen."""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import regex

from fast_tts.results import Word
from fast_tts.text.languages import AUTO
from fast_tts.text.sentences import sentence_ends
from fast_tts.text.words import CLAUSE_END, word_spans

_LINE_WIDTH, _LONGEST_SEC = 42, 7.0
_SHORTEST_SEC = 1.0  # Less is hard to read.
_LINGER_SEC = 0.5  # A cue stays through a short pause, so that the screen does not flicker.
# The costs of a way to cut. Each cue costs 1.
_AT_A_SENTENCE, _AT_A_CLAUSE, _AT_A_PAUSE, _ELSEWHERE = 0.0, 1.0, 2.0, 4.0
_SENTENCE_INSIDE, _TOO_SHORT = 2.0, 3.0
_PAUSE_SEC = 0.15


class Cue(NamedTuple):
    """One or two lines, and when they are shown."""

    text: str
    start: float
    end: float


class _Piece(NamedTuple):
    """A word, or a part of one that is wider than a line."""

    first: int
    last: int
    start: float
    end: float
    cut_cost: float  # Of a cut after it.


def cues_of(text: str, words: Sequence[Word], end_sec: float) -> list[Cue]:
    """Return the cues of a segment. `words` are all of its words, and its audio ends at `end_sec`."""
    pieces = list(_pieces(text, words))
    best: list[tuple[float, int, str]] = [(0.0, 0, "")]  # For so many pieces: the cost, and the last cue.
    for count in range(1, len(pieces) + 1):
        choices = []
        for first in reversed(range(count)):
            own = pieces[first:count]
            seconds = own[-1].end - own[0].start
            if (lines := _lines(text, own)) is None or (seconds > _LONGEST_SEC and len(own) > 1):
                break
            cost = 1 + own[-1].cut_cost + _TOO_SHORT * (seconds < _SHORTEST_SEC)
            cost += _SENTENCE_INSIDE * sum(piece.cut_cost == _AT_A_SENTENCE for piece in own[:-1])
            choices.append((best[first][0] + cost + (_width(lines) / (2 * _LINE_WIDTH)) ** 2, first, lines))
        best.append(min(choices))

    cues, count = list[Cue](), len(pieces)
    while count:
        _, first, lines = best[count]
        start, end = pieces[first].start, pieces[count - 1].end
        end = min(end + _LINGER_SEC, start + _LONGEST_SEC, cues[-1].start if cues else end_sec)
        cues.append(Cue(lines, start, max(start, end)))
        count = first
    return cues[::-1]


def _pieces(text: str, words: Sequence[Word]) -> Iterator[_Piece]:
    sentences = {len(text), *sentence_ends("", f"{text}\n", len(text), AUTO)}
    next_starts = [*(word.start for word in words[1:]), words[-1].end]
    for (first, last), word, next_start in zip(word_spans(text), words, next_starts, strict=True):
        if last in sentences:
            cost = _AT_A_SENTENCE
        elif CLAUSE_END.search(word.text) and not word.text.endswith("."):  # That is an abbreviation.
            cost = _AT_A_CLAUSE
        else:
            cost = _AT_A_PAUSE if next_start - word.end >= _PAUSE_SEC else _ELSEWHERE
        per_character, begun = (word.end - word.start) / max(1, last - first), first
        for grapheme in regex.finditer(r"\X", text, pos=first, endpos=last):
            if _width(text[begun : grapheme.end()]) > _LINE_WIDTH and begun < grapheme.start():
                times = (word.start + per_character * (at - first) for at in (begun, grapheme.start()))
                yield _Piece(begun, grapheme.start(), next(times), next(times), _ELSEWHERE)
                begun = grapheme.start()
        yield _Piece(begun, last, word.start + per_character * (begun - first), word.end, cost)


def _lines(text: str, pieces: Sequence[_Piece]) -> str | None:
    """Return the pieces on one line, or else on two of about the same width. None if they do not fit."""
    first, last = pieces[0].first, pieces[-1].last
    if len(pieces) == 1 or _width(text[first:last]) <= _LINE_WIDTH:
        return text[first:last]
    choices = []
    for before, after in pairwise(pieces):
        top, bottom = text[first : before.last], text[after.first : last]
        if (wider := max(_width(top), _width(bottom))) <= _LINE_WIDTH:
            choices.append((wider + 4 * before.cut_cost, f"{top}\n{bottom}"))
    return min(choices)[1] if choices else None


def _width(text: str) -> int:
    """A character of Chinese, Japanese or Korean is as wide as two Latin letters."""
    return len(text) + (0 if text.isascii() else sum(unicodedata.east_asian_width(c) in "WF" for c in text))
