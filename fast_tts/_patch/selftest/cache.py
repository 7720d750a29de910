"""Names the results of checks in the cache, and stores the self-test's verdicts there."""

import functools
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import torch

from fast_tts._patch.kernels.tuning import Tuning
from fast_tts._patch.selftest.spec import Spec, Verdict
from fast_tts._system import cache
from fast_tts._system.environment import is_writable, temporary_cache

_VERSION = 1
# The code that packs the CPU's weights, and that checks int8 and MPS.
_SOURCES = (
    "kernels/*.py",
    "kernels/cpu/*.py",
    "model/*.py",
    "selftest/heads.py",
    "selftest/int8.py",
    "selftest/mps.py",
    "../alignment/path.py",
)


class _Entry(NamedTuple):
    """A stored verdict, and the sizes that it was tested at."""

    slots: int
    max_seq_len: int
    verdict: Verdict


@functools.cache
def code_version() -> str:
    """Return a hash that changes with each release, and with each edit of the code whose results are kept."""
    patch = Path(__file__).parents[1]
    with_version = patch.parent.glob("__init__.py")
    paths = [*with_version, *sorted(path for pattern in _SOURCES for path in patch.glob(pattern))]
    # A frozen program has no sources. Its own file changes with them.
    return cache.key([path.read_text("utf-8") for path in paths] or Path(sys.executable).stat().st_mtime_ns)


def check_entry(name: str, *facts: object) -> Path:
    """Return where to keep the result of a check that depends only on `facts` and on our code."""
    return cache.path_of("checks", f"{name}-{cache.key(*facts)}", code_version())


def folder() -> Path:
    return cache.folder("self-test")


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
    """Store a verdict, and return False if the cache is not writable."""
    for other in list(folder().glob(f"{spec.key}-*.json")) if replaces_others else ():
        cache.remove(other)
    content = {"version": _VERSION, "slots": spec.slots, "max_seq_len": spec.max_seq_len}
    return cache.write(folder() / f"{spec.name}.json", content | {"verdict": asdict(verdict)})


def locked(spec: Spec, is_stopped: Callable[[], bool]) -> AbstractContextManager[None]:
    """Let one process test at a time. Another one waits, and then usually finds its verdict stored."""
    return cache.locked(folder() / f"{spec.key}.lock", is_stopped)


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
                content = cache.read(path)
                if content["version"] == _VERSION:
                    sizes = int(content["slots"]), int(content["max_seq_len"])
                    entries.append(_Entry(*sizes, Verdict.from_json(content["verdict"])))
    return sorted(entries, key=lambda entry: (not entry.verdict.tuned_ms, entry[:2]))
