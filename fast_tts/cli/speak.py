"""The default command: speak a text."""

import argparse
import logging
import sys
from collections import Counter
from contextlib import ExitStack, closing, nullcontext
from itertools import count
from pathlib import Path

from fast_tts._system.paths import check_path
from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.devices import choose_format, list_outputs
from fast_tts.audio.files import FORMATS, Destination
from fast_tts.checkpoint import read_info
from fast_tts.cli.arguments import engine_options, speech_options
from fast_tts.cli.lists import describe_outputs
from fast_tts.cli.process import show
from fast_tts.cli.progress import progress_bar
from fast_tts.cli.text_source import read_text
from fast_tts.cli.voices import choose_model
from fast_tts.demo import DEMO
from fast_tts.engine import FastTTS
from fast_tts.errors import AudioDeviceError, InputError
from fast_tts.options import DEFAULT_MAX_CHARS, DEFAULT_SPEAKER, check_number
from fast_tts.output.files import OutputFiles
from fast_tts.output.resume import ResumeFile, resume_path
from fast_tts.pipeline.request import SynthesisRequest, Text, make_synthesis_request
from fast_tts.results import Result
from fast_tts.text.lexicon import open_lexicon
from fast_tts.text.segments import Segment, Segmenter

logger = logging.getLogger(__name__)

_CUT_OFF = 3
_SHORT_TEXT = 100  # Characters. More slots would take longer to prepare than they could save.


def run(arguments: argparse.Namespace) -> int:
    # Loading takes many seconds, so all that can be refused is refused first.
    text, options = read_text(arguments), speech_options(arguments)
    if arguments.dry_run:
        _print_segments(text, arguments)
        return 0
    check_number("min_start_sec", arguments.min_start_sec, float, 0)
    output, model = _check_output(arguments.output), choose_model(arguments)
    info = read_info(model)
    request = make_synthesis_request(info, DEFAULT_SPEAKER, text, options)
    if arguments.resume and (arguments.play or not isinstance(output, Path)):
        raise InputError("--resume needs a file as --output, and no --play")
    play, device, problem = _choose_playback(arguments, output)
    output = output or (None if play else _new_file())
    is_long = not isinstance(text, str) or len(text) > _SHORT_TEXT
    engine = engine_options(arguments, None if is_long and isinstance(output, Path) and not play else 1)

    with ExitStack() as stack:

        def open_resume_file(path: Path) -> ResumeFile:
            return stack.enter_context(closing(ResumeFile(path, info, request)))

        files = stack.enter_context(closing(OutputFiles(output, arguments.subtitles, _inputs(arguments))))
        resumable = _resumable_output(arguments, output, request)
        if problem and output:
            logger.warning("writing %s without playing it: %s", _name(output), problem)
        if arguments.ref_audio is not None and arguments.ref_text is None:
            logger.warning("with no --ref-text, only the timbre is cloned, and not the way of speaking")
        # One that exists is checked before the model loads. A new one is made only when speech starts.
        resume = open_resume_file(resumable) if resumable and resume_path(resumable).exists() else None
        tts = stack.enter_context(FastTTS(model, arguments.torch_device, device_id=device, **engine))
        resume = resume or (open_resume_file(resumable) if resumable else None)
        with progress_bar(text) if arguments.file and isinstance(text, str) else nullcontext() as on_chunk:
            try:
                if play:
                    result = tts.dispatcher.play(request, arguments.min_start_sec, files, on_chunk)
                else:
                    result = tts.dispatcher.save(request, files, resume, on_chunk)
            except KeyboardInterrupt:
                if resume and (resume.segments or resume.is_needed):
                    logger.warning("interrupted; to continue, run the same command with --resume")
                raise
        if result.speed < 1 and tts.session.device_type == "cpu" and not arguments.quantize:
            logger.warning(
                "slower than real time; --quantize int8 is faster, and changes the speech slightly"
            )
    print(_summary(result, output), file=sys.stderr)
    return 0 if set(result.finish_reasons) <= {"stop", "max_new_tokens"} else _CUT_OFF


def _inputs(arguments: argparse.Namespace) -> dict[str, object]:
    return {
        "the document": arguments.file,
        "the text on stdin": sys.stdin,
        "the reference clip": arguments.ref_audio,
        "the voice": arguments.voice,
        "the lexicon": arguments.lexicon,
    }


def _choose_playback(
    arguments: argparse.Namespace, output: Destination | None
) -> tuple[bool, int | str | None, AudioDeviceError | None]:
    """Whether to play, on which audio output, and why not if that was wanted."""
    device = arguments.device
    if output is not None and not arguments.play:
        return False, device, None
    try:
        device = _ask_for_device() if device is None else device
        choose_format(device, SAMPLE_RATE)
    except AudioDeviceError as error:
        if output is None and device is not None:
            raise
        return False, device, error
    return True, device, None


def _print_segments(text: Text, arguments: argparse.Namespace) -> None:
    max_chars = DEFAULT_MAX_CHARS if arguments.max_chars is None else arguments.max_chars
    rules = read_info(DEMO).text_rules if choose_model(arguments) == DEMO else None
    lexicon = open_lexicon(arguments.lexicon)
    segmenter = Segmenter(max_chars, arguments.language, rules, arguments.raw_text, lexicon)
    for item in segmenter.of(text if isinstance(text, str) else "".join(filter(None, text))):
        if isinstance(item, Segment):
            show(lexicon.apply(item.text))


def _resumable_output(
    arguments: argparse.Namespace, output: Destination | None, request: SynthesisRequest
) -> Path | None:
    """The output, if it gets a resume file. A document always gets one."""
    if not isinstance(output, Path) or arguments.play or arguments.output is None:
        return None
    resume_file = resume_path(output)
    if resume_file.exists() and not arguments.resume:
        raise InputError(
            f"{output} is unfinished; continue with --resume, or delete {resume_file} to start again"
        )
    if arguments.resume and output.exists() and output.stat().st_size and not resume_file.exists():
        raise InputError(
            f"there is nothing to resume: {output} has no {resume_file.name}; "
            "leave out --resume to replace it"
        )
    return output if arguments.resume or (arguments.file and request.pieces is None) else None


def _check_output(name: str | None) -> Destination | None:
    if name != "-":
        return None if name is None else check_path(name, FORMATS)
    if sys.stdout is None or sys.stdout.isatty():
        raise InputError("--output - writes a WAV to stdout; send it to a pipe or a file, not the terminal")
    return sys.stdout.buffer


def _ask_for_device() -> int | None:
    numbers = {str(output.number): output.number for output in list_outputs()}
    if len(numbers) < 2 or not all(file and file.isatty() for file in (sys.stdin, sys.stdout, sys.stderr)):
        return None
    print(describe_outputs(), file=sys.stderr)
    while True:
        print("Audio output (Enter for the default): ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline().strip()
        if not answer or answer in numbers:
            return numbers.get(answer)


def _new_file() -> Path:
    names = (Path("speech.wav" if number == 1 else f"speech-{number}.wav") for number in count(1))
    return check_path(next(name for name in names if not name.exists()), FORMATS)


def _name(output: Destination) -> str:
    return str(output) if isinstance(output, Path) else "stdout"


def _summary(result: Result, output: Destination | None) -> str:
    parts = [
        f"{result.duration:.2f} s of audio" + (f" in {_name(output)}" if output else ""),
        f"first audio after {1000 * result.time_to_first_audio:.0f} ms",
        f"{result.speed:.2f}x real time ({result.backend})",
    ]
    if result.guards:
        parts.append(
            "guards: " + ", ".join(f"{n} {g}" for g, n in Counter(g for _, g in result.guards).items())
        )
    if result.underruns:
        parts.append(f"underruns: {result.underruns}")
    if not result.complete:
        parts.append(f"cut off by {' and '.join(sorted(set(result.finish_reasons) - {'stop'}))}")
    return ", ".join(parts)
