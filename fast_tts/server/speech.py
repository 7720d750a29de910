"""One utterance on its way to a client: measured and encoded."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, NamedTuple

import anyio

from fast_tts.audio import PlaybackClock, Samples
from fast_tts.audio.encoders import Format, encoder_for
from fast_tts.results import Chunk, FinishReason, pause_chunk
from fast_tts.server.limits import InputLimits
from fast_tts.server.metrics import Metrics
from fast_tts.text.words import NothingToSay

_SILENCE_SEC = 0.1


async def first_of(*jobs: Coroutine[Any, Any, object]) -> None:
    """Run jobs side by side, and end as the first to end does. The others are cancelled."""
    errors: list[Exception] = []

    async def run(job: Coroutine[Any, Any, object]) -> None:
        try:
            await job
        except Exception as error:  # A task group would wrap it in a group of errors.
            errors.append(error)
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for job in jobs:
            group.start_soon(run, job)
    if errors:
        raise errors.pop(0)


class SpeechConfig(NamedTuple):
    """A client's checked choices. `options` are the keywords for `FastTTS`."""

    format: Format
    sample_rate: int
    options: dict[str, Any]


class Speech:
    """An async iterator of chunks. Closing it frees its slot."""

    def __init__(
        self, start: Callable[[], AsyncGenerator[Chunk, None]], limits: InputLimits, metrics: Metrics
    ) -> None:
        self.frames = 0
        self.finish_reasons: list[FinishReason] = []
        self._limits, self._metrics = limits, metrics
        self._started, self._clock = time.monotonic(), PlaybackClock()
        try:
            self._chunks = start()
        except NothingToSay as error:
            self._chunks = self._silence(error)

    def __aiter__(self) -> "Speech":
        return self

    async def __anext__(self) -> Chunk:
        try:
            chunk = await anext(self._chunks)
        except NothingToSay as error:  # Text in pieces, or text that was all markup.
            self._chunks = self._silence(error)
            chunk = await anext(self._chunks)
        now = time.monotonic()
        if not self._clock.ends_at:
            self._metrics.first_audio.observe(now - self._started)
        if self._clock.add(chunk.duration, now):
            self._metrics.underruns.inc()
        self._metrics.audio.inc(chunk.duration)
        self.frames += chunk.frames
        if reason := chunk.finish_reason:
            self.finish_reasons.append(reason)
            self._metrics.segments.labels(reason).inc()
        return chunk

    async def aclose(self) -> None:
        await self._chunks.aclose()

    def _silence(self, error: NothingToSay) -> AsyncGenerator[Chunk, None]:
        """Agents send an emoji or a divider as a sentence of its own, and an error would end their turn."""
        if self._limits.is_blank:
            raise error

        async def chunks() -> AsyncGenerator[Chunk, None]:
            yield pause_chunk(max(self._limits.pause_sec, _SILENCE_SEC))

        return chunks()


class AsyncEncoder:
    """Runs a slow encoder on a thread."""

    def __init__(self, config: SpeechConfig, whole: bool = False) -> None:
        self._encoder = encoder_for(config.format, config.sample_rate, whole)

    async def encode(self, audio: Samples) -> bytes:
        return await self._run(self._encoder.encode, audio)

    async def finish(self) -> bytes:
        return await self._run(self._encoder.finish)

    async def _run(self, work: Callable[..., bytes], *arguments: Any) -> bytes:
        return await asyncio.to_thread(work, *arguments) if self._encoder.is_slow else work(*arguments)
