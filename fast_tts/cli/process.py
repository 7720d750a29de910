"""The command's process: its standard streams and its signals."""

import _thread
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fast_tts._system.writing import write_errors

FAILED, BAD_INPUT, CUT_OFF, INTERRUPTED, PIPE_CLOSED = 1, 2, 3, 130, 141  # Exit codes.
_STOP_SIGNALS = ("SIGTERM", "SIGHUP", "SIGBREAK")
_RAISE_AGAIN_SEC = 0.05  # By then the callback that lost it has returned.


class Stopped(KeyboardInterrupt):
    """A signal that ends the command in the same way as Ctrl-C. Its argument is the signal's number."""


def show(text: str) -> None:
    """Print a line on stdout."""
    with write_errors():
        print(text, flush=True)


@contextmanager
def standard_streams() -> Iterator[None]:
    """Files and pipes get UTF-8, whatever the locale. All is flushed here, so that errors are reported."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        yield
    finally:
        with write_errors():
            try:
                if sys.stdout:
                    sys.stdout.flush()
            except OSError:
                with suppress(OSError):  # Or Python would try again at exit, and print the error.
                    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                raise


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Raise `Stopped` for a signal that asks the command to end, and never lose that or a Ctrl-C.

    A signal that the parent set to be ignored, as `nohup` does, stays ignored.
    """

    def stop(number: int, _frame: object) -> None:
        for each in numbers:  # A closing terminal sends two. The second must not interrupt the clean-up.
            signal.signal(each, lambda *_: None)
        raise Stopped(number)

    def listen() -> None:
        for number in numbers:
            signal.signal(number, stop)

    def raise_again(unraisable: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised inside `__del__` or a callback, and calls this."""
        error = unraisable.exc_value
        if not (
            isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread()
        ):
            earlier_hook(unraisable)
            return
        listen()
        number = error.args[0] if isinstance(error, Stopped) else signal.SIGINT
        timers.append(timer := threading.Timer(_RAISE_AGAIN_SEC, _signal_main_thread, [number]))
        timer.start()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in _STOP_SIGNALS if is_main and hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    earlier_hook, timers = sys.unraisablehook, list[threading.Timer]()
    listen()
    sys.unraisablehook = raise_again
    try:
        yield
    finally:
        for timer in timers:
            timer.cancel()
        sys.unraisablehook = earlier_hook
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _signal_main_thread(number: int) -> None:
    if sys.platform == "win32":
        _thread.interrupt_main(signal.Signals(number))
    else:  # Only a real signal also ends a wait.
        signal.pthread_kill(threading.main_thread().ident or 0, number)
