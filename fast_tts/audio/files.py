"""Audio files, written as the speech is made: one header and one encoder, whatever the text's length."""

import io
import os
import stat
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile

from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.errors import OutputError, first_line

Destination = str | os.PathLike[str] | BinaryIO

_FORMATS = {".wav": "WAV", ".flac": "FLAC", ".ogg": "OGG", ".mp3": "MP3"}
_UNKNOWN_SIZE = 0xFFFFFFFF  # Players read such a WAV to its end.
_LONGEST_WAV = (_UNKNOWN_SIZE - 44) // 2
FULL_SCALE = 32767


class AudioFile:
    """Checks its destination at once, but leaves a file that is there alone until audio arrives."""

    def __init__(self, destination: Destination) -> None:
        self._target = check_path(destination) if isinstance(destination, str | os.PathLike) else destination
        is_binary = hasattr(destination, "write") and not isinstance(destination, io.TextIOBase)
        if not (is_binary or isinstance(self._target, Path)):
            raise OutputError(f"the output must be a path or a binary file, not {type(destination).__name__}")
        self._encoder: soundfile.SoundFile | _WavStream | None = None
        self._samples = 0

    def write(self, audio: Samples) -> None:
        with self._errors():
            if self._encoder is None:
                self._encoder = self._open()
            self._samples += len(audio)
            if self._samples > _LONGEST_WAV and getattr(self._encoder, "format", None) == "WAV":
                raise OutputError(f"{self._target} is full: a WAV holds 24 hours; use .flac, .ogg or .mp3")
            self._encoder.write(to_pcm(audio))

    def close(self) -> None:
        if self._encoder is not None:
            with self._errors():
                self._encoder.close()

    def _open(self) -> "soundfile.SoundFile | _WavStream":
        if not isinstance(self._target, Path):
            return _WavStream(self._target)
        kind = _FORMATS[self._target.suffix.lower()]
        return soundfile.SoundFile(self._target, "w", SAMPLE_RATE, 1, format=kind)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (BrokenPipeError, OutputError):
            raise  # If the reader has left, that is no fault.
        # soundfile asserts that a write was whole, which it is not on a full disk.
        except (OSError, soundfile.SoundFileError, AssertionError) as error:
            name = self._target if isinstance(self._target, Path) else "the output"
            raise OutputError(f"cannot write {name} ({first_line(error)}); is the disk full?") from error


def to_pcm(audio: Samples) -> np.ndarray[Any, Any]:
    scaled = audio.clip(-1, 1)
    scaled *= FULL_SCALE
    return np.rint(scaled, out=scaled).astype(np.int16)


def wav_header(size: int = _UNKNOWN_SIZE) -> bytes:
    mono_pcm16 = struct.pack("<HHIIHH", 1, 1, SAMPLE_RATE, 2 * SAMPLE_RATE, 2, 16)
    riff = struct.pack("<4sI8sI", b"RIFF", min(size + 36, _UNKNOWN_SIZE), b"WAVEfmt ", len(mono_pcm16))
    return riff + mono_pcm16 + struct.pack("<4sI", b"data", size)


def check_path(destination: str | os.PathLike[str], suffixes: Collection[str] = tuple(_FORMATS)) -> Path:
    path = Path(os.path.expanduser(destination))
    if path.suffix.lower() not in suffixes:
        raise OutputError(f"cannot write {path}: its name must end in one of {', '.join(suffixes)}")
    try:
        if not path.parent.is_dir():
            problem = f"there is no folder {path.parent}"
        elif path.is_dir():
            problem = "it is a folder"
        elif not os.access(path if path.exists() else path.parent, os.W_OK):
            problem = "permission denied"
        else:
            return path
    except OSError as error:
        problem = str(error.strerror)
    raise OutputError(f"cannot write {path}: {problem}")


class _WavStream:
    """A WAV for a pipe. libsndfile and `wave` both need to know its length, or to seek."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._start = file.tell() if _can_rewind(file) else None
        self._size = 0
        file.write(wav_header())

    def write(self, pcm: np.ndarray[Any, Any]) -> None:
        self._size += pcm.nbytes
        self._file.write(pcm.astype("<i2").tobytes())
        self._file.flush()

    def close(self) -> None:
        if self._start is not None:
            self._file.seek(self._start)
            self._file.write(wav_header(min(self._size, _UNKNOWN_SIZE)))
            self._file.seek(self._size, os.SEEK_CUR)
            self._file.flush()


def _can_rewind(file: BinaryIO) -> bool:
    """`seekable()` is no guide: gzip's files and Windows's pipes say yes."""
    raw = getattr(file, "raw", file)
    if isinstance(raw, io.FileIO):
        return stat.S_ISREG(os.fstat(raw.fileno()).st_mode) and "a" not in raw.mode
    return isinstance(raw, io.BytesIO) and raw.seekable()
