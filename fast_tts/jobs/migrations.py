"""Finds where a run of an earlier release stopped, although that release chose other words to speak.

It spoke menus, licences, note marks and markup, for example. Its words are matched in order against all
of today's blocks, those that are left out too.
"""

import logging
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from itertools import accumulate, pairwise

from fast_tts.text.documents.model import NAVIGATION_PAGE, NON_LINEAR, Document
from fast_tts.text.words import written_words

logger = logging.getLogger(__name__)

_MOST_SKIPPED = 100  # Old words, in one search for the next match.
_MOST_UNKNOWN = (
    0.005  # The share of the old words that may be missing from the file, because markup split them.
)


def spoken_words(old_texts: list[str], document: Document) -> list[list[str]] | None:
    """For each old text, today's spoken words that it covers. None if the text has been edited there."""
    blocks = [block for block in document.blocks if block.left_out not in (NAVIGATION_PAGE, NON_LINEAR)]
    old, new, is_spoken = written_words(" ".join(old_texts)), list[str](), list[bool]()
    for block in blocks:
        new += (words := block.words)
        is_spoken += [not block.left_out] * len(words)
    matcher = _Matcher(old, new, is_spoken)
    known = {*written_words(unicodedata.normalize("NFC", document.source)), *new}
    at_old = at_new = unknown = missed = 0
    old_ends, new_ends = list(accumulate(len(written_words(text)) for text in old_texts)), list[int]()
    while at_old < len(old):
        next_old, next_new = matcher.next_match(at_old, at_new)
        skipped = old[at_old:next_old]
        passed = [new[at] for at in range(at_new, next_new) if is_spoken[at]]
        nearby = new[at_new : next_new + 1]
        for word in skipped:  # A note's mark was joined to its word, and list items were numbered.
            unknown += word.isalpha() and word not in known and not any(map(word.startswith, nearby))
        if unknown > _MOST_UNKNOWN * len(old):
            return None
        missed += sum(word not in "".join(skipped) for word in Counter(passed).elements())
        is_match = next_old < len(old) and next_new < len(new) and old[next_old] == new[next_new]
        new_ends += [at_new] * (bisect_right(old_ends, next_old) - len(new_ends))
        at_old, at_new = next_old + is_match, next_new + is_match
        if not is_match:  # Today's words that an old word was made of have been spoken too.
            rest = "".join(skipped)
            while at_new < len(new) and rest and rest.startswith(new[at_new]):
                rest, at_new = rest.removeprefix(new[at_new]), at_new + 1
        new_ends += [at_new] * (bisect_right(old_ends, at_old) - len(new_ends))
    if missed > len(old):
        return None
    if missed:
        logger.warning("the audio that was made before lacks %d words that are now read", missed)
    new_ends[-1:] = [at_new]
    return [[new[at] for at in range(*span) if is_spoken[at]] for span in pairwise([0, *new_ends])]


class _Matcher:
    """Looks for the nearest place where two lists of words agree again."""

    def __init__(self, old: list[str], new: list[str], is_spoken: list[bool]) -> None:
        self._old, self._new = old, new
        self._spoken_before = [0, *accumulate(is_spoken)]
        self._places: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for at in range(len(new) - 2):
            self._places[tuple(new[at : at + 3])].append(at)

    def next_match(self, at_old: int, at_new: int) -> tuple[int, int]:
        """If there is none nearby, one old word is skipped."""
        old, new, spoken_before = self._old, self._new, self._spoken_before
        if old[at_old : at_old + 1] == new[at_new : at_new + 1]:
            return at_old, at_new
        next_spoken = bisect_left(spoken_before, spoken_before[at_new] + 1) - 1
        best, lowest_cost = (at_old + 1, at_new), float("inf")
        for start in range(at_old, min(len(old), at_old + _MOST_SKIPPED)):
            if start - at_old >= lowest_cost:
                break
            places = self._places.get(tuple(old[start : start + 3]), [])
            first = bisect_left(places, at_new)
            near = [*range(next_spoken, next_spoken + 3), *range(at_new, at_new + 3)]
            for place in (place for place in (*near, *places[first : first + 3]) if place < len(new)):
                gap = spoken_before[place] - spoken_before[at_new]
                cost = start - at_old + gap
                # The further away a match is, the more words must agree.
                length = 1 if cost <= 3 and place in near else 3 if gap <= 30 else 8
                words = old[start : start + length]
                if (
                    cost < lowest_cost
                    and words == new[place : place + len(words)]
                    and (len(words) == length or gap <= 3)
                ):
                    best, lowest_cost = (start, place), cost
        return best
