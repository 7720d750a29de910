"""From a call's options to the voice that speaks, and which checkpoint can speak with it."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fast_tts.checkpoint import BASE, CUSTOM_VOICE, VOICE_DESIGN, CheckpointInfo, example_of
from fast_tts.errors import InputError
from fast_tts.options import DEFAULT_MODEL, DEFAULT_SPEAKER, FilePath, parse_time
from fast_tts.text.words import check_string
from fast_tts.voices import library
from fast_tts.voices.voice import SUFFIX, Voice, make_clone

logger = logging.getLogger(__name__)

FindVoice = Callable[[str], Voice | str]
_INSTRUCTED_MODEL = "Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice"
_SOURCES = {"voice": "a voice", "speaker": "a speaker", "ref_audio": "a reference clip"}
WHO_SPEAKS = (*_SOURCES, "ref_text", "ref_start", "ref_end")  # The options that choose one voice together.


def no_voice(name: str) -> Voice | str:
    """Find no voice. With this as its `find`, a text that comes in pieces has no `[voice]` tags."""
    raise InputError("voice tags are off")


class TextVoices:
    """The voices that a text asks for by name. A name is never a path, because anyone may write the text."""

    def __init__(self, infos: Sequence[CheckpointInfo], find: FindVoice | None = None) -> None:
        self._find = find or (lambda name: choose_voice(infos, DEFAULT_SPEAKER, {"speaker": name}))
        self.found: dict[str, Voice | str] = {}

    def get(self, name: str) -> Voice | str:
        if name not in self.found:
            try:
                self.found[name] = self._find(name)
            except InputError as error:
                raise InputError(f"[voice {name}]: {error}") from error
        return self.found[name]

    def has(self, name: str) -> bool:
        """Return whether a tag with this name changes the voice."""
        if self._find is no_voice:
            return False
        try:
            if name.strip().lower() != "default":
                self.get(name)
        except InputError as error:
            logger.warning("a tag is spoken as text: %s", error)
            return False
        return True


def overlaid(options: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with some of them changed. A new voice replaces all parts of the old one."""
    changes = {name: value for name, value in changes.items() if value is not None}
    replaced = WHO_SPEAKS if changes.keys() & _SOURCES else ()
    return {name: value for name, value in options.items() if name not in replaced} | changes


def open_voice(voice: Voice | FilePath) -> Voice | str:
    """Return a voice, or else a speaker's name."""
    if isinstance(voice, os.PathLike) or (isinstance(voice, str) and voice.lower().endswith(SUFFIX)):
        return Voice.load(voice)
    if not isinstance(voice, Voice | str):
        raise InputError(f"voice must be a Voice, a {SUFFIX} file or a name, not {type(voice).__name__}")
    return voice


def model_for(named: str | None, voice: Voice | str | None) -> str:
    """The checkpoint that was named, here or in MODEL_PATH, or else the one that a saved voice needs."""
    if named := named or os.environ.get("MODEL_PATH"):
        return named
    voice = library.find(voice) if isinstance(voice, str) else voice
    return voice.checkpoint if voice else DEFAULT_MODEL


def model_for_options(options: Mapping[str, Any]) -> str:
    """Return the checkpoint for a call that names none."""
    if options.get("ref_audio") is not None:
        return os.environ.get("MODEL_PATH") or example_of(BASE)
    voice, instruct = options.get("voice"), options.get("instruct")
    model = model_for(None, options.get("speaker") if voice is None else open_voice(voice))
    has_instruction = isinstance(instruct, str) and instruct.strip() and not os.environ.get("MODEL_PATH")
    return _INSTRUCTED_MODEL if has_instruction and model == DEFAULT_MODEL else model


def can_speak(info: CheckpointInfo, voice: Voice | str) -> bool:
    if isinstance(voice, str):
        return info.kind == CUSTOM_VOICE and voice in info.speakers
    return info.kind == (BASE if voice.clip else VOICE_DESIGN)


def choose_voice(
    infos: Sequence[CheckpointInfo], default_speaker: str, options: Mapping[str, Any]
) -> Voice | str:
    """Return the voice for the first checkpoint that accepts the options. A string is a preset speaker."""
    if len(named := [noun for name, noun in _SOURCES.items() if options.get(name) is not None]) > 1:
        raise InputError(f"give {named[0]} or {named[1]}, not both")
    errors = []
    for info in infos:
        try:
            return _choose_for(info, default_speaker, options)
        except InputError as error:
            errors.append(error)
    # That one checkpoint is of the wrong kind says less than what is wrong for another.
    raise min(errors, key=lambda error: "checkpoint cannot" in str(error))


def clip_range(options: Mapping[str, Any]) -> tuple[float | None, float | None]:
    """Return `ref_start` and `ref_end` in seconds."""
    times = options.get("ref_start"), options.get("ref_end")
    if options.get("ref_audio") is None and times != (None, None):
        raise InputError("--ref-start and --ref-end choose a part of --ref-audio, which is missing")
    start, end = (None if time is None else parse_time(str(time)) for time in times)
    if end is not None and end <= (start or 0):
        raise InputError("--ref-end must be later than --ref-start; both count from the recording's start")
    return start, end


def _choose_for(info: CheckpointInfo, default_speaker: str, options: Mapping[str, Any]) -> Voice | str:
    voice, speaker, instruct, ref_text = map(options.get, ("voice", "speaker", "instruct", "ref_text"))
    seconds = clip_range(options)
    if (ref_audio := options.get("ref_audio")) is not None:
        info.require(BASE)
        return make_clone(info.published_name(BASE), ref_audio, ref_text, *seconds)
    if ref_text is not None:
        raise InputError("a transcript needs its reference clip (ref_audio)")

    chosen = speaker if voice is None else open_voice(voice)
    if chosen is None and info.kind == VOICE_DESIGN and instruct and instruct.strip():
        return Voice(checkpoint=info.published_name(VOICE_DESIGN), description=instruct)
    if not isinstance(chosen, Voice):
        name = default_speaker if chosen is None else chosen
        saved = None if info.has_speaker(name) else library.find(name)
        if saved is None:
            missing = (
                "a reference clip (ref_audio)"
                if info.kind == BASE
                else "a description of the voice (instruct)"
            )
            is_fine_tune = len(info.speakers) == 1
            info.require(CUSTOM_VOICE, otherwise=f"give it {missing}" if chosen is None else "")
            return info.speaker(None if chosen is None and name == DEFAULT_SPEAKER and is_fine_tune else name)
        chosen = saved
    info.require(BASE if chosen.clip else VOICE_DESIGN, example=chosen.checkpoint)
    return chosen


def check_instruction(info: CheckpointInfo, instruct: str | None) -> None:
    """Refuse an instruction that the checkpoint would ignore."""
    if instruct and instruct.strip() and not info.follows_instructions:
        raise InputError(
            f"this checkpoint cannot follow instruct; leave it out, or use a preset of {_INSTRUCTED_MODEL}, "
            "or describe a new voice with --design"
        )


def usable_instruction(info: CheckpointInfo, instruct: str | None) -> str | None:
    """The instruction, or None if there is none or qwen-tts would silently ignore it."""
    if instruct is None or not check_string("instruct", instruct).strip():
        return None
    if info.follows_instructions:
        return instruct
    logger.warning(
        "this checkpoint ignores instruct; %s follows it, and --design makes a new voice", _INSTRUCTED_MODEL
    )
    return None
