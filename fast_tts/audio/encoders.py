"""Audio to bytes for a listener, a chunk at a time: one header and one encoder."""

import weakref
from fractions import Fraction
from tempfile import SpooledTemporaryFile
from typing import Any, Literal, NamedTuple, Protocol

import av
import numpy as np

from fast_tts.audio import SAMPLE_RATE, Samples, to_pcm, wav_header
from fast_tts.errors import InputError

Format = Literal["mp3", "opus", "aac", "flac", "wav", "pcm", "mulaw", "alaw"]
MEDIA_TYPES: dict[Format, str] = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
    "mulaw": "audio/PCMU",
    "alaw": "audio/PCMA",
}
LOWEST_RATE, HIGHEST_RATE = 8000, 48_000
_MOST_BYTES_IN_MEMORY = 1 << 20


class _Recipe(NamedTuple):
    """FFmpeg's settings for one format."""

    container: str
    container_options: dict[str, str]
    codec: str
    codec_options: dict[str, str]


# Each is set to give bytes for the first 80 ms. By default, Ogg would wait for two seconds.
_RECIPES = {
    "mp3": _Recipe("mp3", {"id3v2_version": "0"}, "libmp3lame", {"b": "96000", "reservoir": "0"}),
    "opus": _Recipe("ogg", {"page_duration": "20000"}, "libopus", {"b": "64000"}),
    "aac": _Recipe("adts", {}, "aac", {"b": "96000"}),
    "flac": _Recipe("flac", {"metadata_header_padding": "0"}, "flac", {"frame_size": "960"}),
    "mulaw": _Recipe("mulaw", {}, "pcm_mulaw", {}),
    "alaw": _Recipe("alaw", {}, "pcm_alaw", {}),
}


class Encoder(Protocol):
    """Encodes one response."""

    is_slow: bool  # Too slow for an event loop.

    def encode(self, audio: Samples) -> bytes: ...

    def finish(self) -> bytes: ...


def choose_rate(kind: Format, rate: int | None) -> int:
    if rate is None:
        return LOWEST_RATE if kind in ("mulaw", "alaw") else SAMPLE_RATE
    rates = av.Codec(_RECIPES[kind].codec, "w").audio_rates if kind in _RECIPES else None
    if rates and rate not in rates:
        usable = sorted(each for each in rates if LOWEST_RATE <= each <= HIGHEST_RATE)
        raise InputError(f"{kind} has no rate of {rate} Hz; choose from {', '.join(map(str, usable))}")
    return rate


class WholeFile(SpooledTemporaryFile[bytes]):
    """Collects a file whose header states its length. A large one moves to the disk."""

    def __init__(self) -> None:
        super().__init__(_MOST_BYTES_IN_MEMORY)

    def __del__(self) -> None:
        self.close()  # Not sooner, because an encoder's thread may outlive a cancelled request.


def encoder_for(kind: Format, rate: int = SAMPLE_RATE, file: WholeFile | None = None) -> Encoder:
    """Return a new encoder. With a `file`, it writes there, and returns no bytes."""
    if kind in _RECIPES:
        return _Compressed(_RECIPES[kind], rate, file)
    return _Plain(kind == "wav", rate, file)


def _frame(audio: Samples) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(to_pcm(audio)[None], format="s16", layout="mono")
    frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
    return frame


class _Plain:
    """16-bit samples, with or without a WAV header."""

    def __init__(self, has_header: bool, rate: int, file: WholeFile | None) -> None:
        self.is_slow = file is not None
        self._rate, self._output = rate, _Pipe() if file is None else file
        # Not soxr, which would hold back up to 60 ms.
        self._resampler = None if rate == SAMPLE_RATE else av.AudioResampler("s16", "mono", rate)
        self._header_size = self._output.write(wav_header(rate=rate)) if has_header else 0

    def encode(self, audio: Samples) -> bytes:
        if self._resampler is None:
            self._add(to_pcm(audio))
        elif len(audio):
            self._resample(_frame(audio))
        return _take(self._output)

    def finish(self) -> bytes:
        self._resample(None)
        if self._header_size and isinstance(file := self._output, WholeFile):
            header = wav_header(file.tell() - self._header_size, self._rate)
            file.seek(0)
            file.write(header)
        return _take(self._output)

    def _resample(self, frame: av.AudioFrame | None) -> None:
        for resampled in self._resampler.resample(frame) if self._resampler else ():
            self._add(resampled.to_ndarray())

    def _add(self, pcm: np.ndarray[Any, Any]) -> None:
        self._output.write(pcm.astype("<i2", copy=False).tobytes())


class _Pipe:
    """It cannot seek, so a container does not go back to what has been sent."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._pieces.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def _take(output: _Pipe | WholeFile) -> bytes:
    return output.take() if isinstance(output, _Pipe) else b""


class _Compressed:
    """Encodes with FFmpeg."""

    is_slow = True

    def __init__(self, recipe: _Recipe, rate: int, file: WholeFile | None) -> None:
        self._output = _Pipe() if file is None else file
        options = {"flush_packets": "1", **recipe.container_options}
        self._container = av.open(self._output, "w", recipe.container, container_options=options)
        # If the garbage collector closed it, it would write to a pipe that is half freed, and crash.
        self._close = weakref.finalize(self, self._container.close)
        settings = dict(recipe.codec_options)
        if "b" in settings:  # A low sample rate cannot use as many bits.
            settings["b"] = str(min(int(settings["b"]), 4 * rate))
        self._stream: Any = self._container.add_stream(recipe.codec, rate, options=settings, layout="mono")
        self._samples = 0

    def encode(self, audio: Samples) -> bytes:
        if len(audio):
            frame = _frame(audio)
            frame.pts = self._samples
            self._samples += len(audio)
            self._container.mux(self._stream.encode(frame))
        return _take(self._output)

    def finish(self) -> bytes:
        self._container.mux(self._stream.encode(None))
        self._close()
        return _take(self._output)
