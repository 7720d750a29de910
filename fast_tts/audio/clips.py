"""Reading the clip that a voice is cloned from."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fast_tts.errors import InputError
from fast_tts.options import check_number

Clip = tuple[NDArray[Any], int]  # Samples, and their rate.

SHORTEST_CLIP_SEC, LONGEST_CLIP_SEC = 0.25, 120


def load_clip(
    source: str | os.PathLike[str] | Clip, start: float | None = None, end: float | None = None
) -> Clip:
    """Mono float32 at the clip's own rate, from a file or from samples. `start` and `end` are seconds."""
    start = 0 if start is None else start
    check_number("the reference's start", start, float, 0)
    if end is not None:
        check_number("the reference's end", end, float, start + SHORTEST_CLIP_SEC)
    if isinstance(source, str | os.PathLike):
        return load_clip(_read(source, start, end or math.inf))
    if not (isinstance(source, tuple) and len(source) == 2 and isinstance(source[0], np.ndarray)):
        raise InputError("ref_audio must be one file, or a tuple of a NumPy array and its sample rate")
    samples, rate = source
    check_number("the reference's sample rate", rate, float, 1)
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "fi":
        raise InputError("ref_audio's samples must be floats or signed integers, with one or two dimensions")
    if samples.ndim == 2 and samples.shape[0] < samples.shape[1]:  # Channels first, as librosa has them.
        samples = samples.T
    samples = samples[round(start * rate) : end and round(end * rate)]
    _check_duration(len(samples) / rate)

    full_scale = -np.iinfo(samples.dtype).min if samples.dtype.kind == "i" else 1
    mono = (samples.astype(np.float32) / full_scale).reshape(len(samples), -1).mean(1, dtype=np.float32)
    if not np.isfinite(mono).all() or not mono.any():
        raise InputError("the reference clip is silent, or holds NaN")
    return mono / max(1.0, float(np.abs(mono).max())), int(rate)


def _read(source: str | os.PathLike[str], start: float, end: float) -> Clip:
    from fast_tts.audio.decoding import TooLong, decode  # Late, so that only cloning loads FFmpeg.

    if "://" in str(source):
        raise InputError("ref_audio is never fetched from a URL; download the clip and give its path")
    try:
        with Path(os.path.expanduser(source)).open("rb") as file:
            return decode(file, str(source), LONGEST_CLIP_SEC, start, end)
    except OSError as error:
        raise InputError(f"cannot read the reference clip {str(source)[:200]}: {error.strerror}") from error
    except TooLong as error:
        advice = "choose a part with --ref-start and --ref-end, or with clone_voice's start and end"
        raise InputError(f"{error}; {advice}") from None


def _check_duration(seconds: float) -> None:
    if not SHORTEST_CLIP_SEC <= seconds <= LONGEST_CLIP_SEC:
        raise InputError(
            f"the reference clip lasts {seconds:.2f} s, not {SHORTEST_CLIP_SEC} to {LONGEST_CLIP_SEC} s"
        )
