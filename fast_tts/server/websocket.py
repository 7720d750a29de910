"""`/v1/audio/speech/stream`: reads a connection's messages, and speaks its utterances in order."""

import asyncio
import time
from contextlib import suppress
from itertools import count

from starlette.types import Message
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from fast_tts._threads.channel import Signal
from fast_tts.server.errors import APIError, bad_value, to_api_error
from fast_tts.server.schemas import Envelope, SessionConfig, TextPiece
from fast_tts.server.service import Service
from fast_tts.server.speech import SpeechConfig, first_of
from fast_tts.server.utterance import Utterance, error_event, text_frame

_MOST_UTTERANCES = 256  # With so many unfinished, a connection is not read until one has ended.
_CLOSE_CODES = {413: 1009, 429: 1013, 500: 1011, 503: 1013}  # Or else 1008.
_RESTARTING = 1012
_IDLE_TIMEOUTS = 10  # A connection may be idle for longer between utterances than inside one.
_POLL_SECONDS = 0.25


class SpeechSocket:
    """One connection."""

    def __init__(self, service: Service, socket: WebSocket) -> None:
        self._service, self._socket = service, socket
        self._config: SpeechConfig | None = None
        self._indices = count()
        self._open: Utterance | None = None  # The one that text is added to.
        self._unfinished: set[Utterance] = set()
        self._queue: asyncio.Queue[Utterance | None] = asyncio.Queue()
        self._is_closing = self._owes_done = False
        self._active_at = time.monotonic()
        self._finished_one = Signal()

    async def run(self) -> None:
        service, code = self._service, 1000
        settings = service.settings  # The plugins keep within these two limits.
        limits = {"x-max-text-chars": settings.max_text_chars, "x-timeout-sec": settings.timeout_sec}
        await self._socket.accept(headers=[(name.encode(), f"{n}".encode()) for name, n in limits.items()])
        service.sockets += 1
        try:
            service.check_ready()
            if service.sockets > service.capacity:
                raise APIError(429, "queue_full", f"the server has {service.capacity} WebSockets open")
            await first_of(self._listen(), self._speak_each(), self._fail_when_unneeded())
        except Exception as error:  # Continuing could speak the wrong text, or use the wrong voice.
            api_error = to_api_error(error)
            await self._send(text_frame(error_event(api_error)))
            code = _RESTARTING if api_error.code == "draining" else _CLOSE_CODES.get(api_error.status, 1008)
        finally:
            service.sockets -= 1
        await self._send({"type": "websocket.close", "code": code})

    async def _listen(self) -> None:
        while (message := await self._socket.receive())["type"] != "websocket.disconnect":
            if (text := message.get("text")) is None:
                raise bad_value(None, "send JSON in text frames")
            kind = Envelope.model_validate_json(text).type
            if kind == "input.cancel":
                for utterance in self._unfinished:
                    utterance.cancel()
                self._open, self._owes_done = None, self._owes_done or self._open is not None
            elif not self._is_closing:
                self._active_at = time.monotonic()
                await self._take(kind, text)

    async def _take(self, kind: str, text: str) -> None:
        if kind == "session.config":
            if self._open:
                raise bad_value("type", "send session.config before an utterance's text, or after input.done")
            await self._configure(SessionConfig.model_validate_json(text))
        elif kind == "input.text":
            piece = TextPiece.model_validate_json(text).text
            (self._open or await self._begin()).add(piece)
        elif kind == "input.flush":
            if self._open:
                self._open.flush()
        elif self._owes_done:  # It belongs to the utterance that was cancelled.
            self._owes_done = False
        elif self._open or kind == "input.done":
            (self._open or await self._begin()).end()
            self._open = None
        if kind == "session.close":
            self._is_closing = True
            self._queue.put_nowait(None)

    async def _configure(self, params: SessionConfig) -> SpeechConfig:
        if params.ref_audio:  # Each waiting utterance keeps the clip that it is to be spoken with.
            await self._finished_one.until(lambda: len(self._unfinished) <= 1)
        with self._service.memory_permit() as permit:
            config = await self._service.configure(params, permit)
        self._config = config._replace(
            is_whole=params.is_whole(params.stream_audio), has_word_times=params.word_timestamps
        )
        return self._config

    async def _begin(self) -> Utterance:
        await self._finished_one.until(lambda: len(self._unfinished) < _MOST_UTTERANCES)
        config = self._config or await self._configure(SessionConfig())
        self._open = Utterance(self._service, self._send, next(self._indices), config)
        self._owes_done = False
        self._unfinished.add(self._open)
        self._queue.put_nowait(self._open)
        return self._open

    async def _speak_each(self) -> None:
        while utterance := await self._queue.get():
            await utterance.speak()
            self._unfinished.remove(utterance)
            self._finished_one.notify()
            self._active_at = time.monotonic()

    async def _fail_when_unneeded(self) -> None:
        seconds = _IDLE_TIMEOUTS * self._service.settings.timeout_sec
        while self._unfinished or time.monotonic() - self._active_at < seconds:
            if self._socket.application_state == WebSocketState.DISCONNECTED:  # Sending has failed.
                return
            if not self._unfinished:
                self._service.check_ready()
            await asyncio.sleep(_POLL_SECONDS)
        raise APIError(408, "idle", f"nothing was sent for {seconds:g} s")

    async def _send(self, message: Message) -> None:
        """If the client has left, `_listen` or `_fail_when_unneeded` notices it."""
        if self._socket.application_state == self._socket.client_state == WebSocketState.CONNECTED:
            with suppress(WebSocketDisconnect):
                await self._socket.send(message)
