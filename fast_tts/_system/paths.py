"""Checks where an output will go, before any slow work."""

import os
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import combinations, product
from pathlib import Path

import pathvalidate

from fast_tts import _system
from fast_tts.errors import InputError, OutputError

_LONGEST_NAME = 120  # Bytes. It leaves room for a folder within the 260 characters of a Windows path.


def check_path(destination: str | os.PathLike[str], suffixes: Collection[str]) -> Path:
    path = Path(os.path.expanduser(destination))
    if path.suffix.lower() not in suffixes:
        raise OutputError(f"cannot write {path}: its name must end in one of {', '.join(suffixes)}")
    try:
        problem = why_name_is_invalid(path.name) or _why_unwritable(path)
    except OSError as error:
        problem = error.strerror
    if problem:
        raise OutputError(f"cannot write {path}: {problem}")
    return path


def as_folder(destination: object) -> Path | None:
    """The folder that an output names, by a slash at its end or because it exists and has no suffix."""
    if not isinstance(destination, str | os.PathLike) or not (name := os.path.expanduser(destination)):
        return None
    is_folder = name.endswith(("/", os.sep)) or (os.path.isdir(name) and not Path(name).suffix)  # noqa: PTH112
    return Path(name) if is_folder else None


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot make the folder {folder}: {error.strerror}") from error


def safe_name(text: str) -> str:
    """A file's name, without a suffix, that is valid on every system and stays in its folder."""
    words = pathvalidate.sanitize_filename(
        unicodedata.normalize("NFC", text),
        " ",
        reserved_name_handler=pathvalidate.handler.ReservedNameHandler.as_is,
    )
    name = " ".join(words.split()).encode(errors="ignore")[:_LONGEST_NAME].decode(errors="ignore").strip(". ")
    return name if pathvalidate.is_valid_filename(name) else f"_{name}"


def why_name_is_invalid(name: str) -> str | None:
    if _system.IS_WINDOWS and not pathvalidate.is_valid_filename(name, "windows"):
        return (
            f'Windows does not allow the name {name!r}: avoid <>:"|?* and the names of devices, such as NUL'
        )
    return None


def check_distinct(outputs: Mapping[str, object], inputs: Mapping[str, object]) -> None:
    """Refuse to write over an input or another output, also through a link. The keys describe the files."""
    pairs = (*product(outputs.items(), inputs.items()), *combinations(outputs.items(), 2))
    for (name, output), (other_name, other) in pairs:
        if _identity(output) and _identity(output) == _identity(other):
            shown = f" ({output})" if isinstance(output, str | os.PathLike) else ""
            raise InputError(f"{name}{shown} would overwrite {other_name}; choose another name")


def _identity(file: object) -> tuple[int, int] | str | None:
    """What identifies a path or an open file. None for anything else, such as a pipe or samples."""
    with suppress(AttributeError, OSError, ValueError):
        target = os.path.expanduser(file) if isinstance(file, str | os.PathLike) else file.fileno()  # type: ignore[attr-defined]
        if isinstance(target, str) and not os.path.exists(target):  # noqa: PTH110
            return os.path.realpath(target)
        if os.path.isfile(target) and (status := os.stat(target)).st_ino:  # noqa: PTH113, PTH116
            return status.st_dev, status.st_ino
    return None


def _why_unwritable(path: Path) -> str | None:
    if not path.parent.is_dir():
        return f"there is no folder {path.parent}"
    if path.is_dir():
        return "it is a folder"
    return None if os.access(path if path.exists() else path.parent, os.W_OK) else "permission denied"
