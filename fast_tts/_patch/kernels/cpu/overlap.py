"""Runs the codec on a few cores while the others make the next frames.

The codec is limited by arithmetic. Frames are limited by memory, so they lose little with fewer cores.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Generic, TypeVar

import numba
import torch

from fast_tts._patch.kernels.cpu.threads import use_threads
from fast_tts._threads import in_background

T = TypeVar("T")

_FEWEST_THREADS = 4
_pool, _this_thread = threading.Lock(), threading.local()


def pool_lock() -> AbstractContextManager[object]:
    """Where there is no OpenMP, Numba's own pool aborts the process if two threads use it at once."""
    return nullcontext() if hasattr(_this_thread, "is_overlapped") else _pool


def can_overlap() -> bool:
    return numba.get_num_threads() >= _FEWEST_THREADS and numba.threading_layer() != "workqueue"


class Overlapped(Generic[T]):
    """Work that takes a quarter of the calling thread's cores, until that thread calls `wait`."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._threads = numba.get_num_threads()
        share = max(1, self._threads // 4)

        def run() -> T:
            _this_thread.is_overlapped = True
            use_threads(share)
            numba.set_num_threads(share)
            with torch.inference_mode():
                return work()

        self._outcome = in_background("codec", run)  # A new thread each time, so that its pool ends too.
        numba.set_num_threads(self._threads - share)

    def is_ready(self) -> bool:
        return self._outcome.done()

    def wait(self) -> T:
        try:
            return self._outcome.result()
        finally:
            numba.set_num_threads(self._threads)
