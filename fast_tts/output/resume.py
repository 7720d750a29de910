"""The resume file: every finished segment's text and audio, in SQLite, whose commits survive a kill.

An encoder cannot continue another one's file, so a resumed run writes the whole output again from here.
"""

import hashlib
import io
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from fast_tts._system.paths import check_path
from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.audio.clips import load_clip
from fast_tts.audio.files import FORMATS, FULL_SCALE, to_pcm
from fast_tts.checkpoint import CheckpointInfo
from fast_tts.errors import InputError, OutputError, first_line
from fast_tts.output.resume_alignment import spoken_prefix
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.results import Chunk, pause_chunk
from fast_tts.text.documents.markdown import read_markdown
from fast_tts.text.documents.model import Document
from fast_tts.text.documents.rendering import DocumentText
from fast_tts.voices.voice import Voice

_VERSION = 1
_READER = "2"  # It changes when the same text gives other words. The first release stored none.
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE settings (name TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE segments (
        number INTEGER PRIMARY KEY, text TEXT NOT NULL, pause_samples INTEGER NOT NULL,
        finish_reason TEXT NOT NULL, guards TEXT NOT NULL, flac BLOB NOT NULL
    );
    PRAGMA user_version = {_VERSION};
    COMMIT;
"""


def resume_path(output: str | os.PathLike[str]) -> Path:
    path = check_path(output, FORMATS)
    return path.with_name(f"{path.name}.resume")


class ResumeFile:
    """Opening one makes the request skip the segments that it holds."""

    def __init__(
        self, output: str | os.PathLike[str], info: CheckpointInfo, request: SynthesisRequest
    ) -> None:
        self._path, self._settings = resume_path(output), _settings(info, request)
        self._pieces: list[Chunk] = []
        self._pause_samples = self.segments = 0
        with self._errors():
            self._database = sqlite3.connect(self._path, timeout=0)
        try:
            with self._errors():
                self._open(request)
        except BaseException:
            self._database.close()
            raise

    def replay(self) -> Iterator[Chunk]:
        query = "SELECT text, pause_samples, finish_reason, guards, flac FROM segments ORDER BY number"
        with self._errors():
            for text, pause_samples, finish_reason, guards, flac in self._database.execute(query):
                if pause_samples:
                    yield pause_chunk(pause_samples / SAMPLE_RATE)
                audio = soundfile.read(io.BytesIO(flac), dtype="int16")[0] / np.float32(FULL_SCALE)
                ending = {"is_final": True, "finish_reason": finish_reason, "guards": tuple(guards.split())}
                timing = pause_chunk(0).timing | ending | {"resumed": True}
                yield Chunk(audio=audio, sample_rate=SAMPLE_RATE, segment=text, timing=timing)

    def write(self, chunk: Chunk) -> None:
        """A pause is kept with the segment after it, since a resumed run begins right after the last word."""
        if chunk.is_pause:
            self._pause_samples += len(chunk.audio)
            return
        self._pieces.append(chunk)
        if not chunk.is_final:
            return
        pcm, flac = to_pcm(np.concatenate([piece.audio for piece in self._pieces])), io.BytesIO()
        soundfile.write(flac, pcm, SAMPLE_RATE, format="FLAC")
        ending = chunk.finish_reason, " ".join(chunk.timing["guards"])
        row = self.segments, chunk.segment, self._pause_samples, *ending, flac.getvalue()
        with self._errors(), self._database:
            self._database.executemany("INSERT OR IGNORE INTO settings VALUES (?, ?)", self._settings.items())
            self._database.execute("INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?)", row)
        self._pieces, self._pause_samples, self.segments = [], 0, self.segments + 1

    def close(self, finished: bool = False) -> None:
        self._database.close()
        if finished or not (self.segments or self.is_needed):
            self._path.unlink(missing_ok=True)

    def _open(self, request: SynthesisRequest) -> None:
        database = self._database
        # One run at a time.
        database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > _VERSION:
            raise InputError(f"{self._path} was written by a newer fast_tts; upgrade to resume it")
        self.is_needed = version != 0  # Even with no segment, it marks the output as unfinished.
        if version == 0:
            database.executescript(_SCHEMA)
        start_again = f"delete {self._path} to start again"
        stored = dict(database.execute("SELECT name, json FROM settings"))
        has_same_reader = not stored or stored.pop("reader", None) == _READER
        for name, value in stored.items():
            is_same = json.loads(value) == json.loads(self._settings.get(name, value))
            if not (is_same or (name == "voice" and _is_same_recording(json.loads(value), request.voice))):
                raise InputError(
                    f"the run to resume had another {name} ({value:.80}); use that, or {start_again}"
                )
        texts = [text for (text,) in database.execute("SELECT text FROM segments ORDER BY number")]
        if has_same_reader:
            self._settings["reader"] = _READER
        spoken = texts if has_same_reader else spoken_prefix(texts, _document_of(request))
        if spoken is None or not request.segmenter.skip(spoken):
            raise InputError(
                f"the text has changed in the part that was spoken; change it back, or {start_again}"
            )
        self.segments = len(texts)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, soundfile.SoundFileError) as error:
            reason = first_line(error)
            raise OutputError(
                f"cannot use {self._path}: {'another run is using it' if 'locked' in reason else reason}"
            ) from error


def _settings(info: CheckpointInfo, request: SynthesisRequest) -> dict[str, str]:
    """What a listener would hear change."""
    voice: Any = request.voice
    if not isinstance(voice, str):
        voice = _clip_name(voice.clip[0]) if voice.clip else voice.description
    settings = {
        "model": f"{info.kind} {info.size}",
        "voice": voice,
        "instruction": request.instruct,
        "language": request.language,
        "speed": request.speed,
    }
    return {name: json.dumps(value, ensure_ascii=False) for name, value in settings.items()}


def _document_of(request: SynthesisRequest) -> Document:
    text = request.text or ""
    return text.document if isinstance(text, DocumentText) else read_markdown(text, request.raw_text)


def _clip_name(samples: Samples) -> str:
    return f"clip {hashlib.sha256(samples.tobytes()).hexdigest()[:16]}"


def _is_same_recording(stored: object, voice: Voice | str) -> bool:
    """The first release decoded clips with libsndfile. For mp3 and ogg, its samples differ slightly."""
    with suppress(OSError, soundfile.SoundFileError, ValueError):
        if isinstance(voice, Voice) and voice._source:
            return stored == _clip_name(load_clip(soundfile.read(voice._source, dtype="float32"))[0])
    return False
