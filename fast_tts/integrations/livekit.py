"""Text to speech for LiveKit Agents."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from fast_tts.audio import SAMPLE_RATE
from fast_tts.errors import CompatibilityError, FastTTSError, InputError

try:
    from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, APIError, tts, utils

    from fast_tts.integrations._websocket import SpeechClient
except ModuleNotFoundError as error:
    raise CompatibilityError(
        f'the plugin needs {error.name}; run: pip install "qwen3-fast-tts[livekit]"'
    ) from error

__all__ = ["TTS"]

_FRAME_MS = 20  # LiveKit holds back audio until it has a whole frame.


class TTS(tts.TTS[Any]):
    """Speaks an agent's reply through a fast_tts server, from its first tokens.

    Args:
        voice: A preset or a saved voice. The default is the server's.
        language: A name or a code. The default is the server's.
        instructions: How to speak, for the checkpoints that follow it.
        speed: From 0.25 to 4.
        sample_rate: From 8,000 to 48,000.
        base_url: The server. The default is `FAST_TTS_SERVER`, or http://127.0.0.1:8000.
        api_key: The default is `FAST_TTS_API_KEY`.

    Example:
        >>> session = AgentSession(stt=stt, llm=llm, tts=TTS(voice="Ryan"))
    """

    def __init__(
        self,
        *,
        voice: str | None = None,
        language: str | None = None,
        instructions: str | None = None,
        speed: float | None = None,
        sample_rate: int = SAMPLE_RATE,
        base_url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        super().__init__(
            capabilities=tts.TTSCapabilities(streaming=True), sample_rate=sample_rate, num_channels=1
        )
        self._client = SpeechClient(base_url, api_key)
        self._config = {"voice": voice, "language": language, "instructions": instructions, "speed": speed}

    @property
    def model(self) -> str:
        """The name in LiveKit's metrics."""
        return "Qwen3-TTS"

    @property
    def provider(self) -> str:
        """The name in LiveKit's metrics."""
        return "fast_tts"

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        """Speak a whole text."""
        # LiveKit would repeat the audio that has been heard, if it tried a whole text again.
        once = APIConnectOptions(max_retry=0, timeout=conn_options.timeout)
        return self._synthesize_with_stream(text, conn_options=once)

    def stream(
        self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.SynthesizeStream:
        """Speak a text that arrives in pieces. Closing the stream stops the model."""
        return _Stream(self._client, self._config, self, conn_options)


class _Stream(tts.SynthesizeStream):
    """One reply."""

    def __init__(
        self, client: SpeechClient, config: dict[str, Any], owner: TTS, options: APIConnectOptions
    ) -> None:
        super().__init__(tts=owner, conn_options=options)
        self._client, self._config = client, config | {"sample_rate": owner.sample_rate}

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        output_emitter.initialize(
            request_id=utils.shortuuid(),
            sample_rate=self._config["sample_rate"],
            num_channels=1,
            mime_type="audio/pcm",
            frame_size_ms=_FRAME_MS,
            stream=True,
        )
        output_emitter.start_segment(segment_id=utils.shortuuid())
        try:
            async with aclosing(
                self._client.speak(self._pieces(), self._config, self._conn_options.timeout)
            ) as speech:
                async for audio in speech:
                    output_emitter.push(audio)
        except FastTTSError as error:
            raise APIError(str(error), retryable=not isinstance(error, InputError)) from error
        output_emitter.end_segment()

    async def _pieces(self) -> AsyncIterator[str]:
        async for piece in self._input_ch:
            if isinstance(piece, str):
                self._mark_started()
                yield piece
            elif self._pushed_text:  # A flush. LiveKit accepts no text after it.
                return
