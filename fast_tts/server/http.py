"""`POST /v1/audio/speech`."""

import asyncio
import base64
import json
from contextlib import aclosing
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fast_tts.audio.encoders import MEDIA_TYPES
from fast_tts.server.errors import CANCELLED, APIError, StreamAborted
from fast_tts.server.schemas import SpeechRequest
from fast_tts.server.service import Service
from fast_tts.server.speech import AsyncEncoder
from fast_tts.server.tasks import first_of
from fast_tts.server.uploads import read_bounded

_BOM = b"\xef\xbb\xbf"  # Of a body that was saved on Windows.


class SpeechResponse(Response):
    """The status waits for the first audio, so that all that fails before then is an ordinary error."""

    def __init__(self, service: Service) -> None:
        super().__init__()
        self._service = service
        self._has_begun = self._as_events = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            with self._service.admit():
                request = await self._read(Request(scope, receive))
                await first_of(self._speak(request), _fail_when_the_client_leaves(receive))
                await send({"type": "http.response.body"})
        except APIError as api_error:
            if api_error.status == CANCELLED:
                return
            if not self._has_begun:
                await api_error.response()(scope, receive, send)
                return
            if self._as_events:
                await self._write(_event("error", error=api_error.error))
            raise StreamAborted(str(api_error)) from None

    async def _read(self, request: Request) -> SpeechRequest:
        settings = self._service.settings
        reading = read_bounded(request.stream(), request.headers.get("content-length", ""), settings)
        try:
            body = await asyncio.wait_for(reading, settings.timeout_sec)
        except asyncio.TimeoutError:
            raise APIError(
                408, "timeout", f"the request took over {settings.timeout_sec:g} s to send"
            ) from None
        except ClientDisconnect:
            raise _client_left() from None
        parsed = SpeechRequest.model_validate_json(body.removeprefix(_BOM))
        self._service.input_limits("input").add(parsed.input)
        return parsed

    async def _speak(self, request: SpeechRequest) -> None:
        service = self._service
        self._as_events = request.stream_format == "sse"
        self._media_type = "text/event-stream" if self._as_events else MEDIA_TYPES[request.response_format]
        encoder = AsyncEncoder(request.response_format)
        async with aclosing(service.speak(request.input, await service.options(request))) as speech:
            async for chunk in speech:
                await self._write_audio(await encoder.encode(chunk.audio))
        await self._write_audio(await encoder.finish())
        speech.check_whole()
        if self._as_events:
            tokens = service.tts.count_tokens(request.input)
            usage = {
                "input_tokens": tokens,
                "output_tokens": speech.frames,
                "total_tokens": tokens + speech.frames,
            }
            await self._write(_event("speech.audio.done", usage=usage, finish_reasons=speech.finish_reasons))

    async def _write_audio(self, data: bytes) -> None:
        if data:
            await self._write(
                _event("speech.audio.delta", audio=base64.b64encode(data).decode())
                if self._as_events
                else data
            )

    async def _write(self, data: bytes) -> None:
        if not self._has_begun:
            self._has_begun = True
            headers = [
                (b"content-type", self._media_type.encode()),
                (b"cache-control", b"no-store"),
                (b"x-accel-buffering", b"no"),  # For nginx.
            ]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": data, "more_body": True})


def _event(kind: str, **fields: Any) -> bytes:
    return f"data: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _client_left() -> APIError:
    return APIError(CANCELLED, "cancelled", "the client has left")


async def _fail_when_the_client_leaves(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    raise _client_left()
