"""The hand-off between the step loop and whoever listens.

Only `SimpleQueue`s and flags are shared. They take no lock, so the garbage collector may close
a dropped stream on any thread, at any moment.
"""

from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from fast_tts._patch.runtime.request import Request
from fast_tts.audio import Samples

AudioChunk = tuple[Samples, int, dict[str, Any]]

_QUEUED_CHUNKS = 4
_POLL_SECONDS = 0.1  # On Windows, Ctrl-C does not interrupt a wait.


class Stream:
    """The step loop's end."""

    def __init__(self, request: Request) -> None:
        self.request = request  # While it is open, one with more text may take its place.
        self.first_codes: list[int] | None = None  # Set to a list, it gets those of every chunk that is sent.
        # When a listener who plays at once, at this speed, runs dry. Zero until there is audio.
        self.playing_until, self.speed = 0.0, 1.0
        self.is_followed = False  # That listener's next utterance may be asked for as soon as this one ends.
        self.arrived_at = 0.0
        self.cancelled = False
        self.keeps_codes = False
        self.codes: Any = None  # Then [frames, groups] on the CPU, once the utterance has ended.
        self.outbox: SimpleQueue[AudioChunk | Exception | None] = SimpleQueue()

    @property
    def full(self) -> bool:
        return self.outbox.qsize() >= _QUEUED_CHUNKS


class StreamReader:
    """The listener's end: an iterator of `(audio, sample_rate, timing)` that starts on first use.

    `close()` works from any thread, and dropping the iterator closes it.
    """

    def __init__(self, stream: Stream, notify: Callable[[Stream | None], None], owner: object) -> None:
        self._stream = stream
        self._notify = notify
        self._owner = owner  # The step loop ends when its model is collected.
        self._started = False

    def __iter__(self) -> "StreamReader":
        return self

    def __next__(self) -> AudioChunk:
        item = None
        while not self._stream.cancelled and item is None:
            if not self._started:
                self._started = True
                self._notify(self._stream)
            with suppress(Empty):
                item = self._stream.outbox.get(timeout=_POLL_SECONDS)
        if item is None:
            raise StopIteration
        if isinstance(item, Exception):
            self.close()
            raise item
        if item[2]["is_final"]:
            self.close()
        else:
            self._notify(None)  # There is room in the queue again.
        return item

    def extend(self, request: Request) -> None:
        self._stream.request = request
        self._notify(None)

    def close(self) -> None:
        if not self._stream.cancelled:
            self._stream.cancelled = True
            self._stream.outbox.put(None)
            self._notify(None)
            self._owner = None

    __del__ = close
