"""`fast-tts voices add | list | show | rename | export | remove`."""

import argparse
import logging
import sys
from pathlib import Path

from fast_tts._system.paths import as_folder, make_folder
from fast_tts.audio.clips import Clip
from fast_tts.checkpoint import BASE, VOICE_DESIGN, example_of, read_info
from fast_tts.cli.process import show
from fast_tts.engine import FastTTS
from fast_tts.errors import InputError
from fast_tts.text.languages import AUTO, LANGUAGE_CODES, language_name
from fast_tts.text.words import check_speakable, is_speakable
from fast_tts.voices import library
from fast_tts.voices.choice import clip_range
from fast_tts.voices.voice import Voice, make_clone

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> int:
    action = arguments.action
    if action == "add":
        library.check_new(arguments.name, arguments.replace)
        _report(library.add(arguments.name, _new_voice(arguments), arguments.replace))
    elif action == "rename":
        _report(library.rename(arguments.name, arguments.new_name))
    elif action == "remove":
        library.remove(arguments.name)
    elif action == "show":
        _show(library.file_of(arguments.name))
    elif action == "export":
        _export(library.file_of(arguments.name), arguments.file)
    else:
        for name in library.names():
            show(f"{name}\t{_describe(name)}")
    return 0


def _report(file: Path) -> None:
    print(f"saved in {file}; use it with --speaker {file.stem}", file=sys.stderr)


def _show(file: Path) -> None:
    voice = Voice.load(file)
    fields = {
        "name": file.stem,
        "kind": _kind(voice),
        "description": voice.description,
        "transcript": voice.transcript or (voice.clip and "none, so only the timbre is cloned"),
        "checkpoint": voice.checkpoint,
        "file": str(file),
    }
    show("\n".join(f"{label}: {_one_line(value)}" for label, value in fields.items() if value))


def _export(file: Path, destination: str | None) -> None:
    if folder := as_folder(destination := destination or "."):
        make_folder(folder)
    target = folder / file.name if folder else Path(destination).expanduser()
    if target.exists():
        raise InputError(f"{target} is there already; remove it first, or choose another name")
    Voice.load(file).save(target)
    print(f"wrote {target}; fast-tts voices add NAME --voice FILE adds it again", file=sys.stderr)


def _new_voice(arguments: argparse.Namespace) -> Voice:
    seconds = clip_range(vars(arguments))
    if arguments.transcribe and (arguments.ref_audio is None or arguments.ref_text is not None):
        raise InputError("--transcribe needs --ref-audio, and takes the place of --ref-text")
    if arguments.ref_audio is not None:
        info = read_info(arguments.model) if arguments.model else None
        if info:
            info.require(BASE)
        checkpoint = info.published_name(BASE) if info else example_of(BASE)
        voice = make_clone(checkpoint, arguments.ref_audio, arguments.ref_text, *seconds)
        if arguments.transcribe and voice.clip:
            return make_clone(checkpoint, voice.clip, _transcribe(voice.clip, arguments.language))
        if arguments.ref_text is None:
            logger.warning("with no --ref-text or --transcribe, only the timbre is cloned")
        return voice
    if arguments.ref_text is not None:
        raise InputError("a transcript needs its reference clip (--ref-audio)")
    if arguments.voice is not None:
        return Voice.load(arguments.voice)
    model = arguments.model or example_of(VOICE_DESIGN)
    check_speakable(arguments.design, "description")
    read_info(model).require(VOICE_DESIGN)
    read_info(model).language(arguments.language)
    with FastTTS(model, arguments.torch_device, max_streams=1) as tts:
        return tts.design_voice(
            arguments.design, freeze=True, language=arguments.language, seed=arguments.seed
        )


def _transcribe(clip: Clip, language: str | None) -> str:
    if (name := language_name(language)) not in (AUTO, *LANGUAGE_CODES):
        raise InputError(f"unknown language {language!r}; choose from {', '.join(LANGUAGE_CODES)}")
    from fast_tts.asr import transcribe  # Late, because it imports torch.

    if not is_speakable(transcript := transcribe(clip[0], name, clip[1])):
        raise InputError("Whisper heard no words in the clip; give them with --ref-text")
    print(
        "Whisper heard this. If a word is wrong, add the voice again with --replace --ref-text:",
        file=sys.stderr,
    )
    show(transcript)
    return transcript


def _describe(name: str) -> str:
    try:
        voice = library.find(name)
    except InputError as error:
        return str(error)
    if voice is None:
        return "not usable under this name"
    described = f": {_one_line(voice.description):.200}" if voice.description else ""
    return f"{_kind(voice)}, for {_one_line(voice.checkpoint):.100}{described}"


def _kind(voice: Voice) -> str:
    return f"a clone of {len(voice.clip[0]) / voice.clip[1]:.1f} s" if voice.clip else "designed"


def _one_line(text: str) -> str:
    """A voice's file may come from anyone, and must not send control codes to the terminal."""
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())
