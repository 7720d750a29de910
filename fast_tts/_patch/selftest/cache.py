"""Stores verdicts in the user's cache folder. If that is read-only, everything still works without it."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import filelock
import platformdirs
import torch

from fast_tts._patch.kernels.tuning import Tuning
from fast_tts._patch.selftest.spec import Spec, Verdict
from fast_tts._system.environment import is_writable, temporary_cache

_VERSION = 1
_LOCK_CHECK_SEC = 0.2


class _Entry(NamedTuple):
    """A stored verdict, and the sizes that it was tested at."""

    slots: int
    max_seq_len: int
    verdict: Verdict


def folder() -> Path:
    return platformdirs.user_cache_path("fast-tts", appauthor=False) / "self-test"


def find(spec: Spec) -> Verdict | None:
    """A pass also holds for smaller sizes. A failure may be caused by the size, so it holds for its own."""
    for slots, max_seq_len, verdict in _entries(spec):
        is_same = (slots, max_seq_len) == (spec.slots, spec.max_seq_len)
        if is_same or (
            verdict.backend == "fused" and slots >= spec.slots and max_seq_len >= spec.max_seq_len
        ):
            return verdict
    return None


def best_tuning(spec: Spec) -> Tuning:
    """That of any size which has passed, or else the default."""
    passed = (entry.verdict.tuning for entry in _entries(spec) if entry.verdict.backend == "fused")
    return next(passed, None) or default_tuning(spec)


def default_tuning(spec: Spec) -> Tuning:
    return Tuning.for_card(torch.cuda.get_device_capability(torch.device(spec.device)))


def store(spec: Spec, verdict: Verdict, replaces_others: bool = False) -> bool:
    """Returns False if the cache is not writable."""
    content = {"version": _VERSION, "slots": spec.slots, "max_seq_len": spec.max_seq_len}
    path = folder() / f"{spec.name}.json"
    try:
        for other in list(folder().glob(f"{spec.key}-*.json")) if replaces_others else ():
            other.unlink()
        # A reader that sees half of the file finds no verdict, waits for the lock, and reads it again.
        path.write_text(json.dumps(content | {"verdict": asdict(verdict)}, indent=2))
    except OSError:
        return False
    return True


@contextmanager
def locked(spec: Spec, is_stopped: Callable[[], bool]) -> Iterator[None]:
    """One process tests at a time. Another one waits, and then usually finds its verdict stored."""
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # Read-only, or a file system without locks.
            folder().mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(folder() / f"{spec.key}.lock")
            while not (lock.is_locked or is_stopped()):
                with suppress(filelock.Timeout):
                    held.enter_context(lock.acquire(_LOCK_CHECK_SEC))
        yield


def make_triton_cache_writable() -> None:
    """Triton cannot compile without its own cache folder. If that is read-only, give it a temporary one."""
    home = os.environ.get("TRITON_HOME") or os.path.expanduser("~")
    if not is_writable(os.environ.get("TRITON_CACHE_DIR") or Path(home, ".triton", "cache")):
        with suppress(OSError):
            os.environ["TRITON_CACHE_DIR"] = str(temporary_cache("triton"))


def _entries(spec: Spec) -> list[_Entry]:
    """Tuned ones first, and then the smallest. A damaged file counts as missing."""
    entries = []
    with suppress(OSError):
        for path in folder().glob(f"{spec.key}-*.json"):
            with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
                content = json.loads(path.read_bytes())
                if content["version"] == _VERSION:
                    sizes = int(content["slots"]), int(content["max_seq_len"])
                    entries.append(_Entry(*sizes, Verdict.from_json(content["verdict"])))
    return sorted(entries, key=lambda entry: (not entry.verdict.tuned_ms, entry[:2]))
