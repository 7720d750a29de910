"""What to say and how, checked against a checkpoint's config before any model work."""

import logging
import os
from collections.abc import AsyncIterable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import regex

from fast_tts.audio.clips import Clip
from fast_tts.audio.tempo import FASTEST, SLOWEST
from fast_tts.checkpoint import CheckpointInfo
from fast_tts.errors import InputError
from fast_tts.options import (
    DEFAULT_MAX_CHARS,
    DEFAULT_STALL_SEC,
    GUARDS,
    GenerationOptions,
    SamplingOptions,
    StreamOptions,
    check_number,
)
from fast_tts.text.checks import check_speakable, check_string
from fast_tts.text.documents.rendering import DocumentText
from fast_tts.text.lexicon import Lexicon, LexiconOption, open_lexicon
from fast_tts.text.normalize import PAUSE, check_pauses, spoken_text
from fast_tts.text.segments import Segmenter
from fast_tts.voices.choice import VoiceOption, choose_voice
from fast_tts.voices.voice import Voice

logger = logging.getLogger(__name__)

Text = str | Iterable[str | None]

# Where two pieces meet, with a newline added between them: a sentence's end, or a capital letter.
_NEW_TEXT_STARTS = regex.compile(r"\p{Sentence_Terminal}\n\p{L}|[\p{Ll}\p{N}]\n\p{Lu}\p{Ll}")


class VoiceAndTextOptions(SamplingOptions, total=False):
    """`SpeechOptions` without those that `generate_and_play` also takes by position."""

    speaker: str | None
    voice: VoiceOption | None
    instruct: str | None
    ref_audio: str | os.PathLike[str] | Clip | None
    ref_text: str | None
    max_chars: int | None
    speed: float | None
    stall_sec: float | None
    word_by_word: bool
    skip_guards: Collection[str] | None
    raw_text: bool
    lexicon: LexiconOption | None


class SpeechOptions(VoiceAndTextOptions, StreamOptions, total=False):
    """The keyword options of every `FastTTS` method that speaks. `FastTTS` describes them."""

    language: str | None


@dataclass(frozen=True)
class SynthesisRequest:
    """A text with its checked options."""

    segmenter: Segmenter  # It already holds a text that came as one string.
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
    lexicon: Lexicon
    raw_text: bool
    text: str | None  # If it came as one string.


def make_synthesis_request(
    info: CheckpointInfo,
    default_speaker: str,
    text: Text | AsyncIterable[str | None],
    options: Mapping[str, Any],
) -> SynthesisRequest:
    """`options` are `SpeechOptions`, as the user gave them."""
    generation = GenerationOptions.from_keywords(options, SpeechOptions.__annotations__)
    given = {name: value for name, value in options.items() if value is not None}
    _check_text(text)
    language = info.language(given.get("language"))
    raw, lexicon = bool(given.get("raw_text")), open_lexicon(given.get("lexicon"))
    raw = text.is_raw if isinstance(text, DocumentText) else raw
    segmenter = Segmenter(given.get("max_chars", DEFAULT_MAX_CHARS), language, info.text_rules, raw, lexicon)
    if isinstance(text, str):
        segmenter.of(text)
        info.text_rules.check(lambda: lexicon.apply(spoken_text(text, raw)))

    speed, stall_sec = given.get("speed", 1), given.get("stall_sec", DEFAULT_STALL_SEC)
    check_number("speed", speed, float, SLOWEST, FASTEST)
    check_number("stall_sec", stall_sec, float, 0)
    instruct = check_string("instruct", given["instruct"]) if "instruct" in given else None
    voice = choose_voice(
        info, default_speaker, *map(given.get, ("voice", "speaker", "instruct", "ref_audio", "ref_text"))
    )
    word_by_word = bool(given.get("word_by_word"))
    if word_by_word and isinstance(voice, Voice) and voice.transcript is not None:
        raise InputError("word_by_word cannot speak as a clone with a transcript; leave out one of the two")
    is_short = isinstance(text, str) and len(text) <= DEFAULT_MAX_CHARS
    return SynthesisRequest(
        segmenter=segmenter,
        pieces=None if isinstance(text, str) else text,
        starts_quickly=is_short and not (isinstance(voice, Voice) and voice.clip),
        language=language,
        voice=voice,
        instruct=instruct,
        generation=generation,
        speed=float(speed),
        stall_sec=stall_sec,
        word_by_word=word_by_word,
        guards=_guards_without(given.get("skip_guards", ())),
        lexicon=lexicon,
        raw_text=raw,
        text=text if isinstance(text, str) else None,
    )


def _check_text(text: object) -> None:
    if isinstance(text, bytes | bytearray) or not isinstance(text, Iterable | AsyncIterable):
        raise InputError(f"text must be one string, or an iterable of them, not {type(text).__name__}")
    if isinstance(text, str):
        check_speakable(PAUSE.sub("", text))
        check_pauses(text)
    elif isinstance(text, list | tuple) and _looks_like_a_batch(text):
        logger.warning(
            "the strings of a list are joined into one text, with nothing between them; "
            "to speak separate texts, make one call for each, or join them with blank lines"
        )


def _looks_like_a_batch(pieces: Sequence[object]) -> bool:
    """Tokens carry their own spaces. Whole texts do not, and each starts a sentence or has several words."""
    texts = [piece for piece in pieces if isinstance(piece, str) and piece and piece == piece.strip()]
    if len(pieces) < 2 or len(texts) < len(pieces):
        return False
    joins = (f"{before[-1]}\n{after[:2]}" for before, after in pairwise(texts))
    return all(map(_NEW_TEXT_STARTS.match, joins)) or all(" " in text for text in texts)


def _guards_without(skipped: Collection[str]) -> frozenset[str]:
    names = skipped if isinstance(skipped, list | tuple | set | frozenset) else [skipped]
    for name in names:
        if name not in (*GUARDS, "all"):
            raise InputError(f"unknown guard {name!r}; choose from {', '.join(GUARDS)}, or all")
    return frozenset() if "all" in names else frozenset(GUARDS).difference(names)
