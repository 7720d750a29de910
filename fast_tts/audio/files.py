"""Audio files, written as the speech is made: one header and one encoder, whatever the text's length."""

import io
import os
import stat
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
import soundfile

from fast_tts._system.paths import check_path
from fast_tts._system.writing import LockedFile, write_errors
from fast_tts._threads import in_background
from fast_tts.audio import UNKNOWN_SIZE, Samples, to_pcm, wav_header
from fast_tts.audio.file_encoders import (
    FFMPEG_FORMATS,
    LIBSNDFILE_FORMATS,
    FfmpegEncoder,
    LibsndfileEncoder,
    Sink,
)
from fast_tts.audio.tags import Tags
from fast_tts.errors import OutputError, first_line

Destination = str | os.PathLike[str] | BinaryIO

FORMATS = (*LIBSNDFILE_FORMATS, *FFMPEG_FORMATS)
_LONGEST_WAV = (UNKNOWN_SIZE - 44) // 2
_BLOCK = 8192  # Samples. libvorbis puts a whole write on the stack.
_ENCODER_ERRORS = (av.FFmpegError, soundfile.SoundFileError, AssertionError)  # The last is a short write.


def audio_file(destination: Destination, tags: Tags | None = None) -> "AudioFile | WavStream":
    if isinstance(destination, str | os.PathLike):
        return AudioFile(check_path(destination, FORMATS), tags or Tags())
    if not hasattr(destination, "write") or isinstance(destination, io.TextIOBase):
        raise OutputError(f"the output must be a path or a binary file, not {type(destination).__name__}")
    return WavStream(destination)


class AudioFile:
    """Locks its path at once, but leaves a file that is there alone until audio arrives."""

    def __init__(self, path: Path, tags: Tags) -> None:
        self._path, self._file, self._tags = path, LockedFile(path), tags
        self._encoder: FfmpegEncoder | LibsndfileEncoder | None = None
        self._samples = 0
        self._sink: Sink | None = None
        self._previous: futures.Future[None] | None = None

    def write(self, audio: Samples) -> None:
        self._run(lambda: self._write(to_pcm(audio)))

    def close(self) -> None:
        self._run(self._close)

    def _run(self, work: Callable[[], None]) -> None:
        """In order, and not on the main thread. There, Ctrl-C inside a callback of libsndfile is lost."""
        previous = self._previous

        def run() -> None:
            futures.wait([previous] if previous else [])
            with write_errors(self._path):
                try:
                    work()
                except _ENCODER_ERRORS as error:
                    raise OSError(first_line(error)) from error
                if self._sink and self._sink.error:
                    raise self._sink.error

        self._previous = in_background("file", run)
        self._previous.result()

    def _write(self, pcm: np.ndarray[Any, Any]) -> None:
        suffix = self._path.suffix.lower()
        if self._encoder is None:
            self._sink = None if self._path.is_fifo() else Sink(self._file.start())
            kind = FfmpegEncoder if suffix in FFMPEG_FORMATS else LibsndfileEncoder
            self._encoder = kind(self._sink, self._path, self._tags)
        if suffix == ".wav" and self._samples + len(pcm) > _LONGEST_WAV:
            raise OutputError(f"{self._path} is full: a WAV holds 24 hours; use .flac, .ogg or .mp3")
        for start in range(0, len(pcm), _BLOCK):
            self._encoder.write(block := pcm[start : start + _BLOCK], self._samples)
            self._samples += len(block)

    def _close(self) -> None:
        encoder, self._encoder = self._encoder, None
        try:
            if encoder is not None:
                encoder.close(self._samples)
        finally:
            self._file.close()


class WavStream:
    """A WAV in an open file, which may be a pipe. libsndfile and `wave` need its length, or to seek."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._start: int | None = None
        self._size = 0

    def write(self, audio: Samples) -> None:
        if not len(audio):
            return
        with write_errors():
            if not self._size:
                self._start = self._file.tell() if _can_rewind(self._file) else None
            data = to_pcm(audio).astype("<i2").tobytes()
            header, self._size = b"" if self._size else wav_header(), self._size + len(data)
            self._file.write(header + data)
            self._file.flush()

    def close(self) -> None:
        if self._start is not None:
            with write_errors():
                self._file.seek(self._start)
                self._file.write(wav_header(min(self._size, UNKNOWN_SIZE)))
                self._file.seek(self._size, os.SEEK_CUR)
                self._file.flush()


def _can_rewind(file: BinaryIO) -> bool:
    """`seekable()` is no guide: gzip's files and Windows's pipes say yes."""
    raw = getattr(file, "raw", file)
    if isinstance(raw, io.FileIO):
        return stat.S_ISREG(os.fstat(raw.fileno()).st_mode) and "a" not in raw.mode
    return isinstance(raw, io.BytesIO) and raw.seekable()
