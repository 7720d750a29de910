"""Measures of a waveform."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fast_tts.audio import SAMPLE_RATE, Samples

_HNR_FRAME = SAMPLE_RATE * 30 // 1000
_PITCH_LAGS = slice(SAMPLE_RATE // 400, SAMPLE_RATE // 80 + 1)
QUIET = 0.01
_AROUND_A_JOIN = SAMPLE_RATE // 100


def snr_db(reference: Samples, audio: Samples) -> float:
    signal, noise = (float(np.square(x, dtype=np.float64).sum()) for x in (reference, audio - reference))
    return 10 * math.log10((signal + 1e-20) / (noise + 1e-20))


def harmonic_to_noise_db(audio: Samples) -> float | None:
    """The mean of 10 log10(r / (1 - r)), r being the normalised autocorrelation's peak at 80 to 400 Hz.

    It is taken over 30 ms frames at half overlap, without the quiet ones. None if all are quiet.
    """
    if len(audio) < _HNR_FRAME:
        return None
    frames = sliding_window_view(audio.astype(np.float64), _HNR_FRAME)[:: _HNR_FRAME // 2]
    frames = frames[np.abs(frames).max(1) >= QUIET]
    if not len(frames):
        return None
    power = np.abs(np.fft.rfft(frames - frames.mean(1, keepdims=True), 2 * _HNR_FRAME)) ** 2
    correlation = np.fft.irfft(power)
    peaks = (correlation[:, _PITCH_LAGS].max(1) / (correlation[:, 0] + 1e-20)).clip(1e-3, 1 - 1e-3)
    return float(np.mean(10 * np.log10(peaks / (1 - peaks))))


def is_click(audio: Samples, join: int) -> bool:
    """Whether the step into sample `join` is audible, and far larger than any within 10 ms of it."""
    start = max(0, join - _AROUND_A_JOIN)
    steps = np.abs(np.diff(audio[start : join + _AROUND_A_JOIN]))
    return bool(steps[join - start - 1] > max(QUIET, 3 * np.delete(steps, join - start - 1).max()))
