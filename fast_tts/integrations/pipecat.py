"""Text to speech for Pipecat."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from fast_tts.errors import CompatibilityError, FastTTSError

try:
    from pipecat.frames.frames import EndFrame, ErrorFrame, Frame, TTSAudioRawFrame, TTSStoppedFrame
    from pipecat.services.settings import TTSSettings
    from pipecat.services.tts_service import TextAggregationMode, TTSService

    from fast_tts.integrations._websocket import SpeechClient
except ModuleNotFoundError as error:
    raise CompatibilityError(
        f'the plugin needs {error.name}; run: pip install "qwen3-fast-tts[pipecat]"'
    ) from error

__all__ = ["FastTTSService"]

_LONGEST_WAIT_SEC = 120.0  # Pipecat's own 3 s would end a reply while the LLM or a slow server is at work.


class FastTTSService(TTSService):
    """Speaks a bot's reply through a fast_tts server, from its first tokens.

    A `TTSUpdateSettingsFrame` changes the voice or the language of later replies.

    Args:
        voice: A preset or a saved voice. The default is the server's.
        language: A name or a code. The default is the server's.
        instructions: How to speak, for the checkpoints that follow it.
        speed: From 0.25 to 4.
        base_url: The server. The default is `FAST_TTS_SERVER`, or http://127.0.0.1:8000.
        api_key: The default is `FAST_TTS_API_KEY`.
        **kwargs: Those of Pipecat's `TTSService`, such as `sample_rate`.

    Example:
        >>> Pipeline([transport.input(), stt, llm, FastTTSService(voice="Ryan"), transport.output()])
    """

    def __init__(
        self,
        *,
        voice: str | None = None,
        language: str | None = None,
        instructions: str | None = None,
        speed: float | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        **kwargs: Any,
    ) -> None:
        settings = TTSSettings(model="Qwen3-TTS", voice=voice, language=language)
        if given := kwargs.pop("settings", None):
            settings.apply_update(given)
        defaults: dict[str, Any] = {
            "text_aggregation_mode": TextAggregationMode.TOKEN,
            "append_trailing_space": True,  # Only between whole sentences.
            "stop_frame_timeout_s": _LONGEST_WAIT_SEC,
        }
        super().__init__(push_start_frame=True, settings=settings, **defaults | kwargs)
        self._client, self._config = (
            SpeechClient(base_url, api_key),
            {"instructions": instructions, "speed": speed},
        )
        # By context: the text that is still open, where None ends it, and the task that speaks it.
        self._texts: dict[str, asyncio.Queue[str | None]] = {}
        self._replies: dict[str, asyncio.Task[Any]] = {}

    def can_generate_metrics(self) -> bool:
        """Pipecat measures the time to the first audio."""
        return True

    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Frame | None, None]:
        """Send the next piece of a reply. Its audio arrives through the reply's context."""
        if context_id not in self._texts:
            self._texts[context_id] = asyncio.Queue()
            self._replies[context_id] = self.create_task(self._speak(context_id, self._texts[context_id]))
        self._texts[context_id].put_nowait(text)
        await self.start_tts_usage_metrics(text)
        if context_id != self._turn_context_id:  # Text outside a reply is never flushed.
            await self.flush_audio(context_id)
        yield None

    async def flush_audio(self, context_id: str | None = None) -> None:
        """End a reply's text, or that of all replies."""
        for each in [context_id] if context_id else list(self._texts):
            if (pieces := self._texts.pop(each, None)) is not None:
                pieces.put_nowait(None)

    async def on_audio_context_interrupted(self, context_id: str) -> None:
        """Stop the model."""
        await self._cancel_reply(context_id)
        await self.stop_all_metrics()

    async def on_audio_context_completed(self, context_id: str) -> None:
        """Forget the reply."""
        await self._cancel_reply(context_id)

    async def stop(self, frame: EndFrame) -> None:
        """Speak all that has been sent, and then end."""
        await self.flush_audio()
        await super().stop(frame)

    async def cleanup(self) -> None:
        """Stop all replies."""
        await super().cleanup()
        for context_id in list(self._replies):
            await self._cancel_reply(context_id)

    async def _cancel_reply(self, context_id: str) -> None:
        self._texts.pop(context_id, None)
        if task := self._replies.pop(context_id, None):
            await self.cancel_task(task)

    async def _speak(self, context_id: str, pieces: asyncio.Queue[str | None]) -> None:
        async def text() -> AsyncIterator[str]:
            while (piece := await pieces.get()) is not None:
                yield piece

        settings, rate = self._settings, self.sample_rate
        config = {**self._config, "voice": settings.voice, "language": settings.language, "sample_rate": rate}
        try:
            async with aclosing(self._client.speak(text(), config)) as speech:
                async for audio in speech:
                    frame = TTSAudioRawFrame(audio, rate, 1, context_id=context_id)
                    await self.append_to_audio_context(context_id, frame)
        except FastTTSError as error:
            await self.append_to_audio_context(context_id, ErrorFrame(str(error), exception=error))
            while context_id in self._texts:  # The rest of the reply would only fail again.
                await pieces.get()
        await self.append_to_audio_context(context_id, TTSStoppedFrame(context_id=context_id))
        await self.remove_audio_context(context_id)
