"""Writes chunks to the audio output and to its subtitles."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from fast_tts._system.paths import as_folder, check_distinct
from fast_tts.audio.files import Destination
from fast_tts.errors import InputError
from fast_tts.output.book import ChapterFiles, MarkedFile
from fast_tts.output.options import FileOptions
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
        text: object = None,
        options: FileOptions | None = None,
    ) -> None:
        options = options or FileOptions()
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


def input_files(text: object, options: Mapping[str, object]) -> dict[str, object]:
    """The files that a call reads. The text may be an open file."""
    return {
        "the text": None if isinstance(text, str) else text,
        "the reference clip": options.get("ref_audio"),
        **{f"the {name}": options.get(name) for name in ("lexicon", "cast", "cover")},
    }
