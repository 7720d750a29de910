"""The producer thread: speaks a script's segments, as they become ready, into a bounded queue."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from queue import Empty, Full, Queue
from typing import Any, NamedTuple

from fast_tts._threads import Worker, in_background
from fast_tts.checkpoint import CheckpointInfo
from fast_tts.errors import GenerationError
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.segment import SegmentGenerator
from fast_tts.results import Chunk, pause_chunk
from fast_tts.text.checks import check_speakable
from fast_tts.text.normalize import Pause
from fast_tts.text.segments import Segment
from fast_tts.text.stream import TextStream
from fast_tts.voices.voice import Voice

logger = logging.getLogger(__name__)

_QUEUED_CHUNKS = 16
_POLL_SECONDS = 0.05  # On Windows, Ctrl-C does not interrupt a wait.
_LEAST_IN_HAND_SEC = 1.0


class _Started(NamedTuple):
    recital: SegmentGenerator
    chunks: Future[list[Chunk]]


class Producer:
    """With no `width`, a listener is waiting: chunks go out as they are made.

    With one, that many segments run side by side, and each goes out whole.
    """

    def __init__(
        self,
        model: Any,
        info: CheckpointInfo,
        request: SynthesisRequest,
        width: int = 0,
        first_index: int = 0,
    ) -> None:
        self.first_audio_at: float | None = None
        self.error: Exception | None = None
        self.has_listener = not width
        self._model, self._info, self._request = model, info, request
        self._width, self._index = width, first_index
        self._feed = TextStream(request.pieces, request.segmenter, None if width else request.stall_sec)
        self._queue: Queue[Chunk | _Started | Exception | None] = Queue(2 * width or _QUEUED_CHUNKS)
        self._recitals: weakref.WeakSet[SegmentGenerator] = weakref.WeakSet()
        self._places = threading.Semaphore(width)
        self._opening_pause = 0.0
        self._lock = threading.RLock()
        self._awaited: SegmentGenerator | None = None
        self._speaker: Any = None
        self._cancelled = False
        self._playing_until = 0.0  # If the listener plays each chunk as soon as it can.

    def chunks(self) -> Generator[Chunk, None, None]:
        """Starts the thread on first use, and cancels it when closed or dropped."""
        Worker("producer", self._run, self.cancel).start()
        try:
            while not self._cancelled:
                try:
                    item = self._queue.get(timeout=_POLL_SECONDS)
                except Empty:
                    continue
                if item is None:
                    return
                if isinstance(item, Exception):
                    self.error = item
                    raise item
                yield from [item] if isinstance(item, Chunk) else self._await(item)
            raise GenerationError("FastTTS was closed while it was speaking")
        finally:
            self.cancel()

    def unfinished(self) -> list[Chunk]:
        """What there is of the segment that was awaited when the work was broken off."""
        return list(self._awaited.held) if self._awaited else []

    def cancel(self) -> None:
        self._cancelled = True
        self._feed.cancel()
        with self._lock:
            recitals = list(self._recitals)
        for recital in recitals:
            recital.cancel()

    def _await(self, started: _Started) -> Iterator[Chunk]:
        self._awaited = started.recital
        while not wait([started.chunks], _POLL_SECONDS).done:
            pass
        if not self._cancelled:
            chunks = started.chunks.result()
            self._awaited, self.first_audio_at = None, self.first_audio_at or started.recital.first_audio_at
            yield from chunks

    def _run(self) -> None:
        from fast_tts._patch.calls import Speaker  # Late, because it loads torch.

        try:
            self._speaker = Speaker(self._model, self._info, self._request, lambda: self._cancelled)
            while not self._cancelled and self._speak_next():
                pass
            if self._index == 0 and not self._cancelled:
                check_speakable("")
        except Exception as error:
            self._put(error)
        else:
            self._put(None)
        finally:
            self._model = self._speaker = None  # A generator that is kept must not keep the model.

    def _speak_next(self) -> bool:
        """False at the end of the text."""
        growing: list[tuple[SegmentGenerator, Future[None]]] = []

        def grow(text: str) -> bool:
            if not growing:
                recital = self._recital(Segment(text), is_open=True)
                growing.append(
                    (recital, in_background("segment", partial(self._deliver, recital), self.cancel))
                )
            recital, delivered = growing[0]
            recital.extend(Segment(text), is_open=True)
            return not delivered.done()

        on_prefix: Callable[[str], bool] | None = (
            grow if self._request.word_by_word and not self._width else None
        )
        item = self._feed.next(self._is_hungry, on_prefix)
        if growing:
            recital, delivered = growing[0]
            if isinstance(item, Segment):
                recital.extend(item, is_open=False)
            else:  # The utterance ended before its text did; the rest begins a new one.
                self._feed.commit_prefix()
            delivered.result()
        elif isinstance(item, Pause) and not self._index:  # Held, in case there is nothing to say after it.
            self._opening_pause += item.seconds
        elif isinstance(item, Pause):
            self._put(pause_chunk(item.seconds))
        elif item and self._width:
            self._start_whole(self._recital(item))
        elif item:
            self._deliver(self._recital(item))
        return bool(item is not None or growing)

    def _recital(self, segment: Segment, is_open: bool = False) -> SegmentGenerator:
        if self._opening_pause and not self._index:
            self._put(pause_chunk(self._opening_pause))
        voice = self._request.voice
        if self._index == 1 and isinstance(voice, Voice) and not voice.clip:
            logger.warning(
                "a designed voice changes from segment to segment; to keep it, freeze it into a clone: "
                "design_voice(..., freeze=True), or fast-tts voices add NAME --design ..."
            )
        playing_until = self._playing_until if self.has_listener else None
        recital = SegmentGenerator(self._speaker, self._request, self._index, segment, is_open, playing_until)
        self._index += 1
        with self._lock:
            self._recitals.add(recital)
        if self._cancelled:
            recital.cancel()
        return recital

    def _start_whole(self, recital: SegmentGenerator) -> None:
        self._places.acquire()  # Cancelling ends those that hold one.
        chunks: Future[list[Chunk]] = in_background(
            "segment", partial(list, recital.chunks(whole=True)), self.cancel
        )
        chunks.add_done_callback(lambda _: self._places.release())
        self._put(_Started(recital, chunks))

    def _deliver(self, recital: SegmentGenerator) -> None:
        for chunk in recital.chunks():
            self._put(chunk)

    def _is_hungry(self) -> bool:
        return self._playing_until - time.monotonic() < _LEAST_IN_HAND_SEC

    def _put(self, item: Chunk | _Started | Exception | None) -> None:
        if isinstance(item, Chunk):
            self._playing_until = max(self._playing_until, time.monotonic()) + item.duration
        while not self._cancelled:
            with suppress(Full):
                self._queue.put(item, timeout=_POLL_SECONDS)
                return
