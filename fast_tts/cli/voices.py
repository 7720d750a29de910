"""`fast-tts voices add | list | remove`, and the checkpoint that a voice needs."""

import argparse
import os
import sys

from fast_tts.checkpoint import BASE, VOICE_DESIGN, example_of, read_info
from fast_tts.engine import FastTTS
from fast_tts.errors import InputError
from fast_tts.options import DEFAULT_MODEL
from fast_tts.text.checks import check_speakable
from fast_tts.voices import library
from fast_tts.voices.choice import open_voice
from fast_tts.voices.voice import Voice, make_clone


def run(arguments: argparse.Namespace) -> int:
    if arguments.action == "add":
        library.check_new(arguments.name)
        file = library.add(arguments.name, _new_voice(arguments))
        print(f"saved in {file}; use it with --speaker {file.stem}", file=sys.stderr)
    elif arguments.action == "remove":
        library.remove(arguments.name)
    else:
        for name in library.names():
            print(f"{name}\t{_describe(name)}")
    return 0


def choose_model(arguments: argparse.Namespace) -> str:
    """The one that was named, or else one that can speak with the voice."""
    named = arguments.model or os.environ.get("MODEL_PATH")
    if not named and (arguments.ref_audio is not None or arguments.design is not None):
        return example_of(VOICE_DESIGN if arguments.ref_audio is None else BASE)
    return model_for(
        named, arguments.speaker if named or arguments.voice is None else open_voice(arguments.voice)
    )


def model_for(named: str | None, voice: Voice | str | None) -> str:
    if named := named or os.environ.get("MODEL_PATH"):
        return named
    voice = library.find(voice) if isinstance(voice, str) else voice
    return voice.checkpoint if voice else DEFAULT_MODEL


def _new_voice(arguments: argparse.Namespace) -> Voice:
    if arguments.ref_audio is not None:
        info = read_info(arguments.model) if arguments.model else None
        if info:
            info.require(BASE)
        return make_clone(
            info.published_name(BASE) if info else example_of(BASE), arguments.ref_audio, arguments.ref_text
        )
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


def _describe(name: str) -> str:
    try:
        voice = library.find(name)
    except InputError as error:
        return str(error)
    if voice is None:
        return "not usable under this name"
    kind = f"a clone of {len(voice.clip[0]) / voice.clip[1]:.1f} s" if voice.clip else "designed"
    return f"{kind}, for {voice.checkpoint!r:.100}".replace("'", "")
