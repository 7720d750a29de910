"""Background threads that neither keep a program alive nor crash it at exit."""

import atexit
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

T = TypeVar("T")

_EXIT_POLL_SEC = 0.1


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


def delay_exit(ended: threading.Event, is_worth_waiting: Callable[[], bool]) -> None:
    """Make a normal exit wait for `ended`, as long as that is worth it. An error or Ctrl-C does not wait."""

    def wait() -> None:
        while not ended.wait(_EXIT_POLL_SEC):
            # Python sets the first after an uncaught exception, and the second at its prompt.
            is_abrupt = hasattr(sys, "last_value") or hasattr(sys, "ps1")
            if not threading.main_thread().is_alive() and (is_abrupt or not is_worth_waiting()):
                return

    # Not `atexit`, because no thread can start by then.
    threading.Thread(target=wait, name="fast-tts-exit", daemon=False).start()


@atexit.register
def finish_workers() -> None:
    for thread in threading.enumerate():
        if isinstance(thread, Worker):
            if stop := thread.stop:
                stop()
            thread.join()
