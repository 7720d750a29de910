"""This process: its limits, its mapped memory, whether it was forked, and starting another Python."""

import ctypes
import math
import mmap
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from fast_tts.errors import ModelError

FORK_ADVICE = (
    'start worker processes with multiprocessing\'s "spawn" method, or fork before loading any model'
)
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_OPEN_FILES = 10_240  # The most that macOS allows.
_IS_ABSENT, _IS_OF_A_FILE, _IS_PRESENT = 0, 1, 4  # The top three bits of a page's entry in Linux's pagemap.
_parent_used_openmp = False


def memory_limit() -> float:
    """Return the lowest limit, in bytes, of this process's cgroup and those above it, as a container sets."""
    limits = [math.inf]
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            root, name = (
                (_CGROUPS / controllers, "memory.limit_in_bytes") if controllers else (_CGROUPS, "memory.max")
            )
            # In a container, the root may already be the process's own group.
            for group in (own := Path(path.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # "max" means no limit.
                    limits.append(int((root / group / name).read_text()))
    return min(limits)


def raise_open_files_limit() -> None:
    """Allow many open files. Each connection is one, and the default may be only 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < wanted:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def release_mapped_pages(address: int, size: int) -> None:
    """Give back the memory of a mapped file that has been read, on Linux. A later read maps it again."""
    if sys.platform == "linux":
        first, end = -(-address // mmap.PAGESIZE), (address + size) // mmap.PAGESIZE
        with suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pagemap:  # noqa: PTH123
            pagemap.seek(8 * first)
            entries = pagemap.read(8 * max(0, end - first))
            flags = {byte >> 5 for byte in set(entries[7 if sys.byteorder == "little" else 0 :: 8])}
            # A page that was written to, or that is of no file, would lose its content.
            if len(entries) == 8 * (end - first) and flags - {_IS_ABSENT} == {_IS_PRESENT | _IS_OF_A_FILE}:
                start, length = first * mmap.PAGESIZE, (end - first) * mmap.PAGESIZE
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)


def start_python(code: str, argument: str = "") -> "subprocess.Popen[str]":
    """Run `code` in a new Python with this one's import path, and pipe all its output. It gets `sys.argv[1]`.

    multiprocessing would run the user's script again, if that has no `__main__` guard.
    """
    if getattr(sys, "frozen", False) or "python" not in Path(sys.executable or "").name.lower():
        raise OSError("this program has no Python command of its own")  # It would start the program again.
    return subprocess.Popen(
        [
            sys.executable,
            "-c",
            f"import sys; sys.path[:] = sys.argv[2:]\n{code}",
            argument,
            *map(str, sys.path),
        ],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        # Ctrl-C goes to the parent alone, which then stops the child.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def check_not_forked() -> None:
    """Refuse a forked process in which Numba's threads cannot run.

    GNU OpenMP would end it at its first parallel loop, and a pool would wait for ever.
    """
    if _parent_used_openmp:
        raise ModelError(
            f"this process was forked from one that had already used its CPU threads; {FORK_ADVICE}"
        )


def _note_fork() -> None:
    global _parent_used_openmp
    with suppress(KeyError, AttributeError, ValueError):  # Numba is not imported, or has no threads yet.
        _parent_used_openmp = sys.modules["numba"].threading_layer() == "omp"


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_note_fork)
