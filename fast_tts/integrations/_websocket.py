"""Speaks a reply over the server's WebSocket.

Each utterance has a connection of its own, so an interruption or a restart leaves nothing to clean up.
"""

import asyncio
import base64
import binascii
import json
import math
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from time import monotonic
from typing import Any, NamedTuple

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, InvalidURI, WebSocketException

from fast_tts.audio import PlaybackClock
from fast_tts.errors import FastTTSError, GenerationError, InputError, first_line
from fast_tts.integrations._reply import Reply
from fast_tts.integrations._transcript import Transcript
from fast_tts.options import API_KEY_VARIABLE, SERVER_VARIABLE
from fast_tts.results import CUT_OFF_MESSAGES, Word

_DEFAULT_URL = "http://127.0.0.1:8000"
_RETRY_SEC = 0.5
_TEMPORARY_STATUSES = (408, 425, 429)  # And all from 500.
_TEMPORARY_CODES = ("idle", "timeout")
# The server states its limits in these headers. The numbers are its defaults, in case a proxy drops them.
_LIMITS = {"x-max-text-chars": 4096, "x-timeout-sec": 60}


class Audio(NamedTuple):
    """A piece of a reply's speech, and the words whose times have become known. Either may be empty.

    Each word has the reply's own text since the word before. Its times count only the reply's audio.
    """

    samples: bytes  # Of 16 bits.
    seconds: float
    words: list[Word]


Spoken = Audio | GenerationError


class _Listener:
    """Turns the audio and the word times of a reply's utterances into `Audio`."""

    def __init__(self, sample_rate: int) -> None:
        self.clock, self._sample_rate = PlaybackClock(), sample_rate
        self._seconds = self._segment_start = 0.0

    def start_segment(self) -> None:
        self._segment_start = self._seconds

    def take_chunk(self, samples: bytes, timed: list[dict[str, Any]], transcript: Transcript) -> Audio:
        if seconds := len(samples) / 2 / self._sample_rate:
            self.clock.add(seconds, monotonic())
            self._seconds += seconds
        words = []
        for word in timed:
            if text := transcript.take(word["word"]):
                start, end = (self._segment_start + word[key] / 1000 for key in ("start_ms", "end_ms"))
                words.append(Word(text, start, end))
        return Audio(samples, seconds, words)

    def take_rest(self, transcript: Transcript) -> Audio:
        """Return the text after an utterance's last word, such as an emoji."""
        text = transcript.take_rest()
        return Audio(b"", 0, [Word(text, self._seconds, self._seconds)] if text else [])


class SpeechClient:
    """Knows where the server is, and its key. Both default to the variables that the command reads."""

    def __init__(self, base_url: str | None, api_key: str | None) -> None:
        url = (base_url or os.environ.get(SERVER_VARIABLE) or _DEFAULT_URL).strip()
        scheme, _, rest = url.rstrip("/").removesuffix("/v1").rpartition("://")
        self._url = f"{'wss' if scheme in ('https', 'wss') else 'ws'}://{rest}/v1/audio/speech/stream"
        key = api_key or os.environ.get(API_KEY_VARIABLE)
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    async def speak(
        self, reply: Reply, config: Mapping[str, Any], timeout_sec: float, caller_retries: bool = False
    ) -> AsyncGenerator[Spoken, None]:
        """Yield the speech, and an error for each segment that was cut off. The reply goes on after one.

        An utterance that fails before its audio is tried again for `timeout_sec`. With `caller_retries`,
        that starts only after the reply's first audio. An `InputError` means that trying again cannot help.
        """
        listener = _Listener(config["sample_rate"])
        clock, gives_up_at = listener.clock, math.inf
        while True:
            ended_before = clock.ends_at
            try:
                async with aclosing(self._utterance(reply, config, timeout_sec, listener)) as speech:
                    async for item in speech:
                        yield item
            except GenerationError:
                gives_up_at = min(gives_up_at, max(monotonic(), clock.ends_at) + timeout_sec)
                was_heard = clock.ends_at != ended_before
                if was_heard or (caller_retries and not clock.ends_at) or monotonic() > gives_up_at:
                    raise
                reply.restart_utterance()
                await asyncio.sleep(_RETRY_SEC)
                continue
            gives_up_at = math.inf
            reply.finish_utterance(not config["raw_text"], bool(config["voice_tags"]))
            if not await reply.has_more():
                return

    async def _utterance(
        self, reply: Reply, config: Mapping[str, Any], timeout_sec: float, listener: _Listener
    ) -> AsyncGenerator[Spoken, None]:
        socket, transcript = (
            await self._connect(timeout_sec),
            Transcript(reply.carried, not config["raw_text"]),
        )
        sending = asyncio.create_task(_send(socket, reply, config, transcript))
        try:
            while True:
                message = await self._receive(socket, sending, timeout_sec, listener.clock)
                if isinstance(message, bytes):  # From a server that has no word times.
                    yield listener.take_chunk(message, [], transcript)
                elif (event := json.loads(message))["type"] == "audio.chunk":
                    yield listener.take_chunk(
                        base64.b64decode(event["audio_b64"]), event["words"], transcript
                    )
                elif event["type"] == "audio.start":
                    listener.start_segment()
                    transcript.start_segment(event["sentence_text"])
                elif event["type"] == "session.done":
                    yield listener.take_rest(transcript)
                    return
                elif event["type"] == "audio.done" and event["finish_reason"] in CUT_OFF_MESSAGES:
                    yield GenerationError(CUT_OFF_MESSAGES[event["finish_reason"]])
                elif event["type"] == "error":
                    raise _error_of(event["error"])
        except ConnectionClosed as error:
            raise GenerationError(f"{self._url} closed the connection before the speech had ended") from error
        except (binascii.Error, json.JSONDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{self._url} is not a fast-tts server") from error
        finally:
            sending.cancel()
            socket.transport.abort()  # A closing handshake would wait behind the unread audio.

    async def _connect(self, timeout_sec: float) -> ClientConnection:
        try:
            return await connect(
                self._url,
                additional_headers=self._headers,
                open_timeout=timeout_sec,
                proxy=None,
                max_size=None,
            )
        except InvalidStatus as error:
            if (status := error.response.status_code) >= 500 or status in _TEMPORARY_STATUSES:
                raise GenerationError(f"{self._url} is busy or is restarting (HTTP {status})") from error
            raise InputError(
                f"{self._url} refused the connection (HTTP {status}); check the URL and the key"
            ) from error
        except (InvalidURI, ValueError) as error:
            raise InputError(f"{self._url} is not a valid URL; check base_url") from error
        except (OSError, asyncio.TimeoutError, WebSocketException) as error:
            raise GenerationError(
                f"cannot reach {self._url} ({first_line(error)}); is fast-tts serve running?"
            ) from error

    async def _receive(
        self, socket: ClientConnection, sending: "asyncio.Task[float]", seconds: float, clock: PlaybackClock
    ) -> str | bytes:
        """A server may be silent while it waits for text, and while the listener still has audio to play."""
        asked_at, left = monotonic(), seconds
        while left > 0:
            with suppress(asyncio.TimeoutError):
                return await asyncio.wait_for(socket.recv(), left)
            if sending.done():
                left = max(asked_at, sending.result(), clock.ends_at) + seconds - monotonic()
        raise GenerationError(f"{self._url} sent nothing for {seconds:g} s")


async def _send(
    socket: ClientConnection, reply: Reply, config: Mapping[str, Any], transcript: Transcript
) -> float:
    """Send one utterance, and return the time when that was done."""
    headers = socket.response.headers if socket.response else {}
    most_chars, timeout_sec = (float(headers.get(name, default)) for name, default in _LIMITS.items())
    messages = [{**config, "type": "session.config", "response_format": "pcm", "word_timestamps": True}]
    with suppress(ConnectionClosed):  # The reader reports it.
        while True:
            for message in messages:
                transcript.add(message.get("text", ""))
                await socket.send(json.dumps(message))
            if messages[-1]["type"] == "input.done":
                break
            messages = await reply.next_messages(int(most_chars), timeout_sec / 2)
    return monotonic()


def _error_of(error: Mapping[str, Any]) -> FastTTSError:
    is_ours = error["type"] == "invalid_request_error" and error["code"] not in _TEMPORARY_CODES
    return (InputError if is_ours else GenerationError)(error["message"])
