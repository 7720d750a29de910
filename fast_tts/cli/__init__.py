"""The `fast-tts` command. Only audio, or a list that was asked for, goes to stdout."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence

from fast_tts.cli.arguments import (
    parse_arguments,
    parse_doctor_arguments,
    parse_serve_arguments,
    parse_tune_arguments,
    parse_voices_arguments,
)
from fast_tts.cli.process import (
    BAD_INPUT,
    FAILED,
    INTERRUPTED,
    PIPE_CLOSED,
    Stopped,
    show,
    standard_streams,
    stopping_on_signals,
)
from fast_tts.errors import FastTTSError, InputError


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # Or Python would spend a second on collecting torch's modules.
    warnings = logging.StreamHandler()
    warnings.setFormatter(logging.Formatter("fast-tts: warning: %(message)s"))
    logger = logging.getLogger("fast_tts")
    logger.addHandler(warnings)
    try:
        with standard_streams(), stopping_on_signals():
            return _run(list(sys.argv[1:] if argv is None else argv))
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


def _run(argv: list[str]) -> int:
    # The commands are imported late, so that `--help` is instant.
    if argv[:1] == ["doctor"]:
        arguments = parse_doctor_arguments(argv[1:])
        from fast_tts.cli import doctor

        return doctor.run(arguments)
    if argv[:1] == ["serve"]:
        arguments = parse_serve_arguments(argv[1:])
        from fast_tts.cli import serve

        return serve.run(arguments)
    if argv[:1] == ["voices"]:
        arguments = parse_voices_arguments(argv[1:])
        from fast_tts.cli import voices

        return voices.run(arguments)

    if argv[:1] == ["tune"] and (tune_arguments := parse_tune_arguments(argv[1:])):
        from fast_tts.cli import tune

        return tune.run(tune_arguments)

    arguments = parse_arguments(argv)
    from fast_tts.cli import batch, lists, speak
    from fast_tts.cli.models import Models

    if arguments.list_speakers:
        lists.print_speakers(Models(arguments, ()).infos[0])
    if arguments.list_devices:
        show(lists.describe_outputs())
    if arguments.list_speakers or arguments.list_devices:
        return 0
    return speak.run(arguments) if arguments.batch is None else batch.run(arguments)
