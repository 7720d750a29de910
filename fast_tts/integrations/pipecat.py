"""Text to speech for Pipecat."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import regex

from fast_tts.audio import PlaybackClock
from fast_tts.errors import CompatibilityError, FastTTSError
from fast_tts.options import check_number
from fast_tts.results import Word
from fast_tts.text.words import UNSPACED, letters_of

try:
    from pipecat.frames.frames import (
        EndFrame,
        ErrorFrame,
        Frame,
        FunctionCallInProgressFrame,
        InterruptionFrame,
        LLMFullResponseEndFrame,
        LLMFullResponseStartFrame,
        TTSAudioRawFrame,
        TTSSpeakFrame,
        TTSStoppedFrame,
        TTSTextFrame,
    )
    from pipecat.processors.frame_processor import FrameDirection
    from pipecat.services.settings import TTSSettings
    from pipecat.services.tts_service import TextAggregationMode, TTSService

    from fast_tts.integrations._reply import Reply
    from fast_tts.integrations._transcript import Timeline
    from fast_tts.integrations._websocket import Audio, SpeechClient
except ModuleNotFoundError as error:
    raise CompatibilityError(
        f'the plugin needs {error.name}; run: pip install "qwen3-fast-tts[pipecat]"'
    ) from error

__all__ = ["FastTTSService"]

_LONGEST_WAIT_SEC = 120.0  # Pipecat's own 3 s would end a reply while the LLM or a slow server is at work.
_IS_UNSPACED = regex.compile(f"[{UNSPACED}]")


@dataclass
class _Context:
    """One of Pipecat's audio contexts."""

    reply: Reply
    timeline: Timeline
    task: "asyncio.Task[Any]"
    untimed_letters: int = 0
    has_failed: bool = False


class FastTTSService(TTSService):
    """Speaks a bot's reply through a fast_tts server, from its first tokens.

    Each word enters the LLM's context when it is played.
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
        super().__init__(
            push_start_frame=True, push_text_frames=False, settings=settings, **defaults | kwargs
        )
        check_number("timeout_sec", timeout_sec, float, 0.1)
        self._client, self._timeout_sec = SpeechClient(base_url, api_key), timeout_sec
        self._config: dict[str, Any] = {"instructions": instructions, "speed": speed, "seed": seed}
        self._config |= {"raw_text": raw_text, "voice_tags": voice_tags}
        self._contexts: dict[str, _Context] = {}
        self._own_frames: set[int] = set()  # These go no further than this service.
        self._playback, self._uninterruptible_until = PlaybackClock(), 0.0  # On the pipeline's clock.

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
        """Pass a frame on, and note when the transport will play it."""
        if frame.id in self._own_frames:
            self._own_frames.remove(frame.id)
            return
        if isinstance(frame, InterruptionFrame):
            self._playback.ends_at = self._uninterruptible_until
        elif isinstance(frame, TTSTextFrame) and frame.pts:
            # Pipecat overlooks a word that waited for its sentence's end, and would end the reply too soon.
            tracker = self._word_timestamp_tracker
            tracker.last_pts = max(tracker.last_pts, frame.pts)
            frame.includes_inter_frame_spaces = bool(_IS_UNSPACED.search(frame.text))
        await super().push_frame(frame, direction)
        if isinstance(frame, TTSAudioRawFrame):
            context = self._contexts.get(frame.context_id or "")
            seconds, now = frame.num_frames / frame.sample_rate, self.get_clock().get_time() / 1e9
            (context.timeline if context else self._playback).add(seconds, now)
            if not frame.interruptible:
                self._uninterruptible_until = self._playback.ends_at

    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Frame | None, None]:
        """Send the next piece of a reply. Its audio arrives through the reply's context."""
        if context_id not in self._contexts:
            task = self.create_task(self._speak(context_id))
            self._contexts[context_id] = _Context(Reply(), Timeline(self._playback), task)
        self._contexts[context_id].untimed_letters += len(letters_of(text))
        reply = self._contexts[context_id].reply
        reply.add(text)
        if not self._is_streaming_tokens:  # Pipecat has waited for the sentence's end already.
            reply.flush()
        await self.start_tts_usage_metrics(text)
        if context_id != self._turn_context_id:  # Pipecat never ends text that is outside a reply.
            reply.end()
        yield None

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
        context, settings, rate = self._contexts[context_id], self._settings, self.sample_rate
        config = {**self._config, "voice": settings.voice, "language": settings.language, "sample_rate": rate}
        try:
            async with aclosing(self._client.speak(context.reply, config, self._timeout_sec)) as speech:
                async for item in speech:
                    if isinstance(item, Audio):
                        await self._queue_audio(context_id, item)
                    else:
                        await self.append_to_audio_context(context_id, ErrorFrame(str(item), exception=item))
        except FastTTSError as error:
            context.has_failed = True
            await self.append_to_audio_context(context_id, ErrorFrame(str(error), exception=error))
            await context.reply.wait_for_end()  # The rest of it would start in the middle of a sentence.
        await self.append_to_audio_context(context_id, TTSStoppedFrame(context_id=context_id))
        await self.remove_audio_context(context_id)

    async def _queue_audio(self, context_id: str, audio: Audio) -> None:
        if audio.samples:
            frame = TTSAudioRawFrame(audio.samples, self.sample_rate, 1, context_id=context_id)
            await self.append_to_audio_context(context_id, frame)
        for word in audio.words:
            await self._queue_word(context_id, word)

    async def _queue_word(self, context_id: str, word: Word) -> None:
        context = self._contexts[context_id]
        context.untimed_letters -= len(letters_of(word.text))
        if not context.untimed_letters:
            # Pipecat holds a sentence's words until the next sentence begins, but this one has been spoken.
            frames = await self._aggregated_frame_sequencer.finalize(context_id)
            await self._push_sequencer_frames(frames, context_id)
        await self.add_word_timestamps([(part, word.start) for part in word.text.split()], context_id)

    async def _add_word_timestamps(
        self,
        word_times: list[tuple[str, float]],
        context_id: str | None = None,
        includes_inter_frame_spaces: bool = False,
    ) -> None:
        """Time words by when their audio is played. Pipecat assumes that it starts at once, with no gap."""
        tracker = self._word_timestamp_tracker
        if (context := self._contexts.get(context_id or "")) and tracker.started:
            start = tracker.pts(0) / 1e9
            word_times = [(word, max(0, context.timeline.time_of(at) - start)) for word, at in word_times]
        await super()._add_word_timestamps(word_times, context_id, includes_inter_frame_spaces)

    async def _apply_force_complete(self, context_id: str) -> None:
        """Pipecat adds a reply's untimed words to the LLM's context. Those of a failed one were not heard."""
        if (context := self._contexts.get(context_id)) and context.has_failed:
            self._aggregated_frame_sequencer.force_complete(context_id, 0)
        else:
            await super()._apply_force_complete(context_id)
