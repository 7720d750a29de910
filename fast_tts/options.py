"""Options and their defaults, declared once for the patched methods, FastTTS and the command line."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, TypedDict

from fast_tts.errors import InputError

DEFAULT_MODEL = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice"
DEFAULT_SPEAKER = "Sohee"
DEFAULT_STREAMS = 4
DEFAULT_MAX_CHARS = 300
DEFAULT_PREROLL_SEC = 0.3
DEFAULT_STALL_SEC = 1.0
GUARDS = ("leading_silence", "endless_silence", "loop", "retry")
API_KEY_VARIABLE, SERVER_VARIABLE = "FAST_TTS_API_KEY", "FAST_TTS_SERVER"
DTYPES = ("auto", "float32", "bfloat16")
BACKENDS = ("auto", "fused", "graphs", "eager")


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
    """Seconds, from such as "75", "1:15.5" or "3:12:45"."""
    if not re.fullmatch(r"\d{1,9}(:[0-5]?\d){0,2}([.,]\d+)?s?", time := time.strip()):
        raise InputError(f"{time!r} is not a time; write seconds, M:SS or H:MM:SS")
    parts = time.removesuffix("s").replace(",", ".").split(":")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))


def did_you_mean(name: str, known: Collection[str]) -> str | None:
    return next((f"did you mean {match}?" for match in get_close_matches(name.lower(), known, 1)), None)


def _option(kind: type, help: str, low: float = 0, high: float = math.inf, default: Any = None) -> Any:
    return field(default=default, metadata={"kind": kind, "help": help, "low": low, "high": high})


@dataclass(frozen=True)
class GenerationOptions:
    """How one utterance is generated. `None` means the checkpoint's own default."""

    chunk_size: int = _option(int, "most 80 ms frames in a chunk", low=1, default=8)
    seed: int | None = _option(int, "makes the speech repeatable")
    max_new_tokens: int | None = _option(int, "cut each segment off after one frame fewer than this", low=2)
    min_new_tokens: int = _option(int, "frames before the model may stop", high=1_000_000, default=2)
    do_sample: bool | None = _option(bool, "sample each frame's first code, or take the likeliest")
    temperature: float | None = _option(float, "higher is more varied; 0 takes the likeliest", high=100)
    top_k: int | None = _option(int, "sample among this many codes; 0 for all")
    top_p: float | None = _option(float, "sample within this much probability", high=1)
    repetition_penalty: float | None = _option(float, "above 1 discourages repeats", low=0.01, high=100)
    subtalker_dosample: bool | None = _option(bool, "as do_sample, for each frame's other 15 codes")
    subtalker_temperature: float | None = _option(float, "as temperature, for those codes", high=100)
    subtalker_top_k: int | None = _option(int, "as top_k, for those codes")
    subtalker_top_p: float | None = _option(float, "as top_p, for those codes", high=1)

    def __post_init__(self) -> None:
        for option in fields(self):
            value, rule = getattr(self, option.name), option.metadata
            if value is None:
                continue
            if rule["kind"] is not bool:
                check_number(option.name, value, rule["kind"], rule["low"], rule["high"])
            elif value not in (True, False):
                raise InputError(f"{option.name} must be True or False, not {value!r}")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], others: Collection[str] = ()) -> "GenerationOptions":
        """`others` are the names that the caller handles itself. Any further name is an error."""
        own = StreamOptions.__annotations__
        for name in keywords:
            if name not in own and name not in others:
                known = sorted({*own, *others})
                advice = did_you_mean(name, known) or f"the options are {', '.join(known)}"
                raise InputError(f"unknown option {name!r}; {advice}")
        return cls(**{name: value for name, value in keywords.items() if name in own and value is not None})


class SamplingOptions(TypedDict, total=False):
    """The fields of `GenerationOptions` as keywords, except `chunk_size`. `None` means the default."""

    seed: int | None
    max_new_tokens: int | None
    min_new_tokens: int | None
    do_sample: bool | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    subtalker_dosample: bool | None
    subtalker_temperature: float | None
    subtalker_top_k: int | None
    subtalker_top_p: float | None


class StreamOptions(SamplingOptions, total=False):
    """The keyword options of the patched methods."""

    chunk_size: int | None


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
