"""The command line's flags."""

import argparse
import logging
import os
import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from itertools import takewhile
from typing import Any, NoReturn

from fast_tts import __version__
from fast_tts.errors import InputError
from fast_tts.options import (
    API_KEY_VARIABLE,
    BACKENDS,
    DEFAULT_MODEL,
    DTYPES,
    LOCAL,
    SERVER_VARIABLE,
    EngineOptions,
    JobOptions,
    SaveOptions,
    SpeechOptions,
    StreamOptions,
    TextOptions,
    VoiceOptions,
    declared,
    did_you_mean,
)
from fast_tts.server.settings import Settings

logger = logging.getLogger(__name__)

_EXAMPLES = """Speak text with Qwen3-TTS, from its first frame. With no text, read stdin as it comes.

examples:
  fast-tts Hello world
  fast-tts "Guten Morgen." --speaker Ryan --output morgen.mp3
  llm "Tell me a story" | fast-tts
  fast-tts --file book.epub --output book.m4b
  fast-tts "Hello" --ref-audio me.wav --ref-text "What I say in the clip."

commands, each with a --help of its own:
  fast-tts voices   keep cloned and designed voices by name
  fast-tts serve    serve OpenAI's speech API
  fast-tts doctor   check the installation, the audio output and a model
  fast-tts tune     find the fastest settings for this GPU"""
_VOICE_ACTIONS = ("add", "list", "show", "rename", "export", "remove")
_MODEL_FLAGS = (
    "model",
    "extra_model",
    "torch_device",
    "dtype",
    "backend",
    "quantize",
    "threads",
    "max_seq_len",
)
_REPEATED = {
    "skip_guards": ("--skip-guard", "NAME"),
    "redo": ("--redo", "TIME|NAME"),
    "forget": ("--forget", "NAME"),
}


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
        self.allow_abbrev = False
        self.register("action", None, _StoreOnce)

    def error(self, message: str) -> NoReturn:
        unknown = re.match(r"unrecognized arguments: (--[\w-]+)", message)
        if guess := unknown and did_you_mean(unknown[1], list(self._option_string_actions)):
            raise InputError(f"{message}; {guess}")
        raise InputError(f"{message}; see {self.prog} --help")


def parse(argv: Sequence[str]) -> tuple[str, argparse.Namespace]:
    """Return the command's name and its flags. With no name, the command is to speak."""
    if argv and argv[0] in _COMMANDS:
        description, add_flags = _COMMANDS[argv[0]]
        add_flags(parser := _Parser(prog=f"fast-tts {argv[0]}", description=description))
        return argv[0], parser.parse_args(argv[1:])
    _refuse_a_near_miss(list(takewhile(lambda word: not word.startswith("-"), argv)))
    arguments = (parser := _speak_parser()).parse_intermixed_args(argv)
    if arguments.words and arguments.text:
        raise InputError("give the text once, after --text or as plain arguments; quote values with spaces")
    if arguments.file is not None and (arguments.words or arguments.text):
        raise InputError("give the text or --file, not both")
    if arguments.batch is not None and (arguments.words or arguments.text or arguments.file):
        raise InputError("--batch holds the texts; leave out the other text or --file")
    if arguments.file in (None, "-") and (arguments.list_chapters or arguments.chapters is not None):
        raise InputError("only a document has chapters; give one with --file")
    _refuse_a_near_miss(arguments.words)
    if arguments.words and os.path.isfile(name := " ".join(arguments.words)):  # noqa: PTH113  It never raises.
        raise InputError(f"{name!r} is a file; read it with --file, or speak its name with --text")
    _choose_server(arguments, parser)
    return "speak", arguments


def given(arguments: argparse.Namespace, names: Collection[str]) -> dict[str, Any]:
    """Return those of the flags that were given, as keywords for the library."""
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def engine_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the flags that are keywords of `FastTTS` itself."""
    keywords = given(arguments, ("dtype", "max_seq_len", "backend", "quantize", "threads"))
    return keywords | ({"quantize": None} if keywords.get("quantize") == "none" else {})


def _refuse_a_near_miss(words: Sequence[str]) -> None:
    """Speaking a mistyped command would first download the model."""
    if not words or (len(words) > 1 and words[1] not in (*_VOICE_ACTIONS, *_COMMANDS)):
        return
    meant = {name: name for name in _COMMANDS} | {"help": "--help", "version": "--version"}
    for match in get_close_matches(words[0].lower(), meant, 1, cutoff=0.8):
        problem = "must come first" if words[0] in _COMMANDS else "is not a command"
        raise InputError(f"{words[0]!r} {problem}; did you mean fast-tts {meant[match]}? --text speaks it")


def _choose_server(arguments: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    """A flag that a server cannot follow is an error with `--server`, and overrides the variable."""
    names = (*declared(SpeechOptions, LOCAL), *_MODEL_FLAGS)
    flag = next((_flag(name) for name in names if getattr(arguments, name) != parser.get_default(name)), None)
    if arguments.server is None and (url := os.environ.get(SERVER_VARIABLE)):
        if flag and arguments.model is None:
            logger.warning("not using %s, because %s needs the model in this process", SERVER_VARIABLE, flag)
        arguments.server = None if flag else url
    elif arguments.server and flag:
        raise InputError(f"{flag} needs the model in this process; leave it out, or leave out --server")


def _doctor_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print the report as JSON")
    add("--transcribe", action="store_true", help="also check the words, with Whisper (a 290 MB download)")
    add("--retest", action="store_true", help="on a GPU, repeat the self-test of the fused kernels")
    add("--text", help="what to say (default: three short sentences)")
    add("--device", metavar="OUTPUT", help="an audio output that must work, by index or name")
    _add_model(parser)
    _add_options(parser, ["language", *declared(VoiceOptions)])
    add("--design", metavar="TEXT", help="a description of a new voice (VoiceDesign)")


def _tune_flags(parser: _Parser) -> None:
    parser.add_argument("--max-streams", type=int, metavar="N", help="the batch to tune for (default: 16)")
    _add_model(parser, with_backend=False)


def _serve_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="0.0.0.0 lets other machines in (%(default)s)")
    add("--port", type=int, default=8000, help="0 takes any free one (%(default)s)")
    add("--max-streams", type=int, metavar="N", help="in one batch (default: what fits the memory)")
    add("--speaker", metavar="NAME", help="a preset or saved voice that answers to OpenAI's names")
    add("--language", metavar="NAME", help="of a request that names none (default: automatic)")
    add("--idle-unload-sec", type=float, metavar="N", help="free the model when it is unused for so long")
    _add_options(parser, ["lexicon", "raw_text"])
    _add_model(parser, with_extra=True)

    add = parser.add_argument_group("Home Assistant (the Wyoming protocol, which has no key)").add_argument
    add("--wyoming-host", metavar="HOST", help="serve it here, such as 0.0.0.0 (default: --host)")
    add("--wyoming-port", type=int, metavar="PORT", help="serve it on this port (default: 10200)")
    add(
        "--wyoming-voice",
        action="append",
        metavar="NAME",
        help="a saved voice that it offers (default: all, or none if there is an API key)",
    )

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


def _voices_flags(parser: _Parser) -> None:
    actions = parser.add_subparsers(dest="action", metavar=" | ".join(_VOICE_ACTIONS))
    adding = actions.add_parser("add", help="save a clone, or design a voice and freeze it")
    adding.add_argument("name")
    source = adding.add_mutually_exclusive_group(required=True).add_argument
    source("--ref-audio", metavar="FILE", help="a clip of the voice to clone")
    source("--design", metavar="TEXT", help="a description of the voice")
    source("--voice", metavar="FILE", help="a voice that was saved as .safetensors")
    add = adding.add_argument
    add("--ref-text", metavar="TEXT", help="what the clip says")
    add("--transcribe", action="store_true", help="find what it says with Whisper (a 290 MB download)")
    _add_options(adding, ["ref_start", "ref_end"])
    add("--model", help="the checkpoint that designs it, or a Base one of the size to clone with")
    add("--torch-device", default="auto", metavar="NAME")
    add("--language", metavar="NAME", help="of a designed voice (English), or of the clip to transcribe")
    add("--seed", type=int, metavar="N", help="of a designed voice")
    add("--replace", action="store_true", help="replace a saved voice of that name")
    actions.add_parser("list", help="list the saved voices")
    actions.add_parser("show", help="print all that is known of a saved voice").add_argument("name")
    renaming = actions.add_parser("rename", help="give a saved voice another name")
    renaming.add_argument("name")
    renaming.add_argument("new_name")
    exporting = actions.add_parser("export", help="copy a saved voice to a .safetensors file")
    exporting.add_argument("name")
    exporting.add_argument("file", nargs="?", help="a file or a folder (default: NAME.safetensors)")
    actions.add_parser("remove", help="delete a saved voice").add_argument("name")


_COMMANDS = {
    "voices": ("Keep voices by name, for --speaker.", _voices_flags),
    "serve": ("Serve OpenAI's speech API, a WebSocket for live text, and a page to try them.", _serve_flags),
    "doctor": ("Check that the installation, the device, the audio output and a model work.", _doctor_flags),
    "tune": ("Find the fastest settings of the fused kernels on this GPU, within five minutes.", _tune_flags),
}


def _speak_parser() -> _Parser:
    parser = _Parser(
        prog="fast-tts",
        usage="%(prog)s [options] [TEXT ...]",
        description=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("words", nargs="*", metavar="TEXT", help="the text to speak")
    add("--text", nargs="+", action="extend", metavar="WORD", help="the same, even for the name of a command")
    add("--file", "-f", metavar="FILE", help="read a document: text, Markdown, HTML, EPUB, PDF or DOCX")
    add(
        "--output", "-o", metavar="FILE", help="wav, flac, ogg, mp3, opus, m4a, m4b, FOLDER/, or - for stdout"
    )
    _add_options(parser, common := ["speaker", "language", "speed"])
    add("--list-speakers", action="store_true", help="list the model's preset speakers")
    add("--version", action="version", version=f"%(prog)s {__version__}")

    def group(title: str, options: type | None = None) -> Any:
        flags = parser.add_argument_group(title)
        _add_options(flags, [name for name in (declared(options) if options else ()) if name not in common])
        return flags.add_argument

    add = group("voice", VoiceOptions)
    add("--design", metavar="TEXT", help="a description of a new voice (VoiceDesign)")

    add = group("text", TextOptions)
    add("--read-all", action="store_true", help="also read a document's contents, notes and licence")
    add("--skip-unreadable", action="store_true", help="go on without the pages that cannot be read")
    add("--encoding", metavar="NAME", help="of the file or stdin (default: utf-8)")
    add("--dry-run", action="store_true", help="print the segments, without loading a model")

    add = group("playback")
    add("--play", action="store_true", help="play as well as write")
    add("--device", metavar="OUTPUT", help="the audio output, by index or name")
    add("--list-devices", action="store_true", help="list the audio outputs")
    add("--min-start-sec", type=float, default=0.0, metavar="X", help="least audio to hold before playing")

    add = group("files, audiobooks and batches", JobOptions)
    add("--resume", action="store_true", help="continue an --output, with its stored settings")
    add(
        "--subtitles",
        metavar="FILE",
        help="also write .srt, .vtt or .json (word times); for a folder, only the format",
    )
    add("--list-chapters", action="store_true", help="list a document's chapters")
    add("--chapters", metavar="LIST", help="read only these, such as 2-5,7")
    add("--batch", metavar="FILE", help="a file for each line, CSV row or JSON line")

    add = _add_model(parser, with_extra=True)
    add("--max-streams", type=int, metavar="N", help="segments side by side (default: what fits the memory)")
    add("--server", metavar="URL", help=f"speak through a running server (default: ${SERVER_VARIABLE})")
    group("generation (the sampling defaults are the checkpoint's)", StreamOptions)
    return parser


def _flag(name: str) -> str:
    return _REPEATED[name][0] if name in _REPEATED else f"--{name.replace('_', '-')}"


def _add_options(parser: Any, names: Sequence[str]) -> None:
    """Add the flags of the library's options, from their declarations."""
    for name in names:
        kind, help_text, *_, default = declared(SaveOptions)[name]
        how: dict[str, Any] = {"metavar": kind}
        if kind is bool:
            how = {
                "action": argparse.BooleanOptionalAction if name in declared(StreamOptions) else "store_true"
            }
        elif kind is list:
            how = {"action": "append", "metavar": _REPEATED[name][1]}
        elif kind in (int, float):
            how = {"type": kind, "metavar": "N" if kind is int else "X"}
        shown = f" (default: {default:g})" if default else ""
        parser.add_argument(_flag(name), dest=name, default=None, help=help_text + shown, **how)


def _add_model(parser: argparse.ArgumentParser, with_backend: bool = True, with_extra: bool = False) -> Any:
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
        add("--threads", type=int, metavar="N", help="CPU threads (default: one for each core)")
    add("--quantize", choices=["auto", "int8", "none"], help="the weights; auto (default) is int8 on a CPU")
    add(
        "--max-seq-len",
        type=int,
        default=EngineOptions.max_seq_len,
        metavar="N",
        help="room for prompt and frames (%(default)s)",
    )
    return add
