"""`POST /v1/audio/speech`."""

import asyncio
import base64
import json
import os
from contextlib import aclosing
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fast_tts.audio.encoders import MEDIA_TYPES, WholeFile
from fast_tts.output.subtitles import SubtitleText
from fast_tts.results import Chunk, WordSource, worst_reason
from fast_tts.server.errors import CANCELLED, APIError, StreamAborted, bad_value, client_left, param_errors
from fast_tts.server.limits import MemoryPermit
from fast_tts.server.schemas import SpeechRequest
from fast_tts.server.service import Service
from fast_tts.server.speech import AsyncEncoder, first_of, timestamps_of
from fast_tts.server.uploads import read_body
from fast_tts.text.parsed import ParsedText
from fast_tts.text.words import check_speakable

FINISH_REASON_HEADER = "x-finish-reason"
_FILE_BLOCK = 1 << 18
_BOM = b"\xef\xbb\xbf"  # Of a body that was saved on Windows.
_ERROR_READ_SEC = 0.25  # When a connection breaks, a browser drops the events that its page has not read.


class _WordTimes:
    """Collects the fields that `word_timestamps` and `subtitles` add to the events."""

    def __init__(self, request: SpeechRequest) -> None:
        self._has_words = request.word_timestamps
        self._subtitles = SubtitleText(f".{request.subtitles}") if request.subtitles else None
        self._unsent: list[dict[str, Any]] = []
        self._sources: list[WordSource] = []
        self._cues: list[str] = []

    def add(self, chunk: Chunk) -> None:
        if self._has_words:
            self._unsent += timestamps_of(chunk.words)
        if chunk.timer and chunk.is_final:
            if self._has_words:
                self._sources.append(chunk.timer.timing().source)
            if self._subtitles:
                self._cues.append(self._subtitles.add(chunk.timer, chunk.timer.start_sec))

    def take(self) -> dict[str, Any]:
        words, self._unsent = self._unsent, []
        return {"words": words} if self._has_words else {}

    def take_last(self) -> dict[str, Any]:
        sources = {"word_sources": self._sources} if self._has_words else {}
        return self.take() | sources | ({"subtitles": "".join(self._cues)} if self._subtitles else {})


class SpeechResponse(Response):
    """The status waits for the first audio, so that all that fails before then is an ordinary error."""

    def __init__(self, service: Service) -> None:
        super().__init__()
        self._service = service
        self._has_begun = self._as_events = False
        self._response_headers = {
            "cache-control": "no-store",
            "x-accel-buffering": "no",
        }  # The second is for nginx.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            with self._service.admit(), self._service.memory_permit() as permit:
                request = await self._read(Request(scope, receive), permit)
                await first_of(self._speak(request, permit), _fail_when_the_client_leaves(receive))
                await send({"type": "http.response.body"})
        except APIError as api_error:
            if api_error.status == CANCELLED:
                return
            if not self._has_begun:
                await api_error.response()(scope, receive, send)
                return
            if self._as_events:
                await self._write(_event("error", error=api_error.error))
                await asyncio.sleep(_ERROR_READ_SEC)
            raise StreamAborted(str(api_error)) from None

    async def _read(self, request: Request, permit: MemoryPermit) -> SpeechRequest:
        body = await read_body(request, self._service.settings, permit)
        parsed = SpeechRequest.model_validate_json(body.removeprefix(_BOM))
        self._service.check_text("input", parsed.input)
        if not parsed.input.strip():
            with param_errors("input"):
                check_speakable(parsed.input)
        for param in ("word_timestamps", "subtitles"):
            if getattr(parsed, param) and parsed.stream_format != "sse":
                raise bad_value(param, f'{param} needs events to carry the times; send stream_format: "sse"')
        return parsed

    async def _speak(self, request: SpeechRequest, permit: MemoryPermit) -> None:
        service, config = self._service, await self._service.configure(request, permit)
        self._as_events = request.stream_format == "sse"
        self._response_headers["content-type"] = (
            "text/event-stream" if self._as_events else MEDIA_TYPES[config.format]
        )
        if request.is_whole(request.stream) and not self._as_events:
            config = config._replace(is_whole=True)
            await permit.take()
        encoder, times = AsyncEncoder(config), _WordTimes(request)
        if request.segment:
            config.options["skip_guards"] = "retry"
            config.options["lexicon"] = None if request.segment.has_lexicon else config.options["lexicon"]
        text = ParsedText.plain(request.input) if request.segment else request.input
        async with aclosing(await service.speak(text, config, "input", request.segment)) as speech:
            async for chunk in speech:
                times.add(chunk)
                await self._write_audio(await encoder.encode(chunk.audio), chunk.decode_ms, times)
        await self._write_audio(await encoder.finish(), 0, times)
        if encoder.file is not None:
            self._response_headers[FINISH_REASON_HEADER] = worst_reason(speech.finish_reasons)
            await self._write_file(encoder.file)
        if self._as_events:
            tokens = service.tts.count_tokens(request.input)
            usage = {
                "input_tokens": tokens,
                "output_tokens": speech.frames,
                "total_tokens": tokens + speech.frames,
            }
            ending = {"usage": usage, "finish_reasons": speech.finish_reasons, **times.take_last()}
            await self._write(_event("speech.audio.done", **ending))
        await self._write(b"")  # Starts the response, if the audio was too short to give any bytes.

    async def _write_file(self, file: WholeFile) -> None:
        file.seek(0, os.SEEK_END)
        self._response_headers["content-length"] = str(file.tell())
        file.seek(0)
        while block := await asyncio.to_thread(file.read, _FILE_BLOCK):
            await self._write(block)

    async def _write_audio(self, data: bytes, decode_ms: float, times: _WordTimes) -> None:
        if data and self._as_events:
            audio = {"audio": base64.b64encode(data).decode(), "decode_ms": round(decode_ms, 1)}
            await self._write(_event("speech.audio.delta", **audio, **times.take()))
        elif data:
            await self._write(data)

    async def _write(self, data: bytes) -> None:
        if not self._has_begun:
            self._has_begun = True
            headers = [(name.encode(), value.encode()) for name, value in self._response_headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        if data:
            await self._send({"type": "http.response.body", "body": data, "more_body": True})


def _event(kind: str, **fields: Any) -> bytes:
    return f"data: {json.dumps({'type': kind, **fields})}\n\n".encode()


async def _fail_when_the_client_leaves(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    raise client_left()
