"""What callers get back."""

from dataclasses import dataclass, field
from typing import Any, Literal

from fast_tts.audio import Samples

# "stop" is the model's own end. The others are limits: the caller's, the text's, and the KV cache's.
FinishReason = Literal["stop", "max_new_tokens", "budget", "max_seq_len"]
Backend = Literal["fused", "graphs", "eager"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Chunk:
    """A piece of speech. Chunks play back to back."""

    audio: Samples = field(repr=False)
    sample_rate: int
    segment: str  # The text that this is a part of.
    timing: dict[str, Any]  # As the patched methods give it; it starts again with each segment.

    @property
    def duration(self) -> float:
        return len(self.audio) / self.sample_rate


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """How a whole text went. Times are in seconds."""

    audio: Samples | None = field(repr=False)  # Only `synthesize` keeps it.
    sample_rate: int
    duration: float
    time_to_first_audio: float
    speed: float  # A multiple of real time, not counting waits for the listener.
    underruns: int
    backend: Backend
    finish_reasons: tuple[FinishReason, ...]  # One for each segment.

    @property
    def complete(self) -> bool:
        """False if a limit cut any segment off."""
        return all(reason == "stop" for reason in self.finish_reasons)
