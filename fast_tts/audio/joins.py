"""Joining segments without a click. Each is decoded alone, so the waveform may jump between two."""

import numpy as np

from fast_tts.audio import SAMPLE_RATE, Samples

_FADE_SAMPLES = SAMPLE_RATE // 200  # 5 ms


def fade_in(audio: Samples) -> Samples:
    length = min(_FADE_SAMPLES, len(audio))
    faded = audio.copy()
    faded[:length] *= np.sin(np.linspace(0, np.pi / 2, length, dtype=np.float32)) ** 2
    return faded


def fade_out(audio: Samples) -> Samples:
    return np.ascontiguousarray(fade_in(audio[::-1])[::-1])
