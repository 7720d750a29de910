"""Writes chunks to an audio file and to its subtitles."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing

from fast_tts._system.paths import check_distinct
from fast_tts.audio.files import Destination, audio_file
from fast_tts.output.subtitles import Subtitles
from fast_tts.results import Chunk


class OutputFiles:
    """Checks and locks its destinations at once, and leaves files that are there alone until audio arrives.

    `inputs` are the files that it must not overwrite, each under a description for the error message.
    """

    def __init__(
        self,
        audio: Destination | None,
        subtitles: str | os.PathLike[str] | None,
        inputs: Mapping[str, object],
    ) -> None:
        check_distinct({"the output": audio, "the subtitles": subtitles}, inputs)
        self.has_audio, self.has_path = audio is not None, isinstance(audio, str | os.PathLike)
        with ExitStack() as files:
            self._audio = None if audio is None else files.enter_context(closing(audio_file(audio)))
            self._subtitles = (
                None if subtitles is None else files.enter_context(closing(Subtitles(subtitles)))
            )
            self._files = files.pop_all()

    def write(self, chunk: Chunk) -> None:
        if self._audio:
            self._audio.write(chunk.audio)
        if self._subtitles:
            self._subtitles.write(chunk)

    def close(self) -> None:
        self._files.close()
