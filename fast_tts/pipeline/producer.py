"""Producers take a request's segments as they become ready, and start a `SegmentGenerator` for each.

The chunks go from the step loop straight into a bounded queue. The producer's own thread only handles text.
"""

import time
from collections.abc import Generator, Iterable, Sequence
from typing import TYPE_CHECKING

from fast_tts._threads import Worker
from fast_tts._threads.channel import Channel, Signal
from fast_tts.audio.clock import PlaybackClock
from fast_tts.errors import GenerationError
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.segment import SegmentGenerator
from fast_tts.pipeline.starter import SegmentStarter
from fast_tts.results import Chunk, pause_chunk
from fast_tts.text.checks import check_speakable
from fast_tts.text.segments import Segment
from fast_tts.text.stream import TextStream
from fast_tts.text.tags import Pause

if TYPE_CHECKING:  # It imports torch.
    from fast_tts._patch.session import Session

_QUEUED_CHUNKS = 16

Item = Chunk | Exception | None  # None ends the speech.


class Producer:
    """For a listener: one segment at a time, and each chunk as soon as it is made."""

    def __init__(self, sessions: Sequence["Session"], request: SynthesisRequest) -> None:
        self.error: Exception | None = None
        self.queue: Channel[Item] = Channel(_QUEUED_CHUNKS)
        self._clock = PlaybackClock()
        self.text = TextStream(request.segmenter, request.stall_sec, self._clock)
        self.request, self._index = request, 0
        # None once there is nothing more to start.
        self._starter: SegmentStarter | None = SegmentStarter(sessions, lambda: self._cancelled)
        self._running: set[SegmentGenerator] = set()
        self._changed = Signal()
        self._opening_pause = 0.0
        self._cancelled = False

    def chunks(self) -> Generator[Chunk, None, None]:
        """Starts on first use, and cancels when closed or dropped."""
        try:
            self.start(self.request.pieces)
            while (chunks := self.unpack(self.queue.get())) is not None:
                yield from chunks
        finally:
            self.cancel()

    def start(self, pieces: object) -> None:
        """`pieces` is read on a thread of its own, if it is an iterable."""
        if isinstance(pieces, Iterable):
            self.text.read_in_background(pieces)
        # A short text often has one segment. It then starts sooner without a thread, and never needs one.
        if not self.request.starts_quickly or self._step():
            Worker("producer", self._run, self.cancel).start()

    def unpack(self, item: Item) -> Iterable[Chunk] | None:
        """The chunks of an item that was just taken from the queue. None at the end."""
        if self._cancelled:
            raise GenerationError("FastTTS was closed while it was speaking")
        if isinstance(item, Exception):
            self.error = item
            raise item
        if self.queue.was_full():
            self._changed.notify()
            for generator in self._running.copy():
                generator.handle.resume()
        return (item,) if isinstance(item, Chunk) else None

    def cancel(self) -> None:
        """From any thread."""
        self._cancelled = True
        self._end(None)
        self.text.cancel()
        for generator in self._running.copy():
            generator.cancel()

    def _run(self) -> None:
        while True:
            self._changed.wait_for(lambda: not self._starter or not (self._running or self.queue.is_full()))
            if not self._step():
                return

    def _step(self) -> bool:
        """Start the next segment or pause. Returns whether more may follow."""
        try:
            return self._starter is not None and self._start_item(self._next_item())
        except Exception as error:
            self._end(error)
            return False

    def _next_item(self) -> Segment | Pause | None:
        return self.text.next()

    def _start_item(self, item: Segment | Pause | None) -> bool:
        if item is None:
            if self._index == 0 and not self.text.error:
                check_speakable("")
            self._end(self.text.error)
            return False
        if isinstance(item, Segment):
            self._start_segment(item)
            return not item.is_last
        if self._index:
            self._put_pause(item.seconds)
        else:  # Held back, in case there is nothing to say after it.
            self._opening_pause += item.seconds
        return True

    def _start_segment(self, segment: Segment, is_open: bool = False) -> SegmentGenerator:
        request, starter = self.request, self._starter
        if starter is None:
            raise GenerationError("FastTTS was closed while it was speaking")
        handle = starter.open(request, segment, self._index, is_open)
        if self._opening_pause and not self._index:
            self._put_pause(self._opening_pause)
        generator = SegmentGenerator(handle, request, self._index, segment, self.queue, self._clock)
        self._index += 1
        self._running.add(generator)
        generator.start(self._on_segment_done)
        if self._cancelled:
            generator.cancel()
        return generator

    def _on_segment_done(self, generator: SegmentGenerator) -> None:
        """On the step loop's thread."""
        if generator.error or generator.segment.is_last:
            self._end(generator.error or self.text.error)
        self._running.discard(generator)
        self._changed.notify()

    def _put_pause(self, seconds: float) -> None:
        self._clock.add(seconds, time.monotonic())
        self.queue.put(pause_chunk(seconds))

    def _end(self, error: Exception | None) -> None:
        self._starter = None  # A generator that the caller keeps must not keep the model.
        self.queue.put(error)
        self._changed.notify()
