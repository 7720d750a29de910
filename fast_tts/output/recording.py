"""Makes a whole text into files, a finished segment at a time, with resuming and verification."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace

from fast_tts.audio import SAMPLE_RATE
from fast_tts.errors import GenerationError
from fast_tts.output.files import OutputFiles
from fast_tts.output.options import FileOptions
from fast_tts.output.resume_plan import ResumePlan
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.stats import Stats
from fast_tts.pipeline.tasks import Task, TaskRunner, tasks_of
from fast_tts.pipeline.verification import verify
from fast_tts.results import Backend, Chunk, Result, pause_chunk
from fast_tts.text.stream import TextStream

StartRunner = Callable[[Iterable[Task], TextStream | None], TaskRunner]


class Recording:
    """One run. `plan` is None if it keeps no resume file."""

    def __init__(
        self, start_runner: StartRunner, files: OutputFiles, plan: ResumePlan | None, options: FileOptions
    ) -> None:
        self._start_runner, self._files, self._plan, self._options = start_runner, files, plan, options
        self._samples = self._reused = 0
        self._doubtful: list[tuple[float, str]] = []

    def run(
        self, request: SynthesisRequest, backend: Backend, on_chunk: Callable[[Chunk], None] | None
    ) -> Result:
        plan = self._plan
        stream = None if request.pieces is None else TextStream(request.segmenter, request.stall_sec, None)
        runner = self._start_runner(plan.tasks if plan else tasks_of(request, stream=stream), stream)
        stats = Stats(backend, has_listener=False)
        if plan:
            plan.start()
        try:
            with closing(runner.results()) as tasks:
                for task in tasks:
                    for chunk in self._finish(task):
                        stats.count(chunk)
                        self._files.write(chunk)
                        if on_chunk:
                            on_chunk(chunk)
        except (KeyboardInterrupt, GenerationError):
            for chunk in runner.unfinished():
                self._files.write(chunk)
                if plan:
                    plan.file.is_needed = True
            raise
        if plan:
            self._files.close()
            plan.finish(self._options.keep_resume)
        return replace(
            stats.result(runner.first_audio_at), reused_segments=self._reused, doubtful=tuple(self._doubtful)
        )

    def _finish(self, task: Task) -> list[Chunk]:
        """The task's pause and audio, after it has been verified and stored."""
        if task.error:
            raise task.error
        pause = [pause_chunk(task.pause_sec)] if task.pause_sec else []
        if task.segment is None:
            return pause
        start = self._samples + sum(len(chunk.audio) for chunk in pause)
        is_doubtful = self._plan.load(task) if self._plan else None
        if self._options.verify and is_doubtful is None:
            is_doubtful = verify(task, lambda again: generate_one(self._start_runner, again))
        if self._options.verify and is_doubtful:
            self._doubtful.append((start / SAMPLE_RATE, task.segment.text))
        if self._plan:
            self._plan.store(task, task.segment, start, is_doubtful)
        self._reused += task.chunks[0].timing.get("resumed", False)
        self._samples = start + sum(len(chunk.audio) for chunk in task.chunks)
        return pause + task.chunks


def generate_one(start_runner: StartRunner, task: Task) -> Task:
    with closing(start_runner([replace(task, is_needed=True)], None).results()) as results:
        return next(results)
