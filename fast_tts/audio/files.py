"""Audio files, written as the speech is made: one header and one encoder, whatever the text's length."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from copy import copy
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
import soundfile
import soxr

from fast_tts._system.paths import check_path
from fast_tts._system.writing import OutputFile, signals_held, write_errors
from fast_tts.audio import FULL_SCALE, SAMPLE_RATE, UNKNOWN_SIZE, Samples, to_pcm, wav_header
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


def audio_file(
    destination: Destination, tags: Tags | None = None, rate: int = SAMPLE_RATE
) -> "AudioFile | WavStream":
    if isinstance(destination, str | os.PathLike):
        return AudioFile(check_path(destination, FORMATS), tags or Tags(), rate)
    if not hasattr(destination, "write") or isinstance(destination, io.TextIOBase):
        raise OutputError(f"the output must be a path or a binary file, not {type(destination).__name__}")
    return WavStream(destination, rate)


def seconds_of(path: Path) -> float | None:
    """Return the length of a file's audio, by decoding it. None if that fails."""
    with suppress(av.FFmpegError, OSError, IndexError), av.open(str(path.absolute())) as file:
        return sum(frame.samples / frame.sample_rate for frame in file.decode(audio=0))
    return None


class _Converter:
    """Turns samples into 16-bit ones at a file's rate."""

    def __init__(self, rate: int) -> None:
        self.samples = 0  # Before resampling.
        self._resampler = None if rate == SAMPLE_RATE else soxr.ResampleStream(SAMPLE_RATE, rate, 1)

    def convert(self, audio: Samples, is_last: bool = False) -> np.ndarray[Any, Any]:
        self.samples += len(audio)
        pcm = to_pcm(audio)
        # From the rounded samples, so that stored audio gives the same file as new audio.
        return (
            to_pcm(self._resampler.resample_chunk(pcm / np.float32(FULL_SCALE), is_last))
            if self._resampler
            else pcm
        )

    def rest(self) -> np.ndarray[Any, Any]:
        return self.convert(np.zeros(0, np.float32), is_last=True)


class AudioFile:
    """Locks its path at once. A file that is there stays until this one is closed as complete."""

    def __init__(self, path: Path, tags: Tags, rate: int) -> None:
        self._path, self._tags, self._rate, self._converter = path, tags, rate, _Converter(rate)
        self._encoder: FfmpegEncoder | LibsndfileEncoder | None = None
        self._sink: Sink | None = None
        self._samples, self._is_pipe = 0, path.is_fifo()
        self._file = OutputFile(path)
        self.is_in_place = self._file.is_free

    def write(self, audio: Samples) -> None:
        suffix = self._path.suffix.lower()
        with self._encoding():
            if self._encoder is None:
                self._sink = None if self._is_pipe else Sink(self._file.open())
                kind = FfmpegEncoder if suffix in FFMPEG_FORMATS else LibsndfileEncoder
                self._encoder = kind(self._sink, self._path, self._tags, self._rate)
            pcm = self._converter.convert(audio)
            if suffix == ".wav" and self._samples + len(pcm) > _LONGEST_WAV:
                hours = _LONGEST_WAV // self._rate // 3600
                raise OutputError(f"{self._path} is full: a WAV holds {hours} hours; use .flac, .ogg or .mp3")
            self._encode(self._encoder, pcm)

    def close(self, is_complete: bool = False) -> None:
        with self._uninterrupted():
            encoder, self._encoder, is_whole = self._encoder, None, False
            try:
                if encoder is not None:
                    with self._encoding():
                        try:
                            self._encode(encoder, self._converter.rest())
                        finally:
                            encoder.close(self._converter.samples)
                is_whole = is_complete
            finally:
                self._file.close(is_whole)

    def _encode(self, encoder: FfmpegEncoder | LibsndfileEncoder, pcm: np.ndarray[Any, Any]) -> None:
        for start in range(0, len(pcm), _BLOCK):
            encoder.write(block := pcm[start : start + _BLOCK], self._samples)
            self._samples += len(block)

    def _uninterrupted(self) -> AbstractContextManager[None]:
        """A pipe may block for ever, so Ctrl-C must get through. Its encoder has no callbacks to lose it."""
        return nullcontext() if self._is_pipe else signals_held()

    @contextmanager
    def _encoding(self) -> Iterator[None]:
        with self._uninterrupted(), write_errors(self._path):
            try:
                yield
            except _ENCODER_ERRORS as error:
                raise OSError(first_line(error)) from error
            if self._sink and self._sink.error:
                # A copy, because an `ExitStack` loops for ever if its callbacks raise one error twice.
                raise copy(self._sink.error)


class WavStream:
    """A WAV in an open file, which may be a pipe. libsndfile and `wave` need its length, or to seek."""

    is_in_place = True

    def __init__(self, file: BinaryIO, rate: int) -> None:
        self._file, self._rate, self._converter = file, rate, _Converter(rate)
        self._start: int | None = None
        self._size = 0

    def write(self, audio: Samples) -> None:
        self._write(self._converter.convert(audio))

    def close(self, is_complete: bool = False) -> None:
        if is_complete:
            self._write(self._converter.rest())
        start, self._start = self._start, None
        if start is not None:
            with signals_held(), write_errors():
                self._file.seek(start)
                self._file.write(wav_header(min(self._size, UNKNOWN_SIZE), self._rate))
                self._file.seek(self._size, os.SEEK_CUR)
                self._file.flush()

    def _write(self, pcm: np.ndarray[Any, Any]) -> None:
        if not len(pcm):
            return
        with write_errors():
            if not self._size:
                self._start = self._file.tell() if _can_rewind(self._file) else None
            data = pcm.astype("<i2").tobytes()
            header, self._size = b"" if self._size else wav_header(rate=self._rate), self._size + len(data)
            self._file.write(header + data)
            self._file.flush()


def _can_rewind(file: BinaryIO) -> bool:
    """`seekable()` is no guide: gzip's files and Windows's pipes say yes."""
    raw = getattr(file, "raw", file)
    if isinstance(raw, io.FileIO):
        return stat.S_ISREG(os.fstat(raw.fileno()).st_mode) and "a" not in raw.mode
    return isinstance(raw, io.BytesIO) and raw.seekable()
