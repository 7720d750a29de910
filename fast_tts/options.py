"""Every option, declared once. The checks, the command's flags and the server's fields come from here."""

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Flag, auto
from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypedDict, TypeVar

from fast_tts.errors import InputError

if TYPE_CHECKING:  # They import NumPy, which `--help` must not wait for.
    from fast_tts.audio.clips import Clip
    from fast_tts.text.pairs import Pairs
    from fast_tts.voices.voice import Voice

FilePath = str | os.PathLike[str]
Options = TypeVar("Options")

DEFAULT_MODEL = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice"
DEFAULT_SPEAKER = "Sohee"
DEFAULT_VOICE = "default"  # A server's name for its own choice.
DEFAULT_STREAMS = 4
DEFAULT_MAX_CHARS = 300
DEFAULT_PREROLL_SEC = 0.3
GUARDS = ("leading_silence", "endless_silence", "loop", "retry", "joins", "levels")
API_KEY_VARIABLE, SERVER_VARIABLE = "FAST_TTS_API_KEY", "FAST_TTS_SERVER"
DTYPES = ("auto", "float32", "bfloat16")
BACKENDS = ("auto", "fused", "graphs", "eager")


class Trait(Flag):
    """What the rest of the program does with an option."""

    NONE = 0
    SERVER = auto()  # It is a field of the server's requests.
    LOCAL = auto()  # It needs the model in this process.
    SOUND = auto()  # Audio that was made with another value is not current.
    ONCE = auto()  # A job does not remember it for its next run.


SERVER, LOCAL, SOUND, ONCE = Trait.SERVER, Trait.LOCAL, Trait.SOUND, Trait.ONCE
_SAMPLING = LOCAL | SOUND


class Option(NamedTuple):
    """The declaration of one keyword. It is a flag too, with hyphens.

    `kind` is `int`, `float`, `bool`, `list` for a flag that may be repeated, or else the name of the flag's
    value in `--help`. Values of the first three are checked here, and the others where they are used.
    """

    kind: type | str
    help: str
    traits: Trait = Trait.NONE
    low: float = 0
    high: float = math.inf
    default: Any = None


class SamplingOptions(TypedDict, total=False):
    """How one utterance is generated. `None` means the checkpoint's own default."""

    seed: Annotated[int | None, Option(int, "repeats the speech; picks a design's speaker", SERVER | SOUND)]
    max_new_tokens: Annotated[int | None, Option(int, "allow a segment one frame fewer", SERVER | SOUND, 2)]
    min_new_tokens: Annotated[
        int | None, Option(int, "frames before it may stop", _SAMPLING, 0, 1_000_000, 2)
    ]
    do_sample: Annotated[bool | None, Option(bool, "sample the first code, or take the likeliest", _SAMPLING)]
    temperature: Annotated[
        float | None, Option(float, "higher is more varied; 0 is greedy", _SAMPLING, 0, 100)
    ]
    top_k: Annotated[int | None, Option(int, "sample among this many codes; 0 for all", _SAMPLING)]
    top_p: Annotated[float | None, Option(float, "sample within this much probability", _SAMPLING, 0, 1)]
    repetition_penalty: Annotated[float | None, Option(float, "above 1 avoids repeats", _SAMPLING, 0.01, 100)]
    subtalker_dosample: Annotated[
        bool | None, Option(bool, "as do_sample, for the other 15 codes", _SAMPLING)
    ]
    subtalker_temperature: Annotated[
        float | None, Option(float, "as temperature, for them", _SAMPLING, 0, 100)
    ]
    subtalker_top_k: Annotated[int | None, Option(int, "as top_k, for them", _SAMPLING)]
    subtalker_top_p: Annotated[float | None, Option(float, "as top_p, for them", _SAMPLING, 0, 1)]


class StreamOptions(SamplingOptions, total=False):
    """The keyword options of the patched methods."""

    chunk_size: Annotated[int | None, Option(int, "most 80 ms frames in a chunk", LOCAL | ONCE, 1, default=8)]


class VoiceOptions(TypedDict, total=False):
    """Who speaks."""

    speaker: Annotated[str | None, Option("NAME", f"a preset or a saved voice (default: {DEFAULT_SPEAKER})")]
    voice: Annotated["Voice | FilePath | None", Option("FILE", "a voice that was saved as .safetensors")]
    instruct: Annotated[
        str | None, Option("TEXT", "a style (1.7B CustomVoice), or the voice (VoiceDesign)", SOUND)
    ]
    ref_audio: Annotated["FilePath | Clip | None", Option("FILE", "a clip of the voice to clone (Base)")]
    ref_text: Annotated[str | None, Option("TEXT", "what the clip says; without it, only timbre is cloned")]
    ref_start: Annotated[float | str | None, Option("TIME", "use the clip from here, such as 75 or 1:15.5")]
    ref_end: Annotated[float | str | None, Option("TIME", "use the clip up to here")]


class TextOptions(TypedDict, total=False):
    """How a text is read and spoken."""

    speed: Annotated[
        float | None, Option(float, "from 0.25 to 4, keeping the pitch", SERVER | SOUND, 0.25, 4, 1.0)
    ]
    lexicon: Annotated["Pairs | None", Option("FILE", "pronunciations, as lines of: written = spoken")]
    cast: Annotated["Pairs | None", Option("FILE", "voices for lines such as 'Anna: Hi', as: name = voice")]
    raw_text: Annotated[bool | None, Option(bool, "speak Markdown, HTML and URLs as written", SERVER)]
    max_chars: Annotated[int | None, Option(int, "the longest segment", low=1, default=DEFAULT_MAX_CHARS)]
    stall_sec: Annotated[
        float | None, Option(float, "speak what has come when the text stalls", ONCE, default=1.0)
    ]
    word_by_word: Annotated[
        bool | None, Option(bool, "feed each word into the running speech", LOCAL | SOUND)
    ]
    skip_guards: Annotated[Collection[str] | None, Option(list, f"{', '.join(GUARDS)} or all", LOCAL)]


class FileOptions(TypedDict, total=False):
    """What is written to a file or a folder."""

    format: Annotated[str | None, Option("NAME", "of a folder's files (default: mp3, or wav for a batch)")]
    title: Annotated[str | None, Option("TEXT", "for the tags (default: the document's)")]
    author: Annotated[str | None, Option("TEXT", "for the tags (default: the document's)")]
    cover: Annotated[FilePath | None, Option("FILE", "a picture for the tags (default: the document's)")]
    loudness: Annotated[float | None, Option(float, "each voice's LUFS, such as -18", low=-40, high=-10)]
    sample_rate: Annotated[int | None, Option(int, "of the file (default: 24000)", low=8000, high=48_000)]


class JobOptions(FileOptions, total=False):
    """How a file or a folder is made."""

    verify: Annotated[bool | None, Option(bool, "check each segment with Whisper (a 290 MB download)")]
    keep_timing: Annotated[bool | None, Option(bool, "start each cue of an .srt or .vtt at its own time")]
    keep_resume: Annotated[
        bool | None, Option(bool, "so that --resume later generates only what changed", ONCE)
    ]
    redo: Annotated[
        Sequence[str | float] | str | float | None,
        Option(list, "make the segment at a time, or a row, again", ONCE),
    ]
    forget: Annotated[Collection[str] | None, Option(list, "resume without this stored setting", ONCE)]


class PlayOptions(VoiceOptions, TextOptions, SamplingOptions, FileOptions, total=False):
    """The keyword options of `generate_and_play`, which takes `language` and `chunk_size` by position."""


class SpeechOptions(VoiceOptions, TextOptions, StreamOptions, total=False):
    """The keyword options of every `FastTTS` method that speaks."""

    language: Annotated[str | None, Option("NAME", "a name or a code, such as ru (default: automatic)")]


class SaveOptions(SpeechOptions, JobOptions, total=False):
    """The keyword options of `save` and `save_batch`."""


@cache
def declared(group: type, trait: Trait = Trait.NONE) -> dict[str, Option]:
    """Return a group's declarations by name. With a `trait`, only those that have it."""
    options = {name: hint.__metadata__[0] for name, hint in group.__annotations__.items()}
    return {name: option for name, option in options.items() if trait in option.traits}


@cache
def defaults_of(group: type) -> dict[str, Any]:
    return {name: option.default for name, option in declared(group).items()}


def checked(group: type[Options], keywords: Mapping[str, Any]) -> Options:
    """Check the keywords, and return a value for every option of the group. `None` means the default."""
    options: dict[str, Option] = declared(group)  # type: ignore[arg-type]
    values: Any = dict(defaults_of(group))  # type: ignore[arg-type]
    for name, value in keywords.items():
        if (option := options.get(name)) is None:
            advice = did_you_mean(name, options) or f"the options are {', '.join(sorted(options))}"
            raise InputError(f"unknown option {name!r}; {advice}")
        if value is None:
            continue
        if option.kind is int or option.kind is float:
            check_number(name, value, option.kind, option.low, option.high)
        elif option.kind is bool and value not in (True, False):
            raise InputError(f"{name} must be True or False, not {value!r}")
        values[name] = value
    return values


def only(group: type, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords that belong to a group."""
    return {name: value for name, value in keywords.items() if name in group.__annotations__}


@dataclass(frozen=True)
class EngineOptions:
    """How a model is run, fixed when its decoding state is allocated."""

    max_streams: int | None = None  # None is DEFAULT_STREAMS, or fewer if a GPU has too little free memory.
    max_seq_len: int = 2048
    backend: str = "auto"
    quantize: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.max_streams is not None:
            check_number("max_streams", self.max_streams, int, 1, 256)
        check_number("max_seq_len", self.max_seq_len, int, 16, 32768)
        if self.backend not in BACKENDS:
            raise InputError(f"backend must be one of {', '.join(BACKENDS)}, not {self.backend!r}")
        if self.quantize not in (None, "auto", "int8"):
            raise InputError(f'quantize must be "auto", "int8" or None, not {self.quantize!r}')
        if self.threads is not None:
            check_number("threads", self.threads, int, 1, 1024)

    @property
    def slots(self) -> int:
        return self.max_streams or DEFAULT_STREAMS

    def check_device(self, kind: str) -> None:
        if self.quantize == "int8" and kind == "mps":
            raise InputError("int8 does not run on MPS; leave it out, or choose the cpu")


def check_number(name: str, value: object, kind: type, low: float, high: float = math.inf) -> None:
    """Refuse anything but a finite `int` or `float` from `low` to `high`."""
    number: Any = value
    is_number = isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
    if not (is_number and low <= number <= high and number != math.inf):
        noun = "a whole number" if kind is int else "a number"
        span = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{name} must be {noun} {span}, not {value!r}")


def check_api_key(key: str) -> str:
    # An empty one is most likely an unset variable, and must not leave a server open.
    if not (key and all("!" <= character <= "~" for character in key)):
        raise InputError("the API key must be ASCII with no spaces, and not empty")
    return key


def parse_time(time: str) -> float:
    """Return the seconds of a time such as "75", "1:15.5" or "3:12:45"."""
    if not re.fullmatch(r"\d{1,9}(:[0-5]?\d){0,2}([.,]\d+)?s?", time := time.strip()):
        raise InputError(f"{time!r} is not a time; write seconds, M:SS or H:MM:SS")
    parts = time.removesuffix("s").replace(",", ".").split(":")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))


def did_you_mean(name: str, known: Collection[str]) -> str | None:
    return next((f"did you mean {match}?" for match in get_close_matches(name.lower(), known, 1, 0.7)), None)
