"""Background threads that neither keep a program alive nor crash it at exit."""

import atexit
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

T = TypeVar("T")


class Worker(threading.Thread):
    """A daemon that is stopped and awaited at exit.

    A plain daemon that is inside torch then, if only to free a tensor, aborts the process.
    """

    def __init__(self, name: str, work: Callable[[], None], stop: Callable[[], None]) -> None:
        super().__init__(target=work, name=f"fast-tts-{name}", daemon=True)
        self.stop: Callable[[], None] | None = stop

    def run(self) -> None:
        try:
            super().run()
        finally:
            self.stop = None  # It may hold the last reference to a model.


def in_background(name: str, work: Callable[[], T], stop: Callable[[], None] = lambda: None) -> Future[T]:
    """Not an executor's thread: those are awaited before they can be stopped, and refused once main ends."""
    outcome: Future[T] = Future()
    Worker(name, partial(run_into, outcome, work), stop).start()
    return outcome


def run_into(outcome: Future[T], work: Callable[[], T]) -> None:
    try:
        outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error)


@atexit.register
def _finish_workers() -> None:
    for thread in threading.enumerate():
        if isinstance(thread, Worker):
            if stop := thread.stop:
                stop()
            thread.join()
