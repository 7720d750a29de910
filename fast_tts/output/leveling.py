"""Brings each voice to one loudness. No audio is passed on until all of it has been measured."""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from fast_tts._system.writing import write_errors
from fast_tts.audio import FULL_SCALE, SAMPLE_RATE, to_pcm
from fast_tts.audio.loudness import LoudnessMeter, limit
from fast_tts.results import Chunk, pause_chunk

_MOST_GAIN_DB = 30  # More would only make noise audible.
_CORRECTIONS, _CLOSE_DB = 3, 0.3


class Leveler:
    """`close` passes the chunks on to `deliver`, a whole segment at a time."""

    def __init__(self, lufs: float, folder: Path, deliver: Callable[[Chunk], None]) -> None:
        self._lufs, self._folder, self._deliver = lufs, folder, deliver
        self._meters: dict[str | None, LoudnessMeter] = defaultdict(LoudnessMeter)
        self._pieces: list[Chunk] = []
        self._segments: list[Callable[[], Chunk]] = []
        self._spool: IO[bytes] | None = None

    def write(self, chunk: Chunk, reload: Callable[[], Chunk] | None = None) -> None:
        """`reload` reads the chunk's whole segment again. Without it, the audio waits in a temporary file."""
        if chunk.is_pause:
            self._segments.append(partial(pause_chunk, len(chunk.audio) / SAMPLE_RATE))
            return
        self._pieces.append(chunk)
        if chunk.is_final:
            self._end_segment(reload)

    def close(self) -> None:
        try:
            self._end_segment(None)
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
        finally:
            self._segments = []
            if self._spool:
                self._spool.close()

    def _leveled(self, gains: Mapping[str | None, float]) -> Iterator[Chunk]:
        for load in self._segments:
            chunk = load()
            gain = np.float32(10 ** (gains.get(chunk.voice, 0) / 20))
            yield chunk if chunk.is_pause else replace(chunk, audio=limit(chunk.audio * gain))

    def _end_segment(self, reload: Callable[[], Chunk] | None) -> None:
        pieces, self._pieces = self._pieces, []
        if not pieces or not len(pcm := to_pcm(np.concatenate([piece.audio for piece in pieces]))):
            return
        self._meters[pieces[-1].voice].add(pcm / FULL_SCALE)
        if reload is None:
            with write_errors(self._folder):
                # Beside the output, because the system's temporary folder may be in memory.
                self._spool = self._spool or tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
                reload = partial(_read_back, self._spool, self._spool.tell())
                data = memoryview(pickle.dumps(replace(pieces[-1], audio=pcm, timer=None)))
                while data:
                    data = data[self._spool.write(data) :]
        self._segments.append(reload)


def _read_back(spool: IO[bytes], position: int) -> Chunk:
    spool.seek(position)
    chunk: Chunk = pickle.load(spool)
    return replace(chunk, audio=chunk.audio / np.float32(FULL_SCALE))
