"""One utterance on its way to a client: measured, encoded, and checked to be whole."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from typing import Any

from fast_tts.audio import Samples
from fast_tts.audio.clock import PlaybackClock
from fast_tts.audio.encoders import Format, encoder_for
from fast_tts.results import CUT_OFF_MESSAGES, Chunk
from fast_tts.server.errors import APIError
from fast_tts.server.metrics import Metrics


class Speech:
    """An async iterator of chunks. Closing it frees its slot."""

    def __init__(self, chunks: AsyncGenerator[Chunk, None], metrics: Metrics) -> None:
        self.frames = 0
        self.finish_reasons: list[str] = []
        self._chunks, self._metrics = chunks, metrics
        self._started, self._clock = time.monotonic(), PlaybackClock()

    def __aiter__(self) -> "Speech":
        return self

    async def __anext__(self) -> Chunk:
        chunk, now = await anext(self._chunks), time.monotonic()
        if not self._clock.ends_at:
            self._metrics.first_audio.observe(now - self._started)
        if self._clock.add(chunk.duration, now):
            self._metrics.underruns.inc()
        self._metrics.audio.inc(chunk.duration)
        self.frames += chunk.timing["chunk_steps"]
        if reason := chunk.finish_reason:
            self.finish_reasons.append(reason)
            self._metrics.segments.labels(reason).inc()
        return chunk

    async def aclose(self) -> None:
        await self._chunks.aclose()

    def check_whole(self) -> None:
        """At the end, so that the listener has had all that there is."""
        for reason in self.finish_reasons:
            if reason in CUT_OFF_MESSAGES:
                raise APIError(500, "speech_cut_off", CUT_OFF_MESSAGES[reason])


class AsyncEncoder:
    """Runs a slow encoder on a thread."""

    def __init__(self, kind: Format) -> None:
        self._encoder = encoder_for(kind)

    async def encode(self, audio: Samples) -> bytes:
        return await self._run(self._encoder.encode, audio)

    async def finish(self) -> bytes:
        return await self._run(self._encoder.finish)

    async def _run(self, work: Callable[..., bytes], *arguments: Any) -> bytes:
        return await asyncio.to_thread(work, *arguments) if self._encoder.is_slow else work(*arguments)
