"""Who waits, who has a slot, and who may advance. No tensors."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from fast_tts._patch.runtime.request import Request
from fast_tts._patch.runtime.stream import Stream
from fast_tts.results import FinishReason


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


class Scheduler:
    def __init__(self, slots: int) -> None:
        self._slots = slots
        self.waiting: deque[Stream] = deque()
        self.jobs: dict[int, Job] = {}

    def holds(self, job: Job) -> bool:
        return self.jobs.get(job.slot) is job

    def cancelled(self) -> list[Job]:
        """Forget cancelled streams that wait, and return the jobs of those that have a slot."""
        self.waiting = deque(stream for stream in self.waiting if not stream.cancelled)
        return [job for job in self.jobs.values() if job.stream.cancelled]

    def admit_next(self) -> Job | None:
        # The lowest free slot, because a batch covers every slot up to the highest in use.
        slot = next((slot for slot in range(self._slots) if slot not in self.jobs), None)
        if slot is None or not self.waiting:
            return None
        stream = self.waiting.popleft()
        self.jobs[slot] = Job(stream, slot, stream.request)
        return self.jobs[slot]

    def runnable(self) -> list[Job]:
        """A lack of text pauses a job. So does a full queue, unless a request waits: its caller may be the
        one who would read.
        """
        starved = bool(self.waiting) and len(self.jobs) == self._slots
        return [
            job for job in self.jobs.values() if job.frames_to_chunk_end and (starved or not job.stream.full)
        ]
