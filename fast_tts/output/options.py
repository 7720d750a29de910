"""The options of an output file, checked before any model work."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from fast_tts.audio.files import FORMATS
from fast_tts.audio.tags import Cover, read_cover
from fast_tts.errors import InputError
from fast_tts.options import check_number, parse_time
from fast_tts.pipeline.request import SpeechOptions
from fast_tts.text.checks import check_string
from fast_tts.text.decoding import read_bytes


class SaveOptions(SpeechOptions, total=False):
    """The keyword options of `FastTTS.save`, which describes them."""

    format: str | None
    title: str | None
    author: str | None
    cover: str | os.PathLike[str] | None
    loudness: float | None
    verify: bool
    keep_resume: bool
    redo: Sequence[str | float] | str | float | None


class Position(NamedTuple):
    """A time in the output, or in one of its chapters."""

    seconds: float
    chapter: int | None


@dataclass(frozen=True)
class FileOptions:
    """What `SaveOptions` adds to `SpeechOptions`."""

    format: str | None = None
    title: str | None = None
    author: str | None = None
    cover: Cover | None = None
    loudness: float | None = None
    verify: bool = False
    keep_resume: bool = False
    redo: tuple[Position, ...] = ()

    @classmethod
    def split(cls, keywords: Mapping[str, Any]) -> tuple["FileOptions", dict[str, Any]]:
        """These options, and the remaining keywords."""
        names = {option.name for option in fields(cls)}
        own = {name: value for name, value in keywords.items() if name in names and value is not None}
        for name in own.keys() & {"format", "title", "author"}:
            check_string(name, own[name])
        if "format" in own:
            own["format"] = own["format"].lower().lstrip(".")
            if f".{own['format']}" not in FORMATS:
                known = ", ".join(suffix[1:] for suffix in FORMATS)
                raise InputError(f"format must be one of {known}, not {own['format']!r}")
        if "loudness" in own:
            check_number("loudness", own["loudness"], float, -40, -10)
        if "cover" in own:
            if not isinstance(own["cover"], str | os.PathLike):
                raise InputError(f"cover must be a file, not {type(own['cover']).__name__}")
            own["cover"] = read_cover(read_bytes(Path(os.path.expanduser(own["cover"]))), str(own["cover"]))
        if "redo" in own:
            times = own["redo"] if isinstance(own["redo"], list | tuple) else [own["redo"]]
            own["redo"] = tuple(map(_position, times))
        return cls(**own), {name: value for name, value in keywords.items() if name not in names}


def _position(time: object) -> Position:
    chapter = re.match(r"\s*(\d{1,6})@", str(time))
    seconds = parse_time(str(time)[chapter.end() if chapter else 0 :])
    return Position(seconds, int(chapter[1]) if chapter else None)
