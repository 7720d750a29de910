"""Finds the pauses in speech, from the peak of each frame."""

import numpy as np
from numpy.typing import NDArray

from fast_tts.audio import FRAME_SEC, SAMPLE_RATE, SILENT_PEAK, Samples

_QUIET_SHARE = 10 ** (-25 / 20)  # Of the recent peak.
_RECENT_FRAMES = 25
_SHORTEST_FRAMES = 2


def peaks_of(audio: Samples, speed: float) -> NDArray[np.float32]:
    """Return the peak of each of the model's frames, in audio whose speed has been changed."""
    return np.maximum.reduceat(
        np.abs(audio), np.arange(0, len(audio), FRAME_SEC * SAMPLE_RATE / speed).astype(int)
    )


def find_sound(peaks: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return which frames are not quiet. It never looks ahead, so later frames do not change the result."""
    padded = np.pad(peaks, (_RECENT_FRAMES, 0))
    recent = np.lib.stride_tricks.sliding_window_view(padded, _RECENT_FRAMES).max(1)[1:]
    return peaks >= np.maximum(_QUIET_SHARE * recent, SILENT_PEAK)


def find_pauses(is_sound: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Return the first frame of each pause, and the frame after it. Quiet at either end always counts."""
    edges = np.flatnonzero(np.diff(is_sound, prepend=True, append=True)).reshape(-1, 2).tolist()
    return [
        (start, end)
        for start, end in edges
        if end - start >= _SHORTEST_FRAMES or start == 0 or end == len(is_sound)
    ]
