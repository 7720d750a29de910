"""Text to speech for Pipecat."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from fast_tts.errors import CompatibilityError, FastTTSError
from fast_tts.options import check_number
from fast_tts.text.words import letters_of

try:
    from pipecat.frames.frames import (
        EndFrame,
        ErrorFrame,
        Frame,
        FunctionCallInProgressFrame,
        LLMFullResponseEndFrame,
        LLMFullResponseStartFrame,
        TextFrame,
        TTSAudioRawFrame,
        TTSSpeakFrame,
        TTSStoppedFrame,
        TTSTextFrame,
    )
    from pipecat.processors.frame_processor import FrameDirection
    from pipecat.services.settings import TTSSettings
    from pipecat.services.tts_service import TextAggregationMode, TTSService

    from fast_tts.integrations._reply import Reply
    from fast_tts.integrations._websocket import SpeechClient
except ModuleNotFoundError as error:
    raise CompatibilityError(
        f'the plugin needs {error.name}; run: pip install "qwen3-fast-tts[pipecat]"'
    ) from error

__all__ = ["FastTTSService"]

_LONGEST_WAIT_SEC = 120.0  # Pipecat's own 3 s would end a reply while the LLM or a slow server is at work.


@dataclass
class _Context:
    """One of Pipecat's audio contexts. Its text frames wait for their audio, since the LLM reads them."""

    reply: Reply
    task: "asyncio.Task[Any]"
    held: deque[TextFrame] = field(default_factory=deque)
    released_letters: int = 0


class FastTTSService(TTSService):
    """Speaks a bot's reply through a fast_tts server, from its first tokens.

    A `TTSUpdateSettingsFrame` changes the voice or the language of later replies.

    Args:
        voice: A preset or a saved voice. The default is the server's.
        language: A name or a code. The default is the server's.
        instructions: How to speak, for the checkpoints that follow it.
        speed: From 0.25 to 4.
        seed: Makes the speech repeatable.
        raw_text: Speak Markdown, HTML and URLs as written. The default is the server's.
        voice_tags: Let a `[voice NAME]` in the text change the voice. Whoever writes the text can then use
            any of the server's voices.
        timeout_sec: How long a silent server is waited for, and how long a failed reply is tried again.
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
        seed: int | None = None,
        raw_text: bool | None = None,
        voice_tags: bool = False,
        timeout_sec: float = 10,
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
            # Pipecat would never speak again after three failed replies, as during a restart.
            "max_consecutive_zero_audio_contexts": 0,
        }
        super().__init__(push_start_frame=True, settings=settings, **defaults | kwargs)
        check_number("timeout_sec", timeout_sec, float, 0.1)
        self._client, self._timeout_sec = SpeechClient(base_url, api_key), timeout_sec
        self._config: dict[str, Any] = {"instructions": instructions, "speed": speed, "seed": seed}
        self._config |= {"raw_text": raw_text, "voice_tags": voice_tags}
        self._contexts: dict[str, _Context] = {}
        self._own_frames: set[int] = set()  # These go no further than this service.

    def can_generate_metrics(self) -> bool:
        """Pipecat measures the time to the first audio."""
        return True

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        """Speak a reply's text so far when a tool is called, and before a filler such as "One moment"."""
        if isinstance(frame, TTSSpeakFrame) and self._turn_context_id:
            # Contexts play one after another, so the rest of the reply needs a new one, after the filler's.
            for own in (LLMFullResponseEndFrame(), LLMFullResponseStartFrame()):
                self._own_frames.add(own.id)
                await super().process_frame(own, direction)
        elif isinstance(frame, FunctionCallInProgressFrame) and self._turn_context_id in self._contexts:
            self._contexts[self._turn_context_id].reply.flush()
        await super().process_frame(frame, direction)

    async def push_frame(self, frame: Frame, direction: FrameDirection = FrameDirection.DOWNSTREAM) -> None:
        """Pass a frame on."""
        if frame.id in self._own_frames:
            self._own_frames.remove(frame.id)
        else:
            await super().push_frame(frame, direction)

    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Frame | None, None]:
        """Send the next piece of a reply. Its audio arrives through the reply's context."""
        if context_id not in self._contexts:
            self._contexts[context_id] = _Context(Reply(), self.create_task(self._speak(context_id)))
        reply = self._contexts[context_id].reply
        reply.add(text)
        if not self._is_streaming_tokens:  # Pipecat has waited for the sentence's end already.
            reply.flush()
        await self.start_tts_usage_metrics(text)
        if context_id != self._turn_context_id:  # Pipecat never ends text that is outside a reply.
            reply.end()
        yield None

    async def append_to_audio_context(self, context_id: str | None, frame: Any) -> None:
        """Queue a frame for playback. Text is queued only when its audio has come."""
        if isinstance(frame, TextFrame) and context_id in self._contexts:
            self._contexts[context_id].held.append(frame)
            await self._release_text(context_id)
        else:
            await super().append_to_audio_context(context_id, frame)

    async def flush_audio(self, context_id: str | None = None) -> None:
        """End a reply's text, or that of all replies."""
        for each, context in self._contexts.items():
            if context_id in (None, each):
                context.reply.end()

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
        for context_id in list(self._contexts):
            await self._cancel_reply(context_id)

    async def _cancel_reply(self, context_id: str) -> None:
        if context := self._contexts.get(context_id):
            await self.cancel_task(context.task)
            self._contexts.pop(context_id, None)

    async def _speak(self, context_id: str) -> None:
        reply, settings, rate = self._contexts[context_id].reply, self._settings, self.sample_rate
        config = {**self._config, "voice": settings.voice, "language": settings.language, "sample_rate": rate}
        try:
            async with aclosing(self._client.speak(reply, config, self._timeout_sec)) as speech:
                async for item in speech:
                    await self._release_text(context_id)
                    await self.append_to_audio_context(
                        context_id,
                        TTSAudioRawFrame(item, rate, 1, context_id=context_id)
                        if isinstance(item, bytes)
                        else ErrorFrame(str(item), exception=item),
                    )
            await self._release_text(context_id, is_all_heard=True)
        except FastTTSError as error:
            await self.append_to_audio_context(context_id, ErrorFrame(str(error), exception=error))
            await reply.wait_for_end()  # The rest of it would start in the middle of a sentence.
        await self.append_to_audio_context(context_id, TTSStoppedFrame(context_id=context_id))
        await self.remove_audio_context(context_id)

    async def _release_text(self, context_id: str, is_all_heard: bool = False) -> None:
        """Queue each sentence whose middle has been reached. The server's words may differ a little."""
        context = self._contexts[context_id]
        while context.held:
            frame = context.held[0]
            letters = len(letters_of(frame.text)) if isinstance(frame, TTSTextFrame) else 0
            if not is_all_heard and context.released_letters + letters / 2 > context.reply.heard_letters:
                return
            context.released_letters += letters
            await super().append_to_audio_context(context_id, context.held.popleft())
