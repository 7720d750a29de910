"""A text as the words that are heard in it."""

import sys
from dataclasses import dataclass
from itertools import islice

import regex

from fast_tts.errors import InputError

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_UNSPACED = r"\p{Han}\p{Hira}\p{Kana}\p{N}"
_WORD = regex.compile(rf"[{_UNSPACED}]|[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+", regex.V1)
_DIGIT_NAMES = {str(digit): name for digit, name in enumerate(DIGITS)}


def words_of(text: str) -> list[str]:
    """In lower case, without punctuation, and with each digit by its English name."""
    return [_DIGIT_NAMES.get(word, word) for word in _WORD.findall(text.casefold())]


@dataclass(frozen=True)
class Vocabulary:
    """All that the demo voice can say."""

    words: tuple[str, ...]
    most_words: int  # In one utterance.

    def check(self, text: str) -> list[str]:
        words = words_of(text)
        for word in words:
            if word not in self.words:
                raise InputError(
                    f"the demo voice cannot say {word[:40]!r}; it knows: {', '.join(self.words)}"
                )
        return words

    def utterance(self, text: str) -> str:
        """The text as the voice learnt to read it."""
        words = self.check(text)
        if len(words) > self.most_words:
            raise InputError(
                f"the demo voice says at most {self.most_words} words at once; FastTTS splits more"
            )
        return " ".join(words)

    def room(self, text: str) -> int:
        """How many of the text's characters fit in one utterance; more than it has, if all do."""
        extra = next(islice(_WORD.finditer(text), self.most_words, None), None)
        return sys.maxsize if extra is None else len(text[: extra.start()].rstrip())
