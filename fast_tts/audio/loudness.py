"""Loudness as ITU-R BS.1770 defines it, and a limiter for the peaks."""

from array import array
from typing import Any

import numpy as np
import soxr
from scipy import ndimage, signal

from fast_tts.audio import PEAK_CEILING, SAMPLE_RATE, Samples

_LIMITER_WINDOW = SAMPLE_RATE // 100
_OVERSAMPLING = 4  # To find the peaks between samples.
_STEP = SAMPLE_RATE // 10  # The standard's blocks are four steps long.
_OFFSET_DB, _ABSOLUTE_GATE, _RELATIVE_GATE_DB = -0.691, -70, -10


def _k_weighting() -> Any:
    """The standard's shelf and high-pass filters, for our sample rate."""
    k, q, gain = np.tan(np.pi * 1681.974 / SAMPLE_RATE), 0.707175, 10 ** (3.99984 / 20)
    middle = gain**0.499667 * k / q
    zeros = [gain + middle + k * k, 2 * (k * k - gain), gain - middle + k * k]
    shelf = np.array([*zeros, 1 + k / q + k * k, 2 * (k * k - 1), 1 - k / q + k * k])
    k, q = np.tan(np.pi * 38.13547 / SAMPLE_RATE), 0.500327
    poles = np.array([1 + k / q + k * k, 2 * (k * k - 1), 1 - k / q + k * k])
    return np.stack([shelf / shelf[3], [1, -2, 1, *poles / poles[0]]])


class LoudnessMeter:
    """Takes audio in pieces, and keeps ten numbers for each second."""

    def __init__(self) -> None:
        self._filter, self._state = _k_weighting(), np.zeros((2, 2))
        self._rest, self._powers = np.zeros(0), array("d")

    def add(self, audio: Samples) -> None:
        weighted, self._state = signal.sosfilt(self._filter, audio, zi=self._state)
        squares = np.concatenate([self._rest, weighted**2])
        whole = len(squares) - len(squares) % _STEP
        self._powers.extend(squares[:whole].reshape(-1, _STEP).mean(axis=1))
        self._rest = squares[whole:]

    def lufs(self) -> float | None:
        """None for silence."""
        steps = min(4, len(self._powers))
        blocks = np.convolve(self._powers, np.ones(steps) / steps, "valid") if steps else np.zeros(0)
        blocks = blocks[blocks > 10 ** ((_ABSOLUTE_GATE - _OFFSET_DB) / 10)]
        if not len(blocks):
            return None
        loud = blocks[blocks > blocks.mean() * 10 ** (_RELATIVE_GATE_DB / 10)]
        return float(_OFFSET_DB + 10 * np.log10(loud.mean()))


def limit(audio: Samples) -> Samples:
    """Turn the level down smoothly around each peak that is over the ceiling."""
    between = np.abs(soxr.resample(audio, 1, _OVERSAMPLING)).reshape(-1, _OVERSAMPLING).max(axis=1)
    peaks = np.maximum(np.maximum(between, np.abs(audio)), PEAK_CEILING)
    # The minimum is taken over a wider window than the mean, so the mean is low enough at the peak itself.
    lowest = ndimage.minimum_filter1d(PEAK_CEILING / peaks, 2 * _LIMITER_WINDOW + 1)
    return (audio * ndimage.uniform_filter1d(lowest, _LIMITER_WINDOW)).astype(np.float32)
