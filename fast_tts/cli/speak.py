"""The default command: speak a text."""

import argparse
import logging
import os
import sys
from collections import Counter
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fast_tts import AudioDeviceError, Chunk, FastTTS, InputError, Result, Voice
from fast_tts._system.paths import as_folder, check_distinct
from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.devices import choose_format, list_outputs
from fast_tts.audio.files import Destination
from fast_tts.checkpoint import CUSTOM_VOICE
from fast_tts.cli.arguments import engine_keywords, given
from fast_tts.cli.process import BAD_INPUT, CUT_OFF, FAILED, show
from fast_tts.cli.progress import progress_bar
from fast_tts.cli.text_source import read_text
from fast_tts.options import SaveOptions, SpeechOptions, check_number, declared, only
from fast_tts.text.documents import DocumentText

logger = logging.getLogger(__name__)

_SEGMENT_CHARS = 100  # A low guess, to tell how many segments a text has.
_FEW_SEGMENTS = 8  # With fewer, more slots would take longer to prepare than they could save.


def run(arguments: argparse.Namespace) -> int:
    if arguments.list_speakers:
        (tts := _open(arguments)).info.require(CUSTOM_VOICE)
        show("\n".join(name.title() if name.islower() else name for name in tts.speakers))
    if arguments.list_devices:
        show(_describe_outputs())
    if arguments.list_speakers or arguments.list_devices:
        return 0
    if arguments.batch is not None:
        return _run_batch(arguments)
    text, options = read_text(arguments), keywords_of(arguments)
    if arguments.list_chapters and isinstance(text, DocumentText):
        for chapter in text.chapters:
            show(f"{chapter.number}\t{chapter.title}\t{chapter.words} words\t{_clock(chapter.seconds)}")
    elif arguments.dry_run:
        whole = text if isinstance(text, str) else "".join(filter(None, text))
        for segment in _open(arguments).preview(whole, **only(SpeechOptions, options)):
            show(segment)
    else:
        return _speak(arguments, text, options)
    return 0


def keywords_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the flags that are keyword options of `FastTTS`'s methods."""
    options = given(arguments, declared(SaveOptions))
    if arguments.design is not None and "voice" in options:
        raise InputError("give --voice or --design, not both")
    return options if arguments.design is None else options | {"voice": Voice.described(arguments.design)}


def _open(arguments: argparse.Namespace, segments: int = 1, device: int | str | None = None) -> FastTTS:
    """`segments` is about how many could be generated side by side. No model is loaded yet."""
    if arguments.server and not arguments.dry_run:
        return FastTTS.connect(arguments.server, device_id=device, max_streams=arguments.max_streams)
    keywords = engine_keywords(arguments)
    keywords["extra_models"] = arguments.extra_model or ()
    keywords["max_streams"] = 1 if segments <= 1 else None if segments < _FEW_SEGMENTS else "auto"
    keywords |= given(arguments, ["max_streams"])
    model = arguments.model or os.environ.get("MODEL_PATH") or None
    return FastTTS(model, arguments.torch_device, device_id=device, lazy=True, **keywords)


def _speak(arguments: argparse.Namespace, text: Any, options: dict[str, Any]) -> int:
    output, subtitles = _output(arguments.output), arguments.subtitles
    check_distinct({"the output": output, "the subtitles": subtitles}, {"the text on stdin": sys.stdin})
    for name in ("resume", "keep_resume", "redo", "verify", "keep_timing"):
        if getattr(arguments, name) and (arguments.play or not isinstance(output, str)):
            raise InputError(f"--{name.replace('_', '-')} needs a file as --output, and no --play")
    play, device, problem = _choose_playback(arguments, output)
    output = output or (None if play else _new_file())
    segments = 1 + len(text) // _SEGMENT_CHARS if isinstance(text, str) else 2
    if play or not isinstance(output, str):  # A listener gains from only a few slots.
        segments = min(segments, 2)

    notes = [f"writing {_name(output)} without playing it: {problem}"] if problem and output else []
    if arguments.ref_audio is not None and arguments.ref_text is None:
        notes.append("with no --ref-text, only the timbre is cloned, and not the way of speaking")

    def on_chunk(chunk: Chunk) -> None:
        while notes:  # Only now, so that a refusal stays one line.
            logger.warning("%s", notes.pop(0))
        if advance:
            advance(chunk)

    with (
        _open(arguments, segments, device) as tts,
        progress_bar(text) if isinstance(text, DocumentText) else nullcontext() as advance,
    ):
        options |= {"subtitles": subtitles, "on_chunk": on_chunk}
        if output is None or play:
            result = tts.generate_and_play(
                text, save_wav=output, min_start_sec=arguments.min_start_sec, **options
            )
        else:
            result = tts.save(text, output, resume="strict" if arguments.resume else False, **options)
    print(_summary(result, output, tts), file=sys.stderr)
    return 0 if set(result.finish_reasons) <= {"stop", "max_new_tokens"} else CUT_OFF


def _run_batch(arguments: argparse.Namespace) -> int:
    options = keywords_of(arguments) | {"encoding": arguments.encoding}
    if arguments.dry_run:
        for row in _open(arguments).save_batch(arguments.batch, None, **options):
            show("\t".join((row.name, row.speaker or "", row.language or "", str(row.error or row.spoken))))
        return 0
    if not (folder := as_folder(arguments.output)):
        raise InputError("--batch needs a folder as its output, such as --output audio/")
    if arguments.play:
        raise InputError("--batch cannot be combined with --play")
    options["subtitles"] = arguments.subtitles
    with (
        _open(arguments, _FEW_SEGMENTS) as tts,
        tqdm(unit="file", disable=None, leave=False, smoothing=0) as bar,
    ):

        def advance(row: Any, total: int) -> None:
            if not bar.disable:  # What was done before must not count towards the speed.
                bar.total, bar.initial = total, bar.initial + (row.status == "done before")
                bar.update()

        rows = tts.save_batch(arguments.batch, folder, resume=arguments.resume, on_row=advance, **options)
    counts = Counter(row.status for row in rows)
    summary = ", ".join(f"{number} {status}" for status, number in counts.items())
    print(f"{summary}; see {folder / 'manifest.jsonl'}", file=sys.stderr)
    if errors := [row.error for row in rows if row.error]:
        return BAD_INPUT if all(isinstance(error, InputError) for error in errors) else FAILED
    return CUT_OFF if counts["cut off"] else 0


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _choose_playback(
    arguments: argparse.Namespace, output: Destination | None
) -> tuple[bool, int | str | None, AudioDeviceError | None]:
    """Return whether to play, on which audio output, and why not if that was wanted."""
    device = arguments.device
    check_number("min_start_sec", arguments.min_start_sec, float, 0)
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


def _output(name: str | None) -> Destination | None:
    if name != "-":
        return name
    if sys.stdout is None or sys.stdout.isatty():
        raise InputError("--output - writes a WAV to stdout; send it to a pipe or a file, not the terminal")
    return sys.stdout.buffer


def _describe_outputs() -> str:
    if not (outputs := list_outputs()):
        raise AudioDeviceError("there is no audio output")
    return "\n".join(f"{each.number:3}  {each.name}{' (default)' * each.is_default}" for each in outputs)


def _ask_for_device() -> int | None:
    numbers = {str(output.number): output.number for output in list_outputs()}
    if len(numbers) < 2 or not all(file and file.isatty() for file in (sys.stdin, sys.stdout, sys.stderr)):
        return None
    print(_describe_outputs(), file=sys.stderr)
    while True:
        print("Audio output (Enter for the default): ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline().strip()
        if not answer or answer in numbers:
            return numbers.get(answer)


def _new_file() -> str:
    names = ("speech.wav" if number == 1 else f"speech-{number}.wav" for number in count(1))
    return next(name for name in names if not Path(name).exists())


def _name(output: Destination) -> str:
    return output if isinstance(output, str) else "stdout"


def _summary(result: Result, output: Destination | None, tts: FastTTS) -> str:
    parts = [
        f"{result.duration:.2f} s of audio" + (f" in {_name(output)}" if output else ""),
    ]
    if result.speed:
        parts.append(f"first audio after {1000 * result.time_to_first_audio:.0f} ms")
        parts.append(f"{result.speed:.2f}x real time ({tts.runs_on})")
    if tts.load_sec and tts.dispatcher.models.is_local:
        parts.append(f"loading took {tts.load_sec:.1f} s")
    if result.reused_segments:
        total = len(result.finish_reasons)
        parts.append(f"generated {total - result.reused_segments} of {total} segments")
    if result.guards:
        parts.append(
            "guards: " + ", ".join(f"{n} {g}" for g, n in Counter(g for _, g in result.guards).items())
        )
    if result.too_long:
        parts.append(f"cues that did not fit: {len(result.too_long)}")
    if result.underruns:
        parts.append(f"underruns: {result.underruns}")
    if not result.complete:
        parts.append(f"cut off by {' and '.join(sorted(set(result.finish_reasons) - {'stop'}))}")
    return ", ".join(parts)
