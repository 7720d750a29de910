"""What callers get back."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from fast_tts.audio import SAMPLE_RATE, Samples, to_pcm, wav_header

if TYPE_CHECKING:
    from fast_tts.alignment.words import SegmentWords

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
WordSource = Literal["attention", "estimate"]


class Word(NamedTuple):
    """A word as it is written, with its punctuation, and when it is spoken.

    Attributes:
        text: In Chinese and Japanese, it is one character.
        start: In seconds from the start of the output.
        end: The next word's start, or the start of the pause before that.

    Example:
        >>> for word in tts.synthesize("Hello world.").words:
        ...     print(word.text, word.start, word.end)
    """

    text: str
    start: float
    end: float


def worst_reason(reasons: Iterable[FinishReason]) -> FinishReason:
    """One reason for a whole text: a failure first, and then a limit that the caller set."""
    ranks = {reason: (reason not in CUT_OFF_MESSAGES, reason == "stop") for reason in reasons}
    return min(ranks, key=ranks.__getitem__) if ranks else "stop"


@dataclass(frozen=True, eq=False, kw_only=True)
class Chunk:
    """A piece of speech. Play the chunks one after another, with nothing between them.

    Attributes:
        audio: Mono float32 samples, from -1 to 1.
        sample_rate: 24,000.
        segment: The text that this chunk is a part of. It is empty for a pause.
        finish_reason: Why the segment ended, or None before its last chunk. "stop" is the normal end.
        guards: On a segment's last chunk, the names of the guards that acted on it.
        index: The chunk's number in its segment, from 0.
        voice: The name in the `[voice]` tag or the cast, in lower case. None is the call's own voice.
        chapter: The number of the document's chapter.
        is_reused: Whether it came from a resume file.
        is_join: Whether it is the short pause that was added between two segments.

    Example:
        >>> for chunk in tts.stream("Hello. [pause] Goodbye."):
        ...     if chunk.is_final:
        ...         print(chunk.segment, chunk.finish_reason)
    """

    audio: Samples = field(repr=False)
    sample_rate: int = SAMPLE_RATE
    segment: str = ""
    finish_reason: FinishReason | None = None
    guards: tuple[str, ...] = ()
    index: int = 0
    voice: str | None = None
    chapter: int | None = None
    is_reused: bool = False
    is_join: bool = False
    frames: int = 0
    frames_so_far: int = 0
    prefill_ms: float = 0.0
    decode_ms: float = 0.0
    timer: "SegmentWords | None" = field(default=None, repr=False)

    @property
    def words(self) -> tuple[Word, ...]:
        """The words whose times were decided since the chunk before. A segment's last chunk has the rest."""
        return self.timer.of_chunk(self.index) if self.timer else ()

    @property
    def duration(self) -> float:
        """The length in seconds."""
        return len(self.audio) / self.sample_rate

    @property
    def is_pause(self) -> bool:
        """Whether this is the silence of a `[pause]` tag, or of a join."""
        return not self.segment

    @property
    def is_final(self) -> bool:
        """Whether this is the last chunk of its segment. More segments may follow."""
        return self.finish_reason is not None

    @property
    def timing(self) -> dict[str, Any]:
        """The frame counts and times, as the patched methods give them. They restart with each segment."""
        return {
            "chunk_index": self.index,
            "chunk_steps": self.frames,
            "prefill_ms": self.prefill_ms,
            "decode_ms": self.decode_ms,
            "total_steps_so_far": self.frames_so_far,
            "is_final": self.is_final,
            **({"finish_reason": self.finish_reason, "guards": self.guards} if self.is_final else {}),
        }


def pause_chunk(seconds: float) -> Chunk:
    return Chunk(audio=np.zeros(round(seconds * SAMPLE_RATE), np.float32))


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """What happened to a whole text.

    Attributes:
        audio: All the samples, from `FastTTS.synthesize`. The other methods give None.
        sample_rate: 24,000.
        duration: Seconds of audio.
        time_to_first_audio: Seconds from the call to the first chunk. Playback may start later.
        speed: A multiple of real time. Waiting for the listener does not count.
        underruns: The number of gaps in playback inside a segment.
        backend: How the model ran: "fused", "graphs" or "eager". None if it was never loaded.
        finish_reasons: Why each segment ended.
        guards: The segment's index and the guard's name, for each guard that acted.
        cancelled: Whether `Playback.cancel` ended the speech early.
        reused_segments: How many segments came from a resume file.
        too_long: With `keep_timing`, the start in seconds and the text of each cue that did not fit.
        doubtful: With `verify`, the start in seconds and the text of each segment that may be wrong.

    Example:
        >>> result = tts.synthesize("Hello!")
        >>> print(result.duration, result.complete)
    """

    audio: Samples | None = field(repr=False)
    sample_rate: int
    duration: float
    time_to_first_audio: float
    speed: float
    underruns: int
    backend: Backend | None
    finish_reasons: tuple[FinishReason, ...]
    guards: tuple[tuple[int, str], ...] = ()
    cancelled: bool = False
    reused_segments: int = 0
    doubtful: tuple[tuple[float, str], ...] = ()
    too_long: tuple[tuple[float, str], ...] = ()
    timers: "tuple[SegmentWords, ...]" = field(default=(), repr=False)

    @cached_property
    def words(self) -> tuple[Word, ...]:
        """Every word, with its times."""
        return tuple(word for timer in self.timers for word in timer.all())

    @property
    def word_sources(self) -> tuple[WordSource, ...]:
        """For each segment, whether its words' times are from the model's "attention", or an "estimate"."""
        return tuple(timer.timing().source for timer in self.timers)

    @property
    def complete(self) -> bool:
        """False if a limit or a guard cut any segment off, or the speech was cancelled."""
        return not self.cancelled and all(reason == "stop" for reason in self.finish_reasons)

    def _repr_html_(self) -> str | None:
        """A notebook shows this: a player for the audio."""
        if self.audio is None:
            return None
        samples = to_pcm(self.audio).astype("<i2").tobytes()
        wav = base64.b64encode(wav_header(len(samples)) + samples).decode()
        return f'<audio controls src="data:audio/wav;base64,{wav}"></audio>'
