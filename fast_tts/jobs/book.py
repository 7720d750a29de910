"""One text to a file, or to a folder of chapters. All is checked before the model loads."""

import logging
import math
import os
from collections.abc import Mapping
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from fast_tts._system.paths import as_folder, check_path
from fast_tts._system.writing import signals_held
from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.files import FORMATS, Destination
from fast_tts.errors import FastTTSError, GenerationError, InputError
from fast_tts.jobs import memory, migrations, verify
from fast_tts.jobs.chapters import ChapterFolder
from fast_tts.jobs.dubbing import Dubber
from fast_tts.jobs.fingerprint import Fingerprinter
from fast_tts.jobs.manifest import OF_CHAPTERS
from fast_tts.jobs.plan import Plan
from fast_tts.jobs.store import Span, Store
from fast_tts.options import FileOptions, FilePath, SaveOptions, SpeechOptions, checked, declared, only
from fast_tts.output.files import FileSettings, OutputFiles, Reload, check_outputs, input_files
from fast_tts.output.playback import Playback
from fast_tts.output.subtitles import format_for_folder, format_of
from fast_tts.pipeline.collecting import OnChunk, Tally
from fast_tts.pipeline.dispatcher import Dispatcher
from fast_tts.pipeline.joins import Joiner
from fast_tts.pipeline.levels import SegmentLevels, with_gain
from fast_tts.pipeline.request import SynthesisRequest, Text
from fast_tts.pipeline.tasks import Task
from fast_tts.results import CUT_OFF_MESSAGES, Chunk, Result
from fast_tts.text.documents import DocumentText
from fast_tts.text.parsed import ParsedText
from fast_tts.text.segments import Segment

logger = logging.getLogger(__name__)


class Book(ExitStack):
    """Creating it checks the request, and locks the outputs until its `with` block ends."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        text: Text,
        destination: Destination | None,
        subtitles: FilePath | None,
        keywords: Mapping[str, Any],
        resume: bool | str = False,
        plays: bool = False,
    ) -> None:
        super().__init__()
        self._dispatcher, self._destination, self._subtitles = dispatcher, destination, subtitles
        self._folder, self._path = as_folder(destination), None
        if not self._folder and isinstance(destination, str | os.PathLike):
            self._path = check_path(destination, FORMATS)
        self._home = self._folder or (self._path and self._path.parent)
        if self._folder:
            self._subtitles = format_for_folder(subtitles)
        elif self._path and (suffix := format_of(subtitles)):
            self._subtitles = self._path.with_suffix(suffix)
        self._store: Store | None = None
        self._dubber: Dubber | None = None
        self._stored: dict[Task, tuple[int, Reload | None]] = {}  # Until they are written.
        self._plan: Plan | None = None
        self._tasks: list[Task] = []
        self._skipped: dict[int, tuple[int, float]] = {}  # The segments and seconds of each current chapter.
        self._spans: list[Span] = []  # Of the file that is being written.
        self._chapter_start = self._doubts = 0
        self._last: Segment | None = None
        self._next_index = 0

        asked = checked(SaveOptions, keywords)
        self._redo = memory.as_list(asked["redo"])
        resumes = bool(resume or self._redo)
        try:
            if self._home and isinstance(text, str) and not plays:
                self._store = self.enter_context(closing(Store(self._store_path())))
            elif resumes or asked["keep_resume"] or (plays and asked["verify"]):
                raise InputError(
                    "resume, keep_resume, redo and verify cannot go with playback, "
                    "and the first three need a file as the output and the whole text at once"
                )
            if self._store and resumes:
                keywords = self._recall(self._store, keywords, is_strict=resume == "strict")
            self._options = checked(SaveOptions, keywords)
            if self._options["keep_timing"]:
                if not (isinstance(text, DocumentText) and self._path and not plays):
                    raise InputError(
                        "keep_timing needs an .srt or .vtt file as the text, and one file as the output"
                    )
                text, self._dubber = text.with_cue_times(), Dubber()
            self._request = self._make_request(text, resumes)
            self._fingerprints = Fingerprinter(dispatcher.models, bool(self._options["verify"]))
            self._joiner, self._levels = Joiner(), SegmentLevels()
            self._outputs = self._open_outputs(text)
            if self._store and isinstance(parsed := self._request.text, ParsedText):
                self._make_plan(self._store, parsed, resumes)
        except BaseException:
            self.close()
            raise

    def play(self, device_id: int | str | None, min_start_sec: float, on_chunk: OnChunk | None) -> Result:
        playback = Playback(self._dispatcher, self._request, device_id, min_start_sec)
        result = playback._play(partial(self._write, on_chunk), has_file=self._destination is not None)
        if result.cancelled:
            raise GenerationError("FastTTS was closed while it was speaking")
        self._outputs.finish()
        return result

    def save(self, on_chunk: OnChunk | None) -> Result:
        dispatcher = self._dispatcher
        if self._options["verify"]:
            verify.prepare()
        elif not self._home:  # An open file may be a pipe to a listener, who needs each chunk at once.
            listened, tally = dispatcher.for_listener(self._request), Tally(dispatcher.backend)
            tally.listen(listened, partial(self._write, on_chunk))
            self._outputs.finish()
            return tally.result(listened)

        has_work = not self._plan or any(task.segment and task.is_needed for task in self._tasks)
        runner = dispatcher.side_by_side(self._tasks if self._plan else self._request) if has_work else None
        tally = Tally(dispatcher.backend)
        self._start()
        try:
            with closing(runner.tasks()) if runner else nullcontext(self._tasks) as tasks:
                for task in tasks:
                    self._take(task, tally, on_chunk)
            if isinstance(self._outputs, OutputFiles):
                self._outputs.flush()
                with signals_held():
                    self._outputs.finish()
                    self._publish()
            else:
                self._outputs.finish()
        except BaseException:
            self._rescue(runner.unread() if runner else [])
            raise
        self._finish()
        for segments, seconds in self._skipped.values():
            tally.count_reused(segments, seconds)
        return replace(tally.result(runner), too_long=tuple(self._dubber.too_long if self._dubber else ()))

    def _store_path(self) -> Path:
        return Path(f"{self._path}.resume") if self._folder is None else self._folder / "chapters.resume"

    def _recall(self, store: Store, keywords: Mapping[str, Any], is_strict: bool) -> Mapping[str, Any]:
        home = store.path.parent
        of_folder = memory.read_folder(home) if self._folder and not store.existed else {}
        if not store.existed:
            if self._folder:
                has_audio = not (home / OF_CHAPTERS).exists() and any(map(_is_audio, home.glob("[0-9]*")))
            else:
                has_audio = self._path is not None and _is_audio(self._path)
            if self._redo or (is_strict and has_audio):
                flag = "--redo, and give --keep-resume" if self._redo else "--resume"
                raise InputError(
                    f"there is nothing to resume: {self._destination} has no {store.path.name}; "
                    f"leave out {flag} to replace it"
                )
        remembered = store.settings.get("options", of_folder)
        if self._folder:
            self._subtitles = memory.subtitle_format(self._subtitles, remembered, keywords)
        elif self._subtitles is None and (last := store.settings.get("subtitles")):
            path = Path(os.path.normpath(home / last))
            is_edited = path.is_file() and path.stat().st_mtime_ns > store.path.stat().st_mtime_ns
            if is_edited and store.settings.get("is_finished"):
                logger.warning("%s has been edited, so it stays; --subtitles would write it again", path)
            elif "subtitles" not in memory.as_list(keywords.get("forget")):
                self._subtitles = path
        return memory.recall(self._dispatcher, remembered, keywords, home)

    def _make_request(self, text: Text, resumes: bool) -> SynthesisRequest:
        store, folder = self._store, self._folder
        manifest = folder / OF_CHAPTERS if folder and store and (resumes or store.existed) else None
        edition = migrations.edition_of((s.sound for s in store.segments.values()) if store else (), manifest)
        request = self._dispatcher.request(text, only(SpeechOptions, self._options), edition=edition)
        self._voices = memory.VoiceMemory(folder, store)
        return replace(request, learned=self._voices.learned)

    def _open_outputs(self, text: object) -> OutputFiles | ChapterFolder:
        options, subtitles, inputs = self._options, self._subtitles, input_files(text, self._options)
        kind = self._path.suffix[1:].lower() if self._path else "mp3" if self._folder else "wav"
        for name in declared(FileOptions):
            is_for_a_stream = name == "sample_rate" and self._destination is not None
            if options.get(name) is not None and not (self._home or is_for_a_stream):
                raise InputError(f"{name} needs a file or a folder as the output")
        self._settings = settings = FileSettings.of(options, kind, text)
        if self._folder:
            if not isinstance(text, DocumentText):
                raise InputError(
                    "a folder as the output needs a document (--file) or --batch; or name a file"
                )
            return self.enter_context(
                ChapterFolder(self._folder, text, settings, format_of(subtitles), inputs)
            )
        if settings.format != kind:
            raise InputError("format is for a folder as the output; a file's format comes from its name")
        check_outputs({"the output": self._destination, "the subtitles": subtitles}, inputs)
        titles = {c.number: c.title for c in text.chapters} if isinstance(text, DocumentText) else {}
        return self.enter_context(
            OutputFiles(self._destination, subtitles, settings, settings.tags(), titles)
        )

    def _make_plan(self, store: Store, text: ParsedText, resumes: bool) -> None:
        is_asked_for = resumes or self._options["keep_resume"]
        is_useful = isinstance(text.text, DocumentText) or self._options["verify"]
        if not (store.existed or is_asked_for or (is_useful and os.access(store.path.parent, os.W_OK))):
            return
        self._plan = plan = Plan(store, self._fingerprints, self._request, text)
        self._levels = SegmentLevels(self._fingerprints.name_of)
        plan.reject(self._redo)
        changes = plan.changes()
        if isinstance(folder := self._outputs, ChapterFolder):
            changes += self._plan_chapters(plan, folder, may_skip=resumes or store.existed)
        else:
            plan.leave_out_the_last_pause()
            self._tasks = plan.tasks
        segments = [task for task in self._tasks if task.segment]
        needed, changed = sum(task.is_needed for task in segments), ", ".join(dict.fromkeys(changes))
        if plan.changes() and not is_asked_for and (needed or not store.settings.get("is_kept")):
            raise InputError(
                f"{store.path} holds audio that this run would not use (changed: {changed}); "
                "continue with --resume, or delete that file to start again"
            )
        if changed and needed:
            logger.warning("generating %d of %d segments; changed: %s", needed, len(segments), changed)

    def _plan_chapters(self, plan: Plan, folder: ChapterFolder, may_skip: bool) -> list[str]:
        """Leave out the chapters whose files are current. Return what has changed in the others."""
        chapters, changes = plan.by_chapter(), []
        of_file = partial(self._fingerprints.of_file, settings=self._settings)
        for number, tasks in chapters.items():
            file = folder.files[number]
            if folder.manifest.entry(file) and not plan.has_audio_for(tasks):
                if may_skip and folder.manifest.is_current(file, wanted := of_file(tasks)):
                    self._skipped[number] = folder.skip(number, wanted)
                    continue
                changes += folder.manifest.changes(file, of_file(tasks))
            self._tasks += tasks
        folder.tasks = chapters
        folder.fingerprint, folder.on_file = lambda n: of_file(chapters[n], as_made=True), self._publish
        return changes

    def _start(self) -> None:
        if not (self._plan and self._store):
            return
        options = memory.remember(self._dispatcher, self._options, self._settings, self._store.path.parent)
        keeps = self._store.settings.get("keeps") or self._options["keep_resume"] or self._redo
        subtitles = self._path and self._subtitles and memory.relative(self._subtitles, self._path.parent)
        options |= {"subtitles": self._subtitles} if self._folder else {}
        self._plan.start(
            {"options": options, "keeps": bool(keeps), "subtitles": subtitles, "is_finished": False}
        )
        if self._folder:
            memory.write_folder(self._folder, options)
        if isinstance(self._outputs, ChapterFolder):
            for chapter in self._skipped:
                self._outputs.write_subtitles(chapter)

    def _take(self, task: Task, tally: Tally, on_chunk: OnChunk | None) -> None:
        """Verify, store and write the next task."""
        if task.error:
            raise task.error
        plan = self._plan
        if plan:
            plan.load(task)
        if self._options["verify"]:
            verify.verify(self._dispatcher, task)
        gain_db = self._levels.gain_db(task)
        if plan and task.segment:
            self._voices.save()
            number, load = plan.keep(task, task.segment)
            # The store does not have a cue's audio as it was fitted.
            self._stored[task] = number, None if self._dubber else partial(_leveled, load, gain_db)
        if not self._dubber and (join := self._joiner.before(task)):
            tally.count(join)
            self._write(on_chunk, join)
        task.chunks = with_gain(task.chunks, gain_db)
        for ready in self._dubber.take(task) if self._dubber else [task]:
            self._place(ready, tally, on_chunk)

    def _place(self, task: Task, tally: Tally, on_chunk: OnChunk | None) -> None:
        segment, start, (number, reload) = task.segment, tally.samples, self._stored.pop(task, (None, None))
        if segment:
            self._report(task, segment, start)
            self._last, self._next_index = segment, task.index + 1
        for chunk in tally.take(task):
            self._outputs.write(chunk, reload)
            if segment and number is not None and chunk.is_final:
                self._spans.append(Span(start, tally.samples, segment.chapter, number))
            if on_chunk:
                on_chunk(chunk)

    def _write(self, on_chunk: OnChunk | None, chunk: Chunk) -> None:
        self._outputs.write(chunk)
        if on_chunk:
            on_chunk(chunk)

    def _report(self, task: Task, segment: Segment, start: int) -> None:
        """Warn of a segment that may be wrong, with a time that `redo` takes."""
        if self._folder and self._last and segment.chapter != self._last.chapter:
            self._chapter_start = start
        is_cut_off = task.chunks[-1].finish_reason in CUT_OFF_MESSAGES
        if is_cut_off or task.is_doubtful:
            self._doubts += 1
            # Rounded up, so that the time is inside the segment.
            whole, tenths = divmod(math.ceil(10 * (start - self._chapter_start) / SAMPLE_RATE), 10)
            time = f"{segment.chapter}@" * bool(self._folder) + f"{timedelta(seconds=whole)}.{tenths}"
            problem = "a segment was cut off" if is_cut_off else "words may be skipped or repeated"
            logger.warning("%s at %s: %s", problem, time, segment.text)

    def _publish(self) -> None:
        spans, self._spans = self._spans, []
        if self._store and spans:
            self._store.publish(spans)

    def _rescue(self, unread: list[Task]) -> None:
        """After an interruption or an error, keep all that was made."""
        with signals_held(), suppress(FastTTSError):  # The first error is the one to report.
            for task in unread if self._plan else ():
                if self._plan and task.segment and task.has_whole_audio:
                    self._plan.keep(task, task.segment)
                    self._voices.save()
            if self._outputs.is_in_place:
                self._publish()
        if self._store and self._store.segments:
            logger.warning("the progress is in %s; to continue, run again with --resume", self._store.path)
        is_next = unread and unread[0].index == self._next_index and not self._dubber
        chunks = unread[0].chunks if is_next else []
        if self._folder and self._last and chunks and chunks[0].chapter != self._last.chapter:
            return  # Starting a chapter would put the one before in place, and that may lack its end.
        with suppress(FastTTSError):
            for chunk in chunks:
                self._outputs.write(chunk)

    def _finish(self) -> None:
        """Delete the stored audio, unless someone may still need it."""
        if isinstance(self._outputs, ChapterFolder):
            self._outputs.remove_stale()
        if not (self._plan and self._store):
            return
        keeps = self._store.settings["keeps"]
        if not (keeps or self._doubts or self._plan.has_other_audio()):
            self._store.close(remove=True)
            return
        self._store.start({"is_kept": keeps, "is_finished": True}, {})
        if self._doubts and not keeps:
            logger.warning("%s is kept, so that --redo can make those segments again", self._store.path)


def _leveled(load: Reload, gain_db: float) -> Chunk:
    return with_gain([load()], gain_db)[0]


def _is_audio(path: Path) -> bool:
    return path.suffix.lower() in FORMATS and path.is_file() and path.stat().st_size > 0
