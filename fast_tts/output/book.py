"""Writes chunks to one file with chapter marks, or to a folder with a file for each chapter."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from fast_tts._system.paths import check_distinct, make_folder, safe_name
from fast_tts.audio.files import AudioFile, Destination, audio_file
from fast_tts.audio.tags import Mark, Tags, read_cover
from fast_tts.errors import InputError
from fast_tts.output.options import FileOptions
from fast_tts.results import Chunk
from fast_tts.text.documents.rendering import DocumentText

logger = logging.getLogger(__name__)


class MarkedFile:
    """One file. A chapter's mark is where its first word starts."""

    def __init__(self, destination: Destination, text: object, options: FileOptions) -> None:
        self._titles, self._tags = _titles(text), _tags(text, options)
        self._titles = self._titles if len(self._titles) > 1 else {}
        self._tags.chapter_titles = list(self._titles.values())
        self._file = audio_file(destination, self._tags)
        self._chapter, self._samples = None, 0

    def write(self, chunk: Chunk) -> None:
        if (chapter := chunk.timing.get("chapter")) in self._titles and chapter != self._chapter:
            self._tags.marks.append(Mark(self._titles[chapter], self._samples if self._tags.marks else 0))
            self._chapter = chapter
        self._file.write(chunk.audio)
        self._samples += len(chunk.audio)

    def close(self) -> None:
        self._file.close()


class ChapterFiles:
    """Numbered files. A pause between two chapters ends the first one."""

    def __init__(
        self, folder: Path, text: object, options: FileOptions, inputs: Mapping[str, object]
    ) -> None:
        self._titles, self._tags = _titles(text), _tags(text, options)
        if not isinstance(text, DocumentText):
            raise InputError(
                "a folder as the output needs a document (--file) or --batch; otherwise name a file"
            )
        digits = max(2, len(str(len(text.document.chapters))))
        self._paths = {
            number: folder / f"{safe_name(f'{number:0{digits}} {title}')}.{options.format or 'mp3'}"
            for number, title in self._titles.items()
        }
        for path in self._paths.values():
            check_distinct({"the output": path}, inputs)
        make_folder(folder)
        self._chapter = min(self._titles)
        self._file = self._open()

    def write(self, chunk: Chunk) -> None:
        if (chapter := chunk.timing.get("chapter", self._chapter)) != self._chapter:
            self._file.close()
            self._chapter = chapter
            self._file = self._open()
        self._file.write(chunk.audio)

    def close(self) -> None:
        self._file.close()

    def _open(self) -> AudioFile:
        own = _clean({"title": self._titles[self._chapter], "track": str(self._chapter)})
        return AudioFile(self._paths[self._chapter], Tags(self._tags.fields | own, self._tags.cover))


def _titles(text: object) -> dict[int, str]:
    chapters = text.chapters if isinstance(text, DocumentText) else ()
    return {chapter.number: chapter.title for chapter in chapters}


def _tags(text: object, options: FileOptions) -> Tags:
    title, author, cover = options.title, options.author, options.cover
    if isinstance(text, DocumentText):
        title, author = title or text.document.title, author or text.document.author
        if cover is None and text.document.cover:
            with suppress(InputError):  # Such as an SVG drawing. The book is still worth making.
                cover = read_cover(text.document.cover, "the cover")
    return Tags(_clean({"title": title, "album": title, "artist": author}), cover)


def _clean(fields: Mapping[str, str | None]) -> dict[str, str]:
    return {
        name: " ".join(value.replace("\0", " ").split())
        for name, value in fields.items()
        if value and value.strip()
    }
