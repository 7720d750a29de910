"""The limits that the system puts on this process."""

import math
import sys
from contextlib import suppress
from pathlib import Path

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_OPEN_FILES = 10_240  # The most that macOS allows.


def memory_limit() -> float:
    """In bytes: the lowest limit of this process's cgroup and those above it, as a container sets."""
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
    """Each connection is an open file, and the default may be only 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < wanted:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
