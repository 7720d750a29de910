"""The command line's flags."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any, NoReturn

from fast_tts import __version__
from fast_tts.errors import InputError
from fast_tts.options import (
    BACKENDS,
    DEFAULT_MAX_CHARS,
    DEFAULT_MODEL,
    DEFAULT_SPEAKER,
    DTYPES,
    EngineOptions,
    GenerationOptions,
)

# Kept free, so that a command of that name never changes what an existing script does.
_RESERVED_WORDS = ("doctor", "serve", "voices")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    arguments = _parser().parse_intermixed_args(argv)
    if arguments.words and arguments.text:
        raise InputError("give the text once, after --text or as plain arguments; quote values with spaces")
    if arguments.words and arguments.words[0] in _RESERVED_WORDS:
        raise InputError(
            f"{arguments.words[0]!r} is reserved for a command, which must come first; --text speaks it"
        )
    return arguments


def parse_doctor_arguments(argv: Sequence[str]) -> argparse.Namespace:
    description = "Check that the installation, the device, the audio output and a model work."
    parser = _Parser(prog="fast-tts doctor", description=description, allow_abbrev=False)
    add = parser.add_argument
    add("--json", action="store_true", help="print the report as JSON")
    add("--transcribe", action="store_true", help="also check the words, with Whisper (a 290 MB download)")
    add("--text", help="what to say (default: three short sentences)")
    add("--device", metavar="OUTPUT", help="an audio output that must work, by index or name")
    _add_model_and_voice(parser)
    return parser.parse_args(argv)


def voice_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        name: getattr(arguments, name)
        for name in ("language", "speaker", "instruct", "ref_audio", "ref_text")
    }


def engine_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags that are keywords of `FastTTS` itself, checked."""
    engine = EngineOptions(1, arguments.max_seq_len, arguments.backend, arguments.quantize, arguments.threads)
    return {"dtype": arguments.dtype, **asdict(engine)}


def speech_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags that are keyword options of `FastTTS`'s methods."""
    names = ["max_chars", *(option.name for option in fields(GenerationOptions))]
    return voice_options(arguments) | {name: getattr(arguments, name) for name in names}


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="fast-tts",
        usage="%(prog)s [options] [TEXT ...]\n       %(prog)s doctor [options]",
        description="Speak text with Qwen3-TTS, from its first frame. With no text, read it from stdin.",
        epilog="To check an installation or a model: fast-tts doctor --help",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("words", nargs="*", metavar="TEXT", help="the text to speak")
    add("--text", nargs="+", action="extend", metavar="WORD", help="the same, as an option")
    add("--list-speakers", action="store_true", help="list the model's preset speakers")
    add("--list-devices", action="store_true", help="list the audio outputs")
    add("--version", action="version", version=f"%(prog)s {__version__}")

    _add_model_and_voice(parser)

    add = parser.add_argument_group("output").add_argument
    add("--output", "-o", metavar="FILE", help="write wav, flac, ogg or mp3 instead of playing; - for stdout")
    add("--play", action="store_true", help="play as well as write")
    add("--device", metavar="OUTPUT", help="the audio output, by index or name")
    add("--min-start-sec", type=float, default=0.0, metavar="X", help="least audio to hold before playing")

    add = parser.add_argument_group("generation (sampling defaults are the checkpoint's)").add_argument
    add("--max-chars", type=int, metavar="N", help=f"longest segment of text (default: {DEFAULT_MAX_CHARS})")
    for option in fields(GenerationOptions):
        flag, kind = f"--{option.name.replace('_', '-')}", option.metadata["kind"]
        help_text = option.metadata["help"] + (f" (default: {option.default})" if option.default else "")
        if kind is bool:
            add(flag, action=argparse.BooleanOptionalAction, help=help_text)
        else:
            add(flag, type=kind, metavar="N" if kind is int else "X", help=help_text)
    return parser


def _add_model_and_voice(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    model = os.environ.get("MODEL_PATH") or DEFAULT_MODEL
    add(
        "--model",
        default=model,
        help=f"a folder, a hub name or demo (default: $MODEL_PATH, or {DEFAULT_MODEL})",
    )
    add("--torch-device", default="auto", metavar="NAME", help="auto (default), cuda, cuda:N, mps or cpu")
    add(
        "--dtype",
        default="auto",
        choices=DTYPES,
        help="of the weights; auto is bfloat16 where that is faster",
    )
    add("--backend", default="auto", choices=BACKENDS, help="how a GPU runs the model; auto is graphs")
    add("--quantize", choices=["int8"], help="faster on a CPU, with slightly different speech")
    add("--threads", type=int, metavar="N", help="CPU threads (default: one for each core)")
    add(
        "--max-seq-len",
        type=int,
        default=EngineOptions.max_seq_len,
        metavar="N",
        help="room for prompt and frames (%(default)s)",
    )

    add = parser.add_argument_group("voice").add_argument
    add("--speaker", metavar="NAME", help=f"a preset speaker (default: {DEFAULT_SPEAKER})")
    add("--language", metavar="NAME", help="a name or a code, such as Russian or ru (default: automatic)")
    add("--instruct", metavar="TEXT", help="how to speak (1.7B CustomVoice), or the voice (VoiceDesign)")
    add("--ref-audio", metavar="FILE", help="a clip of the voice to clone (Base)")
    add("--ref-text", metavar="TEXT", help="what the clip says; without it, only its timbre is cloned")
