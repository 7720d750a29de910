"""One segment to finished chunks: guarded, tried again if it fails unheard, at its speed, and faded."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from typing import Any

import numpy as np

from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.joins import fade_in, fade_out
from fast_tts.audio.tempo import Tempo
from fast_tts.errors import GenerationError
from fast_tts.pipeline.guards import OutputGuard
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.results import Chunk
from fast_tts.text.segments import Segment

logger = logging.getLogger(__name__)

_ATTEMPTS = 3
_RETRY_SEED_STEP = 1 << 32  # Clear of the other segments' seeds.
_FAILURES = {"budget": "did not stop", "silence": "fell silent", "loop": "fell into a loop"}
_SUMMED = ("chunk_steps", "prefill_ms", "decode_ms")


class SegmentGenerator:
    """`speaker` is a `_patch.calls.Speaker`. An open segment is still growing, until `extend` closes it."""

    def __init__(
        self,
        speaker: Any,
        request: SynthesisRequest,
        index: int,
        segment: Segment,
        is_open: bool,
        playing_until: float | None,
    ) -> None:
        self.held: list[Chunk] = []
        self.first_audio_at: float | None = None
        self._speaker, self._request, self._index = speaker, request, index
        self._segment, self._is_open = segment, is_open
        self._playing_until = playing_until  # None if nobody is listening.
        self._utterance: Any = None
        self._cancelled = False
        self._lock = threading.Lock()
        seed = request.generation.seed
        # A seed for each segment, or a repeated sentence would be a repeated recording.
        self._seed = speaker.new_seed() if seed is None else seed + index

    def extend(self, segment: Segment, is_open: bool) -> None:
        with self._lock:
            if (segment, is_open) != (self._segment, self._is_open):
                self._segment, self._is_open = segment, is_open
                if self._utterance:
                    self._utterance.extend(self._text(), is_open)

    def cancel(self) -> None:
        self._cancelled = True
        if utterance := self._utterance:
            utterance.close()

    def chunks(self, whole: bool = False) -> Iterator[Chunk]:
        """With `whole`, none is given until the segment has ended, so that any failure can be tried again."""
        retries = "retry" in self._request.guards and self._request.generation.do_sample is not False
        for attempt in range(_ATTEMPTS):
            can_retry, self.held = retries and attempt < _ATTEMPTS - 1, []
            try:
                for chunk in self._attempt(attempt):
                    if can_retry and (failure := _FAILURES.get(chunk.timing.get("finish_reason", ""))):
                        break
                    if whole:
                        self.held.append(chunk)
                    else:
                        can_retry = False
                        yield chunk
                else:
                    yield from self.held
                    return
            except GenerationError as error:
                if not can_retry or self._cancelled:
                    raise
                failure = f"failed ({error})"
            logger.warning("segment %d %s; trying it again", self._index + 1, failure)

    def _text(self) -> str:
        return self._segment.text if self._is_open else self._segment.utterance

    def _attempt(self, attempt: int) -> Iterator[Chunk]:
        request, options = self._request, asdict(self._request.generation)
        options["seed"] = self._seed + attempt * _RETRY_SEED_STEP
        with self._lock:
            self._utterance = utterance = self._speaker.open(self._text(), self._is_open, options)
        if self._playing_until is not None:
            utterance.expect_listener(self._playing_until, request.speed, not self._segment.is_last)
        if self._cancelled:
            return
        watch, tempo = (
            OutputGuard(request.guards, self._index == 0),
            None if request.speed == 1 else Tempo(request.speed),
        )
        sums, sent = dict.fromkeys(_SUMMED, 0), 0
        with closing(utterance):
            for audio, timing, first_codes in utterance:
                audio = watch.filter(audio, first_codes, timing["is_final"])
                is_final = timing["is_final"] or watch.finish_reason is not None
                audio = tempo.change(audio, is_final) if tempo else audio
                sums = {key: sums[key] + timing[key] for key in _SUMMED}
                if not (len(audio) or is_final):
                    continue
                audio = audio if len(audio) else np.zeros(1, np.float32)
                if sent == 0 and (self._index or watch.fired):
                    audio = fade_in(audio)
                timing = timing | sums | {"chunk_index": sent, "is_final": is_final}
                if is_final:
                    audio = audio if self._segment.is_last and not watch.finish_reason else fade_out(audio)
                    timing["finish_reason"] = watch.finish_reason or timing["finish_reason"]
                    timing["guards"] = ("retry",) * attempt + tuple(watch.fired)
                self.first_audio_at = self.first_audio_at or time.perf_counter()
                yield Chunk(audio=audio, sample_rate=SAMPLE_RATE, segment=self._segment.text, timing=timing)
                if is_final:
                    self._report(watch)
                    return
                sums, sent = dict.fromkeys(_SUMMED, 0), sent + 1

    def _report(self, watch: OutputGuard) -> None:
        if "leading_silence" in watch.fired:
            logger.info("segment %d began with silence, which was trimmed", self._index + 1)
        if watch.finish_reason:
            logger.warning(
                "segment %d %s, and was cut off: %.60r",
                self._index + 1,
                _FAILURES[watch.finish_reason],
                self._segment.text,
            )
