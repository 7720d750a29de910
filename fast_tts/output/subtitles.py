"""Subtitles as SRT or WebVTT, or the words with their times as JSON."""

import html
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import regex

from fast_tts._system.paths import check_path
from fast_tts._system.writing import OutputFile, write_errors
from fast_tts.alignment.words import SegmentWords
from fast_tts.errors import InputError, OutputError
from fast_tts.options import FilePath
from fast_tts.output.cues import Cue, cues_of

SUFFIXES = (".srt", ".vtt", ".json")
_STARTS = {".vtt": "WEBVTT\n\n", ".json": '{"version": 1, "words": ['}
# SRT has no escapes. An invisible joiner keeps text from being taken for a tag or a time line.
_SRT_MARKUP = regex.compile(r"(?<=[<{])|(?<=--)(?=>)")


def format_of(subtitles: object) -> str | None:
    """Return the suffix, if `subtitles` is only the name of a format, such as "srt"."""
    suffix = f".{subtitles.lower().lstrip('.')}" if isinstance(subtitles, str) else None
    return suffix if suffix in SUFFIXES else None


def format_for_folder(subtitles: object) -> str | None:
    if subtitles is not None and not format_of(subtitles):
        raise InputError(
            "in a folder, each file gets its own subtitles; give only their format: srt, vtt or json"
        )
    return format_of(subtitles)


class SubtitleText:
    """Gives the text of a file, a segment at a time."""

    def __init__(self, suffix: str) -> None:
        self._suffix, self._count = suffix.lower(), 0

    def add(self, words: SegmentWords, start_sec: float) -> str:
        opening, timed = "" if self._count else _STARTS.get(self._suffix, ""), words.all(start_sec)
        if self._suffix != ".json":
            cues = cues_of(words.wording.text, timed, start_sec + words.duration)
            return opening + "".join(map(self._cue, cues))
        source = words.timing().source
        rows = [json.dumps(word._asdict() | {"source": source}, ensure_ascii=False) for word in timed]
        self._count += len(rows)
        return f"{opening or ','}\n" + ",\n".join(rows)

    def end(self) -> str:
        return "\n]}\n" if self._suffix == ".json" and self._count else ""

    def _cue(self, cue: Cue) -> str:
        self._count += 1
        is_vtt = self._suffix == ".vtt"
        text = html.escape(cue.text, quote=False) if is_vtt else _SRT_MARKUP.sub("\u2060", cue.text)
        start, end = (_clock(seconds, "." if is_vtt else ",") for seconds in cue[1:])
        return f"{self._count}\n{start} --> {end}\n{text}\n\n"


class Subtitles:
    """A file that gains each segment as it ends."""

    def __init__(self, path: FilePath) -> None:
        self._path: Path = check_path(path, SUFFIXES)
        self._text, self._output = SubtitleText(self._path.suffix), OutputFile(self._path)
        self._file: BinaryIO | None = None

    def write(self, words: SegmentWords, start_sec: float) -> None:
        self._write(self._text.add(words, start_sec))

    def close(self, is_complete: bool = False) -> None:
        with suppress(*() if is_complete else (OutputError,)):
            if self._file and not self._file.closed:
                self._write(self._text.end())
        self._output.close(is_complete)

    def _write(self, text: str) -> None:
        with write_errors(self._path):
            self._file = self._file or self._output.open()
            self._file.write(as_bytes(text))
            self._file.flush()


def as_bytes(text: str) -> bytes:
    return text.replace("\n", os.linesep).encode()


def _clock(seconds: float, point: str) -> str:
    whole, ms = divmod(int(1000 * seconds + 1e-3), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{ms:03}"
