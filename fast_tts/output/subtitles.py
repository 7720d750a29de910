"""SRT or WebVTT, with a cue for each segment."""

import html
import os
from typing import BinaryIO

import regex

from fast_tts._system.paths import check_path
from fast_tts._system.writing import OutputFile, write_errors
from fast_tts.audio import SAMPLE_RATE
from fast_tts.results import Chunk

SUFFIXES = (".srt", ".vtt")
# SRT has no escapes. An invisible joiner keeps text from being taken for a tag or a time line.
_SRT_MARKUP = regex.compile(r"(?<=[<{])|(?<=--)(?=>)")


class Subtitles:
    """Writes a cue when its segment ends."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = check_path(path, SUFFIXES)
        self._is_vtt = self._path.suffix.lower() == ".vtt"
        self._output = OutputFile(self._path)
        self._file: BinaryIO | None = None
        self._cues = self._start = self._samples = 0

    def write(self, chunk: Chunk) -> None:
        if chunk.index == 0:
            self._start = self._samples
        self._samples += len(chunk.audio)
        if not chunk.is_final:
            return
        self._cues += 1
        text = (
            html.escape(chunk.segment, quote=False)
            if self._is_vtt
            else _SRT_MARKUP.sub("\u2060", chunk.segment)
        )
        header = "WEBVTT\n\n" if self._is_vtt and self._cues == 1 else ""
        cue = f"{self._cues}\n{self._time(self._start)} --> {self._time(self._samples)}\n{text}\n\n"
        with write_errors(self._path):
            self._file = self._file or self._output.open()
            self._file.write((header + cue).replace("\n", os.linesep).encode())
            self._file.flush()

    def close(self, is_complete: bool = False) -> None:
        self._output.close(is_complete)

    def _time(self, samples: int) -> str:
        seconds, ms = divmod(1000 * samples // SAMPLE_RATE, 1000)
        clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return f"{clock}{'.' if self._is_vtt else ','}{ms:03}"
