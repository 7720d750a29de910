"""A text as the words that are heard in it."""

import regex

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_UNSPACED = r"\p{Han}\p{Hira}\p{Kana}\p{N}"
WORD = regex.compile(rf"[{_UNSPACED}]|[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+", regex.V1)
_DIGIT_NAMES = {str(digit): name for digit, name in enumerate(DIGITS)}


def words_of(text: str) -> list[str]:
    """In lower case, without punctuation, and with each digit by its English name."""
    return [_DIGIT_NAMES.get(word, word) for word in WORD.findall(text.casefold())]
