"""One segment's audio: checked by the guards, retried if it fails, changed in speed, and faded."""

import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fast_tts._threads.channel import Channel
from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.audio.clock import PlaybackClock
from fast_tts.audio.joins import fade_in, fade_out
from fast_tts.audio.tempo import Tempo
from fast_tts.errors import GenerationError
from fast_tts.pipeline.guards import OutputGuard
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.results import CUT_OFF_MESSAGES, Chunk
from fast_tts.text.segments import Segment

if TYPE_CHECKING:  # These import torch.
    from fast_tts._patch.runtime.handle import Handle
    from fast_tts._patch.runtime.stream import RawChunk

logger = logging.getLogger(__name__)

_ATTEMPTS = 3
_RETRY_SEED_STEP = 1 << 32  # Far from the other segments' seeds.
_RETRIED = ("budget", "silence", "loop")
_SUMMED = ("chunk_steps", "prefill_ms", "decode_ms")


def labels_of(segment: Segment) -> dict[str, Any]:
    """What the outputs need to know, as keys for a chunk's `timing`."""
    labels = {"voice": segment.voice and segment.voice.lower(), "chapter": segment.chapter}
    return {name: value for name, value in labels.items() if value is not None}


class SegmentGenerator:
    """Receives a handle's chunks on the step loop's thread, and puts finished chunks in `output`.

    With no `output`, nobody is listening. The chunks are then kept in `chunks`, so that any failure can be
    retried. Otherwise only a failure before the first chunk can.
    """

    def __init__(
        self,
        handle: "Handle",
        request: SynthesisRequest,
        index: int,
        segment: Segment,
        output: Channel[Any] | None,
        clock: PlaybackClock,
    ) -> None:
        self.handle, self.segment, self.clock = handle, segment, clock
        self.chunks: list[Chunk] = []
        self.is_done = False
        self.error: Exception | None = None
        self.first_audio_at: float | None = None
        self._request, self._index, self._output = request, index, output
        self._seed, self._attempt = handle.request.seed, 0
        self._labels = labels_of(segment)
        self._on_done: Callable[[SegmentGenerator], None] | None = None

    def start(self, on_done: Callable[["SegmentGenerator"], None]) -> None:
        self._on_done = on_done
        self._start_attempt()

    def extend(self, segment: Segment, is_open: bool) -> None:
        """For a segment that was started before all of its text had come."""
        if segment != self.segment or not is_open:
            self.segment = segment
            self.handle.extend(
                self._request.lexicon.apply(segment.text if is_open else segment.utterance), is_open
            )

    def cancel(self) -> None:
        self._on_done = None
        self.handle.close()

    def is_full(self) -> bool:
        return self._output is not None and self._output.is_full()

    def receive(self, item: "RawChunk | Exception") -> None:
        try:
            if not isinstance(item, Exception):
                self._process(item)
            elif not (isinstance(item, GenerationError) and self._retry(f"generation failed ({item})")):
                self._finish(item)
        except Exception as error:  # It belongs to this request, not to the step loop.
            self._finish(error)

    def _start_attempt(self) -> None:
        request = self._request
        self._guard = OutputGuard(request.guards, self._index == 0)
        self._tempo = None if request.speed == 1 else Tempo(request.speed)
        self._dropped_timing: dict[str, Any] | None = None  # Of raw chunks that gave no audio yet.
        self._chunk_index, self.chunks = 0, []
        is_followed = self._output is not None and not self.segment.is_last
        self.handle.start(self, is_followed, self._seed + self._attempt * _RETRY_SEED_STEP)

    def _retry(self, failure: str) -> bool:
        request = self._request
        is_allowed = "retry" in request.guards and request.generation.do_sample is not False
        was_heard = self._output is not None and self._chunk_index > 0
        if not is_allowed or was_heard or self._attempt == _ATTEMPTS - 1:
            return False
        logger.warning("segment %d: %s; trying it again", self._index + 1, failure)
        self._attempt += 1
        self._start_attempt()
        return True

    def _process(self, raw: "RawChunk") -> None:
        guard, timing = self._guard, raw.timing
        audio = guard.filter(raw.audio, raw.first_codes, raw.peaks, timing.get("finish_reason"))
        reason = guard.finish_reason or timing.get("finish_reason")
        if reason in _RETRIED and self._retry(CUT_OFF_MESSAGES[reason].partition(";")[0]):
            return
        if self._tempo:
            audio = self._tempo.change(audio, reason is not None)
        if self._dropped_timing:
            timing |= {key: timing[key] + self._dropped_timing[key] for key in _SUMMED}
        self._dropped_timing = None if len(audio) or reason else timing
        if self._dropped_timing:
            return

        audio = audio if len(audio) else np.zeros(1, np.float32)
        if self._chunk_index == 0 and (self._index or guard.fired):
            audio = fade_in(audio)
        if reason:
            audio = audio if self.segment.is_last and not guard.finish_reason else fade_out(audio)
            guards = ("retry",) * self._attempt + tuple(guard.fired)
            timing |= {"is_final": True, "finish_reason": reason, "guards": guards}
            self._log_guards()
        self._send(audio, timing)
        if reason:
            self._finish(None)

    def _send(self, audio: Samples, timing: dict[str, Any]) -> None:
        timing["chunk_index"] = self._chunk_index
        timing |= self._labels
        self._chunk_index += 1
        self.first_audio_at = self.first_audio_at or time.perf_counter()
        chunk = Chunk(audio=audio, sample_rate=SAMPLE_RATE, segment=self.segment.text, timing=timing)
        if self._output is None:
            self.chunks.append(chunk)
        else:
            self.clock.add(len(audio) / SAMPLE_RATE, time.monotonic())
            self._output.put(chunk)

    def _finish(self, error: Exception | None) -> None:
        on_done = self._on_done
        self.cancel()
        self.error, self.is_done = error, True
        if on_done:
            on_done(self)

    def _log_guards(self) -> None:
        number = self._index + 1
        if "leading_silence" in self._guard.fired:
            logger.info("segment %d began with silence, which was trimmed", number)
        if reason := self._guard.finish_reason:
            logger.warning("segment %d (%.60r): %s", number, self.segment.text, CUT_OFF_MESSAGES[reason])
