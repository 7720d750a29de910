"""Writes chunks to an audio file and to its subtitles."""

import os
from contextlib import ExitStack

from fast_tts.audio.files import AudioFile, Destination
from fast_tts.output.subtitles import Subtitles
from fast_tts.results import Chunk


class OutputFiles:
    """Checks its destinations at once, and leaves files that are there alone until audio arrives."""

    def __init__(self, audio: Destination | None, subtitles: str | os.PathLike[str] | None) -> None:
        self.has_audio, self.has_path = audio is not None, isinstance(audio, str | os.PathLike)
        self._audio = None if audio is None else AudioFile(audio)
        self._subtitles = None if subtitles is None else Subtitles(subtitles)

    def write(self, chunk: Chunk) -> None:
        if self._audio:
            self._audio.write(chunk.audio)
        if self._subtitles:
            self._subtitles.write(chunk)

    def close(self) -> None:
        with ExitStack() as each:
            for file in (self._audio, self._subtitles):
                if file:
                    each.callback(file.close)
            self._audio = self._subtitles = None
