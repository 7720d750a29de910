"""Many separate texts at once, each to its own `Result`."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np

from fast_tts.errors import FastTTSError
from fast_tts.output.recording import StartRunner, generate_one
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.stats import Stats
from fast_tts.pipeline.tasks import Task, tasks_of
from fast_tts.pipeline.verification import verify
from fast_tts.results import Backend, Chunk, Result, pause_chunk

T = TypeVar("T")


def synthesize_many(
    start_runner: StartRunner,
    backend: Backend,
    texts: Iterable[T],
    make_request: Callable[[T], SynthesisRequest],
    should_verify: bool = False,
) -> Generator[tuple[Result, list[Chunk]] | FastTTSError, None, None]:
    """For each text in order: its result, without `audio`, and its chunks. Or else its error."""

    def tasks() -> Iterator[Task]:
        for text in texts:
            try:
                yield from list(tasks_of(make_request(text)))
            except FastTTSError as error:
                yield Task(None, None, error=error)  # type: ignore[arg-type]

    def result_of_text(first: Task, stats: Stats) -> tuple[Result, list[Chunk]] | FastTTSError:
        chunks, doubtful, error = list[Chunk](), [], None
        for task in chain([first], results):
            error = error or task.error
            chunks += [pause_chunk(task.pause_sec)] if task.pause_sec else []
            if task.segment is None:
                break
            if should_verify and not error and verify(task, partial(generate_one, start_runner)):
                doubtful.append((sum(chunk.duration for chunk in chunks), task.segment.text))
            chunks += task.chunks
        if isinstance(error, FastTTSError):
            return error
        if error:
            raise error
        for chunk in chunks:
            stats.count(chunk)
        return replace(stats.result(runner.first_audio_at), doubtful=tuple(doubtful)), chunks

    runner, stats = start_runner(tasks(), None), Stats(backend, has_listener=False)
    with closing(runner.results()) as results:
        for first in results:
            yield result_of_text(first, stats)
            runner.first_audio_at, stats = None, Stats(backend, has_listener=False)


def results_with_audio(
    results: Generator[tuple[Result, list[Chunk]] | FastTTSError, None, None], return_exceptions: bool
) -> Generator[Result | FastTTSError, None, None]:
    with closing(results):
        for result in results:
            if not isinstance(result, FastTTSError):
                yield replace(result[0], audio=np.concatenate([chunk.audio for chunk in result[1]]))
            elif return_exceptions:
                yield result
            else:
                raise result
