"""Writes chunks to the audio output and to its subtitles."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from fast_tts._system.paths import as_folder, check_distinct, make_folder, safe_name
from fast_tts.audio.files import FORMATS, AudioFile, Destination, audio_file
from fast_tts.audio.tags import Cover, Mark, Tags, read_cover
from fast_tts.errors import InputError
from fast_tts.options import FileOptions
from fast_tts.output.subtitles import Subtitles
from fast_tts.results import Chunk
from fast_tts.text.decoding import read_bytes
from fast_tts.text.documents import DocumentText
from fast_tts.text.words import check_string


class FileSettings(NamedTuple):
    """The `FileOptions`, checked."""

    format: str | None = None
    title: str | None = None
    author: str | None = None
    cover: Cover | None = None
    loudness: float | None = None

    @classmethod
    def of(cls, options: FileOptions) -> "FileSettings":
        kind, title, author = texts = options["format"], options["title"], options["author"]
        for name, text in zip(cls._fields, texts, strict=False):
            check_string(name, "" if text is None else text)
        if (kind := kind and kind.lower().lstrip(".")) and f".{kind}" not in FORMATS:
            raise InputError(f"format must be one of {', '.join(name[1:] for name in FORMATS)}, not {kind!r}")
        if not isinstance(file := options["cover"], str | os.PathLike | None):
            raise InputError(f"cover must be a file, not {type(file).__name__}")
        cover = None if file is None else read_cover(read_bytes(Path(os.path.expanduser(file))), str(file))
        return cls(kind, title, author, cover, options["loudness"])


class OutputFiles:
    """Checks and locks its destinations at once, and leaves files that are there alone until audio arrives.

    `inputs` are the files that it must not overwrite, each under a description for the error message.
    """

    def __init__(
        self,
        audio: Destination | None,
        subtitles: str | os.PathLike[str] | None,
        inputs: Mapping[str, object],
        text: object = None,
        options: FileSettings | None = None,
    ) -> None:
        options = options or FileSettings()
        check_distinct({"the output": audio, "the subtitles": subtitles}, inputs)
        path = Path(os.path.expanduser(audio)) if isinstance(audio, str | os.PathLike) else None
        folder = as_folder(audio)
        self.has_audio, self.has_path = audio is not None, path is not None
        if folder and subtitles is not None:
            raise InputError("subtitles need one file as the output, and not a folder")
        if options.format and not folder and (path is None or path.suffix.lower() != f".{options.format}"):
            raise InputError("format is for a folder as the output; a file's format comes from its name")
        if options.loudness is not None and path is None:
            raise InputError("loudness needs a file or a folder as the output")
        self._writers: list[Callable[[Chunk], None]] = []
        with ExitStack() as files:
            if audio is not None:
                output = (
                    ChapterFiles(folder, text, options, inputs)
                    if folder
                    else MarkedFile(audio, text, options)
                )
                files.callback(output.close)
                self._writers.append(output.write)
            if path and options.loudness is not None:
                from fast_tts.output.leveling import Leveler  # Late, because SciPy is slow to import.

                leveler = Leveler(options.loudness, folder or path.parent, self._writers.pop())
                self._writers.append(files.enter_context(closing(leveler)).write)
            if subtitles is not None:
                self._writers.append(files.enter_context(closing(Subtitles(subtitles))).write)
            self._files = files.pop_all()

    def write(self, chunk: Chunk) -> None:
        for write in self._writers:
            write(chunk)

    def close(self) -> None:
        self._files.close()


def input_files(text: object, options: Mapping[str, Any]) -> dict[str, object]:
    """Return the files that a call reads, each under a description. The text may be an open file."""
    source = text.source if isinstance(text, DocumentText) else None if isinstance(text, str) else text
    return {
        "the document" if isinstance(text, DocumentText) else "the text": source,
        "the reference clip": options.get("ref_audio"),
        **{f"the {name}": options.get(name) for name in ("voice", "lexicon", "cast", "cover")},
    }


class MarkedFile:
    """One file. A chapter's mark is where its first word starts."""

    def __init__(self, destination: Destination, text: object, options: FileSettings) -> None:
        self._titles, self._tags = _titles(text), _tags(text, options)
        self._titles = self._titles if len(self._titles) > 1 else {}
        self._tags.chapter_titles = list(self._titles.values())
        self._file = audio_file(destination, self._tags)
        self._chapter, self._samples = 0, 0

    def write(self, chunk: Chunk) -> None:
        if (chapter := chunk.chapter or 0) in self._titles and chapter != self._chapter:
            self._tags.marks.append(Mark(self._titles[chapter], self._samples if self._tags.marks else 0))
            self._chapter = chapter
        self._file.write(chunk.audio)
        self._samples += len(chunk.audio)

    def close(self) -> None:
        self._file.close()


class ChapterFiles:
    """Numbered files. A pause between two chapters ends the first one."""

    def __init__(
        self, folder: Path, text: object, options: FileSettings, inputs: Mapping[str, object]
    ) -> None:
        self._titles, self._tags = _titles(text), _tags(text, options)
        if not isinstance(text, DocumentText):
            raise InputError(
                "a folder as the output needs a document (--file) or --batch; otherwise name a file"
            )
        digits = max(2, len(str(text.chapter_count)))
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
        if (chapter := chunk.chapter or self._chapter) != self._chapter:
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


def _tags(text: object, options: FileSettings) -> Tags:
    title, author, cover = options.title, options.author, options.cover
    if isinstance(text, DocumentText):
        title, author = title or text.title, author or text.author
        if cover is None and text.cover:
            with suppress(InputError):  # Such as an SVG drawing. The book is still worth making.
                cover = read_cover(text.cover, "the cover")
    return Tags(_clean({"title": title, "album": title, "artist": author}), cover)


def _clean(fields: Mapping[str, str | None]) -> dict[str, str]:
    return {
        name: " ".join(value.replace("\0", " ").split())
        for name, value in fields.items()
        if value and value.strip()
    }
