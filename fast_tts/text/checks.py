"""Whether a string is text that can be spoken."""

import regex

from fast_tts.errors import InputError
from fast_tts.text.writing_systems import UNSPACED

# Hangul's fillers count as letters in Unicode, but are blank.
_SPEAKABLE = regex.compile(r"[[\p{L}\p{N}]--\p{Default_Ignorable_Code_Point}]", regex.V1)
_UNSPEAKABLE = regex.compile(f"[^{_SPEAKABLE.pattern}]+", regex.V1)
_WORD = regex.compile(
    rf"(?={_SPEAKABLE.pattern})[{UNSPACED}]|(?:[{_SPEAKABLE.pattern}--[{UNSPACED}]]\p{{M}}*)+", regex.V1
)
# What is left of bytes that were decoded with the wrong encoding.
_UNDECODED = regex.compile(r"[\x00\p{Surrogate}]")


class NothingToSay(InputError):
    """A text has no words, or none are left once its markup has been dropped."""


def is_speakable(text: str) -> bool:
    return _SPEAKABLE.search(text) is not None


def letters_of(text: str) -> str:
    """Its letters and digits: they stay the same when it is split or normalised."""
    return _UNSPEAKABLE.sub("", text)


def words_of(text: str) -> list[str]:
    """Its runs of letters and digits. In Chinese and Japanese, each character counts as a word."""
    return _WORD.findall(text)


def check_string(name: str, text: object) -> str:
    if not isinstance(text, str):
        raise InputError(f"{name} must be one string, not {type(text).__name__}")
    if _UNDECODED.search(text):
        raise InputError(f"{name} holds bytes that are not text; pass it as UTF-8")
    return text


def check_speakable(text: object, name: str = "text") -> str:
    checked = check_string(name, text)
    if not is_speakable(checked):
        raise NothingToSay(f"nothing to say: the {name} has no letters or digits")
    return checked
