"""One text to a file, or to a folder of chapters. All is checked before the model loads."""

import logging
import math
import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from fast_tts.audio.files import Destination
from fast_tts.errors import GenerationError, InputError
from fast_tts.jobs import verify
from fast_tts.jobs.plan import ResumePlan
from fast_tts.jobs.store import ResumeFile, resume_path
from fast_tts.options import FilePath, SaveOptions, SpeechOptions, checked, only
from fast_tts.output.files import FileSettings, OutputFiles, input_files
from fast_tts.output.playback import Playback
from fast_tts.pipeline.collecting import OnChunk, Tally
from fast_tts.pipeline.dispatcher import Dispatcher
from fast_tts.pipeline.request import Text
from fast_tts.pipeline.tasks import Task
from fast_tts.results import Chunk, Result
from fast_tts.text.documents import DocumentText

logger = logging.getLogger(__name__)


class Book(ExitStack):
    """Creating it checks the request, and locks the outputs until its `with` block ends."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        text: Text,
        path: Destination | None,
        subtitles: FilePath | None,
        keywords: Mapping[str, Any],
        resume: bool | str = False,
        plays: bool = False,
    ) -> None:
        super().__init__()
        self._dispatcher, self._options = dispatcher, checked(SaveOptions, keywords)
        options = self._options
        self._request = dispatcher.request(text, only(SpeechOptions, options))
        redo = options["redo"] if isinstance(options["redo"], list | tuple) else [options["redo"]]
        redo = [time for time in redo if time is not None]
        can_resume = isinstance(path, str | os.PathLike) and isinstance(text, str) and not plays
        if (resume or redo or options["keep_resume"]) and not can_resume:
            raise InputError("resuming needs a file as the output, the whole text at once, and no playback")
        self._plan: ResumePlan | None = None
        with ExitStack() as stack:
            files = OutputFiles(path, subtitles, input_files(text, options), text, FileSettings.of(options))
            self._files = stack.enter_context(closing(files))
            if can_resume and isinstance(path, str | os.PathLike):
                file, output = resume_path(path), Path(path).expanduser()
                if file.exists() and not (resume or redo or options["keep_resume"]):
                    raise InputError(f"{path} is unfinished; continue with --resume, or delete {file}")
                if not file.exists() and (
                    redo or (resume == "strict" and output.is_file() and output.stat().st_size)
                ):
                    advice = "--redo, and give --keep-resume" if redo else "--resume"
                    raise InputError(
                        f"there is nothing to resume: {path} has no {file.name}; leave out {advice}"
                    )
                if resume or redo or options["keep_resume"] or isinstance(text, DocumentText):
                    store = stack.enter_context(closing(ResumeFile(path)))
                    self._plan = ResumePlan(store, dispatcher.models.choose({}, list)[0], self._request, redo)
            self.push(stack.pop_all())

    def play(self, device_id: int | str | None, min_start_sec: float, on_chunk: OnChunk | None) -> Result:
        playback = Playback(self._dispatcher, self._request, device_id, min_start_sec)
        result = playback._play(lambda chunk: self._write(chunk, on_chunk), self._files.has_audio)
        if result.cancelled:
            raise GenerationError("FastTTS was closed while it was speaking")
        return result

    def save(self, on_chunk: OnChunk | None) -> Result:
        dispatcher, plan = self._dispatcher, self._plan
        if self._options["verify"]:
            verify.prepare()
        elif (
            not self._files.has_path
        ):  # An open file may be a pipe to a listener, who needs each chunk at once.
            runner, tally = dispatcher.for_listener(self._request), Tally(dispatcher.backend)
            tally.listen(runner, lambda chunk: self._write(chunk, on_chunk))
            return tally.result(runner)
        runner, tally = (
            dispatcher.side_by_side(plan.tasks if plan else self._request),
            Tally(dispatcher.backend),
        )
        if plan:
            plan.start()
        try:
            with closing(runner.tasks()) as tasks:
                for task in tasks:
                    if task.error:
                        raise task.error
                    if plan:
                        plan.load(task)
                    if self._options["verify"]:
                        verify.verify(dispatcher, task)
                    if plan and task.segment:
                        plan.store(task, task.segment, tally.samples)
                    for chunk in tally.take(task):
                        self._write(chunk, on_chunk)
        except (KeyboardInterrupt, GenerationError):
            for chunk in (runner.unread() or [Task()])[0].chunks:
                self._files.write(chunk)
            if plan:
                plan.file.is_needed = True
                logger.warning("interrupted; to continue, run the same command with --resume")
            raise
        if plan:
            self._files.close()
            plan.finish(bool(self._options["keep_resume"]))
        result = tally.result(runner)
        for seconds, segment in result.doubtful:
            logger.warning(
                "words may be skipped or repeated at %.1f s: %s", math.ceil(10 * seconds) / 10, segment
            )
        return result

    def _write(self, chunk: Chunk, on_chunk: OnChunk | None) -> None:
        self._files.write(chunk)
        if on_chunk:
            on_chunk(chunk)
