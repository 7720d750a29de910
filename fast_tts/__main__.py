"""Runs the command as a program."""

import atexit
import os
import sys
from contextlib import suppress


def run() -> None:
    """Run the command, and end the process without freeing torch's modules one by one, which is slow."""
    codes: list[int] = []

    @atexit.register  # Before the command's own handlers, so that it runs after them.
    def exit_at_once() -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        for code in codes:
            os._exit(code)

    from fast_tts.cli import main

    codes.append(main())
    sys.exit(codes[0])


if __name__ == "__main__":
    run()
