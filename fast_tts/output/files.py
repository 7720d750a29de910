"""Writes chunks to one audio file, with its tags, chapter marks, loudness and subtitles."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from fast_tts._system.paths import check_distinct
from fast_tts._system.writing import signals_held, unfinished_path
from fast_tts.alignment.words import SegmentWords
from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.encoders import choose_rate
from fast_tts.audio.files import FORMATS, Destination, audio_file
from fast_tts.audio.tags import Cover, Mark, Tags, read_cover
from fast_tts.errors import InputError
from fast_tts.options import FileOptions, FilePath
from fast_tts.output.subtitles import Subtitles
from fast_tts.results import Chunk
from fast_tts.text.decoding import read_bytes
from fast_tts.text.documents import DocumentText
from fast_tts.text.words import check_string

Reload = Callable[[], Chunk]  # Reads a whole segment again, from a job's store.

_WITH_COVER = ("mp3", "m4a", "m4b")
_CODECS: dict[str, Any] = {"mp3": "mp3", "opus": "opus", "m4a": "aac", "m4b": "aac"}


class FileSettings(NamedTuple):
    """The `FileOptions`, checked against the output's format, with a document's own tags filled in."""

    format: str
    title: str | None = None
    author: str | None = None
    cover: Cover | None = None
    loudness: float | None = None
    sample_rate: int = SAMPLE_RATE

    @classmethod
    def of(cls, options: FileOptions, kind: str, text: object = None) -> "FileSettings":
        """`kind` is the format of the output's name, or a folder's default."""
        title, author, cover = options["title"], options["author"], options["cover"]
        for name, value in {"format": options["format"], "title": title, "author": author}.items():
            check_string(name, "" if value is None else value)
        if f".{(kind := (options['format'] or kind).lower().lstrip('.'))}" not in FORMATS:
            raise InputError(f"format must be one of {', '.join(name[1:] for name in FORMATS)}, not {kind!r}")
        if cover is not None and kind not in _WITH_COVER:
            raise InputError(f"{kind} cannot hold a cover; leave it out, or choose {', '.join(_WITH_COVER)}")
        if (title or author) and kind == "wav":
            raise InputError("wav cannot hold a title or an author; leave them out, or choose another format")
        picture = None if cover is None else _read_picture(cover)
        if isinstance(text, DocumentText):
            title, author = title or text.title, author or text.author
            with suppress(InputError):  # Such as an SVG drawing. The book is still worth making.
                picture = picture or (read_cover(text.cover, "the cover") if text.cover else None)
        rate = choose_rate(_CODECS.get(kind, "wav"), options["sample_rate"])
        return cls(kind, title, author, picture, options["loudness"], rate)

    def tags(self, **own: str) -> Tags:
        fields = {"title": self.title, "album": self.title, "artist": self.author} | own
        cleaned = {name: " ".join((value or "").replace("\0", " ").split()) for name, value in fields.items()}
        return Tags({name: value for name, value in cleaned.items() if value}, self.cover)


class OutputFiles(ExitStack):
    """Locks its destinations at once. Files that are there stay as they are until `finish`.

    `titles` are those of the chapters, by number. A chapter's mark is where its first word starts.
    """

    def __init__(
        self,
        audio: Destination | None,
        subtitles: FilePath | None,
        settings: FileSettings,
        tags: Tags,
        titles: Mapping[int, str] | None = None,
    ) -> None:
        super().__init__()
        self._titles, self._tags = titles if titles and len(titles) > 1 else {}, tags
        tags.chapter_titles = list(self._titles.values())
        self._chapter = self._samples = self._taken = self._segment_start = 0
        self.segments: list[tuple[SegmentWords, float]] = []  # With their starts, in seconds.
        self._audio, self._subtitles, self._leveler = None, None, None
        with signals_held(), ExitStack() as stack:
            if audio is not None:
                self._audio = audio_file(audio, tags, settings.sample_rate)
                stack.callback(self._audio.close)
            if subtitles is not None:
                self._subtitles = Subtitles(subtitles)
                stack.callback(self._subtitles.close)
            if settings.loudness is not None and isinstance(audio, str | os.PathLike):
                from fast_tts.output.leveling import Leveler  # Late, because SciPy is slow to import.

                self._leveler = Leveler(settings.loudness, Path(audio).expanduser().parent, self._write_audio)
                stack.callback(self._leveler.close)
            self.push(stack.pop_all())

    @property
    def is_in_place(self) -> bool:
        """Whether the audio goes straight to the name that was asked for."""
        return self._audio is not None and self._audio.is_in_place

    def write(self, chunk: Chunk, reload: Reload | None = None) -> None:
        if self._leveler:
            self._leveler.write(chunk, reload)
        else:
            self._write_audio(chunk)
        self._segment_start = self._taken if chunk.index == 0 else self._segment_start
        self._taken += len(chunk.audio)
        if chunk.timer and chunk.is_final:
            chunk.timer.timing()  # The times take far less memory than what they are worked out from.
            self.segments.append((chunk.timer, self._segment_start / SAMPLE_RATE))
            if self._subtitles:
                self._subtitles.write(*self.segments[-1])

    def flush(self) -> None:
        """Write the audio that waits for its loudness. For a book that takes minutes."""
        if self._leveler:
            self._leveler.close()

    def finish(self) -> None:
        """Put the complete files in the place of the old ones."""
        self.flush()
        with signals_held():
            for file in filter(None, (self._audio, self._subtitles)):
                file.close(is_complete=True)

    def _write_audio(self, chunk: Chunk) -> None:
        if chunk.chapter and chunk.chapter in self._titles and chunk.chapter != self._chapter:
            self._chapter = chunk.chapter
            self._tags.marks.append(
                Mark(self._titles[self._chapter], self._samples if self._tags.marks else 0)
            )
        if self._audio:
            self._audio.write(chunk.audio)
        self._samples += len(chunk.audio)


def input_files(text: object, options: Mapping[str, Any]) -> dict[str, object]:
    """Return the files that a call reads, each under a description. The text may be an open file."""
    source = text.source if isinstance(text, DocumentText) else None if isinstance(text, str) else text
    return {
        "the document" if isinstance(text, DocumentText) else "the text": source,
        "the reference clip": options.get("ref_audio"),
        **{f"the {name}": options.get(name) for name in ("voice", "lexicon", "cast", "cover")},
    }


def check_outputs(outputs: Mapping[str, object], inputs: Mapping[str, object]) -> None:
    """Refuse to write over an input or another output, also under the name of an unfinished version."""
    beside = {
        f"the unfinished version of {name}": unfinished_path(Path(os.path.expanduser(path)))
        for name, path in outputs.items()
        if isinstance(path, str | os.PathLike)
    }
    check_distinct({**outputs, **beside}, inputs)


def _read_picture(cover: object) -> Cover:
    if isinstance(cover, bytes):
        return read_cover(cover, "the cover")
    if not isinstance(cover, str | os.PathLike):
        raise InputError(f"cover must be a file, not {type(cover).__name__}")
    return read_cover(read_bytes(Path(os.path.expanduser(cover))), str(cover))
