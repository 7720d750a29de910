"""Pronunciations: what to say in place of certain words."""

import unicodedata
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from fast_tts.errors import InputError
from fast_tts.text.pairs import Pairs, read_pairs
from fast_tts.text.words import UNSPACED, check_speakable, check_string

_MOST_ENTRIES, _LONGEST_ENTRY = 100_000, 200
# Korean attaches its particles to foreign words too, so Hangul starts a new token.
_TOKEN = regex.compile(
    rf"[[\p{{L}}\p{{N}}\p{{M}}_]--[{UNSPACED}\p{{Hangul}}]]+|\p{{Hangul}}+|\s+|.", regex.V1
)


class _Entry(NamedTuple):
    """A written form, as tokens."""

    tokens: tuple[str, ...]
    has_capitals: bool
    spoken: str


class Wording(NamedTuple):
    """A text as it is written, and as the model is given it."""

    text: str
    spoken: str
    replacements: tuple[tuple[int, int, int, int], ...] = ()  # The start and the end in each of the two.

    def places_in_spoken(self, places: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return where these places of the written text are. Inside a replacement, that is proportional."""
        written = [0, *(place for each in self.replacements for place in each[:2])]
        spoken = [0, *(place for each in self.replacements for place in each[2:])]
        rest = len(self.text) + 1 - written[-1]
        return np.interp(places, [*written, written[-1] + rest], [*spoken, spoken[-1] + rest])


class Lexicon:
    """Matches whole words, the longest entry first. An entry with no capital letters matches in any case."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        if len(entries) > _MOST_ENTRIES:
            raise InputError(f"a lexicon has at most {_MOST_ENTRIES:,} entries")
        self._by_first_token: dict[str, list[_Entry]] = {}
        for written, spoken in entries.items():
            written = check_string("a lexicon's written form", written).strip()
            check_speakable(spoken, f"lexicon's entry for {written!r:.60}")
            if not written or max(len(written), len(spoken)) > _LONGEST_ENTRY:
                raise InputError(
                    f"each side of a lexicon's entry has 1 to {_LONGEST_ENTRY} characters: {written!r:.60}"
                )
            tokens = tuple(map(_comparable, _TOKEN.findall(written)))
            entry = _Entry(tokens, written != written.lower(), " ".join(spoken.split()))
            self._by_first_token.setdefault(tokens[0].lower(), []).append(entry)
        for candidates in self._by_first_token.values():
            candidates.sort(key=lambda entry: (-len(entry.tokens), not entry.has_capitals))

    def apply(self, text: str) -> str:
        return self.wording(text).spoken

    def wording(self, text: str) -> Wording:
        parts, replacements, done, length = [], [], 0, 0
        for start, end, spoken in self.matches(text):
            # A space keeps the new words apart from a neighbour, as for "&" in "R&D".
            before, after = (
                " " * _needs_space(pair)
                for pair in (text[start - 1 : start] + spoken[0], spoken[-1] + text[end : end + 1])
            )
            parts += [text[done:start], before, spoken, after]
            spoken_start = length + start - done + len(before)
            replacements.append((start, end, spoken_start, spoken_start + len(spoken)))
            done, length = end, spoken_start + len(spoken) + len(after)
        return Wording(text, "".join([*parts, text[done:]]), tuple(replacements))

    def matches(self, text: str, may_continue: bool = False) -> Iterator[tuple[int, int, str]]:
        """Start, end and spoken form. If the text `may_continue`, a match may be incomplete at its end."""
        found = list(_TOKEN.finditer(text)) if self._by_first_token else []
        tokens, index = [_comparable(token[0]) for token in found], 0
        while index < len(tokens):
            step = 1
            for entry in self._by_first_token.get(tokens[index].lower(), ()):
                window = tokens[index : index + len(entry.tokens)]
                window = window if entry.has_capitals else [token.lower() for token in window]
                if tuple(window) == entry.tokens:
                    step = len(window)
                    yield found[index].start(), found[index + step - 1].end(), entry.spoken
                    break
                if (
                    may_continue
                    and index + len(window) == len(tokens)
                    and "".join(entry.tokens).startswith("".join(window))
                ):
                    yield found[index].start(), len(text) + 1, entry.spoken
                    return
            index += step


NO_LEXICON = Lexicon({})


def open_lexicon(source: Pairs | Lexicon | None) -> Lexicon:
    if source is None or isinstance(source, Lexicon):
        return source or NO_LEXICON
    return Lexicon(read_pairs(source, "lexicon", "written = spoken"))


def _comparable(token: str) -> str:
    return " " if token.isspace() else unicodedata.normalize("NFC", token).replace("’", "'")


def _needs_space(pair: str) -> bool:
    return len(pair) == 2 and pair.isalnum() and _TOKEN.fullmatch(pair) is not None
