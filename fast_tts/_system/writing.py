"""Writes a file so that no interruption, error or second run destroys the one that was there."""

import errno
import logging
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from fast_tts import _system
from fast_tts.errors import OutputError, first_line

logger = logging.getLogger(__name__)

UNFINISHED = ".unfinished"  # Before the suffix, so that the file plays.
_FLAGS = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
_LOCKED_BYTE = 1 << 40  # Windows's locks also block readers, so this is past the end of any output.
_SIGNALS = [getattr(signal, f"SIG{n}") for n in ("INT", "TERM", "HUP", "BREAK") if hasattr(signal, f"SIG{n}")]


@contextmanager
def write_errors(path: Path | None = None) -> Iterator[None]:
    """Raise the system's errors as ours. With no `path`, the output is an open file, which may be a pipe."""
    try:
        yield
    except (BrokenPipeError, OutputError):  # A closed pipe is not our error.
        raise
    except OSError as error:
        if _system.IS_WINDOWS and error.errno == errno.EINVAL and path is None:  # Its code for a closed pipe.
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
        advice = "; is the disk full?" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else ""
        reason = error.strerror or first_line(error)
        raise OutputError(f"cannot write {path or 'the output'} ({reason}){advice}") from error


@contextmanager
def signals_held() -> Iterator[None]:
    """Delay Ctrl-C and the other stop signals until the block has ended.

    An exception from a signal is lost inside an encoder's callback, and would tear a step in two elsewhere.
    """
    handlers: dict[int, Any] = {}
    arrived: list[int] = []
    is_held = True

    def hold(number: int, frame: object) -> None:
        if is_held:
            arrived.append(number)
        else:  # Another signal interrupted the restoring of this one's handler.
            handlers[number](number, frame)

    try:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if callable(handler := signal.getsignal(number)):
                handlers[number] = handler
                signal.signal(number, hold)
        yield
    finally:
        is_held = False
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in arrived:
            handlers[number](number, None)


def unfinished_path(path: Path) -> Path:
    """Return where the replacement of a file is written. It is beside the file that a link leads to."""
    real = Path(os.path.realpath(path))
    return real.with_name(f"{real.stem}{UNFINISHED}{real.suffix}")


def replace_file(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Write a small file, so that a reader finds either the old one or all of the new one."""
    unfinished = unfinished_path(path).with_suffix(f".{os.getpid()}")
    with signals_held(), write_errors(path):
        try:
            with os.fdopen(os.open(unfinished, _FLAGS | os.O_TRUNC, mode), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(os.path.realpath(path))
        finally:
            with suppress(OSError):
                unfinished.unlink()


class OutputFile:
    """Locks its path at once. If a file is there, the new one is written beside it until it is complete.

    The lock is on the file itself. So it holds through links, and ends with the process.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._real_path = path, Path(os.path.realpath(path))
        self._locked: BinaryIO | None = None
        self._file: BinaryIO | None = None
        self._beside: Path | None = None
        self._is_unused = False
        with signals_held(), write_errors(path):
            self.is_free = not (path.is_file() and path.stat().st_size)
            if path.exists() and not path.is_file():  # Opening a named pipe would wait for its reader.
                return
            is_new = not path.exists()
            self._locked = os.fdopen(os.open(path, _FLAGS, 0o666), "wb")
            if not _try_lock(self._locked.fileno()):
                self._locked.close()
                raise OutputError(f"cannot write {path}: another run is writing it")
            self._is_unused = is_new

    def open(self) -> BinaryIO:
        """Return the file to write. Call it once, when there is something to write."""
        if self.is_free:
            self._file, self._is_unused = self._locked or self.path.open("wb"), False
            return self._file
        beside = unfinished_path(self.path)
        if not os.access(beside.parent, os.W_OK):
            beside = Path(tempfile.mkdtemp(prefix="fast-tts-"), beside.name)
        beside.unlink(missing_ok=True)
        self._file, self._beside = os.fdopen(os.open(beside, _FLAGS | os.O_EXCL, 0o600), "wb"), beside
        with suppress(OSError):
            shutil.copystat(self._real_path, beside)
        return self._file

    def close(self, is_complete: bool = False) -> None:
        """Release the lock. Only a complete file takes the place of the old one."""
        file, locked, beside, is_unused = self._file, self._locked, self._beside, self._is_unused
        with signals_held(), write_errors(self.path):
            self._file, self._locked, self._beside, self._is_unused = None, None, None, False
            try:
                if file and beside and is_complete:
                    file.flush()
                    os.fsync(file.fileno())
                if file:
                    file.close()
            finally:
                if locked:  # Windows cannot replace a file that is open.
                    locked.close()
            if is_unused:
                self._real_path.unlink(missing_ok=True)
            elif beside and is_complete:
                self._swap(beside)
            elif beside:
                logger.warning("%s is as it was; the unfinished new version is %s", self.path, beside)
            elif locked and file and is_complete:  # An earlier run may have left one.
                unfinished_path(self.path).unlink(missing_ok=True)

    def _swap(self, beside: Path) -> None:
        """Renaming would lose a hard link or an owner, and fails for a mounted file. Those get a copy."""
        old, new = self._real_path.stat(), beside.stat()
        with suppress(OSError):
            if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
                shutil.chown(beside, old.st_uid, old.st_gid)
            if old.st_nlink == 1:
                beside.replace(self._real_path)
                return
        try:
            shutil.copyfile(beside, self._real_path)
        except OSError as error:
            message = f"cannot replace {self.path} ({error.strerror}); the new version is {beside}"
            raise OutputError(message) from error
        beside.unlink()
        if beside.parent != self._real_path.parent:
            beside.parent.rmdir()


def _try_lock(descriptor: int) -> bool:
    """Return False if another run has the lock. A file system with no locks gives True."""
    with suppress(OSError):
        try:
            if sys.platform == "win32":
                import msvcrt

                os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
                try:
                    msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
                finally:
                    os.lseek(descriptor, 0, os.SEEK_SET)
            else:
                import fcntl

                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
    return True
