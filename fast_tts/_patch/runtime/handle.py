"""The caller's side of one request."""

import threading
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import Any

from fast_tts._patch.runtime.loop import StepLoop
from fast_tts._patch.runtime.request import Request
from fast_tts._patch.runtime.stream import Stream
from fast_tts._threads.channel import Channel
from fast_tts.audio import SAMPLE_RATE, PlaybackClock
from fast_tts.backend import RawChunk, Receiver

_QUEUED_CHUNKS = 4


class _QueueReceiver(Channel[RawChunk | Exception | None]):
    """Keeps chunks until they are read."""

    is_ahead = False

    def __init__(self, size: int, has_listener: bool) -> None:
        super().__init__(size)
        self.clock, self._has_listener = PlaybackClock(), has_listener

    def receive(self, item: RawChunk | Exception) -> None:
        if self._has_listener and isinstance(item, RawChunk):
            self.clock.add(len(item.audio) / SAMPLE_RATE, monotonic())
        self.put(item)


class Handle:
    """A request that starts on first use. Iterate over its chunks, or have them pushed with `start`.

    `close` works from any thread, and dropping the handle closes it.
    """

    def __init__(
        self, loop: StepLoop, request: Request, extend: Callable[[Request, str, bool], Request], model: object
    ) -> None:
        self.request = request
        self._loop, self._extend = loop, extend
        self._model = model  # The step loop ends when its model is collected.
        self._stream: Stream | None = None
        self._queue: _QueueReceiver | None = None
        self._closed = False
        self._lock = threading.Lock()  # For `request`. Closing does not take it.
        self.codes: Any = None  # If the request keeps them: [frames, groups], after the last chunk is read.

    @property
    def seed(self) -> int:
        return self.request.seed

    def start(self, receiver: Receiver, is_followed: bool = False, seed: int | None = None) -> None:
        """Send the chunks to `receiver`. Calling it again cancels the earlier attempt, and starts over."""
        with self._lock:
            self._cancel_stream()
            if seed is not None:
                self.request = replace(self.request, seed=seed)
            self._stream = stream = Stream(self.request, receiver, is_followed)
        if self._closed:
            self._cancel_stream()
        else:
            self._loop.submit(stream)

    def prefetch(self, chunks: int = _QUEUED_CHUNKS, has_listener: bool = True) -> _QueueReceiver:
        """Start now, for iteration. Generation pauses while so many chunks are unread.

        With no listener there can be no underrun, so no other request's prefill is delayed for this one.
        """
        if self._queue is None:
            self._queue = _QueueReceiver(chunks, has_listener)
            self.start(self._queue)
        return self._queue

    def __iter__(self) -> "Handle":
        return self

    def __next__(self) -> RawChunk:
        queue = self.prefetch()
        stream = self._stream
        if self._closed or stream is None or (item := queue.get()) is None:
            raise StopIteration
        if isinstance(item, Exception):
            self.close()
            raise item
        if item.timing["is_final"]:
            self.codes = stream.codes
            self.close()
        elif queue.was_full():
            self.resume()
        return item

    def extend(self, text: str, is_open: bool) -> None:
        """Give an open request all of its text so far. The tokens must begin with the earlier text's."""
        longer = self._extend(self.request, text, is_open)
        with self._lock:
            self.request = replace(longer, seed=self.request.seed)
            if stream := self._stream:
                stream.request = self.request
        self._loop.wake()

    def resume(self) -> None:
        """Call when a receiver that was full has room again, or is no longer ahead."""
        self._loop.wake()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._cancel_stream()
            if self._queue is not None:
                self._queue.put(None)
            self._loop.wake()
            self._model = None

    __del__ = close

    def _cancel_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.cancelled = True
