"""The Wyoming protocol, which Home Assistant speaks."""

import asyncio
import socket
import time
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event, Eventable, async_read_event, async_write_event
from wyoming.info import Attribution, Info, TtsProgram, TtsVoice
from wyoming.ping import Pong
from wyoming.tts import SynthesizeStopped

from fast_tts import __version__
from fast_tts.audio import SAMPLE_RATE
from fast_tts.server.connections import set_options
from fast_tts.server.errors import CANCELLED, APIError, bad_value, client_left, to_api_error
from fast_tts.server.schemas import SpeechParams, TextPiece
from fast_tts.server.service import Service
from fast_tts.server.speech import AsyncEncoder
from fast_tts.text.languages import LANGUAGE_CODES

_FORMAT: dict[str, Any] = {"rate": SAMPLE_RATE, "width": 2, "channels": 1}
_BYTES_FOR_A_CHARACTER, _BYTES_BESIDE_THE_TEXT = 12, 65536  # In JSON, an emoji may be two escapes.


async def serve(service: Service, bound: socket.socket) -> None:
    """Until it is cancelled."""

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        set_options(writer.transport)
        try:
            with suppress(asyncio.CancelledError):  # At shutdown. Before Python 3.12, asyncio would log it.
                await _Connection(service, reader, writer).run()
        finally:
            writer.close()

    listener = await asyncio.start_server(handle, sock=bound)
    try:
        await asyncio.Future()
    finally:
        listener.close()


class _BoundedReader:
    """An event states its own length, and the `wyoming` package would read any amount."""

    def __init__(self, reader: asyncio.StreamReader, most_bytes: int) -> None:
        self._reader, self._most_bytes = reader, most_bytes
        self.readline = reader.readline

    async def readexactly(self, size: int) -> bytes:
        if size > self._most_bytes:
            raise APIError(413, "upload_too_large", f"an event has at most {self._most_bytes} bytes")
        return await self._reader.readexactly(size)


class _Connection:
    """Any error is reported, and closes the connection."""

    def __init__(self, service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        most_bytes = _BYTES_FOR_A_CHARACTER * service.settings.max_text_chars + _BYTES_BESIDE_THE_TEXT
        self._reader: Any = _BoundedReader(reader, most_bytes)
        self._service, self._writer, self._timeout_sec = service, writer, service.settings.timeout_sec

    async def run(self) -> None:
        try:
            while True:
                await self._answer(await self._read())
        except Exception as error:
            if (api_error := to_api_error(error)).status != CANCELLED:
                with suppress(APIError):
                    await self._write(Error(str(api_error), api_error.code))

    async def _answer(self, event: Event) -> None:
        if event.type == "describe":
            await self._write(await asyncio.to_thread(self._info))
        elif event.type == "ping":
            await self._write(Pong(event.data.get("text")))
        elif event.type == "synthesize":
            text = TextPiece.model_validate(event.data).text
            self._service.check_text("text", text)
            await self._speak(event, text)
        elif event.type == "synthesize-start":
            await self._speak(event, self._pieces())
            await self._write(SynthesizeStopped())

    async def _speak(self, event: Event, text: str | AsyncIterable[str]) -> None:
        service, voice = self._service, event.data.get("voice") or {}
        if not isinstance(voice, dict):
            raise bad_value("voice", "voice must be an object with a name")
        with service.admit(), service.memory_permit() as permit:
            choices = {
                "voice": voice.get("name"),
                "speaker": voice.get("speaker"),
                "language": voice.get("language"),
            }
            params = SpeechParams.model_validate(choices | {"response_format": "pcm"})
            config = await service.configure(params, permit, service.wyoming_voices)
            encoder = AsyncEncoder(config)
            async with aclosing(await service.speak(text, config, "text")) as speech:
                await self._write(AudioStart(**_FORMAT))
                async for chunk in speech:
                    await self._write(AudioChunk(**_FORMAT, audio=await encoder.encode(chunk.audio)))
            await self._write(AudioStop())

    async def _pieces(self) -> AsyncIterator[str]:
        """The `synthesize` event among them repeats the whole text, for servers that cannot stream.

        Only text restarts the time limit. Otherwise pings could keep the request's place for ever.
        """
        count, text_at = self._service.character_count("text"), time.monotonic()
        while (event := await self._read(text_at)).type != "synthesize-stop":
            if event.type == "synthesize-chunk" and (piece := TextPiece.model_validate(event.data).text):
                count.add(piece)
                yield piece
                text_at = time.monotonic()

    def _info(self) -> Info:
        about: dict[str, Any] = {
            "attribution": Attribution("Qwen", "https://github.com/QwenLM/Qwen3-TTS"),
            "installed": True,
            "version": __version__,
        }
        languages = [
            code for name, code in LANGUAGE_CODES.items() if name in self._service.infos[0].languages
        ]
        voices = [
            TtsVoice(name=name, description=name, languages=languages, **about)
            for name in self._service.wyoming_voices.names(with_saved=True)
        ]
        about |= {"name": "fast_tts", "description": "Qwen3-TTS", "supports_synthesize_streaming": True}
        return Info(tts=[TtsProgram(voices=voices, **about)])

    async def _read(self, text_at: float | None = None) -> Event:
        seconds = self._timeout_sec - (0 if text_at is None else time.monotonic() - text_at)
        try:
            event = await asyncio.wait_for(async_read_event(self._reader), seconds)
        except asyncio.TimeoutError:
            what = "event" if text_at is None else "text"
            raise APIError(408, "timeout", f"no {what} came for {self._timeout_sec:g} s") from None
        except (OSError, EOFError):
            raise client_left() from None
        except (AttributeError, KeyError, RecursionError, TypeError):
            raise bad_value(None, "this is not a Wyoming event") from None
        if event is None:
            raise client_left()
        if not isinstance(event.data, dict):
            raise bad_value(None, "an event's data must be an object")
        return event

    async def _write(self, message: Eventable) -> None:
        try:
            await asyncio.wait_for(async_write_event(message.event(), self._writer), self._timeout_sec)
        except (asyncio.TimeoutError, OSError):
            self._writer.transport.abort()
            raise client_left() from None
