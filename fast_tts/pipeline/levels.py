"""Keeps each voice at one loudness: that of its first segment, which is never changed.

The published model's loudness differs by up to 6 LU from one segment to the next.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fast_tts.audio import FULL_SCALE, PEAK_CEILING, SAMPLE_RATE, Samples, to_pcm
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.tasks import Task
from fast_tts.results import CUT_OFF_MESSAGES, Chunk

_MOST_GAIN_DB = 8.0
_TOLERANCE_DB = 0.5  # Nobody hears less.
_SHORTEST_SAMPLES = SAMPLE_RATE * 4 // 10  # Less has no loudness, by ITU-R BS.1770.
_QUIETEST_DB = -50  # Less is not speech.
_DB_PER_SECOND = 3.0  # Slow enough not to follow the syllables.
_PAUSE_SHARE = 0.1  # Of the mean power. A quieter chunk is a pause, and does not count.
_ATTACK_SAMPLES = SAMPLE_RATE // 100


class SegmentLevels:
    """Finds one gain for each whole segment. `name` gives a voice's key in the request's `levels`."""

    def __init__(self, name: Callable[[SynthesisRequest, Any], Hashable] = lambda _, voice: voice) -> None:
        self._name = name

    def gain_db(self, task: Task) -> float:
        request, segment = task.request, task.segment
        if not (request and segment and task.chunks and "levels" in request.guards):
            return 0.0
        if task.index == 0 and segment.is_last:
            return 0.0
        if (lufs := _loudness(np.concatenate([chunk.audio for chunk in task.chunks]))) is None:
            return 0.0
        levels, name = request.learned.levels, self._name(request, request.voice_of(segment)[0])
        if name not in levels and task.chunks[-1].finish_reason not in CUT_OFF_MESSAGES:
            levels[name] = round(lufs, 2)
        return round(_correction(levels.get(name, lufs) - lufs), 1)


def with_gain(chunks: list[Chunk], decibels: float) -> list[Chunk]:
    """Return a whole segment's chunks with the gain, and with no peak over the ceiling."""
    if not decibels:
        return chunks
    from fast_tts.audio.loudness import limit  # Late, because SciPy is slow to import.

    audio = _as_stored(np.concatenate([chunk.audio for chunk in chunks])) * np.float32(10 ** (decibels / 20))
    audio = limit(audio) if decibels > 0 and _peak(audio) > PEAK_CEILING else audio
    parts = np.split(_as_stored(audio), np.cumsum([len(chunk.audio) for chunk in chunks[:-1]], dtype=int))
    return [replace(chunk, audio=part) for chunk, part in zip(chunks, parts, strict=True)]


@dataclass
class _VoiceLevel:
    """What a listener has heard of one voice."""

    level_db: float
    segments: int = 0  # After the first.
    usual_gain_db: float = 0.0


class StreamLevels:
    """Steers a listener's gain towards what the segment so far needs. It holds no audio back.

    It measures plain power, which costs almost nothing. Within one voice, that follows loudness closely.
    """

    def __init__(self) -> None:
        self._voices: dict[str | None, _VoiceLevel] = {}
        self._gain_db = self._energy = 0.0
        self._samples = 0

    def level(self, chunk: Chunk) -> Chunk:
        if chunk.is_pause:
            return chunk
        audio, voice = chunk.audio, self._voices.get(chunk.voice)
        if chunk.index == 0:
            self._gain_db, self._energy, self._samples = voice.usual_gain_db if voice else 0.0, 0.0, 0
        energy = float(np.einsum("i,i", audio, audio))
        if energy * self._samples >= _PAUSE_SHARE * self._energy * len(audio):
            self._energy, self._samples = self._energy + energy, self._samples + len(audio)
        so_far_db = 10 * math.log10(self._energy / self._samples + 1e-12)
        is_known = self._samples >= _SHORTEST_SAMPLES and so_far_db > _QUIETEST_DB
        if voice is None:
            if is_known and chunk.is_final and chunk.finish_reason not in CUT_OFF_MESSAGES:
                self._voices[chunk.voice] = _VoiceLevel(so_far_db)
            return chunk

        wanted = _correction(voice.level_db - so_far_db) if is_known else self._gain_db
        if is_known and chunk.is_final:
            voice.segments += 1
            voice.usual_gain_db += (wanted - voice.usual_gain_db) / (voice.segments + 1)
        if not (wanted or self._gain_db):
            return chunk
        step = _DB_PER_SECOND * chunk.duration
        return replace(
            chunk, audio=self._ramp(audio, min(max(wanted, self._gain_db - step), self._gain_db + step))
        )

    def _ramp(self, audio: Samples, end_db: float) -> Samples:
        start, end = 10 ** (self._gain_db / 20), 10 ** (end_db / 20)
        most = max(1.0, PEAK_CEILING / max(_peak(audio), 1e-6)) if max(start, end) > 1 else 1.0
        first, last = min(start, most), min(end, most)
        gains = np.arange(len(audio), dtype=np.float32)
        gains *= (last - first) / len(audio)
        gains += first
        if start > most:  # The gain must be down before the first peak that is too high.
            attack = min(_ATTACK_SAMPLES, int((np.abs(audio) * start > PEAK_CEILING).argmax()))
            gains[:attack] = np.linspace(start, first, attack)
        self._gain_db = 20 * math.log10(last)
        return np.multiply(gains, audio, out=gains)


def _correction(missing_db: float) -> float:
    return math.copysign(min(max(abs(missing_db) - _TOLERANCE_DB, 0.0), _MOST_GAIN_DB), missing_db)


def _loudness(audio: Samples) -> float | None:
    if len(audio) < _SHORTEST_SAMPLES:
        return None
    from fast_tts.audio.loudness import LoudnessMeter  # Late, because SciPy is slow to import.

    (meter := LoudnessMeter()).add(_as_stored(audio))
    return lufs if (lufs := meter.lufs()) and lufs > _QUIETEST_DB else None


def _as_stored(audio: Samples) -> Samples:
    """Round to 16 bits, so that a segment from a resume file gives the same result as a new one."""
    return to_pcm(audio) / np.float32(FULL_SCALE)


def _peak(audio: Samples) -> float:
    return float(max(audio.max(), -audio.min()))
