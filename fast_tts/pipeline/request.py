"""What to say and how, checked against a checkpoint's config before any model work."""

import logging
from collections.abc import AsyncIterable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import regex

from fast_tts.backend import Models
from fast_tts.errors import InputError
from fast_tts.options import DEFAULT_MAX_CHARS, GUARDS, SpeechOptions, checked
from fast_tts.text.cast import Cast, open_cast
from fast_tts.text.lexicon import Lexicon, open_lexicon
from fast_tts.text.parsed import ParsedText
from fast_tts.text.rules import TextRules
from fast_tts.text.segments import Segment, Segmenter
from fast_tts.text.words import check_string
from fast_tts.voices.choice import FindVoice, TextVoices, can_speak, choose_voice
from fast_tts.voices.voice import Voice

logger = logging.getLogger(__name__)

Text = str | Iterable[str | None]
AnyText = Text | AsyncIterable[str | None] | ParsedText

# Where two pieces meet, with a newline added between them: a sentence's end, or a capital letter.
_NEW_TEXT_STARTS = regex.compile(r"\p{Sentence_Terminal}\n\p{L}|[\p{Ll}\p{N}]\n\p{Lu}\p{Ll}")


@dataclass(frozen=True)
class Script:
    """A text, with the options that say how it is read. It needs no checkpoint."""

    text: ParsedText | Iterable[str | None] | AsyncIterable[str | None]
    options: SpeechOptions  # All of them, checked.
    lexicon: Lexicon
    cast: Cast | None

    @classmethod
    def of(cls, text: AnyText, keywords: Mapping[str, Any]) -> "Script":
        options = checked(SpeechOptions, keywords)
        lexicon, cast = open_lexicon(options["lexicon"]), open_cast(options["cast"])
        if isinstance(text, str):
            text = ParsedText(text, bool(options["raw_text"]), cast)
        elif not isinstance(text, ParsedText):
            _check_pieces(text)
        return cls(text, options, lexicon, cast)

    def voice_names(self) -> list[str]:
        """Return the voices that are known to speak in it, besides the call's own."""
        return (
            self.text if isinstance(self.text, ParsedText) else ParsedText("", cast=self.cast)
        ).voice_names

    def segmenter(self, rules: TextRules | None, is_voice: Callable[[str], bool] | None = None) -> Segmenter:
        """Return a new segmenter. It already holds a text that came as one string."""
        options = self.options
        max_chars, raw = options["max_chars"] or DEFAULT_MAX_CHARS, bool(options["raw_text"])
        segmenter = Segmenter(max_chars, options["language"], rules, raw, self.lexicon, self.cast, is_voice)
        if isinstance(self.text, ParsedText):
            segmenter.of(self.text)
        return segmenter

    def preview(self, rules: TextRules | None) -> list[str]:
        if isinstance(self.text, ParsedText):
            self.text.check()
            if self.text.left_out:
                logger.warning("%s", self.text.left_out)
        segments = (item for item in iter(self.segmenter(rules).take, None) if isinstance(item, Segment))
        return [(f"[voice {s.voice}] " if s.voice else "") + self.lexicon.apply(s.text) for s in segments]


@dataclass(frozen=True)
class SynthesisRequest(Script):
    """A script with its voices, which the checkpoints can speak."""

    rules: TextRules
    language: str  # As the checkpoint spells it.
    voice: Voice | str
    text_voices: TextVoices
    guards: frozenset[str]
    may_be_empty: bool = False  # Pieces with nothing to say are no error, as when an LLM only calls a tool.

    @classmethod
    def check(
        cls, script: Script, models: Models, default_speaker: str, find_voice: FindVoice | None = None
    ) -> "SynthesisRequest":
        """`find_voice` looks up the name in a `[voice]` tag. A server has its own names."""
        text, options = script.text, script.options
        infos = models.choose(options, script.voice_names)
        text_voices = TextVoices(infos, find_voice)
        if isinstance(text, ParsedText):
            text.check(text_voices.get)
        else:
            for name in script.voice_names() if script.cast else ():
                text_voices.get(name)
        if options["instruct"] is not None:
            check_string("instruct", options["instruct"])
        voice = choose_voice(infos, default_speaker, options)
        info = next((info for info in infos if can_speak(info, voice)), infos[0])
        rules, language = info.text_rules, info.language(options["language"])
        if isinstance(text, ParsedText):
            rules.check(lambda: script.lexicon.apply(text.spoken_text))
        if options["word_by_word"] and isinstance(voice, Voice) and voice.transcript is not None:
            raise InputError(
                "word_by_word cannot speak as a clone with a transcript; leave out one of the two"
            )
        guards = _guards_without(options["skip_guards"] or ())
        return cls(text, options, script.lexicon, script.cast, rules, language, voice, text_voices, guards)

    @property
    def speed(self) -> float:
        return float(self.options["speed"] or 1)

    @property
    def starts_quickly(self) -> bool:
        """Whether its first segment needs no waiting, no long text processing and no encoding of a clip."""
        text, is_clone = self.text, isinstance(self.voice, Voice) and self.voice.clip
        is_short = isinstance(text, ParsedText) and len(text.text) <= DEFAULT_MAX_CHARS
        return is_short and not (is_clone or self.text_voices.found)

    def voice_of(self, segment: Segment) -> tuple[Voice | str, str | None]:
        """Return a segment's voice and instruction. A designed voice's instruction is not for the others."""
        instruct = self.options["instruct"]
        if segment.voice is None:
            return self.voice, instruct
        voice = self.text_voices.get(segment.voice)
        return voice, instruct if isinstance(voice, str) and isinstance(self.voice, str) else None


def _check_pieces(text: object) -> None:
    if isinstance(text, bytes | bytearray) or not isinstance(text, Iterable | AsyncIterable):
        raise InputError(f"text must be one string, or an iterable of them, not {type(text).__name__}")
    if isinstance(text, list | tuple) and _looks_like_a_batch(text):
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
