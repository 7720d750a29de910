"""One segment's audio: checked by the guards, retried if it fails, changed in speed, and faded."""

import logging
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from fast_tts.alignment.words import SegmentWords
from fast_tts.audio import SAMPLE_RATE, PlaybackClock, Samples
from fast_tts.audio.tempo import Tempo
from fast_tts.backend import Handle, RawChunk, SlotNeeded
from fast_tts.errors import GenerationError
from fast_tts.pipeline.guards import OutputGuard
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.tasks import Task
from fast_tts.results import CUT_OFF_MESSAGES, Chunk
from fast_tts.text.lexicon import Wording
from fast_tts.text.segments import Segment

logger = logging.getLogger(__name__)

_ATTEMPTS = 3
_RETRY_SEED_STEP = 1 << 32  # Far from the other segments' seeds.
_RETRIED = ("budget", "silence", "loop")
_SUMMED = ("chunk_steps", "prefill_ms", "decode_ms")
_FADE_SAMPLES = SAMPLE_RATE // 200  # 5 ms


class Owner(Protocol):
    """The runner, as a segment's generator sees it."""

    clock: PlaybackClock
    by_chunk: bool
    is_full: Callable[[], bool]

    def add_chunk(self, task: Task, chunk: Chunk) -> None: ...

    def withdraw(self, task: Task) -> bool: ...

    def finish(self, task: Task) -> None: ...


class SegmentGenerator:
    """Receives a handle's chunks on the step loop's thread, and gives finished chunks to its owner."""

    def __init__(
        self, owner: Owner, handle: Handle, task: Task, request: SynthesisRequest, segment: Segment
    ) -> None:
        self.handle, self.clock = handle, owner.clock
        self.is_ahead = owner.by_chunk  # Until the owner finds that it is the listener's next.
        self._owner, self._task, self._request, self._segment = owner, task, request, segment
        self._seed, self._retries = handle.seed, 0

    def start(self) -> None:
        request = self._request
        self._guard = OutputGuard(request.guards, self._task.index == 0)
        self._tempo = None if request.speed == 1 else Tempo(request.speed)
        self._dropped_timing: dict[str, Any] | None = None  # Of raw chunks that gave no audio yet.
        self._chunk_index = 0
        self._timer = SegmentWords(wording_of(request, self._segment, self._task.is_open), request.speed)
        is_followed = self._owner.by_chunk and not self._segment.is_last
        self.handle.start(self, is_followed, self._seed + self._retries * _RETRY_SEED_STEP)

    def extend(self) -> None:
        """Pass on the words that an open task has gained."""
        self._segment = self._task.segment or self._segment
        self._timer.wording = wording = wording_of(self._request, self._segment, self._task.is_open)
        self.handle.extend(wording.spoken, self._task.is_open)

    def is_full(self) -> bool:
        return not self.is_ahead and self._owner.is_full()

    def receive(self, item: RawChunk | Exception) -> None:
        try:
            if not isinstance(item, Exception):
                self._process(item)
            elif isinstance(item, SlotNeeded):
                if self._owner.withdraw(self._task):
                    self.start()  # The seed is the same, and so the audio will be.
            elif not (isinstance(item, GenerationError) and self._retry(f"generation failed ({item})")):
                self._finish(item)
        except Exception as error:  # It belongs to this request, not to the step loop.
            self._finish(error)

    def _retry(self, failure: str) -> bool:
        is_allowed = "retry" in self._request.guards and self._request.options["do_sample"] is not False
        if not (is_allowed and self._retries < _ATTEMPTS - 1 and self._owner.withdraw(self._task)):
            return False
        logger.warning("segment %d: %s; trying it again", self._task.index + 1, failure)
        self._retries += 1
        self.start()
        return True

    def _process(self, raw: RawChunk) -> None:
        guard, timing, segment = self._guard, raw.timing, self._segment
        audio = guard.filter(raw.audio, raw.first_codes, raw.peaks, timing.get("finish_reason"))
        reason = guard.finish_reason or timing.get("finish_reason")
        if reason in _RETRIED and self._retry(CUT_OFF_MESSAGES[reason].partition(";")[0]):
            return
        self._timer.add(raw.peaks, raw.attention)
        if raw.words or reason:  # A server names the source of its words only at their end.
            self._timer.add_words(raw.words, raw.word_source)
        if self._tempo:
            audio = self._tempo.change(audio, reason is not None)
        if self._dropped_timing:
            timing |= {key: timing[key] + self._dropped_timing[key] for key in _SUMMED}
        self._dropped_timing = None if len(audio) or reason else timing
        if self._dropped_timing:
            return

        # Each segment is decoded alone, so the waveform could jump between two.
        audio = audio if len(audio) else np.zeros(1, np.float32)
        if self._chunk_index == 0 and (self._task.index or guard.fired):
            audio = fade_in(audio)
        if reason and (guard.finish_reason or not segment.is_last):
            audio = fade_out(audio)
        self._timer.skipped_frames = guard.skipped_frames
        self._timer.end_chunk(len(audio) / SAMPLE_RATE, reason)
        chunk = Chunk(
            audio=audio,
            segment=segment.text,
            finish_reason=reason,
            guards=(*("retry",) * self._retries, *guard.fired) if reason else (),
            index=self._chunk_index,
            voice=segment.voice and segment.voice.lower(),
            chapter=segment.chapter,
            frames=timing["chunk_steps"],
            frames_so_far=timing["total_steps_so_far"],
            prefill_ms=timing["prefill_ms"],
            decode_ms=timing["decode_ms"],
            timer=self._timer,
        )
        self._chunk_index += 1
        if reason:
            self._log_guards()
        self._owner.add_chunk(self._task, chunk)
        if reason:
            self._finish(None)

    def _finish(self, error: Exception | None) -> None:
        self.handle.close()
        self._task.error = error
        self._owner.finish(self._task)

    def _log_guards(self) -> None:
        number = self._task.index + 1
        if "leading_silence" in self._guard.fired:
            logger.info("segment %d began with silence, which was trimmed", number)
        if reason := self._guard.finish_reason:
            logger.warning("segment %d (%.60r): %s", number, self._segment.text, CUT_OFF_MESSAGES[reason])


def spoken_form(request: SynthesisRequest, segment: Segment, is_open: bool = False) -> str:
    """Return the text that the model is given for a segment."""
    return wording_of(request, segment, is_open).spoken


def wording_of(request: SynthesisRequest, segment: Segment, is_open: bool = False) -> Wording:
    _, spoken, replacements = request.lexicon.wording(segment.text if is_open else segment.utterance)
    return Wording(segment.text, spoken, replacements)


def fade_in(audio: Samples) -> Samples:
    length = min(_FADE_SAMPLES, len(audio))
    faded = audio.copy()
    faded[:length] *= np.sin(np.linspace(0, np.pi / 2, length, dtype=np.float32)) ** 2
    return faded


def fade_out(audio: Samples) -> Samples:
    return np.ascontiguousarray(fade_in(audio[::-1])[::-1])
