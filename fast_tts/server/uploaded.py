"""Tells the saved voices that clients uploaded from those of the operator.

An upload has a small hidden file beside it. That describes the voice's file, so it does not apply to a voice
that the operator later saves under the same name.
"""

import json
from contextlib import suppress
from pathlib import Path

from fast_tts._system.writing import write_errors
from fast_tts.voices import library
from fast_tts.voices.voice import Voice

_VERSION = 1


def add(name: str, voice: Voice) -> str:
    """Save the voice, and return its name as it is listed."""
    file = library.add(name, voice)
    try:
        with write_errors(_mark_of(file)):
            _mark_of(file).write_text(json.dumps(_description(file)))
    except OSError:  # No client could ever delete it.
        library.remove(name)
        raise
    return file.stem


def has(name: str) -> bool:
    with suppress(OSError, ValueError):
        if file := _file(name):
            return bool(json.loads(_mark_of(file).read_text()) == _description(file))
    return False


def remove(name: str) -> None:
    file = _file(name)
    library.remove(name)
    if file:
        _mark_of(file).unlink(missing_ok=True)


def _file(name: str) -> Path | None:
    return Path(str(version[0])) if (version := library.version(name)) else None


def _mark_of(file: Path) -> Path:
    return file.with_name(f".{file.stem}.upload")


def _description(file: Path) -> dict[str, int]:
    status = file.stat()
    return {"version": _VERSION, "size": status.st_size, "modified_ns": status.st_mtime_ns}
