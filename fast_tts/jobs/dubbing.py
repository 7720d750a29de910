"""Puts the speech of each cue of a subtitle file at that cue's own time."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

import numpy as np

from fast_tts.audio import SAMPLE_RATE, SILENT_PEAK, Samples
from fast_tts.audio.tempo import Tempo
from fast_tts.pipeline.segment import fade_in, fade_out
from fast_tts.pipeline.tasks import Task
from fast_tts.results import Chunk
from fast_tts.text.items import LONGEST_PAUSE_SEC, CueTime

logger = logging.getLogger(__name__)

_FASTEST = 1.25
_MARGIN = SAMPLE_RATE // 50  # Of silence around the speech, so that a soft first or last sound is kept.
_TOLERANCE_SEC = 0.05


class Dubber:
    """Holds a cue's tasks until all of them are known, because one speed must fit them all."""

    def __init__(self) -> None:
        self.too_long: list[tuple[float, str]] = []
        self._held: list[Task] = []
        self._cue: CueTime | None = None
        self._samples = 0

    def take(self, task: Task) -> Iterator[Task]:
        """Yield the tasks that are ready, with pauses between the cues."""
        if task.segment and task.segment.cue != self._cue:
            yield from self._place(task.segment.cue)
            self._cue = task.segment.cue
        self._held.append(task)
        if task.is_last:
            yield from self._place(None)

    def _place(self, following: CueTime | None) -> Iterator[Task]:
        tasks, self._held, cue = self._held, [], self._cue
        if cue is None or not (spoken := [task for task in tasks if task.segment]):
            return
        tasks = tasks[: tasks.index(spoken[-1]) + 1]  # The next cue's time takes the place of a last pause.
        yield from self._silence_until(cue.start)
        for task in spoken:
            task.chunks = [_trimmed(task.chunks, task is spoken[0], task is spoken[-1])]
        limit = min(cue.end, following.start) if following and following.start > cue.start else cue.end
        needed = sum(task.pause_sec + sum(chunk.duration for chunk in task.chunks) for task in tasks)
        speed = min(_FASTEST, needed / max(limit - self._samples / SAMPLE_RATE, 1e-3))
        for task in tasks:
            if speed > 1:
                task.pause_sec, task.chunks = task.pause_sec / speed, [_faster(c, speed) for c in task.chunks]
            self._samples += round(task.pause_sec * SAMPLE_RATE) + sum(len(c.audio) for c in task.chunks)
            yield task
        if (over := self._samples / SAMPLE_RATE - limit) > _TOLERANCE_SEC:
            text = " ".join(task.segment.text for task in spoken if task.segment)
            self.too_long.append((cue.start, text))
            clock = timedelta(seconds=int(cue.start))
            logger.warning(
                "the cue at %s ends %.1f s late, even at %g times the speed: %s", clock, over, _FASTEST, text
            )
        if following is None:
            yield from self._silence_until(cue.end)

    def _silence_until(self, seconds: float) -> Iterator[Task]:
        while (missing := round(seconds * SAMPLE_RATE) - self._samples) > 0:
            samples = min(missing, LONGEST_PAUSE_SEC * SAMPLE_RATE)
            self._samples += samples
            yield Task(pause_sec=samples / SAMPLE_RATE, is_pause=True)


def _trimmed(chunks: list[Chunk], at_start: bool, at_end: bool) -> Chunk:
    """Return a segment as one chunk, without the silence at the cue's ends."""
    audio = np.concatenate([chunk.audio for chunk in chunks])
    sound = np.flatnonzero(np.abs(audio) >= SILENT_PEAK)
    first = max(0, sound[0] - _MARGIN) if at_start and len(sound) else 0
    last = sound[-1] + _MARGIN if at_end and len(sound) else len(audio)
    return _changed(chunks[-1], fade_out(fade_in(audio[first:last])), first / SAMPLE_RATE, 1.0)


def _faster(chunk: Chunk, speed: float) -> Chunk:
    return _changed(chunk, Tempo(speed).change(chunk.audio, is_last=True), 0.0, speed)


def _changed(chunk: Chunk, audio: Samples, cut_sec: float, speed: float) -> Chunk:
    timer = chunk.timer and chunk.timer.moved(cut_sec, speed, len(audio) / SAMPLE_RATE)
    return replace(chunk, audio=audio, index=0, timer=timer)
