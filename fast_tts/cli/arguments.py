"""The command line's flags."""

import argparse
import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, NoReturn

from fast_tts import __version__
from fast_tts.errors import InputError
from fast_tts.options import (
    API_KEY_VARIABLE,
    BACKENDS,
    DEFAULT_MAX_CHARS,
    DEFAULT_MODEL,
    DEFAULT_SPEAKER,
    DEFAULT_STALL_SEC,
    DTYPES,
    GUARDS,
    SERVER_VARIABLE,
    EngineOptions,
    GenerationOptions,
    did_you_mean,
    parse_time,
)
from fast_tts.server.settings import Settings

logger = logging.getLogger(__name__)

_COMMANDS = ("doctor", "serve", "voices")


class _StoreOnce(argparse.Action):
    """Keeps the last value of a repeated flag, as argparse does, but warns."""

    _is_set = False

    def __call__(self, _parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if flag and self._is_set:
            logger.warning("%s was given more than once; using the last value", flag)
        self._is_set = True
        setattr(namespace, self.dest, value)


class _Parser(argparse.ArgumentParser):
    """Raises `InputError` instead of exiting."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register("action", None, _StoreOnce)

    def error(self, message: str) -> NoReturn:
        unknown = re.match(r"unrecognized arguments: (--[\w-]+)", message)
        if guess := unknown and did_you_mean(unknown[1], list(self._option_string_actions)):
            raise InputError(f"{message}; {guess}")
        raise InputError(f"{message}; see {self.prog} --help")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    arguments = (parser := _parser()).parse_intermixed_args(argv)
    if arguments.words and arguments.text:
        raise InputError("give the text once, after --text or as plain arguments; quote values with spaces")
    if arguments.file is not None and (arguments.words or arguments.text):
        raise InputError("give the text or --file, not both")
    if arguments.batch is not None and (arguments.words or arguments.text or arguments.file):
        raise InputError("--batch holds the texts; leave out the other text or --file")
    if arguments.file in (None, "-") and (arguments.list_chapters or arguments.chapters is not None):
        raise InputError("only a document has chapters; give one with --file")
    if arguments.words and arguments.words[0] in _COMMANDS:
        raise InputError(
            f"{arguments.words[0]!r} is reserved for a command, which must come first; --text speaks it"
        )
    _choose_server(arguments, parser)
    return arguments


def _choose_server(arguments: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    """A flag that a server cannot follow is an error with `--server`, and overrides the variable."""
    names = [
        option.name for option in fields(GenerationOptions) if option.name not in ("seed", "max_new_tokens")
    ]
    names += [
        "model",
        "extra_model",
        "torch_device",
        "dtype",
        "backend",
        "quantize",
        "threads",
        "max_seq_len",
    ]
    names += ["word_by_word", "skip_guards"]
    given = [name for name in names if getattr(arguments, name) != parser.get_default(name)]
    flag = given and f"--{given[0].replace('_', '-').replace('guards', 'guard')}"
    if arguments.server is None and (url := os.environ.get(SERVER_VARIABLE)):
        if flag and arguments.model is None:
            logger.warning("not using %s, because %s needs the model in this process", SERVER_VARIABLE, flag)
        arguments.server = None if flag else url
    elif arguments.server and flag:
        raise InputError(f"{flag} needs the model in this process; leave it out, or leave out --server")


def parse_doctor_arguments(argv: Sequence[str]) -> argparse.Namespace:
    description = "Check that the installation, the device, the audio output and a model work."
    parser = _Parser(prog="fast-tts doctor", description=description, allow_abbrev=False)
    add = parser.add_argument
    add("--json", action="store_true", help="print the report as JSON")
    add("--transcribe", action="store_true", help="also check the words, with Whisper (a 290 MB download)")
    add("--retest", action="store_true", help="on a GPU, repeat the self-test of the fused kernels")
    add("--text", help="what to say (default: three short sentences)")
    add("--device", metavar="OUTPUT", help="an audio output that must work, by index or name")
    _add_model(parser)
    _add_voice(parser)
    return parser.parse_args(argv)


def parse_tune_arguments(argv: Sequence[str]) -> argparse.Namespace | None:
    """None if there are other words or flags, as in `fast-tts tune the radio`. That is a text to speak."""
    description = "Find the fastest settings of the fused kernels on this GPU, within five minutes."
    parser = _Parser(prog="fast-tts tune", description=description, allow_abbrev=False)
    parser.add_argument("--max-streams", type=int, metavar="N", help="the batch to tune for (default: 16)")
    _add_model(parser, with_backend=False)
    arguments, others = parser.parse_known_args(argv)
    return None if others else arguments


def parse_serve_arguments(argv: Sequence[str]) -> argparse.Namespace:
    description = "Serve OpenAI's speech API, a WebSocket for live text, and a page to try them."
    parser = _Parser(prog="fast-tts serve", description=description, allow_abbrev=False)
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="0.0.0.0 lets other machines in (%(default)s)")
    add("--port", type=int, default=8000, help="0 takes any free one (%(default)s)")
    add("--max-streams", type=int, metavar="N", help="in one batch (default: what fits the memory)")
    add("--speaker", metavar="NAME", help="a preset or saved voice that answers to OpenAI's names")
    add("--language", metavar="NAME", help="of a request that names none (default: automatic)")
    add(
        "--wyoming-port",
        type=int,
        metavar="PORT",
        help="also serve Home Assistant, with no key, such as 10200",
    )
    _add_text_options(parser)
    _add_model(parser, with_extra=True)

    add = parser.add_argument_group("access").add_argument
    add("--api-key", metavar="KEY", help=f"that clients must send (default: ${API_KEY_VARIABLE}, or none)")
    add(
        "--allow-host", action="append", metavar="NAME", help="a public name of this server, if it has no key"
    )
    add(
        "--ref-audio-host", action="append", metavar="HOST[:PORT]", help="where ref_audio may be fetched from"
    )
    add("--allow-origin", action="append", metavar="URL", help="a site whose pages may call this server")
    add("--allow-voice-upload", action="store_true", help="let clients save and delete voices")

    add = parser.add_argument_group("limits").add_argument
    for name, kind, help_text in (
        ("max_text_chars", int, "in a request or an utterance"),
        ("max_upload_mb", float, "in a body, a message or a fetched clip"),
        ("max_queue", int, "requests beyond --max-streams"),
        ("max_voices", int, "saved ones, beyond which uploads are refused"),
        ("timeout_sec", float, "for a client that stops sending or reading"),
    ):
        flag, default = f"--{name.replace('_', '-')}", getattr(Settings, name)
        add(flag, type=kind, default=default, metavar="N", help=f"{help_text} ({default})")
    return parser.parse_args(argv)


def parse_voices_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="fast-tts voices", description="Keep voices by name, for --speaker.", allow_abbrev=False
    )
    actions = parser.add_subparsers(dest="action", metavar="add | list | remove")
    adding = actions.add_parser(
        "add", help="save a clone, or design a voice and freeze it", allow_abbrev=False
    )
    adding.add_argument("name")
    source = adding.add_mutually_exclusive_group(required=True).add_argument
    source("--ref-audio", metavar="FILE", help="a clip of the voice to clone")
    source("--design", metavar="TEXT", help="a description of the voice")
    source("--voice", metavar="FILE", help="a voice that was saved as .safetensors")
    add = adding.add_argument
    add("--ref-text", metavar="TEXT", help="what the clip says")
    add("--transcribe", action="store_true", help="find what it says with Whisper (a 290 MB download)")
    _add_clip_range(add)
    add("--model", help="the checkpoint that designs it, or a Base one of the size to clone with")
    add("--torch-device", default="auto", metavar="NAME")
    add("--language", metavar="NAME", help="of a designed voice (English), or of the clip to transcribe")
    add("--seed", type=int, metavar="N", help="of a designed voice")
    actions.add_parser("list", help="list the saved voices")
    actions.add_parser("remove", help="delete a saved voice").add_argument("name")
    return parser.parse_args(argv)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="fast-tts",
        usage="%(prog)s [options] [TEXT ...]\n"
        "       %(prog)s voices add | list | remove\n"
        "       %(prog)s serve [options]\n       %(prog)s doctor [options]\n"
        "       %(prog)s tune [options]",
        description="Speak text with Qwen3-TTS, from its first frame. With no text, read stdin as it comes.",
        epilog="To check an installation or a model: fast-tts doctor --help",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("words", nargs="*", metavar="TEXT", help="the text to speak")
    add("--text", nargs="+", action="extend", metavar="WORD", help="the same, as an option")
    add("--file", "-f", metavar="FILE", help="read a document: text, Markdown, HTML, EPUB, PDF or DOCX")
    add("--read-all", action="store_true", help="also read its contents, notes, licence and the like")
    add("--encoding", metavar="NAME", help="of the file or stdin (default: utf-8)")
    add("--dry-run", action="store_true", help="print the segments, without loading a model")
    add("--list-speakers", action="store_true", help="list the model's preset speakers")
    add("--list-devices", action="store_true", help="list the audio outputs")
    add("--version", action="version", version=f"%(prog)s {__version__}")

    _add_text_options(parser)
    add("--server", metavar="URL", help=f"speak through a running server (default: ${SERVER_VARIABLE})")
    _add_model(parser, with_extra=True)
    _add_voice(parser)

    add = parser.add_argument_group("output").add_argument
    add(
        "--output",
        "-o",
        metavar="FILE",
        help="wav, flac, ogg, mp3, opus, m4a or m4b; FOLDER/; or - for stdout",
    )
    add("--play", action="store_true", help="play as well as write")
    add("--resume", action="store_true", help="continue an --output that was interrupted")
    add("--subtitles", metavar="FILE", help="also write .srt or .vtt, with a cue for each segment")
    add("--speed", type=float, metavar="X", help="from 0.25 to 4, keeping the pitch")
    add("--device", metavar="OUTPUT", help="the audio output, by index or name")
    add("--min-start-sec", type=float, default=0.0, metavar="X", help="least audio to hold before playing")

    add = parser.add_argument_group("audiobooks and batches").add_argument
    add("--list-chapters", action="store_true", help="list a document's chapters")
    add("--chapters", metavar="LIST", help="read only these, such as 2-5,7")
    add("--cast", metavar="FILE", help="voices for lines such as 'Anna: Hi', as lines of: name = voice")
    add("--batch", metavar="FILE", help="a file for each line, CSV row or JSON line")
    add("--format", metavar="NAME", help="of a folder's files (default: mp3, or wav for a batch)")
    add("--title", metavar="TEXT", help="for the tags (default: the document's)")
    add("--author", metavar="TEXT", help="for the tags (default: the document's)")
    add("--cover", metavar="FILE", help="a picture for the tags (default: the document's)")
    add("--loudness", type=float, metavar="LUFS", help="level each voice, such as -18")
    add("--verify", action="store_true", help="check each segment with Whisper (a 290 MB download)")
    add("--keep-resume", action="store_true", help="so that --resume later generates only what changed")
    add("--redo", action="append", metavar="TIME", help="generate the segment at this time again")
    add("--max-streams", type=int, metavar="N", help="segments side by side (default: what fits the memory)")

    add = parser.add_argument_group("generation (sampling defaults are the checkpoint's)").add_argument
    add("--max-chars", type=int, metavar="N", help=f"longest segment of text (default: {DEFAULT_MAX_CHARS})")
    add("--word-by-word", action="store_true", help="feed words into the running speech, for the least delay")
    add(
        "--stall-sec",
        type=float,
        metavar="X",
        help=f"speak what has come when stdin stalls ({DEFAULT_STALL_SEC})",
    )
    add(
        "--skip-guard", dest="skip_guards", action="append", choices=(*GUARDS, "all"), help="turn a guard off"
    )
    for option in fields(GenerationOptions):
        flag, kind = f"--{option.name.replace('_', '-')}", option.metadata["kind"]
        help_text = option.metadata["help"] + (f" (default: {option.default})" if option.default else "")
        if kind is bool:
            add(flag, action=argparse.BooleanOptionalAction, help=help_text)
        else:
            add(flag, type=kind, metavar="N" if kind is int else "X", help=help_text)
    return parser


def _add_text_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--lexicon", metavar="FILE", help="pronunciations, as lines of: written = spoken")
    parser.add_argument("--raw-text", action="store_true", help="speak Markdown, HTML and URLs as written")


def _add_model(parser: argparse.ArgumentParser, with_backend: bool = True, with_extra: bool = False) -> None:
    add = parser.add_argument_group("model").add_argument
    add(
        "--model",
        help=f"a folder, a hub name or demo (default: $MODEL_PATH, the one that the voice needs, "
        f"or {DEFAULT_MODEL})",
    )
    if with_extra:
        add(
            "--extra-model",
            action="append",
            metavar="MODEL",
            help="also load this, for other kinds of voices",
        )
    add("--torch-device", default="auto", metavar="NAME", help="auto (default), cuda, cuda:N, mps or cpu")
    add(
        "--dtype",
        default="auto",
        choices=DTYPES,
        help="of the weights; auto is bfloat16 where that is faster",
    )
    if with_backend:
        add(
            "--backend",
            default=EngineOptions.backend,
            choices=BACKENDS,
            help="on a GPU; auto is the fastest that works",
        )
        add("--quantize", choices=["int8"], help="faster on a CPU, with slightly different speech")
        add("--threads", type=int, metavar="N", help="CPU threads (default: one for each core)")
    add(
        "--max-seq-len",
        type=int,
        default=EngineOptions.max_seq_len,
        metavar="N",
        help="room for prompt and frames (%(default)s)",
    )


def _add_voice(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("voice").add_argument
    add("--speaker", metavar="NAME", help=f"a preset speaker or a saved voice (default: {DEFAULT_SPEAKER})")
    add("--voice", metavar="FILE", help="a voice that was saved as .safetensors")
    add("--design", metavar="TEXT", help="a description of a new voice (VoiceDesign)")
    add("--language", metavar="NAME", help="a name or a code, such as Russian or ru (default: automatic)")
    add("--instruct", metavar="TEXT", help="how to speak (1.7B CustomVoice), or the voice (VoiceDesign)")
    add("--ref-audio", metavar="FILE", help="a clip of the voice to clone (Base)")
    add("--ref-text", metavar="TEXT", help="what the clip says; without it, only its timbre is cloned")
    _add_clip_range(add)


def _add_clip_range(add: Callable[..., object]) -> None:
    add("--ref-start", type=_seconds, metavar="TIME", help="use the clip from here, such as 75 or 1:15.5")
    add("--ref-end", type=_seconds, metavar="TIME", help="and up to here")


def _seconds(time: str) -> float:
    try:
        return parse_time(time)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
