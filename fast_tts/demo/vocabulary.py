"""The words that the demo voice can say."""

import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

from fast_tts.errors import InputError
from fast_tts.text.rules import TextRules
from fast_tts.text.words import WORD, words_of


class Vocabulary(TextRules):
    """Accepts only `words`, and at most `most_words` of them in a segment."""

    language = "english"
    example = "Hello world, good morning.\n\nThree five seven nine.\n\nWelcome, please stop."

    def __init__(self, words: Sequence[str], most_words: int) -> None:
        self._words, self._most_words = words, most_words

    @property
    def description(self) -> Mapping[str, Any]:
        return {"words": self._words}

    def check(self, spoken_text: Callable[[], str]) -> None:
        self._known_words(spoken_text())

    def longest_segment(self, text: str) -> int:
        extra = next(islice(WORD.finditer(text), self._most_words, None), None)
        return sys.maxsize if extra is None else len(text[: extra.start()].rstrip())

    def for_prompt(self, segment: str) -> str:
        """The voice was trained on lower-case words with no punctuation."""
        words = self._known_words(segment)
        if len(words) > self._most_words:
            raise InputError(
                f"the demo voice says at most {self._most_words} words at once; FastTTS splits more"
            )
        return " ".join(words)

    def token_starts(self, segment: str, starts: Sequence[int]) -> Sequence[int]:
        return [word.start() for word in WORD.finditer(segment)]  # Each word is one token.

    def _known_words(self, text: str) -> list[str]:
        words = words_of(text)
        for word in words:
            if word not in self._words:
                raise InputError(
                    f"the demo voice cannot say {word[:40]!r}; it knows: {', '.join(self._words)}"
                )
        return words
