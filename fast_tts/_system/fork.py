"""Detects a forked process in which Numba's threads cannot run."""

import os
import sys
from contextlib import suppress

from fast_tts.errors import ModelError

ADVICE = 'start worker processes with multiprocessing\'s "spawn" method, or fork before loading any model'
_parent_used_openmp = False


def check_not_forked() -> None:
    """GNU OpenMP would end this process at its first parallel loop, and a pool would wait for ever."""
    if _parent_used_openmp:
        raise ModelError(f"this process was forked from one that had already used its CPU threads; {ADVICE}")


def _note_fork() -> None:
    global _parent_used_openmp
    with suppress(KeyError, AttributeError, ValueError):  # Numba is not imported, or has no threads yet.
        _parent_used_openmp = sys.modules["numba"].threading_layer() == "omp"


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_note_fork)
