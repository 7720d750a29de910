"""Audio as NumPy arrays: clips, files and devices."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]  # Mono, from -1 to 1.
SAMPLE_RATE = 24_000  # Of every 12Hz checkpoint.
FRAME_SEC = 0.08
FULL_SCALE = 32767
SILENT_PEAK = 163.5 / FULL_SCALE  # -46 dB. The published presets' silence is under -57, and a clone's -50.
PEAK_CEILING = 10 ** (-1.5 / 20)  # Half a dB under the limit, because lossy formats raise the peaks a little.
UNKNOWN_SIZE = 0xFFFFFFFF  # Players read such a WAV to its end.


class PlaybackClock:
    """Models a listener who plays each chunk as soon as possible. Times are seconds on the caller's clock."""

    def __init__(self, ends_at: float = 0.0) -> None:
        self.ends_at = ends_at  # When the audio so far will have been played. Zero until there is some.

    def add(self, seconds: float, now: float) -> bool:
        """Count a chunk that arrives `now`. Returns whether it came too late, which is an underrun."""
        is_late = 0 < self.ends_at < now
        self.ends_at = max(self.ends_at, now) + seconds
        return is_late


def to_pcm(audio: Samples) -> np.ndarray[Any, Any]:
    scaled = audio.clip(-1, 1)
    scaled *= FULL_SCALE
    return np.rint(scaled, out=scaled).astype(np.int16)


def wav_header(size: int = UNKNOWN_SIZE, rate: int = SAMPLE_RATE) -> bytes:
    mono_pcm16 = struct.pack("<HHIIHH", 1, 1, rate, 2 * rate, 2, 16)
    riff = struct.pack("<4sI8sI", b"RIFF", min(size + 36, UNKNOWN_SIZE), b"WAVEfmt ", len(mono_pcm16))
    return riff + mono_pcm16 + struct.pack("<4sI", b"data", size)
