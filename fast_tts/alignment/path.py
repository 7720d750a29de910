"""Follows an attention head through the text, and judges whether it can be trusted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

STRONGEST = 4  # The positions that are recorded for each frame. A head that is worth following needs no more.
LAG = 8  # Frames. A frame's token is decided when so many more have been seen.

_FLOOR = 1e-3  # The weight of a token that is not among the strongest.
_SKIP_COST = 1.0
_LEAST_ON_PATH, _LEAST_FOCUS, _LEAST_COVERAGE = 0.2, 0.6, 0.6
_LONGEST_STAY = 25  # Frames of sound. No token takes two seconds to say.


class TextTokens(NamedTuple):
    """Where a text is in the talker's sequence."""

    transcript_position: int  # Of a clone's transcript, which ends where the text begins.
    position: int
    starts: Sequence[int]  # The character at which each token begins. The end mark follows the last.


class Attention(NamedTuple):
    """For each frame: the positions that the head weighted most, and then their weights."""

    tokens: TextTokens
    rows: NDArray[np.float32]  # [frames, 2 * STRONGEST]


class Quality(NamedTuple):
    """How a head has behaved. Each share is from 0 to 1."""

    on_path: float  # The share of all its attention that was on the path's token, or next to it.
    focus: float  # The same, as a share of its attention on the text.
    coverage: float  # The share of the tokens that it looked at, when the path reached them.
    longest_stay: int

    @property
    def is_good(self) -> bool:
        return (
            self.on_path >= _LEAST_ON_PATH
            and self.focus >= _LEAST_FOCUS
            and self.coverage >= _LEAST_COVERAGE
            and self.longest_stay <= _LONGEST_STAY
        )

    @property
    def score(self) -> float:
        return self.on_path * self.focus * self.coverage * self.is_good


class Path:
    """The likeliest way through the text that moves forward by 0 to 2 tokens in each frame.

    State 0 is before the first token, state `n` is the `n`th token, and the last state is the end mark.
    """

    def __init__(self, tokens: TextTokens) -> None:
        self.tokens, self._states = tokens, len(tokens.starts) + 2
        self._scores = np.full(self._states + 2, -np.inf)  # Two more in front, to come from.
        self._scores[2] = 0
        self._weights: list[NDArray[np.float64]] = []
        self._moves: list[NDArray[np.intp]] = []
        self._decided: list[int] = []

    def __len__(self) -> int:
        return len(self._moves)

    def add(self, rows: NDArray[np.float32]) -> None:
        for weights in self._by_state(rows):
            scores = self._scores
            choices = np.array([scores[2:], scores[1:-1], scores[:-2] - _SKIP_COST])
            scores[2:] = choices.max(0) + np.log(weights + _FLOOR)
            self._weights.append(weights)
            self._moves.append(choices.argmax(0))
            if len(self) > LAG:
                self._decided.append(max([self._best_since(len(self._decided))[0], *self._decided[-1:]]))

    def states(self, only_decided: bool = False) -> NDArray[np.int64]:
        """Return each frame's state. The latest ones may still change, unless the speech has ended."""
        rest = [] if only_decided else self._best_since(len(self._decided))
        return np.maximum.accumulate(np.array(self._decided + rest, np.int64))

    def quality(self, is_sound: NDArray[np.bool_], has_ended: bool) -> Quality:
        """If the speech `has_ended` by itself, the path must have moved through all of the text."""
        states, weights = self.states(), np.array(self._weights).reshape(len(self), self._states)
        counts = is_sound & (np.arange(len(self)) > 0)
        if not counts.any():
            return Quality(0, 0, 0, 0)
        distances = np.abs(np.arange(self._states) - states[:, None])
        on_path, on_text = (weights * (distances <= 1))[counts].sum(), weights[counts].sum()
        is_seen = ((weights >= 0.1) & (distances <= 1)).any(0)[1:-1]
        reached = len(is_seen) if has_ended else max(1, states[-1])
        # The closing mark has no sound, so the head need not reach it.
        coverage = is_seen[:reached].sum() / max(1, min(reached, len(is_seen) - 1))
        coverage *= not has_ended or states[-1] >= len(is_seen) - 2
        stay = np.bincount(states[counts]).max()
        return Quality(on_path / counts.sum(), on_path / (on_text + 1e-9), min(1, coverage), int(stay))

    def _by_state(self, rows: NDArray[np.float32]) -> NDArray[np.float64]:
        positions, weights = rows[:, :STRONGEST].astype(np.int64), np.nan_to_num(rows[:, STRONGEST:])
        states = np.maximum(positions - self.tokens.position + 1, 0)
        frames, ranks = np.nonzero((positions >= self.tokens.transcript_position) & (states < self._states))
        by_state = np.zeros((len(rows), self._states))
        np.add.at(by_state, (frames, states[frames, ranks]), weights[frames, ranks])
        if len(rows) and not len(self):  # The prefill chose the first frame, and no head is read there.
            by_state[0] = np.arange(self._states) <= 1
        return by_state

    def _best_since(self, frame: int) -> list[int]:
        states = [int(self._scores.argmax()) - 2]
        for moves in reversed(self._moves[frame:]):
            states.append(states[-1] - int(moves[states[-1]]))
        return states[-2::-1]
