"""Starts checked requests on a loaded model, and sends their chunks to the speakers or to files."""

import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from fast_tts.audio import Samples
from fast_tts.errors import GenerationError, InputError
from fast_tts.options import check_number
from fast_tts.output.files import OutputFiles
from fast_tts.output.playback import Playback
from fast_tts.output.resume import ResumeFile
from fast_tts.pipeline.batch import BatchProducer
from fast_tts.pipeline.producer import Producer
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.stats import Stats
from fast_tts.pipeline.word_by_word import WordByWordProducer
from fast_tts.results import Backend, Chunk, Result

if TYPE_CHECKING:  # It imports torch.
    from fast_tts._patch.session import Session

OnChunk = Callable[[Chunk], None]
Running = TypeVar("Running", Producer, Playback)


class Dispatcher:
    """It knows all that is running, so that `close` can cancel it. Threads may share it."""

    def __init__(self, session: "Session", backend: Backend, device_id: int | str | None) -> None:
        self._session: Session | None = session
        self._backend, self._device_id = backend, device_id
        self._running: weakref.WeakSet[Producer | Playback] = weakref.WeakSet()
        self._lock = threading.RLock()  # A signal handler may call `close`.

    @property
    def session(self) -> "Session":
        if (session := self._session) is None:
            raise InputError("this FastTTS is closed")
        return session

    def producer(self, request: SynthesisRequest, batch: bool = False, first_index: int = 0) -> Producer:
        kind = BatchProducer if batch else WordByWordProducer if request.word_by_word else Producer
        return self._track(kind(self.session, request, first_index))

    def playback(self, request: SynthesisRequest, min_start_sec: float) -> Playback:
        check_number("min_start_sec", min_start_sec, float, 0)
        producer = self.producer(request)
        return self._track(Playback(producer, self._device_id, self._backend, min_start_sec, request.speed))

    def play(
        self, request: SynthesisRequest, min_start_sec: float, files: OutputFiles, on_chunk: OnChunk | None
    ) -> Result:
        result = self.playback(request, min_start_sec)._play(_each(files.write, on_chunk), files.has_audio)
        if result.cancelled:
            raise GenerationError("FastTTS was closed while it was speaking")
        return result

    def synthesize(self, request: SynthesisRequest) -> Result:
        pieces: list[Samples] = []
        stats = Stats(self._backend, self.producer(request, batch=True))
        stats.drain(lambda chunk: pieces.append(chunk.audio))
        return replace(stats.result(), audio=np.concatenate(pieces))

    def save(
        self,
        request: SynthesisRequest,
        files: OutputFiles,
        resume: ResumeFile | None,
        on_chunk: OnChunk | None,
    ) -> Result:
        # An open file may be a pipe to a listener, so only a path gets several segments at a time.
        producer = self.producer(request, files.has_path, resume.segments if resume else 0)
        stats = Stats(self._backend, producer)
        for chunk in resume.replay() if resume else ():
            _each(stats.count, files.write, on_chunk)(chunk)
        try:
            stats.drain(_each(resume.write if resume else None, files.write, on_chunk))
        except (KeyboardInterrupt, GenerationError):
            for chunk in producer.unfinished() if isinstance(producer, BatchProducer) else ():
                files.write(chunk)
                if resume:
                    resume.is_needed = True
            raise
        if resume:
            files.close()
            resume.close(finished=True)
        return stats.result()

    def close(self) -> None:
        with self._lock:
            self._session, running = None, list(self._running)
        # Playbacks first, so that they end as cancelled, and not with their producer's error.
        for each in sorted(running, key=lambda each: isinstance(each, Producer)):
            each.cancel()

    def _track(self, running: Running) -> Running:
        with self._lock:
            if self._session is None:  # It was closed a moment ago.
                running.cancel()
            self._running.add(running)
        return running


def _each(*receivers: OnChunk | None) -> OnChunk:
    def deliver(chunk: Chunk) -> None:
        for receiver in filter(None, receivers):
            receiver(chunk)

    return deliver
