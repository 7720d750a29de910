"""Generates several segments side by side, for a file or an array."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fast_tts._threads.channel import Channel
from fast_tts.pipeline.producer import Item, Producer
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.segment import SegmentGenerator
from fast_tts.results import Chunk
from fast_tts.text.segments import Segment

if TYPE_CHECKING:  # It imports torch.
    from fast_tts._patch.session import Session


class BatchProducer(Producer):
    """Runs a segment in each of the model's slots. The queue holds them in order, and each is read whole."""

    has_listener = False

    def __init__(self, session: "Session", request: SynthesisRequest, first_index: int = 0) -> None:
        super().__init__(session, request, first_index)
        self._width = session.slots
        self.queue = Channel(2 * self._width)
        self._awaited: SegmentGenerator | None = None

    def unpack(self, item: Item) -> Iterable[Chunk] | None:
        chunks = super().unpack(item)
        if not isinstance(item, SegmentGenerator):
            return chunks
        self._awaited = item
        self._changed.wait_for(lambda: item.is_done or self._cancelled)
        super().unpack(item.error)  # Raises if it failed, or was cancelled.
        self._awaited, self.first_audio_at = None, self.first_audio_at or item.first_audio_at
        return item.chunks

    def unfinished(self) -> list[Chunk]:
        """What there is of the segment that was awaited when the work was interrupted."""
        return list(self._awaited.chunks) if self._awaited else []

    def _has_room(self) -> bool:
        return len(self._running) < self._width

    def _start_segment(self, segment: Segment, is_open: bool = False) -> SegmentGenerator:
        generator = super()._start_segment(segment)
        self.queue.put(generator)
        if segment.is_last:
            self._end(self.text.error)
        return generator

    def _on_segment_done(self, generator: SegmentGenerator) -> None:
        self._running.discard(generator)
        self._changed.notify()
