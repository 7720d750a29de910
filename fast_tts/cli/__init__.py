"""The `fast-tts` command. Only audio, or a list that was asked for, goes to stdout."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from fast_tts.cli.arguments import parse
from fast_tts.cli.process import (
    BAD_INPUT,
    FAILED,
    INTERRUPTED,
    PIPE_CLOSED,
    Stopped,
    standard_streams,
    stopping_on_signals,
)
from fast_tts.errors import FastTTSError, InputError


class _Messages(logging.Handler):
    """Prints warnings and progress on stderr, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm  # Late, so that `--help` is instant.

        with suppress(OSError, AttributeError):  # There may be no stderr.
            tqdm.write(
                f"fast-tts: {'warning: ' * (record.levelno > logging.INFO)}{self.format(record)}", sys.stderr
            )


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # Or Python would spend a second on collecting torch's modules.
    warnings = _Messages()
    is_watched = sys.stderr and sys.stderr.isatty()
    logging.getLogger("fast_tts.progress").setLevel(logging.INFO if is_watched else logging.WARNING)
    logger = logging.getLogger("fast_tts")
    logger.addHandler(warnings)
    try:
        with standard_streams(), stopping_on_signals():
            command, arguments = parse(sys.argv[1:] if argv is None else argv)
            return import_module(f"{__name__}.{command}").run(arguments)  # Late, so that `--help` is instant.
    except FastTTSError as error:
        print(f"fast-tts: error: {error}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except Stopped as stop:
        return 128 + stop.args[0]
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return PIPE_CLOSED
    finally:
        logger.removeHandler(warnings)
