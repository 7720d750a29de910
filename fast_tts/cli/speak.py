"""The default command: speak a text."""

import argparse
import logging
import math
import sys
from collections import Counter
from contextlib import ExitStack, closing, nullcontext
from itertools import count
from pathlib import Path

from fast_tts._system.paths import as_folder, check_path
from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.devices import choose_format, list_outputs
from fast_tts.audio.files import FORMATS, Destination
from fast_tts.checkpoint import read_info
from fast_tts.cli.lists import describe_outputs
from fast_tts.cli.models import Models
from fast_tts.cli.options import file_options, input_files, speech_options
from fast_tts.cli.process import CUT_OFF, show
from fast_tts.cli.progress import progress_bar
from fast_tts.cli.text_source import read_text
from fast_tts.cli.voices import choose_model
from fast_tts.demo import DEMO
from fast_tts.errors import AudioDeviceError, InputError
from fast_tts.options import DEFAULT_MAX_CHARS, check_number
from fast_tts.output.files import OutputFiles
from fast_tts.output.resume import ResumeFile, resume_path
from fast_tts.output.resume_plan import ResumePlan
from fast_tts.pipeline.request import SynthesisRequest, Text, make_synthesis_request
from fast_tts.results import Result
from fast_tts.text.cast import open_cast
from fast_tts.text.documents.rendering import DocumentText
from fast_tts.text.lexicon import open_lexicon
from fast_tts.text.segments import Segment, Segmenter
from fast_tts.voices.in_text import voice_names

logger = logging.getLogger(__name__)

_SEGMENT_CHARS = 100  # A low guess, to tell how many segments a text has.


def run(arguments: argparse.Namespace) -> int:
    # Loading takes many seconds, so all that can be refused is refused first.
    text, options = read_text(arguments), speech_options(arguments)
    if arguments.list_chapters and isinstance(text, DocumentText):
        for chapter in text.chapters:
            show(f"{chapter.number}\t{chapter.title}\t{chapter.words} words\t{_clock(chapter.seconds)}")
        return 0
    if arguments.dry_run:
        _print_segments(text, arguments)
        return 0
    check_number("min_start_sec", arguments.min_start_sec, float, 0)
    output, for_files = _check_output(arguments.output), file_options(arguments)
    names = voice_names(text if isinstance(text, str) else "", open_cast(arguments.cast))
    models = Models(arguments, names)
    request = make_synthesis_request(models.infos, models.default_speaker, text, options)
    for name in ("resume", "keep_resume", "redo", "verify"):
        if getattr(arguments, name) and (arguments.play or not isinstance(output, str | Path)):
            raise InputError(f"--{name.replace('_', '-')} needs a file as --output, and no --play")
    play, device, problem = _choose_playback(arguments, output)
    output = output or (None if play else _new_file())
    segments = 1 + len(text) // _SEGMENT_CHARS if isinstance(text, str) else 2

    with ExitStack() as stack:

        def make_plan(path: str | Path) -> ResumePlan:
            return ResumePlan(
                stack.enter_context(closing(ResumeFile(path))), models.infos[0], request, for_files
            )

        files = OutputFiles(output, arguments.subtitles, input_files(arguments), text, for_files)
        stack.callback(files.close)
        resumable = _resumable_output(arguments, output, request)
        if problem and output:
            logger.warning("writing %s without playing it: %s", _name(output), problem)
        if arguments.ref_audio is not None and arguments.ref_text is None:
            logger.warning("with no --ref-text, only the timbre is cloned, and not the way of speaking")
        # One that exists is checked before the model loads. A new one is made only when speech starts.
        plan = make_plan(resumable) if resumable and resume_path(resumable).exists() else None
        dispatcher = models.load(segments if files.has_path and not play else 1, device)
        stack.callback(dispatcher.close)
        plan = plan or (make_plan(resumable) if resumable else None)
        with progress_bar(text) if isinstance(text, DocumentText) else nullcontext() as on_chunk:
            try:
                if play:
                    result = dispatcher.play(request, arguments.min_start_sec, files, on_chunk)
                else:
                    result = dispatcher.save(request, files, plan, for_files, on_chunk)
            except KeyboardInterrupt:
                if plan and (plan.file.rows or plan.file.is_needed):
                    logger.warning("interrupted; to continue, run the same command with --resume")
                raise
        if 0 < result.speed < 1 and dispatcher.sessions[0].device_type == "cpu" and not arguments.quantize:
            logger.warning(
                "slower than real time; --quantize int8 is faster, and changes the speech slightly"
            )
    for seconds, segment in result.doubtful:
        logger.warning("words may be skipped or repeated at %s: %s", _clock(seconds, exact=True), segment)
    print(_summary(result, output, models.load_sec), file=sys.stderr)
    return 0 if set(result.finish_reasons) <= {"stop", "max_new_tokens"} else CUT_OFF


def _clock(seconds: float, exact: bool = False) -> str:
    """An `exact` time is rounded up, so that it is inside its segment and can be given to --redo."""
    whole, tenths = divmod(math.ceil(10 * seconds) if exact else round(10 * seconds), 10)
    return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}" + f".{tenths}" * exact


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
    segmenter = Segmenter(
        max_chars, arguments.language, rules, arguments.raw_text, lexicon, open_cast(arguments.cast)
    )
    for item in segmenter.of(text if isinstance(text, str) else "".join(filter(None, text))):
        if isinstance(item, Segment):
            show((f"[voice {item.voice}] " if item.voice else "") + lexicon.apply(item.text))


def _resumable_output(
    arguments: argparse.Namespace, output: Destination | None, request: SynthesisRequest
) -> str | Path | None:
    """The output, if it gets a resume file. A document always gets one."""
    if not isinstance(output, str | Path) or arguments.play or arguments.output is None:
        return None
    resume_file, resumes = resume_path(output), arguments.resume or arguments.redo
    if resume_file.exists() and not resumes:
        raise InputError(
            f"{output} is unfinished, or its resume file was kept; continue with --resume, "
            f"or delete {resume_file} to start again"
        )
    has_audio = isinstance(output, Path) and output.exists() and output.stat().st_size
    if not resume_file.exists() and (arguments.redo or (resumes and has_audio)):
        raise InputError(
            f"there is nothing to resume: {output} has no {resume_file.name}; "
            f"leave out {'--redo, and give --keep-resume' if arguments.redo else '--resume'} to replace it"
        )
    return output if resumes or arguments.keep_resume or (arguments.file and request.pieces is None) else None


def _check_output(name: str | None) -> Destination | None:
    """A folder stays a string, which keeps the slash at its end."""
    if name != "-":
        return name if name is None or as_folder(name) else check_path(name, FORMATS)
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
    return str(output) if isinstance(output, str | Path) else "stdout"


def _summary(result: Result, output: Destination | None, load_sec: float | None) -> str:
    parts = [
        f"{result.duration:.2f} s of audio" + (f" in {_name(output)}" if output else ""),
        f"first audio after {1000 * result.time_to_first_audio:.0f} ms",
        f"{result.speed:.2f}x real time ({result.backend})",
    ]
    if load_sec is not None:
        parts.append(f"loading took {load_sec:.1f} s")
    if result.reused_segments:
        total = len(result.finish_reasons)
        parts.append(f"generated {total - result.reused_segments} of {total} segments")
    if result.guards:
        parts.append(
            "guards: " + ", ".join(f"{n} {g}" for g, n in Counter(g for _, g in result.guards).items())
        )
    if result.underruns:
        parts.append(f"underruns: {result.underruns}")
    if not result.complete:
        parts.append(f"cut off by {' and '.join(sorted(set(result.finish_reasons) - {'stop'}))}")
    return ", ".join(parts)
