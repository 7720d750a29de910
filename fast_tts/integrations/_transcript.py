"""Finds the words that a server has spoken in the text that it was sent, and the times when they are heard.

A framework keeps the LLM's own text. The server's words lack its markup, and a few of them are rewritten.
"""

from bisect import bisect_right
from collections import deque
from difflib import SequenceMatcher

import regex

from fast_tts.audio import PlaybackClock
from fast_tts.integrations._reply import BLOCK
from fast_tts.results import Word
from fast_tts.text.words import UNSPACED, WORD

_REST_OF_WORD = regex.compile(rf"(?<=[{UNSPACED}])[^\s\w]*|[^\s{UNSPACED}]*")
# A run of fewer words than this counts only if it is near, because it may be the same by chance.
_SURE_WORDS, _NEAR_WORDS = 3, 12
_ROUNDING_SEC = 1e-3


class Transcript:
    """The text of one utterance. Its parts are handed out in order, and together they are all of it."""

    def __init__(self, start: int, has_markup: bool) -> None:
        self._text, self._taken, self._has_markup = "", start, has_markup
        self._ends: deque[int] = (
            deque()
        )  # In the text, for each word of the segment. Zero if it is not there.

    def add(self, piece: str) -> None:
        self._text += piece

    def start_segment(self, segment: str) -> None:
        spoken = [word.casefold() for word in WORD.findall(segment)]
        text = BLOCK.sub(lambda block: " " * len(block[0]), self._text) if self._has_markup else self._text
        written = list(WORD.finditer(text, self._taken)) if spoken else []
        matcher = SequenceMatcher(None, spoken, [word[0].casefold() for word in written], autojunk=False)
        ends, after = [0] * len(spoken), 0
        for first, first_written, count in matcher.get_matching_blocks():
            if count >= min(_SURE_WORDS, len(spoken)) or first_written - after <= _NEAR_WORDS:
                after = first_written + count
                ends[first : first + count] = (word.end() for word in written[first_written:after])
        self._ends = deque(ends)

    def take(self, word: str) -> str:
        """Return the text up to the end of the segment's next word. It is empty for a rewritten word."""
        end = max((self._ends.popleft() for _ in WORD.findall(word) if self._ends), default=0)
        rest = _REST_OF_WORD.match(self._text, end) if end > self._taken else None
        return self._take_until(rest.end()) if rest else ""

    def take_rest(self) -> str:
        return self._take_until(len(self._text))

    def _take_until(self, end: int) -> str:
        start, self._taken = self._taken, end
        return self._text[start:end]


class Timeline:
    """Knows when each part of a reply's audio is played. A pause in the text leaves a gap between two."""

    def __init__(self, clock: PlaybackClock) -> None:
        self._clock = clock
        self._positions, self._delays = (
            [0.0],
            [0.0],
        )  # Where each chunk ends, and how much later it is played.

    def add(self, seconds: float, now: float) -> None:
        self._clock.add(seconds, now)
        self._positions.append(self._positions[-1] + seconds)
        self._delays.append(self._clock.ends_at - self._positions[-1])

    def time_of(self, position: float) -> float:
        """Return when the audio from this second on is played."""
        return position + self._delay_at(position + _ROUNDING_SEC)

    def place(self, word: Word) -> Word:
        start = self.time_of(word.start)
        return Word(word.text, start, max(start, word.end + self._delay_at(word.end - _ROUNDING_SEC)))

    def _delay_at(self, position: float) -> float:
        return self._delays[min(bisect_right(self._positions, max(0, position)), len(self._delays) - 1)]
