"""Named voices, in the user's data folder."""

import unicodedata
from pathlib import Path

import platformdirs
import regex

from fast_tts._system.paths import make_folder, why_name_is_invalid
from fast_tts.checkpoint import PUBLISHED_SPEAKERS
from fast_tts.errors import InputError, OutputError
from fast_tts.voices.voice import SUFFIX, Voice

_NAME = regex.compile(r"\w[\w-]{0,49}")


def folder() -> Path:
    return platformdirs.user_data_path("fast-tts", appauthor=False) / "voices"


def names() -> list[str]:
    return sorted(file.stem for file in folder().glob(f"*{SUFFIX}") if _file(file.stem))


def has(name: object) -> bool:
    file = _file(name)
    return file is not None and file.is_file()


def version(name: object) -> tuple[object, ...] | None:
    """A value that changes when the voice is saved again. None if there is no such voice."""
    try:
        status = file.stat() if (file := _file(name)) else None
    except OSError:
        return None
    return status and (file, status.st_ino, status.st_mtime_ns, status.st_size)


def find(name: object) -> Voice | None:
    """A name is never taken for a path."""
    file = _file(name)
    return Voice.load(file) if file and file.is_file() else None


def is_preset(name: str) -> bool:
    """Whether the published CustomVoice checkpoints have a speaker of that name."""
    return regex.sub("[- ]", "_", name.strip().lower()) in PUBLISHED_SPEAKERS


def check_new(name: str, replace: bool = False) -> Path:
    if not (file := _file(name)):
        raise InputError(f"a voice's name is at most 50 letters, digits, - and _, not {name!r}")
    if problem := why_name_is_invalid(file.name):
        raise InputError(f"{problem}; choose another name")
    if is_preset(name):  # A checkpoint's own speaker wins, so the voice could not be used.
        raise InputError(f"{name!r} is a preset speaker; choose another name")
    if file.exists() and not replace:
        raise InputError(f"there is a voice {name!r} already; choose another name, or add it with --replace")
    return file


def add(name: str, voice: Voice, replace: bool = False) -> Path:
    file = check_new(name, replace)
    make_folder(file.parent)
    voice.save(file)
    return file


def file_of(name: str) -> Path:
    if not ((file := _file(name)) and file.is_file()):
        raise InputError(f"there is no saved voice {name!r}; see fast-tts voices list")
    return file


def rename(name: str, new_name: str) -> Path:
    file = file_of(name)
    if file == _file(new_name):
        return file
    if has(new_name):
        raise InputError(f"there is a voice {new_name!r} already; remove it first, or choose another name")
    new_file = check_new(new_name)
    try:
        return file.rename(new_file)
    except OSError as error:
        raise OutputError(f"cannot rename {file}: {error.strerror}") from error


def remove(name: str) -> None:
    file = file_of(name)
    try:
        file.unlink()
    except OSError as error:
        raise OutputError(f"cannot remove {file}: {error.strerror}") from error


def _file(name: object) -> Path | None:
    plain = unicodedata.normalize("NFC", str(name).strip().lower())
    return folder() / f"{plain}{SUFFIX}" if _NAME.fullmatch(plain) else None
