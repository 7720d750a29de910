"""Generates segments side by side, and delivers them in order: a chunk or a whole segment at a time.

Chunks go from the step loop straight into a bounded queue. The runner's own thread only handles text.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

from fast_tts._threads import Worker
from fast_tts._threads.channel import Channel, Signal
from fast_tts.audio import PlaybackClock
from fast_tts.backend import Handle, Session
from fast_tts.errors import FastTTSError, GenerationError
from fast_tts.pipeline.joins import Joiner
from fast_tts.pipeline.levels import StreamLevels
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.segment import SegmentGenerator, spoken_form
from fast_tts.pipeline.tasks import Task, growing_tasks, live_tasks, tasks_of
from fast_tts.results import Chunk, pause_chunk
from fast_tts.text.languages import AUTO
from fast_tts.text.parsed import ParsedText
from fast_tts.text.segments import Segment
from fast_tts.text.stream import TextStream
from fast_tts.voices.choice import can_speak

_QUEUED_CHUNKS = 16
_QUEUED_TASKS = 10_000  # Most of them need no work.
_SECONDS_TO_JUDGE = 0.5  # Of audio, before the speed is known.
_ATTEMPT_SEED_STEP = 1 << 36  # Far from the seeds of other segments, and of their retries.


class SegmentRunner:
    """Runs one request, or tasks from any number of them. `cancel` works from any thread.

    With `by_chunk` there is a listener, who reads `chunks`. One segment runs at a time, until the device
    proves slower than real time. Otherwise `width` segments run from the start, and are read from `tasks`.
    """

    def __init__(
        self,
        sessions: Sequence[Session],
        source: SynthesisRequest | Iterable[Task],
        width: int,
        by_chunk: bool,
        is_local: bool,
    ) -> None:
        self.by_chunk, self.clock, self._is_local = by_chunk, PlaybackClock(), is_local
        self.has_player = False  # It knows best how long its listener has waited, and shortens the joins.
        self.error: Exception | None = None
        self.first_audio_at: float | None = None
        self.work_sec = self._audio_sec = self._decode_sec = self._sent_sec = 0.0
        self._sessions: Sequence[Session] | None = sessions  # None once there is nothing more to start.
        self._width, self._most_width = 1 if by_chunk else width, width
        self._prompts: dict[object, tuple[Session, Any]] = {}
        self._queue: Channel[Chunk | Task | Exception | None] = Channel(
            _QUEUED_CHUNKS if by_chunk else _QUEUED_TASKS
        )
        self.is_full: Callable[[], bool] = self._queue.is_full if by_chunk else bool  # Asked at every step.
        self._lock = threading.RLock()  # For `_order`, and for the chunks of its tasks.
        self._order: deque[Task | Exception | None] = deque()  # What has not reached the queue yet.
        self._running: dict[Task, SegmentGenerator] = {}
        self._unread: dict[Task, None] = {}  # Those that were started, in order.
        self._latest, self._changed, self._cancelled = Task(), Signal(), False
        self._request = source if isinstance(source, SynthesisRequest) else None
        self._text: TextStream | None = None
        self._joiner = Joiner()
        self._levels = StreamLevels() if self._request and "levels" in self._request.guards else None
        self._tasks = self._tasks_of(source) if isinstance(source, SynthesisRequest) else iter(source)

    def chunks(self) -> Generator[Chunk, None, None]:
        """Start on first use, and cancel when closed or dropped."""
        return self._read()

    def tasks(self) -> Generator[Task, None, None]:
        """As `chunks`, for whole segments. A task that failed has its `error` set."""
        return self._read()

    async def async_chunks(self) -> AsyncGenerator[Chunk, None]:
        """As `chunks`. An async source of text is read by a task on the caller's event loop."""
        pieces, reading = self._request and self._request.text, None
        if self._text and isinstance(pieces, AsyncIterable):
            reading = asyncio.create_task(self._text.read_async(pieces))
        try:
            self._begin(reads_text=reading is None)
            while (chunk := self._take(await self._queue.get_async())) is not None:
                yield chunk
        finally:
            self.cancel()
            if reading:
                reading.cancel()

    def unread(self) -> list[Task]:
        """Return the tasks that were started but not read to the end, such as after an interruption."""
        return list(self._unread.copy())

    def cancel(self) -> None:
        # It takes no lock, because the garbage collector may call it on any thread, at any moment.
        self._cancelled, self._sessions, self._prompts = True, None, {}
        self._queue.put(None)
        self._changed.notify()
        if self._text:
            self._text.cancel()
        running, self._running = self._running, {}
        for generator in running.copy().values():
            generator.handle.close()

    # The generators call these three, on the step loop's thread.

    def add_chunk(self, task: Task, chunk: Chunk) -> None:
        self.first_audio_at = self.first_audio_at or time.perf_counter()
        self._audio_sec += chunk.duration
        # Segments that run side by side each report the time of their whole batch.
        self.work_sec += (chunk.prefill_ms + chunk.decode_ms / max(1, len(self._running))) / 1000
        with self._lock:
            task.chunks.append(chunk)
            self._deliver()
        if self._width < self._most_width:
            self._widen_if_slow(task, chunk)

    def withdraw(self, task: Task) -> bool:
        """Drop a task's chunks, so that it can start again. Return False if some have been heard."""
        with self._lock:
            if not task.was_heard:
                task.chunks = []
            return not task.was_heard

    def finish(self, task: Task) -> None:
        with self._lock:
            task.is_done = True
            self._running.pop(task, None)
            self._deliver()
        self._changed.notify()
        if self._text and task.is_open:
            self._text.wake()

    def _tasks_of(self, request: SynthesisRequest) -> Iterator[Task]:
        if isinstance(request.text, ParsedText):
            return tasks_of(request)
        segmenter, options = request.segmenter(request.rules, request.text_voices.has), request.options
        self._text = TextStream(segmenter, options["stall_sec"] or 0, self.clock if self.by_chunk else None)
        if self.by_chunk and options["word_by_word"]:
            self._most_width = 1
            return growing_tasks(request, segmenter, self._text, self._extend)
        return live_tasks(request, segmenter, self._text)

    def _read(self) -> Generator[Any, None, None]:
        try:
            self._begin()
            while (item := self._take(self._queue.get())) is not None:
                yield item
                if not self.by_chunk:
                    self._unread.pop(item, None)
                    self._changed.notify()
        finally:
            self.cancel()

    def _begin(self, reads_text: bool = True) -> None:
        request = self._request
        if request and self._text and reads_text and isinstance(request.text, Iterable):
            self._text.read_in_background(request.text)  # type: ignore[arg-type]
        # A short text often has one segment. It then starts sooner without a thread, and never needs one.
        if request and request.starts_quickly and self._step() and self._latest.is_last:
            self._step()
        if self._sessions:
            Worker("producer", self._run, self.cancel).start()

    def _take(self, item: Chunk | Task | Exception | None) -> Any:
        if self._cancelled:
            raise GenerationError("FastTTS was closed while it was speaking")
        if isinstance(item, Exception):
            self.error = item
            raise item
        if self.by_chunk and self._queue.was_full():
            self._changed.notify()
            for generator in self._running.copy().values():
                generator.handle.resume()
        return self._levels.level(item) if self._levels and isinstance(item, Chunk) else item

    def _run(self) -> None:
        while True:
            self._changed.wait_for(self._has_room)
            if not self._step():
                return

    def _has_room(self) -> bool:
        if self._cancelled or self._latest.is_open:
            return True
        # A long segment at the head must not leave the other slots idle, so finished ones may wait.
        is_free = len(self._running) < self._width and len(self._unread) < 3 * self._width
        return is_free and not self._queue.is_full() and len(self._order) < _QUEUED_TASKS

    def _step(self) -> bool:
        """Start the next task. Return whether more may follow."""
        item: Task | Exception | None
        try:
            if (item := next(self._tasks, None) if self._sessions else None) is not None:
                self._start(item)
                return True
        except Exception as error:
            item = error
        # A generator that the caller keeps must not keep the model.
        self._sessions, self._prompts, self._tasks = None, {}, iter(())
        with self._lock:
            self._order.append(item)
            self._deliver()
        return False

    def _start(self, task: Task) -> None:
        generator, self._latest = None, task
        if task.segment and task.is_last and task.index == 0:  # One segment is not changed, so not measured.
            self._levels = None
        if task.request and task.segment and task.is_needed:
            try:
                handle = self._open(task, task.request, task.segment)
                generator = SegmentGenerator(self, handle, task, task.request, task.segment)
                self._running[task], self._unread[task] = generator, None
            except FastTTSError as error:
                task.error = error
        with self._lock:
            task.is_done = generator is None
            self._order.append(task)
            self._deliver()
        if generator:
            generator.start()
        if self._cancelled:
            self.cancel()

    def _open(self, task: Task, request: SynthesisRequest, segment: Segment) -> Handle:
        """Open a segment on the checkpoint that has its voice. Each voice is prepared once."""
        (voice, instruct), options = request.voice_of(segment), request.options
        # A server has the language identifier loaded. Here that would take longer than a short text does.
        is_left_to_server = not self._is_local and task.index == 0 and segment.is_last
        is_left_to_server = is_left_to_server and request.identifies and request.language == AUTO
        language = None if is_left_to_server else request.language_for(segment)
        # The whole text goes in the prompt for clones too: fed by token, it is reported to sound rushed.
        prompt = voice, instruct, language, not options["word_by_word"]
        if (prepared := self._prompts.get(key := (prompt, request.sample))) is None:
            if (session := next((s for s in self._sessions or () if can_speak(s.info, voice)), None)) is None:
                raise GenerationError("FastTTS was closed while it was speaking")
            made = session.prompt_options(
                *prompt, lambda: self._cancelled, request.sample, request.learned.samples
            )
            prepared = self._prompts[key] = session, made
        # A seed for each segment, or a repeated sentence would sound exactly the same.
        seed = options["seed"]
        seed = None if seed is None else seed + task.index + task.attempt * _ATTEMPT_SEED_STEP
        text = spoken_form(request, segment, task.is_open)
        return prepared[0].open(text, prepared[1], options, seed=seed, is_open=task.is_open)

    def _extend(self, task: Task) -> None:
        if generator := self._running.get(task):
            generator.extend()

    def _deliver(self) -> None:
        """Move all that is next in order to the queue. The caller holds the lock."""
        while self._order:
            task = self._order[0]
            if isinstance(task, Task) and self.by_chunk:
                self._send_chunks(task)
            if isinstance(task, Task) and not task.is_done:
                return
            self._order.popleft()
            if not (isinstance(task, Task) and self.by_chunk):
                self._queue.put(task)
            else:
                self._unread.pop(task, None)
                if task.error:
                    self._sessions = None
                    self._queue.put(task.error)

    def _send_chunks(self, task: Task) -> None:
        if (generator := self._running.get(task)) and generator.is_ahead:
            generator.is_ahead = False
            if self._width > 1:
                generator.handle.resume()
        # A text that is still arriving has a live listener. A whole one may be on its way to a file.
        is_live = self._text and not self.has_player
        waited_sec = max(0.0, time.monotonic() - self.clock.ends_at) if is_live else 0.0
        join = self._joiner.before(task, waited_sec)
        chunks, task.chunks = [pause_chunk(task.pause_sec)] if task.pause_sec else task.chunks, []
        for chunk in (join, *chunks) if join else chunks:
            task.was_heard = True
            if chunk.timer and chunk.index == 0:
                chunk.timer.start_sec = self._sent_sec
            self._sent_sec += (duration := chunk.duration)
            self.clock.add(duration, time.monotonic())
            self._queue.put(chunk)

    def _widen_if_slow(self, task: Task, chunk: Chunk) -> None:
        """A slow device is bound by reading the weights, and a batch shares that read."""
        self._decode_sec += chunk.decode_ms / 1000
        # A player cannot start sooner than its first segment allows.
        must_wait = self.has_player and task.index == 0 and not chunk.is_final
        if self._decode_sec > self._audio_sec >= _SECONDS_TO_JUDGE and not must_wait:
            self._width = self._most_width
            self._changed.notify()
