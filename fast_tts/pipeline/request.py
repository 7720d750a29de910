"""What to say and how, checked against a checkpoint's config before any model work."""

import os
from collections.abc import AsyncIterable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from fast_tts.audio.clips import Clip
from fast_tts.audio.tempo import check_speed
from fast_tts.checkpoint import CheckpointInfo
from fast_tts.errors import InputError
from fast_tts.options import DEFAULT_MAX_CHARS, DEFAULT_STALL_SEC, GUARDS, GenerationOptions, check_number
from fast_tts.text.checks import check_speakable, check_string
from fast_tts.text.normalize import PAUSE, check_pauses
from fast_tts.text.segments import Segmenter
from fast_tts.voices.choice import VoiceOption, choose_voice
from fast_tts.voices.voice import Voice

Text = str | Iterable[str | None]


@dataclass(frozen=True)
class SynthesisRequest:
    segmenter: Segmenter  # It holds a whole string already.
    pieces: Iterable[str | None] | AsyncIterable[str | None] | None
    starts_quickly: bool  # Its first segment needs no waiting, no long text processing and no clip encoding.
    language: str
    voice: Voice | str
    instruct: str | None
    generation: GenerationOptions
    speed: float
    stall_sec: float
    word_by_word: bool
    guards: frozenset[str]


def make_synthesis_request(
    info: CheckpointInfo,
    default_speaker: str,
    text: Text | AsyncIterable[str | None],
    /,
    *,
    language: str | None = None,
    voice: VoiceOption | None = None,
    speaker: str | None = None,
    instruct: str | None = None,
    ref_audio: str | os.PathLike[str] | Clip | None = None,
    ref_text: str | None = None,
    max_chars: int | None = None,
    speed: float | None = None,
    stall_sec: float | None = None,
    word_by_word: bool = False,
    skip_guards: Collection[str] | None = None,
    **generation: Any,
) -> SynthesisRequest:
    """The keywords here are the options of every `FastTTS` method."""
    if isinstance(text, bytes | bytearray) or not isinstance(text, Iterable | AsyncIterable):
        raise InputError(f"text must be one string, or an iterable of them, not {type(text).__name__}")
    if isinstance(text, str):
        check_speakable(PAUSE.sub("", text))
        check_pauses(text)
    language = info.language(language)
    segmenter = Segmenter(DEFAULT_MAX_CHARS if max_chars is None else max_chars, language, info.text_rules)
    if isinstance(text, str):
        segmenter.of(text)
        info.text_rules.check(text)

    speed, stall_sec = 1 if speed is None else speed, DEFAULT_STALL_SEC if stall_sec is None else stall_sec
    check_speed(speed)
    check_number("stall_sec", stall_sec, float, 0)
    instruct = None if instruct is None else check_string("instruct", instruct)
    chosen = choose_voice(info, default_speaker, voice, speaker, instruct, ref_audio, ref_text)
    if word_by_word and isinstance(chosen, Voice) and chosen.transcript is not None:
        raise InputError("word_by_word cannot speak as a clone with a transcript; leave out one of the two")
    is_short = isinstance(text, str) and len(text) <= DEFAULT_MAX_CHARS
    return SynthesisRequest(
        segmenter=segmenter,
        pieces=None if isinstance(text, str) else text,
        starts_quickly=is_short and not (isinstance(chosen, Voice) and chosen.clip),
        language=language,
        voice=chosen,
        instruct=instruct,
        generation=GenerationOptions.from_keywords(generation),
        speed=float(speed),
        stall_sec=stall_sec,
        word_by_word=bool(word_by_word),
        guards=_guards_without(skip_guards),
    )


def _guards_without(skipped: Collection[str] | None) -> frozenset[str]:
    names = (
        []
        if skipped is None
        else skipped
        if isinstance(skipped, list | tuple | set | frozenset)
        else [skipped]
    )
    for name in names:
        if name not in (*GUARDS, "all"):
            raise InputError(f"unknown guard {name!r}; choose from {', '.join(GUARDS)}, or all")
    return frozenset() if "all" in names else frozenset(GUARDS).difference(names)
