"""A request's progress while it has a slot."""

from typing import Any

from fast_tts._patch.runtime.stream import Stream
from fast_tts.results import FinishReason


class Job:
    """Counts frames as they are queued, so that the host can plan without waiting for the device.

    The stop token is seen later. `finish` then corrects the count, and the extra frames' audio is dropped.
    """

    def __init__(self, stream: Stream, slot: int) -> None:
        self.stream, self.slot = stream, slot
        self.request = stream.request  # The stream's request, as far as the runner knows it.
        self.frames = 0  # Queued for generation.
        self.frames_decoded = 0  # Queued for the codec.
        self.frames_sent = self.chunks_sent = 0
        self.finish_reason: FinishReason | None = None
        self.prefill_ms = self.decode_ms = 0.0
        self.needs_decoding = False
        self._chunk_frames = 1
        self.plan_chunk()

    def plan_chunk(self) -> None:
        """Chunks double in size. One ends early if the text or the limit does."""
        if not self.finish_reason:
            end = min(self.frames_decoded + self._chunk_frames, self.request.frames_with_text)
            self.frames_to_chunk_end = end - self.frames

    @property
    def starts_safely(self) -> bool:
        """Whether its first frame is next, and the speech can end neither before nor right after it."""
        return self.frames == 0 and self.request.min_frames > 1 and self.request.max_frames > 1

    def advance(self, frames: int) -> None:
        self.frames += frames
        self.frames_to_chunk_end -= frames
        self.needs_decoding = self.frames_to_chunk_end == 0

    def finish(self, reason: FinishReason, frames: int) -> None:
        self.finish_reason, self.frames, self.frames_to_chunk_end = reason, frames, 0
        last_chunk_is_queued = self.frames_sent < self.frames_decoded >= frames
        self.needs_decoding = not last_chunk_is_queued

    def start_chunk(self) -> int:
        """Returns the number of frames for the codec."""
        count, self.frames_decoded = self.frames - self.frames_decoded, self.frames
        self.needs_decoding = False
        self._chunk_frames = min(2 * self._chunk_frames, self.request.chunk_size)
        self.plan_chunk()
        return count

    def end_chunk(self, decoded_frames: int) -> dict[str, Any]:
        """Returns the timing of the oldest chunk that was started."""
        end = min(self.frames_sent + decoded_frames, self.frames)
        timing: dict[str, Any] = {
            "chunk_index": self.chunks_sent,
            "chunk_steps": end - self.frames_sent,
            "prefill_ms": self.prefill_ms,
            "decode_ms": self.decode_ms,
            "total_steps_so_far": end,
            "is_final": self.finish_reason is not None and end == self.frames,
        }
        if timing["is_final"]:
            timing["finish_reason"] = self.finish_reason
        self.frames_sent = end
        self.chunks_sent += 1
        self.prefill_ms = self.decode_ms = 0.0
        return timing
