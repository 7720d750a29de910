"""Estimates word times without the model: pauses are matched to punctuation, and syllables fill the rest."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import regex
from numpy.typing import NDArray

from fast_tts.alignment.pauses import find_pauses
from fast_tts.text.words import CLAUSE_END, SENTENCE_END, UNSPACED, letters_of

_SYLLABLE = regex.compile(
    rf"(?i)[{UNSPACED}\p{{Hangul}}]|[aeiouyà-æè-ïò-öø-ýœ]+(?<!\w\w[^aeiouyl]e\b)|[аеёиоуыэюя]"
)
_SPELLED = regex.compile(r"\p{N}|(?<!\p{Ll}.*)\p{Lu}(?=\p{Lu}{0,3}(?!\p{L}))(?<=(?<!\p{L})\p{Lu}{1,4})")
# A word's length, in syllables.
_PER_SYLLABLE, _PER_LETTER, _PER_SPELLED, _BEFORE_A_MARK = 0.5, 0.15, 0.6, 0.6
# The costs of a match. A stretch of speech costs the square of its error, in standard deviations.
_SPREAD = 0.25  # Of a stretch's length, for one of about a second.
_PAUSE_AFTER_WORD, _UNUSED_PAUSE_FRAME, _SENTENCE_WITHOUT_PAUSE = 3.0, 1.2, 2.0
_MOST_UNUSED_PAUSES, _FARTHEST_WORDS = 4, 15


def estimate(words: Sequence[str], is_sound: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the start and the end of each word, in frames."""
    pauses, frames = find_pauses(is_sound) if is_sound.any() else [], len(is_sound)
    first = pauses.pop(0) if pauses and pauses[0][0] == 0 else (0, 0)
    last = pauses.pop() if pauses and pauses[-1][1] == frames else (frames, frames)
    pauses = [first, *pauses, last]
    lengths = np.cumsum([0, *map(_length, words)])
    times = np.empty((len(words), 2))
    matches = _match(words, lengths, pauses)
    for (pause, start), (next_pause, end) in pairwise(matches):
        edges = np.interp(
            lengths[start : end + 1], lengths[[start, end]], [pauses[pause][1], pauses[next_pause][0]]
        )
        times[start:end, 0], times[start:end, 1] = edges[:-1], edges[1:]
    return times


def _length(word: str) -> float:
    length = _PER_SYLLABLE * max(1, len(_SYLLABLE.findall(word))) + _PER_LETTER * len(letters_of(word))
    return (
        length + _PER_SPELLED * len(_SPELLED.findall(word)) + _BEFORE_A_MARK * bool(CLAUSE_END.search(word))
    )


def _match(
    words: Sequence[str], lengths: NDArray[np.float64], pauses: list[tuple[int, int]]
) -> list[tuple[int, int]]:
    """Return the best pairs of a pause and the number of words before it, with both ends of the speech."""
    quiet = np.array([end - start for start, end in pauses])
    quiet_before = np.cumsum(quiet) - quiet
    spoken = np.array([start for start, _ in pauses]) - quiet_before  # The frames of speech before each.
    expected = lengths * spoken[-1] / lengths[-1]
    word_costs = np.array([0, *(_PAUSE_AFTER_WORD * (not CLAUSE_END.search(word)) for word in words)])
    word_costs -= _SENTENCE_WITHOUT_PAUSE * np.array(
        [0, *(bool(SENTENCE_END.search(word)) for word in words)]
    )

    # For each pause: the places between words where it may be, their best costs, and where those came from.
    places, costs, sources = [np.zeros(1, int)], [np.zeros(1)], [np.zeros((1, 2), int)]
    for pause in range(1, len(pauses)):
        near = int(np.searchsorted(expected, spoken[pause]))
        is_last = pause == len(pauses) - 1
        own = np.arange(max(1, near - _FARTHEST_WORDS), min(len(words), near + _FARTHEST_WORDS))
        own = np.array([len(words)]) if is_last else own
        best, source = np.full(len(own), np.inf), np.zeros((len(own), 2), int)
        for earlier in {0, *range(max(0, pause - 1 - _MOST_UNUSED_PAUSES), pause)}:
            if not (len(own) and len(places[earlier])):
                continue
            wanted = expected[own] - expected[places[earlier], None]
            error = (spoken[pause] - spoken[earlier] - wanted) ** 2 / (
                12.5 * _SPREAD**2 * np.maximum(wanted, 1)
            )
            total = np.where(own > places[earlier][:, None], costs[earlier][:, None] + error, np.inf)
            total += _UNUSED_PAUSE_FRAME * (quiet_before[pause] - quiet_before[earlier + 1]) + word_costs[own]
            is_better = total.min(0) < best
            best[is_better] = total.min(0)[is_better]
            source[is_better, 0], source[is_better, 1] = earlier, total.argmin(0)[is_better]
        places.append(own)
        costs.append(best)
        sources.append(source)

    pause, choice, matches = len(pauses) - 1, 0, []
    while pause:
        matches.append((pause, int(places[pause][choice])))
        pause, choice = sources[pause][choice]
    return [(0, 0), *reversed(matches)]
