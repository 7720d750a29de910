"""Collects a runner's output, and counts it into a `Result`."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from fast_tts.alignment.words import SegmentWords
from fast_tts.audio import SAMPLE_RATE
from fast_tts.errors import FastTTSError
from fast_tts.pipeline.dispatcher import Dispatcher
from fast_tts.pipeline.joins import Joiner
from fast_tts.pipeline.levels import SegmentLevels, with_gain
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.runner import SegmentRunner
from fast_tts.pipeline.tasks import Task, tasks_of
from fast_tts.results import Backend, Chunk, FinishReason, Result, pause_chunk

OnChunk = Callable[[Chunk], None]
Collected = tuple[Result, list[Chunk]] | FastTTSError


class Tally:
    """Counts the chunks of one text."""

    def __init__(self, backend: Backend | None) -> None:
        self.samples = self._made_samples = self._reused = 0
        self._backend, self._started = backend, time.perf_counter()
        self._finish_reasons: list[FinishReason] = []
        self._guards: list[tuple[int, str]] = []
        self._doubtful: list[tuple[float, str]] = []
        self._timers: list[SegmentWords] = []

    def count(self, chunk: Chunk) -> None:
        if chunk.timer and chunk.index == 0:
            chunk.timer.start_sec = self.samples / SAMPLE_RATE
            self._timers.append(chunk.timer)
        self.samples += len(chunk.audio)
        self._made_samples += 0 if chunk.is_pause or chunk.is_reused else len(chunk.audio)
        if chunk.finish_reason:
            self._guards += ((len(self._finish_reasons), guard) for guard in chunk.guards)
            self._finish_reasons.append(chunk.finish_reason)
            self._reused += chunk.is_reused

    def count_reused(self, segments: int, seconds: float) -> None:
        """Count a whole file that was there already."""
        self.samples += round(seconds * SAMPLE_RATE)
        self._finish_reasons += ["stop"] * segments
        self._reused += segments

    def take(self, task: Task) -> list[Chunk]:
        """Count a finished task, and return its chunks. The task no longer holds them."""
        if task.is_doubtful and task.segment:
            self._doubtful.append((self.samples / SAMPLE_RATE, task.segment.text))
        chunks, task.chunks = [pause_chunk(task.pause_sec)] if task.pause_sec else task.chunks, []
        for chunk in chunks:
            self.count(chunk)
        return chunks

    def listen(self, runner: SegmentRunner, on_chunk: OnChunk) -> None:
        with closing(runner.chunks()) as chunks:
            for chunk in chunks:
                self.count(chunk)
                on_chunk(chunk)

    def result(self, runner: SegmentRunner | None) -> Result:
        now = time.perf_counter()
        work_sec = (
            runner.work_sec if runner and runner.by_chunk else now - self._started
        )  # A listener makes it wait.
        return Result(
            audio=None,
            sample_rate=SAMPLE_RATE,
            duration=self.samples / SAMPLE_RATE,
            time_to_first_audio=max(0, ((runner and runner.first_audio_at) or now) - self._started),
            speed=self._made_samples / SAMPLE_RATE / max(work_sec, 1e-9),
            underruns=0,
            backend=self._backend,
            finish_reasons=tuple(self._finish_reasons),
            guards=tuple(self._guards),
            reused_segments=self._reused,
            doubtful=tuple(self._doubtful),
            timers=tuple(self._timers),
        )


def collect(
    dispatcher: Dispatcher,
    source: SynthesisRequest | Iterable[Task],
    check: Callable[[Task], None] | None = None,
) -> Generator[Collected, None, None]:
    """Yield each text's result and chunks, or else its error. `check` sees each task before it is counted."""
    runner = dispatcher.side_by_side(source)
    with closing(runner.tasks()) as tasks:
        yield from gather(tasks, dispatcher.backend, runner, check)


def gather(
    tasks: Iterable[Task],
    backend: Backend | None,
    runner: SegmentRunner | None = None,
    check: Callable[[Task], None] | None = None,
) -> Iterator[Collected]:
    """Join finished tasks into their texts."""
    tally, chunks, has_failed = Tally(backend), list[Chunk](), False
    joiner, levels = Joiner(), SegmentLevels()
    for task in tasks:
        if task.error and not has_failed:
            if not isinstance(task.error, FastTTSError):
                raise task.error
            has_failed = True
            yield task.error
        if not has_failed:
            if check:
                check(task)
            if join := joiner.before(task):
                tally.count(join)
                chunks.append(join)
            task.chunks = with_gain(task.chunks, levels.gain_db(task))
            chunks += tally.take(task)
        if task.is_last:
            if not has_failed:
                yield tally.result(runner), chunks
            tally, chunks, has_failed = Tally(backend), [], False
            if runner:
                runner.first_audio_at = None


def tasks_or_error(make_request: Callable[[], SynthesisRequest]) -> Iterator[Task]:
    """Yield one text's tasks, in a batch that goes on after a bad text."""
    try:
        yield from list(tasks_of(make_request()))
    except FastTTSError as error:
        yield Task(error=error, is_last=True)


def with_audio(collected: Collected) -> Result:
    if isinstance(collected, FastTTSError):
        raise collected
    result, chunks = collected
    return replace(result, audio=np.concatenate([chunk.audio for chunk in chunks]))
