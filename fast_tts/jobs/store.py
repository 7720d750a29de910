"""The resume file: every finished segment's text and audio, in SQLite, whose commits survive a kill.

An encoder cannot continue another one's file, so a resumed run writes the whole output again from here.
"""

import io
import json
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from fast_tts._system.writing import signals_held
from fast_tts.alignment.words import Timing
from fast_tts.audio import FULL_SCALE, SAMPLE_RATE, to_pcm
from fast_tts.errors import InputError, OutputError, first_line
from fast_tts.jobs.fingerprint import Sound
from fast_tts.jobs.migrations import migrate_store
from fast_tts.options import parse_time
from fast_tts.results import Chunk


class StoredSegment(NamedTuple):
    """What is known of a segment, without its audio."""

    text: str
    pause_samples: int  # Before it.
    spoken: str | None  # None if the text is now cut in other places. It then stays as the output's start.
    sound: Sound
    attempt: int = 0
    is_doubtful: bool | None = None  # None if it has not been verified.
    is_rejected: bool = False  # It was named in `redo`, and stays only until its replacement is made.
    position: int | None = None  # Its index in the text. None if the last run had no use for it.


class Span(NamedTuple):
    """Where a stored segment is in an output, in samples."""

    start: int
    end: int
    chapter: int | None
    number: int


class Store:
    """Only one run can have it open. The file is not created or changed until `start`."""

    def __init__(self, path: Path) -> None:
        self.path, self.existed = path, path.exists()
        self.settings: dict[str, Any] = {}
        self.segments: dict[int, StoredSegment] = {}  # By number, in the order of the text.
        self._database: Any = None
        self._run = 1
        if self.existed:
            self._open()

    def number_at(self, time: object) -> int:
        """Return the segment at a time in the last output or a chapter. In a pause, it is the one before."""
        prefix = re.match(r"\s*(\d{1,6})@", str(time))
        seconds = parse_time(str(time)[prefix.end() if prefix else 0 :])
        which, value = ("chapter", int(prefix[1])) if prefix else ("run", self._run - 1)
        query = f"SELECT start, end, chapter, number FROM timeline WHERE {which} = ? ORDER BY start"
        with self._errors():
            spans = [Span(*row) for row in self._database.execute(query, [value])]
        if not spans:
            missing = "such chapter" if prefix else "times; finish the run with --resume --keep-resume first"
            raise InputError(f"cannot redo a segment: {self.path} has no {missing}")
        origin = spans[0].start if prefix and spans[0].chapter != 1 else 0
        sample, length = origin + seconds * SAMPLE_RATE, (spans[-1].end - origin) / SAMPLE_RATE
        if seconds > length + 1:
            raise InputError(f"cannot redo the segment at {seconds:g} s: the audio lasts {length:.0f} s")
        return next((span for span in reversed(spans) if span.start <= sample), spans[0]).number

    def start(self, settings: Mapping[str, Any], changed: Mapping[int, StoredSegment]) -> None:
        with signals_held():
            if self._database is None:
                self._open()
            with self._transaction():
                for number, segment in changed.items():
                    self._describe(number, segment)
                self._set(settings)

    def load(self, number: int) -> Chunk:
        query = "SELECT text, finish_reason, guards, flac FROM segments WHERE number = ?"
        with signals_held(), self._errors():
            text, reason, guards, flac = self._database.execute(query, [number]).fetchone()
            audio = soundfile.read(io.BytesIO(flac), dtype="int16")[0] / np.float32(FULL_SCALE)
        return Chunk(
            audio=audio, segment=text, finish_reason=reason, guards=tuple(guards.split()), is_reused=True
        )

    def timing(self, number: int) -> Timing | None:
        """Return the times of a segment's words. Earlier releases stored none."""
        with signals_held(), self._errors():
            row = self._database.execute("SELECT json FROM word_times WHERE number = ?", [number]).fetchone()
            return Timing.from_json(json.loads(row[0])) if row else None

    def save(self, number: int | None, segment: StoredSegment, chunks: list[Chunk]) -> int:
        """Add a segment, or replace the one with that number. With no `chunks`, its audio stays."""
        with self._transaction():
            if chunks or number is None:
                pcm, last, flac = to_pcm(np.concatenate([c.audio for c in chunks])), chunks[-1], io.BytesIO()
                soundfile.write(flac, pcm, SAMPLE_RATE, format="FLAC")
                row = number, *segment[:2], last.finish_reason, " ".join(last.guards), flac.getvalue()
                number = int(
                    self._database.execute("REPLACE INTO segments VALUES (?,?,?,?,?,?)", row).lastrowid
                )
                if last.timer:
                    times = number, json.dumps(last.timer.timing().to_json())
                    self._database.execute("REPLACE INTO word_times VALUES (?, ?)", times)
            self._describe(number, segment)
        return number

    def publish(self, spans: list[Span]) -> None:
        """Record the times of an output that is now in place. Other chapters keep the times that they had."""
        with self._transaction():
            for chapter in {span.chapter for span in spans}:
                self._database.execute("DELETE FROM timeline WHERE chapter IS ?", [chapter])
            rows = [(*span, self._run) for span in spans]
            self._database.executemany("INSERT INTO timeline VALUES (?, ?, ?, ?, ?)", rows)

    def close(self, remove: bool = False) -> None:
        with signals_held():
            if (database := self._database) is not None:
                self._database = None
                database.close()  # This rolls a migration back, if the run was refused.
                if remove or not self.path.stat().st_size:
                    self.path.unlink()

    def _open(self) -> None:
        try:
            with self._errors():
                self._database = database = sqlite3.connect(self.path, timeout=0, isolation_level=None)
                database.execute("PRAGMA locking_mode = EXCLUSIVE")
                database.execute("BEGIN EXCLUSIVE")
                migrate_store(database, self.path)
                self.settings = {
                    name: json.loads(text) for name, text in database.execute("SELECT * FROM settings")
                }
                self._run += database.execute("SELECT max(run) FROM timeline").fetchone()[0] or 0
                for number, text, pause, spoken, sound, *rest in database.execute(
                    "SELECT number, text, pause_samples, spoken, sound, attempt, is_doubtful, is_rejected, "
                    "position FROM segments JOIN sources USING (number) "
                    "ORDER BY position IS NULL, position, number"
                ):
                    self.segments[number] = StoredSegment(text, pause, spoken, json.loads(sound), *rest)
        except BaseException:
            self.close()
            raise

    def _describe(self, number: int, segment: StoredSegment) -> None:
        row = number, segment.spoken, json.dumps(segment.sound), *segment[4:]
        self._database.execute("REPLACE INTO sources VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        self.segments[number] = segment

    def _set(self, settings: Mapping[str, Any]) -> None:
        self.settings |= settings
        rows = [(name, json.dumps(value)) for name, value in settings.items()]
        self._database.executemany("REPLACE INTO settings VALUES (?, ?)", rows)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with signals_held(), self._errors(), self._database:
            if not self._database.in_transaction:
                self._database.execute("BEGIN")
            yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, soundfile.SoundFileError, json.JSONDecodeError) as error:
            reason = "another run is using it" if "locked" in str(error) else first_line(error)
            raise OutputError(f"cannot use {self.path}: {reason}") from error
