"""The resume file: every finished segment's text and audio, in SQLite, whose commits survive a kill.

An encoder cannot continue another one's file, so a resumed run writes the whole output again from here.
"""

import io
import os
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from fast_tts._system.paths import as_folder, check_path
from fast_tts.audio import FULL_SCALE, SAMPLE_RATE, to_pcm
from fast_tts.audio.files import FORMATS
from fast_tts.errors import InputError, OutputError, first_line
from fast_tts.options import parse_time
from fast_tts.results import Chunk

# What brings a file from each version to the next.
_MIGRATIONS = (
    """
    CREATE TABLE settings (name TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE segments (
        number INTEGER PRIMARY KEY, text TEXT NOT NULL, pause_samples INTEGER NOT NULL,
        finish_reason TEXT NOT NULL, guards TEXT NOT NULL, flac BLOB NOT NULL
    );
    """,
    """
    CREATE TABLE sources (
        number INTEGER PRIMARY KEY, spoken TEXT, voice TEXT, attempt INTEGER NOT NULL, is_doubtful INTEGER
    );
    CREATE TABLE timeline (
        start INTEGER NOT NULL, end INTEGER NOT NULL, chapter INTEGER, number INTEGER NOT NULL
    );
    """,
)


class Source(NamedTuple):
    """What a segment was made from. `spoken` and `voice` are None for the segments of a version 1 file."""

    spoken: str | None = None
    voice: str | None = None
    attempt: int = 0
    is_doubtful: bool | None = None  # None if it has not been verified.


class StoredSegment(NamedTuple):
    """A stored segment, without its audio."""

    text: str
    pause_samples: int
    source: Source


def resume_path(output: str | os.PathLike[str]) -> Path:
    if folder := as_folder(output):
        return folder / "chapters.resume"
    path = check_path(output, FORMATS)
    return path.with_name(f"{path.name}.resume")


class ResumeFile:
    """Only one run can have it open. Nothing in an existing file changes until `start`."""

    def __init__(self, output: str | os.PathLike[str]) -> None:
        self.path = resume_path(output)
        self.settings: dict[str, str] = {}
        self._version = 0
        self.rows: dict[
            int, StoredSegment
        ] = {}  # In the order of the last output, and then those that it did not use.
        with self._errors():
            self._database = sqlite3.connect(self.path, timeout=0)
        try:
            with self._errors():
                self._read()
        except BaseException:
            self._database.close()
            raise

    def number_at(self, time: object) -> int:
        """Return the segment at a time in the last output. In a pause, it is the one before."""
        prefix = re.match(r"\s*(\d{1,6})@", str(time))
        chapter, seconds = prefix and int(prefix[1]), parse_time(str(time)[prefix.end() if prefix else 0 :])
        query = "SELECT start, end, chapter, number FROM timeline ORDER BY start"
        with self._errors():
            timeline = self._database.execute(query).fetchall() if self._version > 1 else []
        timeline = [entry for entry in timeline if chapter in (None, entry[2])]
        if not timeline:
            missing = "times; finish a run with --keep-resume first" if chapter is None else "such chapter"
            raise InputError(f"cannot redo a segment: {self.path} has no {missing}")
        origin = 0 if chapter is None else timeline[0][0]
        sample, length = origin + seconds * SAMPLE_RATE, (timeline[-1][1] - origin) / SAMPLE_RATE
        if seconds > length + 1:
            raise InputError(f"cannot redo the segment at {seconds:g} s: the audio lasts {length:.0f} s")
        return next((number for start, _, _, number in reversed(timeline) if start <= sample), timeline[0][3])

    def start(self, settings: Mapping[str, str], changed: Mapping[int, Source]) -> None:
        """Migrate the file, and begin a new timeline."""
        with self._errors():
            steps = "".join(_MIGRATIONS[self._version :])
            self._database.executescript(f"BEGIN; {steps} PRAGMA user_version = {len(_MIGRATIONS)}; COMMIT;")
            self._version, self.settings = len(_MIGRATIONS), dict(settings)
            self._database.execute("DELETE FROM timeline")
            for number, source in changed.items():
                self.set_source(number, source)

    def load(self, number: int) -> Chunk:
        query = "SELECT text, finish_reason, guards, flac FROM segments WHERE number = ?"
        with self._errors():
            text, finish_reason, guards, flac = self._database.execute(query, [number]).fetchone()
            audio = soundfile.read(io.BytesIO(flac), dtype="int16")[0] / np.float32(FULL_SCALE)
        ending = {"finish_reason": finish_reason, "guards": tuple(guards.split())}
        return Chunk(audio=audio, segment=text, is_reused=True, **ending)

    def store(self, number: int | None, chunks: list[Chunk], pause_samples: int, source: Source) -> int:
        """Add a segment, or replace the one with that number. Returns its number."""
        last, flac = chunks[-1], io.BytesIO()
        pcm, guards = to_pcm(np.concatenate([c.audio for c in chunks])), " ".join(last.guards)
        soundfile.write(flac, pcm, SAMPLE_RATE, format="FLAC")
        row = number, last.segment, pause_samples, last.finish_reason, guards, flac.getvalue()
        with self._errors():
            cursor = self._database.execute("REPLACE INTO segments VALUES (?, ?, ?, ?, ?, ?)", row)
        number = cursor.lastrowid or 0
        self.rows[number] = StoredSegment(last.segment, pause_samples, source)
        self.set_source(number, source)
        return number

    def set_source(self, number: int, source: Source) -> None:
        self.rows[number] = self.rows[number]._replace(source=source)
        with self._errors():
            self._database.execute("REPLACE INTO sources VALUES (?, ?, ?, ?, ?)", (number, *source))

    def add_to_timeline(self, start: int, end: int, chapter: int | None, number: int) -> None:
        with self._errors():
            self._database.execute("INSERT INTO timeline VALUES (?, ?, ?, ?)", (start, end, chapter, number))

    def commit(self) -> None:
        with self._errors():
            self._database.executemany("REPLACE INTO settings VALUES (?, ?)", self.settings.items())
            self._database.commit()

    def close(self, remove: bool = False) -> None:
        self._database.close()
        if remove or not (self.rows or self.is_needed):
            self.path.unlink(missing_ok=True)

    def _read(self) -> None:
        database = self._database
        database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
        (self._version,) = database.execute("PRAGMA user_version").fetchone()
        if self._version > len(_MIGRATIONS):
            raise InputError(f"{self.path} was written by a newer fast_tts; upgrade to resume it")
        self.is_needed = self._version != 0  # Even with no segment, it marks the output as unfinished.
        if not self._version:
            return
        self.settings = dict(database.execute("SELECT name, json FROM settings"))
        sources, starts = {}, {}
        if self._version > 1:
            sources = {number: Source(*rest) for number, *rest in database.execute("SELECT * FROM sources")}
            starts = dict(database.execute("SELECT number, start FROM timeline"))
        rows = database.execute("SELECT number, text, pause_samples FROM segments").fetchall()
        for number, text, pause_samples in sorted(
            rows, key=lambda row: (starts.get(row[0], float("inf")), row[0])
        ):
            self.rows[number] = StoredSegment(text, pause_samples, sources.get(number, Source()))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, soundfile.SoundFileError) as error:
            reason = first_line(error)
            raise OutputError(
                f"cannot use {self.path}: {'another run is using it' if 'locked' in reason else reason}"
            ) from error
