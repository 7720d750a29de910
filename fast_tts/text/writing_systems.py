"""What differs between writing systems: spaces, closing marks, and how long a character takes to say."""

import regex

UNSPACED = r"\p{Han}\p{Hira}\p{Kana}ー"
CLOSERS = r"\p{Pe}\p{Pf}\"'“‘«"  # German closes a quotation with the last three.

_LAST_WORD_IS_OPEN = regex.compile(rf"(?r)([\p{{L}}\p{{N}}\p{{M}}\p{{S}}%])[{CLOSERS}]*\Z")
_LAST_LETTER = regex.compile(r"(?r)\p{L}")
_IS_UNSPACED = regex.compile(f"[{UNSPACED}]")
_SYLLABLE = regex.compile(rf"[{UNSPACED}\p{{Hangul}}]")
_SPOKEN = regex.compile(r"[\p{L}\p{N}]")
_DIGIT = regex.compile(r"\p{N}")
_SECONDS_PER_LETTER, _SECONDS_PER_SYLLABLE = 0.06, 0.2


def with_closing_mark(text: str, ends_sentence: bool = True) -> str:
    """The model is likelier to run on without one. A sentence that goes on gets a comma."""
    if not _LAST_WORD_IS_OPEN.search(text):
        return text
    letter = _LAST_LETTER.search(text)
    return text + (",." if not (letter and _IS_UNSPACED.match(letter[0])) else "，。")[ends_sentence]


def is_tiny(text: str) -> bool:
    """At most two letters or digits, or one syllable. On such an input the model tends not to stop."""
    return len(_SPOKEN.findall(text)) + len(_SYLLABLE.findall(text)) <= 2


def usual_seconds(text: str) -> float:
    syllables = len(_SYLLABLE.findall(text)) + len(_DIGIT.findall(text))
    return syllables * _SECONDS_PER_SYLLABLE + (len(text) - syllables) * _SECONDS_PER_LETTER
