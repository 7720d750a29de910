"""What to say and how, checked against a checkpoint's config before any model work."""

import logging
from collections.abc import AsyncIterable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import regex

from fast_tts.backend import Models
from fast_tts.checkpoint import CheckpointInfo
from fast_tts.errors import InputError
from fast_tts.options import DEFAULT_MAX_CHARS, GUARDS, SpeechOptions, checked
from fast_tts.pipeline.language import LanguageChoice
from fast_tts.text.cast import Cast, open_cast
from fast_tts.text.languages import AUTO
from fast_tts.text.lexicon import Lexicon, open_lexicon
from fast_tts.text.parsed import ParsedText
from fast_tts.text.rules import TextRules
from fast_tts.text.segments import Segment, Segmenter
from fast_tts.text.words import UNSPACED, check_string
from fast_tts.voices.choice import FindVoice, TextVoices, can_speak, check_instruction, choose_voice
from fast_tts.voices.samples import Codes, Sample
from fast_tts.voices.voice import Voice

logger = logging.getLogger(__name__)

Text = str | Iterable[str | None]
AnyText = Text | AsyncIterable[str | None] | ParsedText

# Where two pieces meet, with a newline added between them: a sentence's end, or a capital letter.
_NEW_TEXT_STARTS = regex.compile(r"\p{Sentence_Terminal}\n\p{L}|[\p{Ll}\p{N}]\n\p{Lu}\p{Ll}")
_UNSPACED = regex.compile(f"[{UNSPACED}]")
EDITION = 2  # Of the defaults that can be heard. A job keeps the edition that it began with.
SMOOTHING = frozenset(("joins", "levels"))  # The guards that act on finished segments.


@dataclass
class Learned:
    """What speaking has found out. A job shares it between its texts, and stores the first two."""

    levels: dict[Any, float] = field(default_factory=dict)  # In LUFS, by voice.
    samples: dict[str, Codes] = field(default_factory=dict)  # Of described voices.
    warned_languages: set[str] = field(default_factory=set)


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
        if isinstance(text, list | tuple) and _are_whole_texts(text):
            text = "\n\n".join(filter(None, text))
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
            if self.cast:
                self.cast.check_names(self.text.text)
            if self.text.left_out:
                logger.warning("%s", self.text.left_out)
        segments = (item for item in iter(self.segmenter(rules).take, None) if isinstance(item, Segment))
        return [(f"[voice {s.voice}] " if s.voice else "") + self.lexicon.apply(s.text) for s in segments]


@dataclass(frozen=True)
class SynthesisRequest(Script):
    """A script with its voices, which the checkpoints can speak."""

    infos: Sequence[CheckpointInfo]
    language: str  # The one that was given, as the checkpoint spells it.
    voice: Voice | str
    text_voices: TextVoices
    guards: frozenset[str]
    sample: Sample | None  # With none, a described voice is a new speaker in each segment.
    identifies: bool  # Whether a language that was not given is identified.
    edition: int = EDITION
    learned: Learned = field(default_factory=Learned)
    may_be_empty: bool = False  # Pieces with nothing to say are no error, as when an LLM only calls a tool.

    @classmethod
    def check(
        cls,
        script: Script,
        models: Models,
        default_speaker: str,
        find_voice: FindVoice | None = None,
        edition: int = EDITION,
    ) -> "SynthesisRequest":
        """`find_voice` looks up the name in a `[voice]` tag. A server has its own names."""
        text, options = script.text, script.options
        is_current = edition == EDITION
        infos = models.choose(options if is_current else {**options, "instruct": None}, script.voice_names)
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
        language = info.language(options["language"])
        if isinstance(text, ParsedText) and script.cast and is_current:
            script.cast.check_names(text.text)
        if is_current and models.is_local:
            check_instruction(info, options["instruct"])
        if options["word_by_word"] and isinstance(voice, Voice) and voice.transcript is not None:
            raise InputError(
                "word_by_word cannot speak as a clone with a transcript; leave out one of the two"
            )
        if is_current and isinstance(voice, Voice) and not voice.clip:  # A sample needs the whole segment.
            options = options | SpeechOptions(word_by_word=None)
        guards = _guards_without(options["skip_guards"] or ())
        request = cls(
            text,
            options,
            script.lexicon,
            script.cast,
            infos,
            language,
            voice,
            text_voices,
            guards if is_current else guards - SMOOTHING,
            Sample(int(options["seed"] or 0) % 2**64, language) if is_current else None,
            identifies=is_current,
            edition=edition,
        )
        for name in list(text_voices.found):
            request.info_of(name).language(language)
        for each in infos if isinstance(text, ParsedText) else ():
            each.text_rules.check(partial(request._spoken_by, each))
        return request

    @property
    def rules(self) -> TextRules:
        """Those of the checkpoint that speaks with the call's own voice."""
        return self.info_of(None).text_rules

    def info_of(self, name: str | None) -> CheckpointInfo:
        """Return the checkpoint that speaks with the voice of a `[voice]` tag, or with the call's own."""
        voice = self.voice
        with suppress(InputError):  # It is reported if that voice is to speak.
            voice = voice if name is None else self.text_voices.get(name)
        return next((info for info in self.infos if can_speak(info, voice)), self.infos[0])

    def segmenter(self, rules: TextRules | None, is_voice: Callable[[str], bool] | None = None) -> Segmenter:
        segmenter = super().segmenter(rules, is_voice)
        segmenter.rules_of = lambda name: self.info_of(name).text_rules
        return segmenter

    def language_for(self, segment: Segment) -> str:
        """Return the language to tell the model. Call it for the segments in order."""
        info = self.info_of(segment.voice)
        if self.language != AUTO:
            return info.language(self.language)
        if info.text_rules.language or not self.identifies:
            return AUTO
        return self._language_choice.for_next(segment.text, info.languages)

    @cached_property
    def _language_choice(self) -> LanguageChoice:
        whole = self.text.text if isinstance(self.text, ParsedText) else None
        return LanguageChoice(whole, self.learned.warned_languages)

    def _spoken_by(self, info: CheckpointInfo) -> str:
        if isinstance(self.text, ParsedText) and len(self.infos) == 1:
            return self.lexicon.apply(self.text.spoken_text)
        segments = (item for item in iter(self.segmenter(None).take, None) if isinstance(item, Segment))
        return " ".join(self.lexicon.apply(s.text) for s in segments if self.info_of(s.voice) is info)

    @property
    def speed(self) -> float:
        return float(self.options["speed"] or 1)

    @property
    def starts_quickly(self) -> bool:
        """Whether its first segment needs no waiting, no long text processing and no voice to prepare."""
        is_short = isinstance(self.text, ParsedText) and len(self.text.text) <= DEFAULT_MAX_CHARS
        return is_short and isinstance(self.voice, str) and not self.text_voices.found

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


def _are_whole_texts(pieces: Sequence[object]) -> bool:
    """Tokens carry their own spaces. Whole texts do not, and each starts a sentence or has several words."""
    texts = [piece for piece in pieces if isinstance(piece, str) and piece and piece == piece.strip()]
    if len(texts) < 2 or len(texts) < sum(piece not in ("", None) for piece in pieces):
        return False
    # A sentence that was cut at a fixed length goes on in lower case, or in a script with no spaces.
    is_a_sentence = texts[0][0].isupper()
    return all(
        _NEW_TEXT_STARTS.match(f"{before[-1]}\n{after[:2]}")
        or (
            " " in before
            and " " in after
            and not (_UNSPACED.match(after) or (is_a_sentence and after[0].islower()))
        )
        for before, after in pairwise(texts)
    )


def _guards_without(skipped: Collection[str]) -> frozenset[str]:
    names = skipped if isinstance(skipped, list | tuple | set | frozenset) else [skipped]
    for name in names:
        if name not in (*GUARDS, "all"):
            raise InputError(f"unknown guard {name!r}; choose from {', '.join(GUARDS)}, or all")
    return frozenset() if "all" in names else frozenset(GUARDS).difference(names)
