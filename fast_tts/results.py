"""What callers get back."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from fast_tts.audio import SAMPLE_RATE, Samples

# "stop" is the model's own end. Then the caller's, the text's and the KV cache's limits, and the guards.
FinishReason = Literal["stop", "max_new_tokens", "budget", "max_seq_len", "silence", "loop"]
# The reasons that mean a failure. A limit that the caller set is not one.
CUT_OFF_MESSAGES: dict[str | None, str] = {
    "budget": "the model did not stop by itself, and was cut off; try another seed",
    "max_seq_len": "the speech filled the KV cache, and was cut off; split the text, or raise max_seq_len",
    "silence": "the model fell silent, and was cut off; try another seed",
    "loop": "the model fell into a loop, and was cut off; try another seed",
}
Backend = Literal["fused", "graphs", "eager"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Chunk:
    """A piece of speech. Chunks play back to back."""

    audio: Samples = field(repr=False)
    sample_rate: int
    segment: str  # The text that this is a part of. A pause has none.
    timing: dict[str, Any]  # As the patched methods give it; it starts again with each segment.

    @property
    def duration(self) -> float:
        return len(self.audio) / self.sample_rate


def pause_chunk(seconds: float) -> Chunk:
    timing = dict.fromkeys(("chunk_index", "chunk_steps", "prefill_ms", "decode_ms", "total_steps_so_far"), 0)
    silence = np.zeros(round(seconds * SAMPLE_RATE), np.float32)
    return Chunk(audio=silence, sample_rate=SAMPLE_RATE, segment="", timing=timing | {"is_final": False})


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
    guards: tuple[tuple[int, str], ...] = ()  # Each that fired, after the index of its segment.
    cancelled: bool = False

    @property
    def complete(self) -> bool:
        """False if a limit or a guard cut any segment off, or the speech was cancelled."""
        return not self.cancelled and all(reason == "stop" for reason in self.finish_reasons)
