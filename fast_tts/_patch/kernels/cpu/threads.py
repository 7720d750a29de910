"""How many threads the calling thread's work is spread over."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
_setting = threading.Lock()


def on_a_passing_thread(work: Callable[[], T]) -> T:
    """Each thread that runs torch keeps a pool of its own until it ends.

    While there are more pooled threads than cores, OpenMP lets them sleep between products.
    """
    with ThreadPoolExecutor(1, "fast-tts-passing") as thread:
        return thread.submit(work).result()


def use_threads(count: int) -> None:
    """For this thread alone. torch also makes the number its default for new threads, so that is undone."""
    with _setting:
        if count != torch.get_num_threads():
            default = on_a_passing_thread(torch.get_num_threads)
            torch.set_num_threads(count)
            on_a_passing_thread(lambda: torch.set_num_threads(default))
