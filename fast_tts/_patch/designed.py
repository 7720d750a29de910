"""Keeps a described voice to one speaker.

VoiceDesign invents a speaker for each utterance. It keeps one if each utterance continues the same sample,
which it has generated itself. The prompt is that of a clone with a transcript, without the embedding.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import closing

from cachetools import LRUCache

from fast_tts._patch.runtime.handle import Handle
from fast_tts.audio import FRAME_SEC, SILENT_PEAK
from fast_tts.errors import GenerationError
from fast_tts.text.words import usual_seconds
from fast_tts.voices.samples import Codes

logger = logging.getLogger(__name__)

_CACHED_SAMPLES = 256  # About 30 kB each.
_ATTEMPTS, _RETRY_SEED_STEP = 3, 1 << 32
_FASTEST, _SLOWEST = 0.4, 2.5  # Times the usual length. The published model's speech takes 0.9 to 1.6.
_CANCEL_CHECK_SEC = 0.1

OpenSample = Callable[[int, int], Handle]  # It takes a seed, and the most frames.


class SampleCache:
    """The samples of one model. Requests that need the same one wait for each other."""

    def __init__(self) -> None:
        self._made: LRUCache[str, Codes] = LRUCache(_CACHED_SAMPLES)
        self._in_progress: set[str] = set()
        self._changed = threading.Condition()

    def get(
        self, key: str, text: str, seed: int, start: OpenSample, is_cancelled: Callable[[], bool]
    ) -> Codes:
        """Return the codes of a sample. They are empty if the model could not speak it."""
        with self._changed:
            while key in self._in_progress:
                _check(is_cancelled)
                self._changed.wait(_CANCEL_CHECK_SEC)
            if key in self._made:
                return self._made[key]
            self._in_progress.add(key)
        try:
            codes = _generate(text, seed, start, is_cancelled)
            with self._changed:
                self._made[key] = codes
            return codes
        finally:
            with self._changed:
                self._in_progress.remove(key)
                self._changed.notify_all()


def _generate(text: str, seed: int, start: OpenSample, is_cancelled: Callable[[], bool]) -> Codes:
    """A sample that does not match its text would spoil every segment, so it is checked."""
    usual_frames = usual_seconds(text) / FRAME_SEC
    for attempt in range(_ATTEMPTS):
        with closing(start(seed + attempt * _RETRY_SEED_STEP, round(_SLOWEST * usual_frames))) as handle:
            handle.prefetch(has_listener=False)
            sounding, reason = 0, None
            for chunk in handle:
                _check(is_cancelled)
                sounding += sum(peak >= SILENT_PEAK for peak in chunk.peaks)
                reason = chunk.timing.get("finish_reason")
            if reason == "stop" and sounding >= _FASTEST * usual_frames:
                return handle.codes.tolist()
    logger.warning(
        "the model did not finish a sample of this voice, so its speaker may change; try another seed"
    )
    return []


def _check(is_cancelled: Callable[[], bool]) -> None:
    if is_cancelled():
        raise GenerationError("cancelled while its voice was being made")
