"""Tops up the silence between two segments.

The 1.7B leaves about 0.1 s there, and about 0.5 s between two sentences of one segment.
"""

from collections import deque
from collections.abc import Iterable

import numpy as np

from fast_tts.audio import SAMPLE_RATE, SILENT_PEAK, Samples
from fast_tts.pipeline.tasks import Task
from fast_tts.results import Chunk

_AFTER_SENTENCE_SEC, _AFTER_CLAUSE_SEC = 0.4, 0.2
_STEP = SAMPLE_RATE // 100  # A pause is a whole number of these.
_KEPT_CHUNKS = 8  # Enough for the longest pause, even if each is one frame.


class Joiner:
    """Sees the tasks of a text in order."""

    def __init__(self) -> None:
        self._task: Task | None = None  # The latest segment, unless a pause has followed it.
        self._ending: deque[Chunk] = deque(maxlen=_KEPT_CHUNKS)

    def before(self, task: Task, waited_sec: float = 0.0) -> Chunk | None:
        """Return the pause that belongs before the task's `chunks`, which may be only a part of its audio."""
        if task.is_pause or task.pause_sec:  # The author has chosen this one, or the document's reader has.
            self._task = None
        if not task.chunks:
            return None
        join = None
        if task is not self._task:
            join, self._task = self._join(task, waited_sec), task
            self._ending.clear()
        self._ending += task.chunks
        return join

    def _join(self, task: Task, waited_sec: float) -> Chunk | None:
        previous, request = self._task and self._task.segment, task.request
        if not (previous and request and task.index and "joins" in request.guards):
            return None
        if self._ending[-1].finish_reason == "max_new_tokens":  # The caller has set its length.
            return None
        seconds = (_AFTER_SENTENCE_SEC if previous.ends_sentence else _AFTER_CLAUSE_SEC) / request.speed
        missing = round((seconds - waited_sec) * SAMPLE_RATE)
        missing = _still_missing(missing, (chunk.audio[::-1] for chunk in reversed(self._ending)))
        missing = _still_missing(missing, (chunk.audio for chunk in task.chunks)) // _STEP * _STEP
        return Chunk(audio=np.zeros(missing, np.float32), is_join=True) if missing > 0 else None


def _still_missing(samples: int, pieces: Iterable[Samples]) -> int:
    """Subtract the silence that the pieces start with."""
    for piece in pieces:
        if samples <= 0:
            break
        is_sound = np.abs(piece[:samples]) >= SILENT_PEAK
        if is_sound[first := int(is_sound.argmax())]:
            return samples - first
        samples -= len(piece)
    return samples
