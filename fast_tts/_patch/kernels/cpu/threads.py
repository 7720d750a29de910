"""How many threads the calling thread's work is spread over."""

import threading
from collections.abc import Callable
from typing import TypeVar

import torch

from fast_tts._threads import in_background

T = TypeVar("T")
_setting = threading.Lock()


def on_temporary_thread(work: Callable[[], T]) -> T:
    """Each thread that runs torch keeps a pool of its own until it ends.

    While there are more pooled threads than cores, OpenMP lets them sleep between matmuls.
    """
    return in_background("temporary", work).result()


def use_threads(count: int) -> None:
    """For this thread alone. torch also makes the number its default for new threads, so that is undone."""
    with _setting:
        if count != torch.get_num_threads():
            default = on_temporary_thread(torch.get_num_threads)
            torch.set_num_threads(count)
            on_temporary_thread(lambda: torch.set_num_threads(default))
