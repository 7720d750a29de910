"""From a call's options to the voice that speaks, and which checkpoint can speak with it."""

import logging
import os
from collections.abc import Sequence
from typing import Any

from fast_tts.audio.clips import Clip
from fast_tts.checkpoint import BASE, CUSTOM_VOICE, VOICE_DESIGN, CheckpointInfo
from fast_tts.errors import InputError
from fast_tts.options import DEFAULT_MODEL, DEFAULT_SPEAKER
from fast_tts.text.checks import check_string
from fast_tts.voices import library
from fast_tts.voices.voice import SUFFIX, Voice, make_clone

logger = logging.getLogger(__name__)

VoiceOption = Voice | str | os.PathLike[str]


def open_voice(voice: VoiceOption) -> Voice | str:
    """A voice, or else a speaker's name."""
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


def can_speak(info: CheckpointInfo, voice: Voice | str) -> bool:
    if isinstance(voice, str):
        return info.kind == CUSTOM_VOICE and voice in info.speakers
    return info.kind == (BASE if voice.clip else VOICE_DESIGN)


def choose_voice_among(infos: Sequence[CheckpointInfo], *arguments: Any) -> Voice | str:
    """`choose_voice` for the first checkpoint that accepts the arguments."""
    errors = []
    for info in infos:
        try:
            return choose_voice(info, *arguments)
        except InputError as error:
            errors.append(error)
    # That one checkpoint is of the wrong kind says less than what is wrong for another.
    raise min(errors, key=lambda error: "checkpoint cannot" in str(error))


def choose_voice(
    info: CheckpointInfo,
    default_speaker: str,
    voice: VoiceOption | None,
    speaker: str | None,
    instruct: str | None,
    ref_audio: str | os.PathLike[str] | Clip | None,
    ref_text: str | None,
) -> Voice | str:
    """A string is a preset speaker, as the config spells it."""
    given = {"a voice": voice, "a speaker": speaker, "a reference clip": ref_audio}
    if len(named := [name for name, value in given.items() if value is not None]) > 1:
        raise InputError(f"give {named[0]} or {named[1]}, not both")
    if ref_audio is not None:
        info.require(BASE)
        return make_clone(info.published_name(BASE), ref_audio, ref_text)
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


def usable_instruction(info: CheckpointInfo, instruct: str | None) -> str | None:
    """The instruction, or None if there is none or qwen-tts would silently ignore it."""
    if instruct is None or not check_string("instruct", instruct).strip():
        return None
    if info.follows_instructions:
        return instruct
    logger.warning(
        "this checkpoint ignores instruct; Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice follows it, "
        "and --design makes a new voice"
    )
    return None
