"""One utterance of a WebSocket. It ends in exactly one `session.done`, which may follow an `error`."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from starlette.types import Message, Send

from fast_tts.results import CUT_OFF_MESSAGES, Chunk
from fast_tts.server.errors import CANCELLED, APIError
from fast_tts.server.service import Service
from fast_tts.server.speech import AsyncEncoder, SpeechConfig, first_of, timestamps_of
from fast_tts.text.stream import FLUSH


def text_frame(event: dict[str, Any]) -> Message:
    return {"type": "websocket.send", "text": json.dumps(event)}


def error_event(api_error: APIError) -> dict[str, Any]:
    return {"type": "error", "message": str(api_error), "error": api_error.error}


class _TimedSentence:
    """Makes the `audio.chunk` events of one sentence, which take the place of its binary frames."""

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate, self._count = sample_rate, 0
        self._seconds, self._sent_ms = 0.0, 0
        self._words: list[dict[str, Any]] = []

    def events(self, chunk: Chunk, data: bytes) -> list[dict[str, Any]]:
        """Words are sent as soon as they are known. vLLM-Omni's clients read them all in a last event."""
        words = timestamps_of(chunk.words, chunk.timer.start_sec) if chunk.timer else []
        self._words += words
        self._seconds += chunk.duration
        events = [self._event(self._sent_ms, data, words=words, timestamps=None)] if data or words else []
        if chunk.is_final:
            source = chunk.timer.timing().source if chunk.timer else None
            events.append(self._event(0, b"", words=[], timestamps=self._words, word_source=source))
        return events

    def _event(self, start_ms: int, data: bytes, **fields: Any) -> dict[str, Any]:
        number, self._count, self._sent_ms = self._count, self._count + 1, round(1000 * self._seconds)
        place = {"chunk_id": number, "chunk_start_ms": start_ms, "chunk_end_ms": self._sent_ms}
        audio = {"sample_rate": self._sample_rate, "audio_b64": base64.b64encode(data).decode()}
        return {"type": "audio.chunk", **place, **audio, **fields}


class Utterance:
    """Each segment or pause is a "sentence", whose bytes are a whole file of the session's format."""

    def __init__(self, service: Service, send: Send, index: int, config: SpeechConfig) -> None:
        self._service, self._send, self._index = service, send, index
        self._config = config
        self._pieces: asyncio.Queue[Any] = asyncio.Queue()  # Text and flushes, then None or an error.
        self._count, self._was_accepted = service.character_count("text"), service.state == "ready"
        self._has_text = self._can_flush = self._is_full = False
        self._sentences = self._sentence_bytes = 0
        self._encoder: AsyncEncoder | None = None  # While a sentence is being sent.
        self._timed: _TimedSentence | None = None
        self._stopped: asyncio.Future[APIError] = asyncio.get_running_loop().create_future()

    def add(self, piece: str) -> None:
        self._has_text = True
        if piece and not (self._is_full or self._stopped.done()):
            try:
                self._count.add(piece)
                self._pieces.put_nowait(piece)
            except APIError as api_error:  # It is reported when all that came before has been spoken.
                self._pieces.put_nowait(api_error)
                self._is_full = True
            self._can_flush = True

    def flush(self) -> None:
        if self._can_flush:  # Or flushes alone could keep the utterance's place for ever.
            self._pieces.put_nowait(FLUSH)
            self._can_flush = False

    def end(self) -> None:
        self._pieces.put_nowait(None)

    def cancel(self) -> None:
        self._stop(APIError(CANCELLED, "cancelled", "the client cancelled"))

    async def speak(self) -> None:
        cancelled = False
        try:
            with self._service.admit(self._was_accepted):
                if self._has_text:
                    await first_of(self._fail_when_stopped(), self._send_sentences())
        except APIError as api_error:
            self._stop(api_error)
            cancelled = api_error.status == CANCELLED
            if self._encoder:
                await self._end_sentence("cancelled" if cancelled else "error")
            if not cancelled:
                await self._emit(error_event(api_error) | {"total_sentences": self._sentences})
        await self._emit({"type": "session.done", "cancelled": cancelled, "total_sentences": self._sentences})

    def _stop(self, api_error: APIError) -> None:
        if not self._stopped.done():
            self._stopped.set_result(api_error)

    async def _fail_when_stopped(self) -> None:
        raise await asyncio.shield(self._stopped)

    async def _text(self) -> AsyncIterator[Any]:
        seconds = self._service.settings.timeout_sec
        try:
            while (piece := await asyncio.wait_for(self._pieces.get(), seconds)) is not None:
                if isinstance(piece, APIError):
                    raise piece
                yield piece
        except asyncio.TimeoutError:
            raise APIError(408, "timeout", f"neither text nor input.done came for {seconds:g} s") from None

    async def _send_sentences(self) -> None:
        async with aclosing(await self._service.speak(self._text(), self._config, "text")) as speech:
            async for chunk in speech:
                encoder = self._encoder or await self._start_sentence(chunk)
                data = await encoder.encode(chunk.audio)
                if chunk.finish_reason:
                    data += await encoder.finish()
                    if encoder.file is not None:
                        encoder.file.seek(0)
                        data = await asyncio.to_thread(encoder.file.read)
                await self._send_audio(chunk, data)
                if chunk.finish_reason:
                    await self._end_sentence(chunk.finish_reason)

    async def _start_sentence(self, chunk: Chunk) -> AsyncEncoder:
        config = self._config
        about = {"sentence_text": chunk.segment, "format": config.format, "sample_rate": config.sample_rate}
        if config.has_word_times:
            self._timed, about["word_timestamps"] = _TimedSentence(config.sample_rate), True
        await self._emit({"type": "audio.start", "sentence_index": self._sentences, **about})
        self._encoder, self._sentence_bytes = AsyncEncoder(config), 0
        return self._encoder

    async def _send_audio(self, chunk: Chunk, data: bytes) -> None:
        if self._timed:
            for event in self._timed.events(chunk, data):
                await self._emit(event | {"sentence_index": self._sentences})
        elif data:
            await self._send({"type": "websocket.send", "bytes": data})
        self._sentence_bytes += len(data)

    async def _end_sentence(self, reason: str) -> None:
        about = {"total_bytes": self._sentence_bytes, "finish_reason": reason}
        failed = reason == "error" or reason in CUT_OFF_MESSAGES
        await self._emit({"type": "audio.done", "sentence_index": self._sentences, **about, "error": failed})
        self._encoder, self._sentences = None, self._sentences + 1

    async def _emit(self, event: dict[str, Any]) -> None:
        await self._send(text_frame(event | {"utterance_index": self._index}))
