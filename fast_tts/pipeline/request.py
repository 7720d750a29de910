"""What to say and how, checked against a checkpoint's config before any model work."""

import logging
import os
from collections.abc import AsyncIterable, Callable, Collection, Iterable, Mapping, Sequence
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
from fast_tts.text.cast import open_cast
from fast_tts.text.checks import check_speakable, check_string
from fast_tts.text.documents.rendering import DocumentText
from fast_tts.text.lexicon import Lexicon, open_lexicon
from fast_tts.text.normalize import spoken_text
from fast_tts.text.pairs import Pairs
from fast_tts.text.segments import Segment, Segmenter
from fast_tts.text.tags import TAG, check_pauses
from fast_tts.voices.choice import VoiceOption, choose_voice_among
from fast_tts.voices.in_text import TextVoices, voice_names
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
    lexicon: Pairs | None
    cast: Pairs | None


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
    new_segmenter: Callable[[], Segmenter]  # Another one, at the start of that string.
    text_voices: TextVoices
    spoken_language: str  # Also known if the checkpoint speaks only one.

    def voice_of(self, segment: Segment) -> tuple[Voice | str, str | None]:
        """And its instruction. That of a designed voice describes only the request's own."""
        if segment.voice is None:
            return self.voice, self.instruct
        voice = self.text_voices.get(segment.voice)
        return voice, self.instruct if isinstance(voice, str) and isinstance(self.voice, str) else None


def make_synthesis_request(
    infos: Sequence[CheckpointInfo],
    default_speaker: str,
    text: Text | AsyncIterable[str | None],
    options: Mapping[str, Any],
) -> SynthesisRequest:
    """`options` are `SpeechOptions`, as the user gave them. The server adds its own way to find a voice."""
    info, options = infos[0], dict(options)
    text_voices = TextVoices(infos, options.pop("_find_voice", None))
    generation = GenerationOptions.from_keywords(options, SpeechOptions.__annotations__)
    given = {name: value for name, value in options.items() if value is not None}
    _check_text(text)
    language = info.language(given.get("language"))
    raw, lexicon = bool(given.get("raw_text")), open_lexicon(given.get("lexicon"))
    raw = text.is_raw if isinstance(text, DocumentText) else raw
    cast, max_chars = open_cast(given.get("cast")), given.get("max_chars", DEFAULT_MAX_CHARS)
    check_number("max_chars", max_chars, int, 1)

    def new_segmenter() -> Segmenter:
        segmenter = Segmenter(max_chars, language, info.text_rules, raw, lexicon, cast)
        if isinstance(text, str):
            segmenter.of(text)
        return segmenter

    for name in (names := voice_names(text if isinstance(text, str) else "", cast)):
        text_voices.get(name)
    if isinstance(text, str):
        info.text_rules.check(lambda: lexicon.apply(spoken_text(text, raw, cast)))

    speed, stall_sec = given.get("speed", 1), given.get("stall_sec", DEFAULT_STALL_SEC)
    check_number("speed", speed, float, SLOWEST, FASTEST)
    check_number("stall_sec", stall_sec, float, 0)
    instruct = check_string("instruct", given["instruct"]) if "instruct" in given else None
    voice = choose_voice_among(
        infos, default_speaker, *map(given.get, ("voice", "speaker", "instruct", "ref_audio", "ref_text"))
    )
    word_by_word = bool(given.get("word_by_word"))
    if word_by_word and isinstance(voice, Voice) and voice.transcript is not None:
        raise InputError("word_by_word cannot speak as a clone with a transcript; leave out one of the two")
    is_short = isinstance(text, str) and len(text) <= DEFAULT_MAX_CHARS and not names
    return SynthesisRequest(
        segmenter=new_segmenter(),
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
        new_segmenter=new_segmenter,
        text_voices=text_voices,
        spoken_language=info.text_rules.language or language,
        text=text if isinstance(text, str) else None,
    )


def with_row_options(shared: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """The options of one text in a batch. A voice of its own replaces the shared one."""
    own = {name: value for name, value in own.items() if value is not None}
    of_voice = ("speaker", "voice", "ref_audio", "ref_text")
    has_voice = not own.keys().isdisjoint(of_voice)
    return {name: value for name, value in shared.items() if not (has_voice and name in of_voice)} | own


def _check_text(text: object) -> None:
    if isinstance(text, bytes | bytearray) or not isinstance(text, Iterable | AsyncIterable):
        raise InputError(f"text must be one string, or an iterable of them, not {type(text).__name__}")
    if isinstance(text, str):
        check_speakable(TAG.sub("", text))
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
