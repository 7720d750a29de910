"""Writes a document to a folder, with a numbered file for each chapter."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from fast_tts._system.paths import safe_name
from fast_tts.audio import SAMPLE_RATE
from fast_tts.jobs.fingerprint import Fingerprint
from fast_tts.jobs.folder_subtitles import times_to_json
from fast_tts.jobs.manifest import OF_CHAPTERS, Manifest
from fast_tts.jobs.memory import relative
from fast_tts.output.files import FileSettings, OutputFiles, Reload, check_outputs
from fast_tts.pipeline.tasks import Task
from fast_tts.results import Chunk, FinishReason, worst_reason
from fast_tts.text.documents import DocumentText


class ChapterFolder(ExitStack):
    """Has the methods of `OutputFiles`. Each chapter's file is put in place as soon as it is complete."""

    def __init__(
        self,
        folder: Path,
        text: DocumentText,
        settings: FileSettings,
        subtitles: str | None,
        inputs: Mapping[str, object],
    ) -> None:
        super().__init__()
        digits = max(2, len(str(text.chapter_count)))
        self._titles = {chapter.number: chapter.title for chapter in text.whole().chapters}
        self.files = {
            number: f"{safe_name(f'{number:0{digits}} {title}')}.{settings.format}"
            for number, title in self._titles.items()
        }
        for file in self.files.values():
            check_outputs(
                {
                    "the output": folder / file,
                    "the subtitles": subtitles and (folder / file).with_suffix(subtitles),
                },
                inputs,
            )
        self._subtitles = subtitles  # Their suffix.
        self.tasks: Mapping[int, list[Task]] = {}  # By chapter.
        self._settings, self._origin = (
            settings,
            {"source": relative(text.source, folder), "title": text.title},
        )
        self.fingerprint: Callable[[int], Fingerprint] = lambda chapter: Fingerprint("", {})
        self.on_file: Callable[[], None] = lambda: None  # Called when a file has been put in place.
        self._open: OutputFiles | None = None
        self._early: list[Chunk] = []  # A pause before the first words.
        self._chapter = self._samples = 0
        self._reasons: list[FinishReason] = []
        self.manifest = self.enter_context(Manifest(folder, OF_CHAPTERS))
        self.callback(self._close_chapter)

    @property
    def is_in_place(self) -> bool:
        return self._open is not None and self._open.is_in_place

    def write(self, chunk: Chunk, reload: Reload | None = None) -> None:
        if chunk.chapter not in (None, self._chapter):
            self.finish()
            self._begin(chunk.chapter or 0)
        if self._open is None:
            self._early.append(chunk)
            return
        for each in (*self._early, chunk):
            self._open.write(each, reload)
            self._samples += len(each.audio)
        self._early = []
        if chunk.finish_reason:
            self._reasons.append(chunk.finish_reason)

    def finish(self) -> None:
        if (files := self._open) is None:
            return
        files.flush()
        fields = {"line": self._chapter, **self._origin, "seconds": round(self._samples / SAMPLE_RATE, 3)}
        fields |= {"segments": len(self._reasons), "finish_reason": worst_reason(self._reasons)}
        fields["word_times"] = times_to_json(files.segments)
        with self.manifest.finishing(self.files[self._chapter], self.fingerprint(self._chapter), fields):
            files.finish()
            self._close_chapter()
            self.on_file()
        self.write_subtitles(self._chapter)

    def write_subtitles(self, chapter: int) -> None:
        self.manifest.write_subtitles(self.files[chapter], self.tasks[chapter], self._subtitles)

    def skip(self, chapter: int, wanted: Fingerprint) -> tuple[int, float]:
        """Keep a chapter's current file. Return its number of segments and its seconds."""
        self.manifest.keep(self.files[chapter], wanted, self._origin)
        entry = self.manifest.entry(self.files[chapter])
        return entry["segments"], entry["seconds"]

    def remove_stale(self) -> None:
        """Remove the files of chapters that were renamed or deleted, once every chapter has its new file."""
        entries = map(self.manifest.entry, self.files.values())
        if all("settings" in entry and not entry.get("writing") for entry in entries):
            self.manifest.remove_stale(set(self.files.values()), f".{self._settings.format}", self._origin)

    def _begin(self, chapter: int) -> None:
        self._chapter, self._samples, self._reasons = chapter, 0, []
        path = self.manifest.begin(self.files[chapter], {"line": chapter, **self._origin})
        tags = self._settings.tags(title=self._titles[chapter], track=str(chapter))
        self._open = OutputFiles(path, None, self._settings, tags)

    def _close_chapter(self) -> None:
        files, self._open = self._open, None
        if files is not None:
            files.close()
