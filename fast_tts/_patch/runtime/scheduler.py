"""Decides which request gets a free slot, and which slots advance. It holds no tensors."""

from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from typing import NamedTuple

from fast_tts._patch.runtime.job import Job
from fast_tts._patch.runtime.request import Request
from fast_tts._patch.runtime.stream import Stream
from fast_tts.audio import FRAME_SEC
from fast_tts.backend import SlotNeeded

_NEW_REQUEST_SEC = 3.0  # A request with no audio yet ranks as if it had this much buffered.
_LONGEST_WAIT_SEC = 30.0  # After this it ranks as an underrun, so that a long text cannot keep it out.
_RESERVATION_SEC = 0.25  # How long a slot is reserved for a listener's next segment.
_MAX_DELAY_SEC = 2.0  # The longest that a prefill is delayed while a slot is free.
_SHORT_PROMPT = 64  # A shorter prompt's prefill is no faster.
_SMOOTHING = 0.25


class _Reservation(NamedTuple):
    """A free slot that waits for a listener's next segment."""

    underrun_at: float
    expires_at: float


class Scheduler:
    """Serves first the listener who is closest to an underrun.

    A segment that is ahead of its listener runs only while nobody else does, and gives up its slot if needed.
    """

    def __init__(self, slots: int, clock: Callable[[], float] = monotonic) -> None:
        self._slots, self._clock = slots, clock
        self._frame_sec = self._position_sec = 0.0  # The measured time of a frame, and of a prompt position.
        self._delayed_at: float | None = None
        self._reservations: list[_Reservation] = []
        self._waiting: list[Stream] = []
        self._jobs: dict[int, Job] = {}

    @property
    def jobs(self) -> Mapping[int, Job]:
        """By slot."""
        return self._jobs

    def submit(self, stream: Stream) -> None:
        stream.arrived_at = self._clock()
        self._waiting.append(stream)

    def admit_next(self, after: Sequence[Job] = ()) -> Job | None:
        """Into the lowest free slot, because a batch covers every slot up to the highest in use.

        `after` are the jobs whose prefill is already queued before the next frames.
        """
        free, now = self._slots - len(self._jobs), self._clock()
        self._reservations = [each for each in self._reservations if each.expires_at > now]
        if not (free and self._waiting and (waiting := self._urgent() or self._with_spare_capacity())):
            self._delayed_at = None
            return None
        stream = min(waiting, key=lambda stream: _underrun_at(stream, now))
        ahead = sum(each.underrun_at < _underrun_at(stream, now) for each in self._reservations)
        if not stream.clock.ends_at and ahead >= free:
            return None
        if self._would_cause_underrun(stream, after, now):
            self._delayed_at = self._delayed_at or now
            if now - self._delayed_at < _MAX_DELAY_SEC:
                return None
        self._delayed_at = None
        self._waiting.remove(stream)
        if stream.clock.ends_at:
            del self._reservations[:1]
        slot = next(slot for slot in range(self._slots) if slot not in self._jobs)
        job = self._jobs[slot] = Job(stream, slot)
        return job

    def runnable(self) -> list[Job]:
        """A job pauses when it has no more text, or its receiver is full.

        It does not pause for a full receiver while a request waits for a slot. One thread may be reading
        both, and would then wait for ever.
        """
        jobs = [job for job in self._jobs.values() if job.frames_to_chunk_end]
        if not (len(self._jobs) == self._slots and self._urgent()):
            jobs = [job for job in jobs if not job.stream.receiver.is_full()]
        if not any(job.stream.receiver.is_ahead for job in jobs):
            return jobs
        listeners = _listeners(jobs)
        return [job for job in jobs if not job.stream.receiver.is_ahead or listeners <= {job.stream.clock}]

    def holds(self, job: Job) -> bool:
        return self._jobs.get(job.slot) is job

    def release(self, job: Job) -> None:
        del self._jobs[job.slot]

    def reserve_for_next_segment(self, stream: Stream) -> None:
        """The next segment takes a moment to arrive. Meanwhile a new request would take its slot."""
        if stream.is_followed:
            self._reservations.append(_Reservation(stream.clock.ends_at, self._clock() + _RESERVATION_SEC))

    def seconds_until_change(self) -> float | None:
        """When a waiting request may get a reserved slot. None if only an event can change anything."""
        if self._waiting and self._reservations:
            return max(0.0, self._reservations[0].expires_at - self._clock())
        return None

    def cancelled(self) -> list[Job]:
        """Forget the cancelled streams that wait, and return the jobs of those that have a slot."""
        self._waiting = [stream for stream in self._waiting if not stream.cancelled]
        if len(self._waiting) + len(self._jobs) > self._slots and (urgent := self._urgent()):
            self._take_slots_back(len(urgent))
        return [job for job in self._jobs.values() if job.stream.cancelled]

    def remove_all(self) -> list[Stream]:
        streams = [*self._waiting, *(job.stream for job in self._jobs.values())]
        self._waiting, self._jobs = [], {}
        return streams

    def record_frames(self, frames: int, seconds: float) -> None:
        self._frame_sec = _smoothed(self._frame_sec, seconds / frames)

    def record_prefill(self, request: Request, seconds: float) -> None:
        self._position_sec = _smoothed(self._position_sec, seconds / _positions(request))

    def _urgent(self) -> list[Stream]:
        return [stream for stream in self._waiting if not stream.receiver.is_ahead]

    def _with_spare_capacity(self) -> list[Stream]:
        listeners = _listeners(self.runnable())
        return [stream for stream in self._waiting if listeners <= {stream.clock}]

    def _take_slots_back(self, needed: int) -> None:
        """Those who have made the least audio lose their slots first."""
        holders = [job for job in self._jobs.values() if not job.stream.cancelled]
        ahead = sorted((job for job in holders if job.stream.receiver.is_ahead), key=lambda job: job.frames)
        for job in ahead[: max(0, needed + len(holders) - self._slots)]:
            job.stream.send(SlotNeeded())

    def _would_cause_underrun(self, stream: Stream, after: Sequence[Job], now: float) -> bool:
        """Whether its prefill would make the next chunk of a more urgent listener late."""
        if self._frame_sec >= FRAME_SEC:  # When slower than real time, a delay helps nobody.
            return False
        positions = _positions(stream.request) + sum(_positions(job.request) for job in after)
        own, resumes_at = _underrun_at(stream, now), now + self._position_sec * positions
        late = [
            job
            for job in self._jobs.values()
            if (at := job.stream.clock.ends_at or _underrun_at(job.stream, now)) < own
            and at < resumes_at + job.frames_to_chunk_end * self._frame_sec
        ]
        return bool(late) and not set(late).isdisjoint(self.runnable())


def _listeners(jobs: Sequence[Job]) -> set[object]:
    """Return who waits for these jobs. All segments of one text share a clock."""
    return {job.stream.clock for job in jobs if not job.stream.receiver.is_ahead}


def _underrun_at(stream: Stream, now: float) -> float:
    return stream.clock.ends_at or min(now + _NEW_REQUEST_SEC, stream.arrived_at + _LONGEST_WAIT_SEC)


def _positions(request: Request) -> int:
    return max(_SHORT_PROMPT, len(request.prompt))


def _smoothed(earlier: float, latest: float) -> float:
    return earlier + _SMOOTHING * (latest - earlier) if earlier else latest
