"""Letters and words in every writing system: whether a string has any, and how long they take to say."""

from itertools import pairwise

import regex

from fast_tts.errors import InputError

UNSPACED = r"\p{Han}\p{Hira}\p{Kana}ー"
CLOSERS = r"\p{Pe}\p{Pf}\"'“‘«"  # German closes a quotation with the last three.
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_SINGLE = r"\p{Han}\p{Hira}\p{Kana}\p{N}"
WORD = regex.compile(rf"[{_SINGLE}]|[[\p{{L}}\p{{M}}]--[{_SINGLE}]]+", regex.V1)
_DIGIT_NAMES = {str(digit): name for digit, name in enumerate(DIGITS)}
# Hangul's fillers count as letters in Unicode, but are blank.
_SPEAKABLE = regex.compile(r"[[\p{L}\p{N}]--\p{Default_Ignorable_Code_Point}]", regex.V1)
_UNSPEAKABLE = regex.compile(f"[^{_SPEAKABLE.pattern}]+", regex.V1)
_WRITTEN_WORD = regex.compile(
    rf"(?={_SPEAKABLE.pattern})[{UNSPACED}]|(?:[{_SPEAKABLE.pattern}--[{UNSPACED}]]\p{{M}}*)+", regex.V1
)
# What is left of bytes that were decoded with the wrong encoding.
_UNDECODED = regex.compile(r"[\x00\p{Surrogate}]")
_LAST_WORD_IS_OPEN = regex.compile(rf"(?r)([\p{{L}}\p{{N}}\p{{M}}\p{{S}}%])[{CLOSERS}]*\Z")
SENTENCE_END = regex.compile(rf"(?r)[.!?…。！？] ?[{CLOSERS}]*\Z")
CLAUSE_END = regex.compile(rf"(?r)(?:[.!?…。！？,;:—–，、；：)）]| -) ?[{CLOSERS}]*\Z")
# In Chinese and Japanese, a word that gets a time is one character, and any small kana after it.
_BARE_WORD = regex.compile(
    rf"[{UNSPACED}][ーぁぃぅぇぉゃゅょっァィゥェォャュョッ]*"
    rf"|{_SPEAKABLE.pattern}(?:[^\s—{UNSPACED}]*[{_SPEAKABLE.pattern}--[{UNSPACED}]])?",
    regex.V1,
)
_OPENING_MARKS = regex.compile(r"(?r)(?:[«‹]\s)?(?:(?<=\s)\S*|[\p{Ps}\p{Pi}]*)\Z")
_LAST_LETTER = regex.compile(r"(?r)\p{L}")
_IS_UNSPACED = regex.compile(f"[{UNSPACED}]")
_SYLLABLE = regex.compile(rf"[{UNSPACED}\p{{Hangul}}]")
_SPOKEN = regex.compile(r"[\p{L}\p{N}]")
_NOT_TINY = regex.compile(r"\p{L}{3}")  # It spares counting the letters of a long text.
_DIGIT = regex.compile(r"\p{N}")
_SECONDS_PER_LETTER, _SECONDS_PER_SYLLABLE = 0.06, 0.2


class NothingToSay(InputError):
    """A text has no words, or none are left once its markup has been dropped."""


def is_speakable(text: str) -> bool:
    return _SPEAKABLE.search(text) is not None


def letters_of(text: str) -> str:
    """Return the letters and digits, which stay the same when a text is split or normalised."""
    return _UNSPEAKABLE.sub("", text)


def written_words(text: str) -> list[str]:
    """Return the runs of letters and digits. In Chinese and Japanese, each character counts as a word."""
    return _WRITTEN_WORD.findall(text)


def word_spans(text: str) -> list[tuple[int, int]]:
    """Return where each word starts and ends, with its marks. Together they cover all but the spaces."""
    gaps = ((one.end(), other.start()) for one, other in pairwise(_BARE_WORD.finditer(text)))
    starts = [0, *(marks.start() for gap in gaps if (marks := _OPENING_MARKS.search(text, *gap))), len(text)]
    return [(start, start + len(text[start:end].rstrip())) for start, end in pairwise(starts)]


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


def words_of(text: str) -> list[str]:
    """Return the words as they are heard: in lower case, and with each digit by its English name."""
    return [_DIGIT_NAMES.get(word, word) for word in WORD.findall(text.casefold())]


def with_closing_mark(text: str, ends_sentence: bool = True) -> str:
    """The model is likelier to run on without one. A sentence that goes on gets a comma."""
    if not _LAST_WORD_IS_OPEN.search(text):
        return text
    letter = _LAST_LETTER.search(text)
    return text + (",." if not (letter and _IS_UNSPACED.match(letter[0])) else "，。")[ends_sentence]


def is_tiny(text: str) -> bool:
    """At most two letters or digits, or one syllable. On such an input the model tends not to stop."""
    return _NOT_TINY.search(text) is None and len(_SPOKEN.findall(text)) + len(_SYLLABLE.findall(text)) <= 2


def usual_seconds(text: str) -> float:
    syllables = len(_SYLLABLE.findall(text)) + len(_DIGIT.findall(text))
    return syllables * _SECONDS_PER_SYLLABLE + (len(text) - syllables) * _SECONDS_PER_LETTER
