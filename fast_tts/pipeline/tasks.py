"""Generates a list of segments side by side. Each may belong to another request, and may fail alone."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fast_tts._threads import Worker
from fast_tts._threads.channel import Channel, Signal
from fast_tts.audio.clock import PlaybackClock
from fast_tts.errors import FastTTSError, GenerationError
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.segment import SegmentGenerator
from fast_tts.pipeline.starter import SegmentStarter
from fast_tts.results import Chunk
from fast_tts.text.checks import check_speakable
from fast_tts.text.segments import Segment
from fast_tts.text.stream import TextStream
from fast_tts.text.tags import Pause

if TYPE_CHECKING:  # It imports torch.
    from fast_tts._patch.session import Session


_MOST_QUEUED = 10_000  # Tasks, of which most need no work.


@dataclass(eq=False)
class Task:
    """One segment of a text. With no `segment`, it is only the pause at the text's end."""

    request: SynthesisRequest
    segment: Segment | None
    index: int = 0
    pause_sec: float = 0.0  # Before it.
    attempt: int = 0  # Each one has another seed.
    stored: int | None = None  # Its row in a resume file.
    is_needed: bool = True  # False if that row's audio is used.
    chunks: list[Chunk] = field(default_factory=list)
    error: Exception | None = None


def tasks_of(
    request: SynthesisRequest, first_index: int = 0, stream: TextStream | None = None
) -> Iterator[Task]:
    """`stream` is for a text that comes in pieces. The last task has no segment."""
    index, pause_sec = first_index, 0.0
    if stream and isinstance(request.pieces, Iterable):
        stream.read_in_background(request.pieces)
    for item in iter(stream.next if stream else request.segmenter.take, None):
        if isinstance(item, Pause):
            pause_sec += item.seconds
        else:
            yield Task(request, item, index, pause_sec)
            index, pause_sec = index + 1, 0.0
    if stream and stream.error:
        raise stream.error
    if index == 0:
        check_speakable("")
    yield Task(request, None, index, pause_sec)


class TaskRunner:
    """Keeps every slot busy, on a thread of its own, and gives the tasks back in order."""

    def __init__(
        self, sessions: Sequence["Session"], tasks: Iterable[Task], stream: TextStream | None = None
    ) -> None:
        self.first_audio_at: float | None = None
        self._starter: SegmentStarter | None = SegmentStarter(sessions, lambda: self._cancelled)
        self._tasks, self._stream, self._width = tasks, stream, sessions[0].slots
        self._queue: Channel[tuple[Task, SegmentGenerator | None] | Exception | None] = Channel(0)
        self._changed = Signal()
        self._running: set[SegmentGenerator] = set()
        self._unread: set[SegmentGenerator] = set()
        self._awaited: SegmentGenerator | None = None
        self._cancelled = False

    def results(self) -> Generator[Task, None, None]:
        """Starts on first use, and cancels when closed. A task that failed has its `error` set."""
        try:
            Worker("producer", self._run, self.cancel).start()
            while (item := self._queue.get()) is not None and not self._cancelled:
                if isinstance(item, Exception):
                    raise item
                task, generator = item
                if generator:
                    self._collect(task, generator)
                self._changed.notify()
                if not self._cancelled:
                    yield task
                task.chunks = []
            if self._cancelled:
                raise GenerationError("FastTTS was closed while it was speaking")
        finally:
            self.cancel()

    def unfinished(self) -> list[Chunk]:
        """What there is of the segment that was awaited when the work was interrupted."""
        return list(self._awaited.chunks) if self._awaited else []

    def cancel(self) -> None:
        """From any thread."""
        self._cancelled, self._starter = True, None
        self._queue.put(None)
        self._changed.notify()
        if self._stream:
            self._stream.cancel()
        for generator in self._running.copy():
            generator.cancel()

    def _collect(self, task: Task, generator: SegmentGenerator) -> None:
        self._awaited = generator
        self._changed.wait_for(lambda: generator.is_done or self._cancelled)
        self._awaited = generator if generator.error else None
        self._unread.discard(generator)
        task.chunks, task.error = generator.chunks, generator.error
        self.first_audio_at = self.first_audio_at or generator.first_audio_at

    def _has_room(self) -> bool:
        # A long segment at the head must not leave the other slots idle, so finished ones may wait.
        is_free = len(self._running) < self._width and len(self._unread) < 3 * self._width
        return self._cancelled or (is_free and len(self._queue) < _MOST_QUEUED)

    def _run(self) -> None:
        try:
            for task in self._tasks:
                self._changed.wait_for(self._has_room)
                if (starter := self._starter) is None:
                    return
                self._queue.put((task, self._start(task, starter)))
            self._queue.put(None)
        except Exception as error:
            self._queue.put(error)

    def _start(self, task: Task, starter: SegmentStarter) -> SegmentGenerator | None:
        if task.segment is None or not task.is_needed:
            return None
        try:
            handle = starter.open(task.request, task.segment, task.index, attempt=task.attempt)
        except FastTTSError as error:
            task.error = error
            return None
        generator = SegmentGenerator(handle, task.request, task.index, task.segment, None, PlaybackClock())
        self._running.add(generator)
        self._unread.add(generator)
        generator.start(self._on_done)
        if self._cancelled:
            generator.cancel()
        return generator

    def _on_done(self, generator: SegmentGenerator) -> None:
        self._running.discard(generator)
        self._changed.notify()
