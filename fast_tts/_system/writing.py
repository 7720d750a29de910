"""A file that only one run can write, and write errors as our own."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fast_tts import _system
from fast_tts.errors import OutputError, first_line

_FLAGS = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
_LOCKED_BYTE = 1 << 40  # Windows's locks also block readers, so this is past the end of any output.


@contextmanager
def write_errors(path: Path | None = None) -> Iterator[None]:
    """With no `path`, the output is an open file, which may be a pipe. A closed pipe is not our error."""
    try:
        yield
    except (BrokenPipeError, OutputError):
        raise
    except OSError as error:
        if _system.IS_WINDOWS and error.errno == errno.EINVAL and path is None:  # Its code for a closed pipe.
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
        advice = "; is the disk full?" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else ""
        reason = error.strerror or first_line(error)
        raise OutputError(f"cannot write {path or 'the output'} ({reason}){advice}") from error


class LockedFile:
    """Locks its path at once, but keeps an existing file's content until `start`.

    The lock is on the file itself. So it holds through links, and ends with the process.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._real_path = path, Path(os.path.realpath(path))
        self._file: BinaryIO | None = None
        self._is_new = False
        with write_errors(path):
            if path.exists() and not path.is_file():  # Opening a named pipe would wait for its reader.
                return
            is_new = not path.exists()
            self._file = file = os.fdopen(os.open(path, _FLAGS, 0o666), "wb")
            if not _try_lock(file.fileno()):
                file.close()
                raise OutputError(f"cannot write {path}: another run is writing it")
            self._is_new = is_new

    def start(self) -> BinaryIO:
        """Empty the file, and return it."""
        file = self._file = self._file or self.path.open("wb")
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            file.truncate(0)
        self._is_new = False
        return file

    def close(self) -> None:
        """A file that was created only to be locked is removed."""
        with write_errors(self.path):
            if self._file:
                self._file.close()
            if self._is_new:
                self._is_new = False
                self._real_path.unlink(missing_ok=True)


def _try_lock(descriptor: int) -> bool:
    """True also on a file system that has no locks."""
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
