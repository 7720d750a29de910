"""Keeps a described voice to one speaker.

VoiceDesign invents a speaker for each utterance. It keeps one if each utterance continues the same sample,
which it has generated itself. The prompt is that of a clone with a transcript, without the embedding.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import closing

import regex
from cachetools import LRUCache

from fast_tts._patch.runtime.handle import Handle
from fast_tts.audio import FRAME_SEC, SILENT_PEAK
from fast_tts.errors import GenerationError
from fast_tts.text.words import usual_seconds
from fast_tts.voices.samples import Codes

logger = logging.getLogger(__name__)
progress = logging.getLogger("fast_tts.progress")

_CACHED_SAMPLES = 256  # About 30 kB each.
_ATTEMPTS, _RETRY_SEED_STEP = 3, 1 << 32
_FASTEST, _SLOWEST = 0.4, 2.5  # Times the usual length. The published model's speech takes 0.9 to 1.6.
_CANCEL_CHECK_SEC = 0.1
_AFTER_A_SENTENCE = regex.compile(r"(?<=\p{Sentence_Terminal})")

# It takes a text, a seed, the most frames, and the sample to continue, if any.
OpenUtterance = Callable[[str, int, int, Codes], Handle]


class SampleCache:
    """The samples of one model. Requests that need the same one wait for each other."""

    def __init__(self) -> None:
        self._made: LRUCache[str, Codes] = LRUCache(_CACHED_SAMPLES)
        self._in_progress: set[str] = set()
        self._changed = threading.Condition()

    def get(
        self, key: str, text: str, seed: int, start: OpenUtterance, is_cancelled: Callable[[], bool]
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


def _generate(text: str, seed: int, start: OpenUtterance, is_cancelled: Callable[[], bool]) -> Codes:
    """A bad sample would spoil every segment. So it is checked, and so is a sentence that continues it."""

    def speak(text: str, seed: int, sample: Codes) -> Codes:
        """Return no codes if the speech does not end, or is too short for its text."""
        usual_frames = usual_seconds(text) / FRAME_SEC
        with closing(start(text, seed, round(_SLOWEST * usual_frames), sample)) as handle:
            handle.prefetch(has_listener=False)
            sounding, reason = 0, None
            for chunk in handle:
                _check(is_cancelled)
                sounding += sum(peak >= SILENT_PEAK for peak in chunk.peaks)
                reason = chunk.timing.get("finish_reason")
            return handle.codes.tolist() if reason == "stop" and sounding >= _FASTEST * usual_frames else []

    progress.info("making a sample of the described voice")
    sentence = _AFTER_A_SENTENCE.split(text)[0]
    for own_seed in range(seed, seed + _ATTEMPTS * _RETRY_SEED_STEP, _RETRY_SEED_STEP):
        if (sample := speak(text, own_seed, [])) and speak(sentence, own_seed + 1, sample):
            return sample
    logger.warning("the model made no good sample of this voice, so its speaker may change; try another seed")
    return []


def _check(is_cancelled: Callable[[], bool]) -> None:
    if is_cancelled():
        raise GenerationError("cancelled while its voice was being made")
