"""Audio to bytes for a listener, a chunk at a time: one header and one encoder."""

import weakref
from fractions import Fraction
from typing import Any, Literal, NamedTuple, Protocol

import av

from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.audio.files import to_pcm, wav_header

Format = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]
MEDIA_TYPES: dict[Format, str] = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}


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
}


class Encoder(Protocol):
    """Encodes one response."""

    is_slow: bool  # Too slow for an event loop.

    def encode(self, audio: Samples) -> bytes: ...

    def finish(self) -> bytes: ...


def encoder_for(kind: Format) -> Encoder:
    return _Compressed(_RECIPES[kind]) if kind in _RECIPES else _Plain(wav_header() if kind == "wav" else b"")


class _Plain:
    """16-bit samples, after a header."""

    is_slow = False

    def __init__(self, header: bytes) -> None:
        self._header = header

    def encode(self, audio: Samples) -> bytes:
        return self.finish() + to_pcm(audio).astype("<i2", copy=False).tobytes()

    def finish(self) -> bytes:
        header, self._header = self._header, b""
        return header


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


class _Compressed:
    """Encodes with FFmpeg."""

    is_slow = True

    def __init__(self, recipe: _Recipe) -> None:
        self._pipe = _Pipe()
        options = {"flush_packets": "1", **recipe.container_options}
        self._container = av.open(self._pipe, "w", recipe.container, container_options=options)
        # If the garbage collector closed it, it would write to a pipe that is half freed, and crash.
        self._close = weakref.finalize(self, self._container.close)
        self._stream: Any = self._container.add_stream(
            recipe.codec, SAMPLE_RATE, options=recipe.codec_options, layout="mono"
        )
        self._samples = 0

    def encode(self, audio: Samples) -> bytes:
        if len(audio):
            frame = av.AudioFrame.from_ndarray(to_pcm(audio)[None], format="s16", layout="mono")
            frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
            frame.pts = self._samples
            self._samples += len(audio)
            self._container.mux(self._stream.encode(frame))
        return self._pipe.take()

    def finish(self) -> bytes:
        self._container.mux(self._stream.encode(None))
        self._close()
        return self._pipe.take()
