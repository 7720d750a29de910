"""The default command: speak a text."""

import argparse
import logging
import sys
from itertools import count
from pathlib import Path

from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.devices import choose_format, list_outputs
from fast_tts.audio.files import Destination, check_path
from fast_tts.checkpoint import read_info
from fast_tts.cli.arguments import engine_options, speech_options
from fast_tts.cli.lists import print_outputs
from fast_tts.engine import FastTTS
from fast_tts.errors import AudioDeviceError, InputError
from fast_tts.options import DEFAULT_SPEAKER, check_number
from fast_tts.results import Result
from fast_tts.script import make_script
from fast_tts.text.checks import check_speakable

logger = logging.getLogger(__name__)

_CUT_OFF = 3


def run(arguments: argparse.Namespace) -> int:
    # Loading takes many seconds, so all that can be refused is refused first.
    text, options = check_speakable(_read_text(arguments)), speech_options(arguments)
    check_number("min_start_sec", arguments.min_start_sec, float, 0)
    settings = engine_options(arguments)
    output = _check_output(arguments.output)
    make_script(read_info(arguments.model), DEFAULT_SPEAKER, text, **options)

    device, play = arguments.device, output is None or arguments.play
    if play:
        try:
            device = _ask_for_device() if device is None else device
            choose_format(device, SAMPLE_RATE)
        except AudioDeviceError as error:
            if output is None and device is not None:
                raise
            play, output = False, output or _new_file()
            logger.warning("writing %s without playing it: %s", _name(output), error)

    with FastTTS(arguments.model, arguments.torch_device, device_id=device, **settings) as tts:
        if play or output is None:
            result = tts.generate_and_play(
                text, save_wav=output, min_start_sec=arguments.min_start_sec, **options
            )
        else:
            result = tts.save(text, output, **options)
        if result.speed < 1 and tts._could_quantize:
            logger.warning(
                "slower than real time; --quantize int8 is faster, and changes the speech slightly"
            )
    print(_summary(result, output), file=sys.stderr)
    return 0 if set(result.finish_reasons) <= {"stop", "max_new_tokens"} else _CUT_OFF


def _read_text(arguments: argparse.Namespace) -> str:
    words = arguments.text or arguments.words
    if words and words != ["-"]:
        return " ".join(words)
    if not words and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError('no text to speak; try: fast-tts --text "Hello world"')
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"stdin is not UTF-8 (at byte {error.start}); save the text as UTF-8") from error


def _check_output(name: str | None) -> Destination | None:
    if name != "-":
        return None if name is None else check_path(name)
    if sys.stdout.isatty():
        raise InputError("--output - writes a WAV to stdout; send it to a pipe or a file, not the terminal")
    return sys.stdout.buffer


def _ask_for_device() -> int | None:
    numbers = {str(output.number): output.number for output in list_outputs()}
    if len(numbers) < 2 or not all(file and file.isatty() for file in (sys.stdin, sys.stdout, sys.stderr)):
        return None
    print_outputs(sys.stderr)
    while True:
        print("Audio output (Enter for the default): ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline().strip()
        if not answer or answer in numbers:
            return numbers.get(answer)


def _new_file() -> Path:
    names = (Path("speech.wav" if number == 1 else f"speech-{number}.wav") for number in count(1))
    return check_path(next(name for name in names if not name.exists()))


def _name(output: Destination) -> str:
    return str(output) if isinstance(output, Path) else "stdout"


def _summary(result: Result, output: Destination | None) -> str:
    parts = [
        f"{result.duration:.2f} s of audio" + (f" in {_name(output)}" if output else ""),
        f"first audio after {1000 * result.time_to_first_audio:.0f} ms",
        f"{result.speed:.2f}x real time ({result.backend})",
    ]
    if result.underruns:
        parts.append(f"underruns: {result.underruns}")
    if not result.complete:
        parts.append(f"cut off by {' and '.join(sorted(set(result.finish_reasons) - {'stop'}))}")
    return ", ".join(parts)
