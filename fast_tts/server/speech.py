"""One utterance on its way to a client: measured and encoded."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import anyio

from fast_tts.audio import PlaybackClock, Samples
from fast_tts.audio.encoders import Format, WholeFile, encoder_for
from fast_tts.results import Chunk, FinishReason, Word, pause_chunk
from fast_tts.server.limits import check_pauses
from fast_tts.server.metrics import Metrics
from fast_tts.voices.choice import FindVoice

_SILENCE_SEC = 0.1
_PAUSE_SLICE_SEC = 1.0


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
    find_voice: FindVoice  # For the name in a `[voice]` tag.
    is_whole: bool = False  # Each file is sent only when it is complete.
    has_word_times: bool = False


def timestamps_of(words: Iterable[Word], since_sec: float = 0) -> list[dict[str, Any]]:
    """Return words in vLLM-Omni's form, timed from `since_sec`."""

    def ms(seconds: float) -> int:
        return max(0, round(1000 * (seconds - since_sec)))

    return [{"word": word.text, "start_ms": ms(word.start), "end_ms": ms(word.end)} for word in words]


class Speech:
    """An async iterator of chunks. A pause comes in short slices, and its last one is final.

    A text with no words gives `silent_sec` of silence, or a moment of it. Agents send an emoji or a divider
    as a sentence of its own, and their frameworks take a reply with no audio for a failure.
    """

    def __init__(
        self, chunks: AsyncGenerator[Chunk, None] | None, param: str, metrics: Metrics, silent_sec: float = 0
    ) -> None:
        self.frames = 0
        self.finish_reasons: list[FinishReason] = []
        self._chunks, self._param, self._metrics, self._silent_sec = chunks, param, metrics, silent_sec
        self._started, self._clock = time.monotonic(), PlaybackClock()
        self._pause_sec = 0.0
        self._unsent_pause: float | None = None

    def __aiter__(self) -> "Speech":
        return self

    async def __anext__(self) -> Chunk:
        chunk = await self._next_chunk()
        now = time.monotonic()
        if not self._clock.ends_at:
            self._metrics.first_audio.observe(now - self._started)
        if self._clock.add(chunk.duration, now):
            self._metrics.underruns.inc()
        self._metrics.audio.inc(chunk.duration)
        self.frames += chunk.frames
        if chunk.finish_reason and not chunk.is_pause:
            self.finish_reasons.append(chunk.finish_reason)
            self._metrics.segments.labels(chunk.finish_reason).inc()
        return chunk

    async def aclose(self) -> None:
        """Free its slot."""
        if self._chunks:
            await self._chunks.aclose()

    async def _next_chunk(self) -> Chunk:
        if self._unsent_pause is None:
            chunk = await anext(self._chunks, None) if self._chunks else None
            if chunk is None and self._clock.ends_at:
                raise StopAsyncIteration
            if chunk and not chunk.is_pause:
                return chunk
            self._unsent_pause = chunk.duration if chunk else max(self._silent_sec, _SILENCE_SEC)
            self._pause_sec += self._unsent_pause
            check_pauses(self._param, self._pause_sec)
        seconds = min(self._unsent_pause, _PAUSE_SLICE_SEC)
        self._unsent_pause = self._unsent_pause - seconds or None
        await asyncio.sleep(0)  # Silence is ready at once, so other requests would get no turn.
        return replace(pause_chunk(seconds), finish_reason=None if self._unsent_pause else "stop")


class AsyncEncoder:
    """Runs a slow encoder on a thread. If the config asks for a whole file, the bytes go to `file`."""

    def __init__(self, config: SpeechConfig) -> None:
        self.file = WholeFile() if config.is_whole else None
        self._encoder = encoder_for(config.format, config.sample_rate, self.file)

    async def encode(self, audio: Samples) -> bytes:
        return await self._run(self._encoder.encode, audio)

    async def finish(self) -> bytes:
        return await self._run(self._encoder.finish)

    async def _run(self, work: Callable[..., bytes], *arguments: Any) -> bytes:
        return await asyncio.to_thread(work, *arguments) if self._encoder.is_slow else work(*arguments)
