"""Starts checked requests on a loaded model, and sends their chunks to the speakers or to files."""

import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from fast_tts.audio import Samples
from fast_tts.checkpoint import first_of_kind
from fast_tts.errors import FastTTSError, GenerationError, InputError
from fast_tts.options import check_number
from fast_tts.output.files import OutputFiles
from fast_tts.output.many_texts import synthesize_many
from fast_tts.output.options import FileOptions
from fast_tts.output.playback import Playback
from fast_tts.output.recording import Recording
from fast_tts.output.resume_plan import ResumePlan
from fast_tts.pipeline.producer import Producer
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.stats import Stats
from fast_tts.pipeline.tasks import Task, TaskRunner
from fast_tts.pipeline.word_by_word import WordByWordProducer
from fast_tts.results import Backend, Chunk, Result
from fast_tts.text.stream import TextStream

if TYPE_CHECKING:  # It imports torch.
    from fast_tts._patch.session import Session

OnChunk = Callable[[Chunk], None]
Running = TypeVar("Running", Producer, TaskRunner, Playback)
T = TypeVar("T")


class Dispatcher:
    """It knows all that is running, so that `close` can cancel it. Threads may share it."""

    def __init__(self, sessions: Sequence["Session"], backend: Backend, device_id: int | str | None) -> None:
        self._sessions: Sequence[Session] | None = sessions
        self._backend, self._device_id = backend, device_id
        self._running: weakref.WeakSet[Producer | TaskRunner | Playback] = weakref.WeakSet()
        self._lock = threading.RLock()  # A signal handler may call `close`.

    @property
    def sessions(self) -> Sequence["Session"]:
        """One for each checkpoint, with the main one first."""
        if (sessions := self._sessions) is None:
            raise InputError("this FastTTS is closed")
        return sessions

    def session_of_kind(self, kind: str) -> "Session":
        info = first_of_kind([session.info for session in self.sessions], kind)
        return next(session for session in self.sessions if session.info is info)

    def producer(self, request: SynthesisRequest) -> Producer:
        return self._track((WordByWordProducer if request.word_by_word else Producer)(self.sessions, request))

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
        recording = Recording(self._runner, OutputFiles(None, None, {}), None, FileOptions())
        result = recording.run(request, self._backend, lambda chunk: pieces.append(chunk.audio))
        return replace(result, audio=np.concatenate(pieces))

    def synthesize_many(
        self, texts: Iterable[T], make_request: Callable[[T], SynthesisRequest], verify: bool = False
    ) -> Generator[tuple[Result, list[Chunk]] | FastTTSError, None, None]:
        return synthesize_many(self._runner, self._backend, texts, make_request, verify)

    def save(
        self,
        request: SynthesisRequest,
        files: OutputFiles,
        plan: ResumePlan | None,
        options: FileOptions,
        on_chunk: OnChunk | None,
    ) -> Result:
        if files.has_path or options.verify:
            return Recording(self._runner, files, plan, options).run(request, self._backend, on_chunk)
        # An open file may be a pipe to a listener, who should get each chunk at once.
        stats = Stats(self._backend, has_listener=True)
        stats.drain(self.producer(request).chunks(), _each(files.write, on_chunk))
        return stats.result()

    def close(self) -> None:
        with self._lock:
            self._sessions, running = None, list(self._running)
        # Playbacks first, so that they end as cancelled, and not with their producer's error.
        for each in sorted(running, key=lambda each: not isinstance(each, Playback)):
            each.cancel()

    def _runner(self, tasks: Iterable[Task], stream: TextStream | None) -> TaskRunner:
        return self._track(TaskRunner(self.sessions, tasks, stream))

    def _track(self, running: Running) -> Running:
        with self._lock:
            if self._sessions is None:  # It was closed a moment ago.
                running.cancel()
            self._running.add(running)
        return running


def _each(*receivers: OnChunk | None) -> OnChunk:
    def deliver(chunk: Chunk) -> None:
        for receiver in filter(None, receivers):
            receiver(chunk)

    return deliver
