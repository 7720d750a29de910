"""Passing items between threads and asyncio tasks, with no polling.

The side that writes or notifies takes no lock and never blocks. The step loop needs that, and so does the
garbage collector, which may close a dropped stream on any thread, at any moment.
"""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Generic, TypeVar

T = TypeVar("T")

_CTRL_C_CHECK_SEC = 0.1  # On Windows, Ctrl-C does not interrupt a wait.


class Signal:
    """Lets threads and tasks sleep until a condition is true. Whoever changes it calls `notify`."""

    def __init__(self) -> None:
        self._waiters: list[Callable[[], object]] = []

    def notify(self) -> None:
        while self._waiters:
            with suppress(IndexError, RuntimeError):  # The waiter has just left, or its loop has closed.
                self._waiters.pop()()

    def wait_for(self, condition: Callable[[], object], deadline: float = math.inf) -> None:
        """Block until `condition()` is true, or `time.monotonic()` reaches `deadline`."""
        while not condition() and (seconds := deadline - monotonic()) > 0:
            is_main = threading.current_thread() is threading.main_thread()
            asleep = threading.Lock()
            asleep.acquire()
            self._waiters.append(wake := asleep.release)
            if condition() or not asleep.acquire(
                timeout=min(seconds, _CTRL_C_CHECK_SEC if is_main else threading.TIMEOUT_MAX)
            ):
                self._forget(wake)

    async def until(self, condition: Callable[[], object]) -> None:
        """As `wait_for`, in an asyncio task."""
        while not condition():
            loop = asyncio.get_running_loop()
            woken = loop.create_future()
            self._waiters.append(wake := partial(loop.call_soon_threadsafe, _resolve, woken))
            if condition():
                self._forget(wake)
            else:
                await woken

    def _forget(self, wake: Callable[[], object]) -> None:
        with suppress(ValueError):
            self._waiters.remove(wake)


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class Channel(Generic[T]):
    """A queue for one reader. `put` never blocks: a writer keeps the bound by pausing while `is_full`."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._items: deque[T] = deque()
        self.filled = Signal()

    def __len__(self) -> int:
        return len(self._items)

    def is_full(self) -> bool:
        return len(self._items) >= self._size

    def was_full(self) -> bool:
        """For the reader, after taking an item: whether a writer may have paused, and must be woken."""
        return len(self._items) >= self._size - 1

    def put(self, item: T) -> None:
        self._items.append(item)
        self.filled.notify()

    def get(self) -> T:
        self.filled.wait_for(self.__len__)
        return self._items.popleft()

    async def get_async(self) -> T:
        await self.filled.until(self.__len__)
        return self._items.popleft()
