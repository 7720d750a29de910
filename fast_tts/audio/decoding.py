"""The one decoder of recordings, for the library, the command and the server. It uses FFmpeg."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
import soxr

from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.errors import InputError

logger = logging.getLogger(__name__)

# FFmpeg also reads playlists, whose entries it would open.
_ONLY_AUDIO = {
    "format_whitelist": "aac,aiff,amr,asf,au,caf,flac,ircam,matroska,mov,mp3,nistsphere,ogg,voc,w64,wav",
    "protocol_whitelist": "none",
}


class TooLong(InputError):
    """The part that was asked for lasts longer than the limit."""


def decode(
    file: BinaryIO,
    name: str,
    most_sec: float,
    start: float = 0,
    end: float = math.inf,
    most_channels: float = math.inf,
    highest_rate: float = math.inf,
) -> tuple[Samples, int]:
    """Mono samples from `start` to `end`, and their rate. A header's length is never trusted."""
    pieces: list[Samples] = []
    position = kept = rate = 0
    try:
        with av.open(file, "r", container_options=_ONLY_AUDIO, metadata_errors="ignore") as container:
            for frame in _float_frames(container, name):
                rate, channels = frame.sample_rate, frame.layout.nb_channels
                if rate > highest_rate or channels > most_channels:
                    raise InputError(
                        f"{name} has at most {most_channels} channels, at up to {highest_rate} Hz"
                    )
                first, last = (round(min(max(at * rate - position, 0), frame.samples)) for at in (start, end))
                position, kept = position + frame.samples, kept + last - first
                if kept > most_sec * rate:
                    raise TooLong(f"{name} lasts more than {most_sec} s")
                if last > first:
                    interleaved = frame.to_ndarray().reshape(-1, channels)
                    pieces.append(interleaved[first:last].mean(1, dtype=np.float32))
                if position >= end * rate:
                    break
    except InputError:
        raise
    except (av.FFmpegError, IndexError, OSError, ValueError) as error:
        raise _not_audio(name) from error
    if not position:
        raise _not_audio(name)
    if not pieces:
        raise InputError(f"{name} ends at {position / rate:.1f} s, before the start at {start:g} s")
    return np.concatenate(pieces), rate


def read_speech(path: Path) -> Samples:
    """Return a whole file at the model's rate."""
    with path.open("rb") as file:
        samples, rate = decode(file, str(path), math.inf)
    return soxr.resample(samples, rate, SAMPLE_RATE)


def _float_frames(container: Any, name: str) -> Iterator[Any]:
    """All at the first frame's rate. Files that were joined can change their format half-way."""
    if container.streams.audio[0].codec_context.name.startswith("g726"):
        raise _not_audio(name)  # Programs disagree on its bit order, and the wrong one gives noise.
    setup = resampler = rate = None
    has_skipped = has_warned = False
    for packet in container.demux(audio=0):
        try:
            frames = packet.decode()
        except av.InvalidDataError:  # At either end of a file, this is often just a tag.
            has_skipped = rate is not None
            continue
        for frame in frames:
            if has_skipped and packet.size and not has_warned:
                has_warned = True
                logger.warning("%s is damaged, and a part of it was skipped", name)
            if resampler is None or setup != (frame.format.name, frame.layout.name, frame.sample_rate):
                setup, rate = (
                    (frame.format.name, frame.layout.name, frame.sample_rate),
                    rate or frame.sample_rate,
                )
                resampler = av.AudioResampler("flt", rate=rate)
            yield from resampler.resample(frame)


def _not_audio(name: str) -> InputError:
    return InputError(f"{name} is not audio that can be read; use wav, flac, ogg, mp3, m4a, mp4 or webm")
