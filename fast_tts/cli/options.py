"""The parsed flags, as the library's options."""

import argparse
import sys
from dataclasses import asdict, fields
from typing import Any

from fast_tts.audio.clips import load_clip
from fast_tts.checkpoint import VOICE_DESIGN, example_of
from fast_tts.errors import InputError
from fast_tts.options import EngineOptions, GenerationOptions
from fast_tts.output.options import FileOptions
from fast_tts.text.checks import check_speakable
from fast_tts.voices.voice import Voice


def voice_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("language", "voice", "speaker", "instruct", "ref_audio", "ref_text")
    options = {name: getattr(arguments, name) for name in names}
    if any(seconds := clip_range(arguments)):
        options["ref_audio"] = load_clip(arguments.ref_audio, *seconds)
    if arguments.design is not None:
        if arguments.voice is not None:
            raise InputError("give --voice or --design, not both")
        description = check_speakable(arguments.design, "description")
        options["voice"] = Voice(checkpoint=example_of(VOICE_DESIGN), description=description)
    return options


def clip_range(arguments: argparse.Namespace) -> tuple[float | None, float | None]:
    start, end = arguments.ref_start, arguments.ref_end
    if arguments.ref_audio is None and (start, end) != (None, None):
        raise InputError("--ref-start and --ref-end choose a part of --ref-audio, which is missing")
    if end is not None and end <= (start or 0):
        raise InputError("--ref-end must be later than --ref-start; both count from the recording's start")
    return start, end


def engine_options(arguments: argparse.Namespace, streams: int | None = 1) -> dict[str, Any]:
    """The flags that are keywords of `FastTTS` itself, checked."""
    engine = EngineOptions(
        streams, arguments.max_seq_len, arguments.backend, arguments.quantize, arguments.threads
    )
    return {"dtype": arguments.dtype, **asdict(engine)}


def speech_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags that are keyword options of `FastTTS`'s methods."""
    names = ["max_chars", "speed", "stall_sec", "word_by_word", "skip_guards", "lexicon", "raw_text", "cast"]
    names += [option.name for option in fields(GenerationOptions)]
    return voice_options(arguments) | {name: getattr(arguments, name) for name in names}


def file_options(arguments: argparse.Namespace) -> FileOptions:
    return FileOptions.split(vars(arguments))[0]


def input_files(arguments: argparse.Namespace) -> dict[str, object]:
    """What no output may overwrite."""
    return {
        "the document": arguments.file,
        "the text on stdin": sys.stdin,
        "the reference clip": arguments.ref_audio,
        **{
            f"the {name}": getattr(arguments, name) for name in ("voice", "lexicon", "cast", "cover", "batch")
        },
    }
