"""Who waits, who has a slot, and who may advance. No tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

from fast_tts._patch.runtime.request import Request
from fast_tts._patch.runtime.stream import Stream
from fast_tts.results import FinishReason

_FRAME_SEC = 0.08
_NEW_REQUEST_SEC = 3.0  # A request with no audio yet ranks as if it had this much in hand.
_LONGEST_WAIT_SEC = 30.0  # And then as if it had run dry, or a long text could keep it out to its end.
_KEPT_SEC = 0.25  # How long a slot is kept for a listener's next segment.
_MAX_DELAY_SEC = 2.0  # The longest that a free slot is kept from a request.
_SHORT_PROMPT = 64  # A shorter one is read no faster.
_SMOOTHING = 0.25


@dataclass
class Job:
    """A stream that has a slot."""

    stream: Stream
    slot: int
    request: Request  # The stream's, as far as the runner knows it.
    frames: int = 0
    frames_sent: int = 0
    chunks_sent: int = 0
    chunk_frames: int = 1
    prefill_ms: float = 0.0
    decode_ms: float = 0.0

    @property
    def frames_to_chunk_end(self) -> int:
        return min(self.frames_sent + self.chunk_frames, self.request.frames_with_text) - self.frames

    def end_chunk(self, finish_reason: FinishReason | None) -> dict[str, Any]:
        """Start on the next chunk, and return this one's timing."""
        timing: dict[str, Any] = {
            "chunk_index": self.chunks_sent,
            "chunk_steps": self.frames - self.frames_sent,
            "prefill_ms": self.prefill_ms,
            "decode_ms": self.decode_ms,
            "total_steps_so_far": self.frames,
            "is_final": finish_reason is not None,
        }
        if finish_reason:
            timing["finish_reason"] = finish_reason
        self.frames_sent = self.frames
        self.chunks_sent += 1
        self.chunk_frames = min(2 * self.chunk_frames, self.request.chunk_size)
        self.prefill_ms = self.decode_ms = 0.0
        return timing


class _Kept(NamedTuple):
    playing_until: float
    expires_at: float


class Scheduler:
    """Serves first whoever is nearest to running dry."""

    def __init__(self, slots: int, clock: Callable[[], float] = monotonic) -> None:
        self._slots, self._clock = slots, clock
        self._frame_sec = self._position_sec = 0.0  # What a frame, and a position of a prompt, have taken.
        self._delayed_at: float | None = None
        self._kept: list[_Kept] = []
        self.waiting: list[Stream] = []
        self.jobs: dict[int, Job] = {}

    def note_frames(self, frames: int, seconds: float) -> None:
        self._frame_sec = _smoothed(self._frame_sec, seconds / frames)

    def note_prefill(self, request: Request, seconds: float) -> None:
        self._position_sec = _smoothed(self._position_sec, seconds / _positions(request))

    def note_sent(self, stream: Stream, frames: int) -> None:
        stream.playing_until = max(stream.playing_until, self._clock()) + frames * _FRAME_SEC / stream.speed

    def submit(self, stream: Stream) -> None:
        stream.arrived_at = self._clock()
        self.waiting.append(stream)

    def note_finished(self, stream: Stream) -> None:
        """The next segment takes a moment to arrive, in which its slot would go to a newcomer."""
        if stream.is_followed:
            self._kept.append(_Kept(stream.playing_until, self._clock() + _KEPT_SEC))

    def holds(self, job: Job) -> bool:
        return self.jobs.get(job.slot) is job

    def cancelled(self) -> list[Job]:
        """Forget cancelled streams that wait, and return the jobs of those that have a slot."""
        self.waiting = [stream for stream in self.waiting if not stream.cancelled]
        return [job for job in self.jobs.values() if job.stream.cancelled]

    def admit_next(self) -> Job | None:
        """Into the lowest free slot, because a batch covers every slot up to the highest in use."""
        free, now = [slot for slot in range(self._slots) if slot not in self.jobs], self._clock()
        self._kept = [kept for kept in self._kept if kept.expires_at > now]
        if not (free and self.waiting):
            self._delayed_at = None
            return None
        stream = min(self.waiting, key=lambda stream: _underrun_at(stream, now))
        ahead = sum(kept.playing_until < _underrun_at(stream, now) for kept in self._kept)
        if not stream.playing_until and ahead >= len(free):
            return None
        if self._would_cause_underrun(stream, now):
            self._delayed_at = self._delayed_at or now
            if now - self._delayed_at < _MAX_DELAY_SEC:
                return None
        self._delayed_at = None
        self.waiting.remove(stream)
        if stream.playing_until:
            del self._kept[:1]
        job = self.jobs[free[0]] = Job(stream, free[0], stream.request)
        return job

    def runnable(self) -> list[Job]:
        """A lack of text pauses a job. So does a full queue, unless a request waits: its caller may be the
        one who would read.
        """
        starved = bool(self.waiting) and len(self.jobs) == self._slots
        return [
            job for job in self.jobs.values() if job.frames_to_chunk_end and (starved or not job.stream.full)
        ]

    def _would_cause_underrun(self, stream: Stream, now: float) -> bool:
        """Whether its prefill would make late the next chunk of one who is nearer to running dry."""
        if self._frame_sec >= _FRAME_SEC:  # Slower than real time, waiting puts nobody ahead.
            return False
        resumes_at = now + self._position_sec * _positions(stream.request)
        return any(
            _underrun_at(job.stream, now)
            < min(_underrun_at(stream, now), resumes_at + job.frames_to_chunk_end * self._frame_sec)
            for job in self.runnable()
        )


def _underrun_at(stream: Stream, now: float) -> float:
    return stream.playing_until or min(now + _NEW_REQUEST_SEC, stream.arrived_at + _LONGEST_WAIT_SEC)


def _positions(request: Request) -> int:
    return max(_SHORT_PROMPT, len(request.prompt))


def _smoothed(earlier: float, latest: float) -> float:
    return earlier + _SMOOTHING * (latest - earlier) if earlier else latest
