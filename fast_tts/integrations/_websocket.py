"""One utterance over the server's WebSocket.

Each has a connection of its own, so an interruption or a restarted server leaves nothing to clean up.
"""

import asyncio
import json
import os
from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from contextlib import suppress
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from fast_tts.errors import GenerationError, InputError
from fast_tts.options import API_KEY_VARIABLE, SERVER_VARIABLE

_DEFAULT_URL = "http://127.0.0.1:8000"


class SpeechClient:
    """Where the server is, and its key. Both default to the variables that the command reads."""

    def __init__(self, base_url: str | None, api_key: str | None) -> None:
        url = (base_url or os.environ.get(SERVER_VARIABLE) or _DEFAULT_URL).strip()
        scheme, _, rest = url.rstrip("/").removesuffix("/v1").rpartition("://")
        self._url = f"{'wss' if scheme in ('https', 'wss') else 'ws'}://{rest}/v1/audio/speech/stream"
        key = api_key or os.environ.get(API_KEY_VARIABLE)
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    async def speak(
        self, pieces: AsyncIterable[str], config: Mapping[str, Any], connect_sec: float = 10
    ) -> AsyncGenerator[bytes, None]:
        """Yields 16-bit samples. An `InputError` means that trying again would not help."""
        try:
            socket = await connect(
                self._url,
                additional_headers=self._headers,
                open_timeout=connect_sec,
                proxy=None,
                max_size=None,
            )
        except (OSError, asyncio.TimeoutError, WebSocketException) as error:
            if isinstance(error, InvalidStatus) and error.response.status_code < 500:
                raise InputError(f"{self._url} refused the connection; check the URL and the key") from error
            raise GenerationError(
                f"cannot reach {self._url} ({error}); is fast-tts serve running?"
            ) from error
        sending = asyncio.create_task(_send(socket, pieces, config))
        try:
            while True:
                if isinstance(message := await socket.recv(), bytes):
                    yield message
                elif (event := json.loads(message))["type"] == "session.done":
                    return
                elif event["type"] == "error":
                    is_ours = event["error"]["type"] == "invalid_request_error"
                    raise (InputError if is_ours else GenerationError)(event["message"])
        except ConnectionClosed as error:
            raise GenerationError(f"{self._url} closed the connection before the speech had ended") from error
        finally:
            sending.cancel()
            socket.transport.abort()  # A closing handshake would wait behind the unread audio.


async def _send(socket: ClientConnection, pieces: AsyncIterable[str], config: Mapping[str, Any]) -> None:
    with suppress(ConnectionClosed):  # The reader reports it.
        await socket.send(json.dumps({**config, "type": "session.config", "response_format": "pcm"}))
        has_text = False  # Blank text alone would be an error.
        async for piece in pieces:
            if has_text := has_text or bool(piece.strip()):
                await socket.send(json.dumps({"type": "input.text", "text": piece}))
        await socket.send(json.dumps({"type": "input.done"}))
