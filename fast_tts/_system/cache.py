"""Keeps the results of slow work in the user's cache folder.

A cache that is damaged, full or read-only costs only time: nothing here raises for it. A file is named
`<kind>/<subject>.<version>.<suffix>`. Storing one removes the other versions of its subject, and the files
of any kind that have not been used for a long time.
"""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

T = TypeVar("T")

VARIABLE = "FAST_TTS_CACHE"
_MOST_BYTES = 8e9  # The five published checkpoints together need 6 GB.
_LEFT_FREE_BYTES = 2e9  # A large file is not worth the last of a disk.
_LARGE_BYTES = 1 << 20
_UNUSED_SEC, _ABANDONED_SEC = 60 * 86_400, 3_600
_LOCK_CHECK_SEC = 0.2
# Only files of these kinds are ever removed, in case the variable names a folder that holds others.
_KINDS = ("checks", "digests", "self-test", "weights")


def folder(kind: str) -> Path:
    assert kind in _KINDS
    chosen = os.path.expanduser(os.environ.get(VARIABLE, ""))
    return (Path(chosen, "fast-tts") if chosen else platformdirs.user_cache_path("fast-tts", False)) / kind


def key(*facts: object) -> str:
    """Return a short hash of values that JSON can hold."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]


def path_of(kind: str, subject: str, version: str, suffix: str = "json") -> Path:
    return folder(kind) / f"{subject}.{version}.{suffix}"


def remember(path: Path, compute: Callable[[], T], keeps: Callable[[T], bool] = lambda _: True) -> T:
    """Return the stored value, or else compute it, and store it if `keeps` agrees."""
    with suppress(KeyError):
        return read(path)
    if keeps(value := compute()):
        write(path, value)
    return value


def read(path: Path) -> Any:
    """Return the value that `write` stored. Raises `KeyError` if there is none, or if it is damaged."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        content = json.loads(path.read_bytes())
        if content["checksum"] == key(content["value"]):
            mark_used(path)
            return content["value"]
    raise KeyError(path.name)


def write(path: Path, value: object) -> bool:
    """Store a value that JSON can hold, and return whether that worked."""
    content = json.dumps({"value": value, "checksum": key(value)}).encode()
    return write_bytes(path, [content], len(content))


def write_bytes(path: Path, pieces: Iterable[bytes | memoryview], size: int) -> bool:
    """Store a file of about `size` bytes, and return whether that worked. No reader sees a part of it."""
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _prune(path, size)
        if size > _LARGE_BYTES and shutil.disk_usage(path.parent).free < size + _LEFT_FREE_BYTES:
            return False
        with partial.open("xb") as file:
            file.writelines(pieces)
        partial.replace(path)
    except OSError:
        return False
    finally:
        remove(partial)
    return True


def mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def remove(path: Path) -> None:
    with suppress(OSError):  # On Windows, a file that another process has open stays.
        path.unlink()


@contextmanager
def locked(path: Path, is_stopped: Callable[[], bool]) -> Iterator[None]:
    """Let one process at a time do the block. Where no lock can be made, it runs without one."""
    import filelock

    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(path)
            while not (lock.is_locked or is_stopped()):
                with suppress(filelock.Timeout):
                    held.enter_context(lock.acquire(_LOCK_CHECK_SEC))
        yield


def _prune(new: Path, size: int) -> None:
    """Remove what is stale, and then the large files that were used longest ago, until `new` fits."""
    files = []
    for path in (path for kind in _KINDS for path in folder(kind).glob("*")):
        with suppress(OSError):
            files.append((path.stat(), path))
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        age = time.time() - status.st_mtime
        is_replaced = path.suffix == new.suffix and _subject(path) == _subject(new) and path != new
        is_old = age > (_ABANDONED_SEC if path.suffix == ".partial" else _UNUSED_SEC)
        if is_replaced or is_old or (status.st_size > _LARGE_BYTES and size + status.st_size > _MOST_BYTES):
            remove(path)
        elif path != new:
            size += status.st_size


def _subject(path: Path) -> tuple[Path, str]:
    return path.parent, path.name.partition(".")[0]
