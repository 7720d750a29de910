"""Counting a text's chunks into its `Result`."""

import time
from collections.abc import Callable, Generator
from contextlib import closing

from fast_tts.audio import SAMPLE_RATE
from fast_tts.results import Backend, Chunk, FinishReason, Result


class Stats:
    """With no listener, segments run side by side, so the speed is measured by the clock."""

    def __init__(self, backend: Backend, has_listener: bool) -> None:
        self._backend, self._has_listener = backend, has_listener
        self._started = time.perf_counter()
        self._first_audio_at: float | None = None
        self._samples = self._made_samples = 0
        self._work_ms = 0.0
        self._finish_reasons: list[FinishReason] = []
        self._guards: list[tuple[int, str]] = []

    def count(self, chunk: Chunk) -> None:
        self._samples += len(chunk.audio)
        if not chunk.timing.get("resumed"):
            self._first_audio_at = self._first_audio_at or time.perf_counter()
            self._made_samples += 0 if chunk.is_pause else len(chunk.audio)
            self._work_ms += chunk.timing["prefill_ms"] + chunk.timing["decode_ms"]
        if reason := chunk.finish_reason:
            self._guards += ((len(self._finish_reasons), guard) for guard in chunk.timing["guards"])
            self._finish_reasons.append(reason)

    def result(self, first_audio_at: float | None = None) -> Result:
        now = time.perf_counter()
        work_sec = self._work_ms / 1000 if self._has_listener else now - self._started
        return Result(
            audio=None,
            sample_rate=SAMPLE_RATE,
            duration=self._samples / SAMPLE_RATE,
            time_to_first_audio=max(0, (first_audio_at or self._first_audio_at or now) - self._started),
            speed=self._made_samples / SAMPLE_RATE / max(work_sec, 1e-9),
            underruns=0,
            backend=self._backend,
            finish_reasons=tuple(self._finish_reasons),
            guards=tuple(self._guards),
        )

    def drain(self, chunks: Generator[Chunk, None, None], deliver: Callable[[Chunk], None]) -> None:
        with closing(chunks):
            for chunk in chunks:
                self.count(chunk)
                deliver(chunk)
