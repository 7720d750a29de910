"""Brings each voice to one loudness. The audio waits in a temporary file until all of it is measured."""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from fast_tts._system.writing import write_errors
from fast_tts.audio import FULL_SCALE, to_pcm
from fast_tts.audio.loudness import LoudnessMeter, limit
from fast_tts.results import Chunk

_MOST_GAIN_DB = 30  # More would only make noise audible.
_CORRECTIONS, _CLOSE_DB = 3, 0.3


class Leveler:
    """`close` passes the chunks on to `deliver`, a whole segment at a time."""

    def __init__(self, lufs: float, folder: Path, deliver: Callable[[Chunk], None]) -> None:
        self._lufs, self._folder, self._deliver = lufs, folder, deliver
        self._meters: dict[str | None, LoudnessMeter] = defaultdict(LoudnessMeter)
        self._pieces: list[Chunk] = []
        self._count = 0
        # Beside the output, because the system's temporary folder may be in memory.
        with write_errors(folder):
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def write(self, chunk: Chunk) -> None:
        self._pieces.append(chunk)
        if chunk.is_final or chunk.is_pause:
            self._store()

    def close(self) -> None:
        with self._file:
            self._store()
            gains, meters = dict.fromkeys(self._meters, 0.0), self._meters
            # The limiter takes some loudness away, so the result is measured, and the gains are corrected.
            for corrections_left in reversed(range(_CORRECTIONS)):
                missing = {
                    voice: self._lufs - (meter.lufs() or self._lufs) for voice, meter in meters.items()
                }
                for voice, decibels in missing.items():
                    # Rounded, so that a small edit of the text seldom changes the other segments.
                    gains[voice] = min(round(gains[voice] + decibels, 1), _MOST_GAIN_DB)
                if not corrections_left or all(abs(decibels) < _CLOSE_DB for decibels in missing.values()):
                    break
                meters = defaultdict(LoudnessMeter)
                for chunk in self._leveled(gains):
                    if not chunk.is_pause:
                        meters[chunk.voice].add(chunk.audio)
            for chunk in self._leveled(gains):
                self._deliver(chunk)

    def _leveled(self, gains: Mapping[str | None, float]) -> Iterator[Chunk]:
        self._file.seek(0)
        for _ in range(self._count):
            chunk: Chunk = pickle.load(self._file)
            gain = 10 ** (gains.get(chunk.voice, 0) / 20) / FULL_SCALE
            audio = chunk.audio.astype(np.float32) * np.float32(gain)
            yield replace(chunk, audio=audio if chunk.is_pause else limit(audio))

    def _store(self) -> None:
        pieces, self._pieces = self._pieces, []
        if not pieces or not len(pcm := to_pcm(np.concatenate([piece.audio for piece in pieces]))):
            return
        if not pieces[-1].is_pause:
            self._meters[pieces[-1].voice].add(pcm / FULL_SCALE)
        with write_errors(self._folder):
            pickle.dump(replace(pieces[-1], audio=pcm), self._file)
        self._count += 1
