"""Sentence boundaries. Each depends on the text before it and the next word, and on no later text."""

from collections.abc import Iterator
from copy import copy
from functools import cache, lru_cache
from typing import Any

import regex
from yasbd import BoundaryDetector

from fast_tts.text.identification import identifier
from fast_tts.text.languages import LANGUAGE_CODES
from fast_tts.text.words import CLOSERS, UNSPACED

CONTEXT, LOOKAHEAD = 160, 24  # Characters before and after a mark that can matter.
_LATIN_CODES = ("en", "de", "es", "fr", "it", "pt")

_MARK = regex.compile(
    rf"(?:[.!?…]*+(?P<wide>[。！？])[。！？]*+[\p{{Pe}}\p{{Pf}}]*+|[.!?…]++(?:[{CLOSERS}]| »)*+(?= )"
    rf"|(?<=[{UNSPACED}])(?P<wide>[!?])++(?=[{UNSPACED}]))"
)
_NEXT_WORD = regex.compile(
    rf" ?(?:[{UNSPACED}]|[^\p{{L}}\p{{N}}\n]*+[\p{{L}}\p{{N}}\p{{M}}]++(?=.|\n)|[^\n]*(?=\n))"
)
_LAST_LETTER = regex.compile(r"(?r)(?P<ru>\p{Cyrillic})|(?P<ko>\p{Hangul})|\p{L}")
_QUOTED_BY = regex.compile(r"(?<=[\p{Pe}\p{Pf}])[とっ]")  # Japanese: 「…。」と言った
# A list item's number, or a date.
_NUMBERING = regex.compile(r"(?r)(?:(?:\A|\n)(?:\d{1,2}|[a-zA-Z])|\d{4}\. \d{1,2}(?:\. \d{1,2})?)\.\Z")
_NUMBER, _CONTINUES_NUMBER = regex.compile(r"(?r)\d\.\Z"), regex.compile(r" \d{1,2}\.")
_ELLIPSIS_OR_QUOTE = regex.compile(rf"(?r)(?:\.\.|[!?…{CLOSERS}])\Z")
# No ordinal follows a label such as "Nr.", and no name follows a Russian unit, such as a year's.
_CLOSES_A_NUMBER = regex.compile(r"(?r)(?:(?:\b(?:Nr|No|S|Abs|Art|Kap|Bd)\.|§) ?\d+|\d ?[а-я]{1,4})\.\Z")
# A short word before a number is an abbreviation, such as "д. 12" or "fig. 3", more often than not.
_LABELS_A_NUMBER = regex.compile(
    r"(?<![\p{L}'’-])(?:\p{Cyrillic}{1,6}\.\0 ?[№+(]?\d|\p{Latin}{1,4}\.\0 [+(]?\d++(?![.)]))"
)
# These stand before a name or a number. After a number they are units, and "т. д." can end a sentence.
_RUSSIAN_LABEL = regex.compile(
    r"(?ir)(?<![\p{L}-]|\d ?|\bт\. ?)(?:[вгдмопрсхш]|оз|зал|хр|вдхр|пос|пгт|дер|гор|ст|обл|респ|мкр|мкрн"
    r"|ул|пер|пр|просп|пл|наб|бул|им|св|тов|гр|проф|акад|доц|ген|полк|кап|лейт|зам|зав|нач|ред|тел|моб|доб"
    r"|см|ср|рис|табл|гл|разд|прил|стр|корп|кв|каб|оф|ауд|напр|англ|лат|нем|фр|греч"
    r"|губ|окр|пров|вул|влк|шт|изд|арт|дир|инж|канд|свящ|прот|кн|пом|подп|ок|рожд|тт|пп)\.\Z"
)
_STARTS_LOWER = regex.compile(r"[^\p{L}\p{N}]*\p{Ll}")
_LATIN_RUN = regex.compile(r"(?r)[^[\p{L}--\p{Latin}]]*\Z", regex.V1)


def sentence_ends(before: str, text: str, limit: int, language: str) -> Iterator[int]:
    """The ends within `limit` that `text` is long enough to show, last first. It follows `before`."""
    whole = before + text[: limit + LOOKAHEAD]
    for mark in reversed(list(_MARK.finditer(whole, len(before)))):
        end = mark.end()
        following = _NEXT_WORD.match(whole, end, end + LOOKAHEAD)
        if end - len(before) > limit or not (following or len(whole) >= end + LOOKAHEAD):
            continue
        if mark["wide"]:
            is_end = not _QUOTED_BY.match(whole, end)
        else:
            after = whole[end : following.end() + 1 if following else end + LOOKAHEAD]
            is_end = _is_end(whole[max(0, end - CONTEXT) : end], after.rstrip("\n"), language)
        if is_end:
            yield end - len(before)


@lru_cache(256)  # A growing text asks about the same marks again.
def _is_end(before: str, after: str, language: str) -> bool:
    if _NUMBERING.search(before) or (_NUMBER.search(before) and _CONTINUES_NUMBER.match(after)):
        return False
    if _ELLIPSIS_OR_QUOTE.search(before):
        return not _STARTS_LOWER.match(after)
    if _LABELS_A_NUMBER.search(before[-8:] + "\0" + after) or _RUSSIAN_LABEL.search(before):
        return False
    if _CLOSES_A_NUMBER.search(before):
        return after[1:2].isupper()
    # A full stop may belong to an abbreviation, and those are each language's own.
    letter = _LAST_LETTER.search(before)
    code = (letter and letter.lastgroup) or LANGUAGE_CODES.get(language)
    if not (letter and letter.lastgroup) and code not in _LATIN_CODES:
        code = _latin_identifier().classify(_LATIN_RUN.findall(before)[0] + after)[0]
    paragraph = before.rpartition("\n")[2]
    return any(
        len(paragraph) <= end <= len(paragraph) + 1 for end in _detector(code).detect(paragraph + after)
    )


def load_rules() -> None:
    """Load them and the language identifier. The first long text would otherwise wait about a second."""
    _latin_identifier()
    for code in (*_LATIN_CODES, "ru", "ko"):
        _detector(code)


@cache
def _detector(code: str) -> BoundaryDetector:
    return BoundaryDetector(code, preserve_quote_and_paren=False)


@cache
def _latin_identifier() -> Any:
    # yasbd's own "auto" raises when it guesses a language that it has no rules for.
    limited = copy(identifier())
    limited.set_languages(list(_LATIN_CODES))
    return limited
