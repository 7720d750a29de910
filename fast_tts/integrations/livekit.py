"""Text to speech for LiveKit Agents."""

import asyncio
import re
from contextlib import aclosing
from typing import Any

from fast_tts.audio import SAMPLE_RATE, PlaybackClock
from fast_tts.errors import CompatibilityError, FastTTSError, InputError

try:
    from livekit.agents import (
        DEFAULT_API_CONNECT_OPTIONS,
        NOT_GIVEN,
        APIConnectOptions,
        APIError,
        NotGivenOr,
        tts,
        utils,
    )
    from livekit.agents.voice.io import TimedString

    from fast_tts.integrations._reply import Reply
    from fast_tts.integrations._transcript import Timeline
    from fast_tts.integrations._websocket import Audio, SpeechClient
except ModuleNotFoundError as error:
    raise CompatibilityError(
        f'the plugin needs {error.name}; run: pip install "qwen3-fast-tts[livekit]"'
    ) from error

__all__ = ["TTS"]

_FRAME_MS = 20  # LiveKit holds back audio until it has a whole frame.
# LiveKit counts a word as said only some time after its end, and would be up to three words behind the audio.
# So it is told that each word ends after this share of its length.
_SHARE_OF_WORD = 0.25
# In a pause of the LLM, LiveKit's Markdown filter holds back the last word's punctuation.
_LATE_PUNCTUATION = re.compile(r"[^\s\w]+(?=\s)")


class TTS(tts.TTS[Any]):
    """Speaks an agent's reply through a fast_tts server, from its first tokens.

    With the session's `use_tts_aligned_transcript`, an interrupted reply is kept only as far as it was heard.

    Args:
        voice: A preset or a saved voice. The default is the server's.
        language: A name or a code. The default is the server's.
        instructions: How to speak, for the checkpoints that follow it.
        speed: From 0.25 to 4.
        seed: Makes the speech repeatable.
        raw_text: Speak Markdown, HTML and URLs as written. The default is the server's.
        voice_tags: Let a `[voice NAME]` in the text change the voice. Whoever writes the text can then use
            any of the server's voices.
        sample_rate: From 8,000 to 48,000.
        base_url: The server. The default is `FAST_TTS_SERVER`, or http://127.0.0.1:8000.
        api_key: The default is `FAST_TTS_API_KEY`.

    Example:
        >>> session = AgentSession(stt=stt, llm=llm, tts=TTS(voice="Ryan"), use_tts_aligned_transcript=True)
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
        sample_rate: int = SAMPLE_RATE,
        base_url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        capabilities = tts.TTSCapabilities(streaming=True, aligned_transcript=True)
        super().__init__(capabilities=capabilities, sample_rate=sample_rate, num_channels=1)
        self._client = SpeechClient(base_url, api_key)
        self._config: dict[str, Any] = {
            "voice": voice,
            "language": language,
            "instructions": instructions,
            "speed": speed,
        }
        self._config |= {"seed": seed, "raw_text": raw_text, "voice_tags": voice_tags}

    @property
    def model(self) -> str:
        """The name in LiveKit's metrics."""
        return "Qwen3-TTS"

    @property
    def provider(self) -> str:
        """The name in LiveKit's metrics."""
        return "fast_tts"

    def update_options(
        self,
        *,
        voice: NotGivenOr[str | None] = NOT_GIVEN,
        language: NotGivenOr[str | None] = NOT_GIVEN,
        instructions: NotGivenOr[str | None] = NOT_GIVEN,
        speed: NotGivenOr[float | None] = NOT_GIVEN,
        seed: NotGivenOr[int | None] = NOT_GIVEN,
        raw_text: NotGivenOr[bool | None] = NOT_GIVEN,
    ) -> None:
        """Change the options of later replies. None restores the server's default."""
        changes: dict[str, Any] = {"voice": voice, "language": language, "instructions": instructions}
        changes |= {"speed": speed, "seed": seed, "raw_text": raw_text}
        self._config |= {name: value for name, value in changes.items() if utils.is_given(value)}

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        """Speak a whole text."""
        return _WholeText(self, text, conn_options)

    def stream(
        self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.SynthesizeStream:
        """Speak a text that arrives in pieces. Closing the stream stops the model."""
        return _TextInPieces(self, conn_options)


class _Speaker:
    """Speaks one reply, with the options that the plugin had when the reply began."""

    def __init__(self, owner: TTS, stream: tts.ChunkedStream | tts.SynthesizeStream) -> None:
        self._client, self._stream = owner._client, stream
        self._config = owner._config | {"sample_rate": owner.sample_rate}
        self._timeline = Timeline(PlaybackClock())
        self._first_audio_at: float | None = None
        self._last_word_end = 0.0

    async def speak(self, reply: Reply, emitter: tts.AudioEmitter) -> None:
        is_in_pieces = isinstance(self._stream, tts.SynthesizeStream)
        emitter.initialize(
            request_id=utils.shortuuid(),
            sample_rate=self._config["sample_rate"],
            num_channels=1,
            mime_type="audio/pcm",
            frame_size_ms=_FRAME_MS,
            stream=is_in_pieces,
        )
        if is_in_pieces:
            emitter.start_segment(segment_id=utils.shortuuid())
        speech = self._client.speak(reply, self._config, self._stream._conn_options.timeout, True)
        try:
            async with aclosing(speech):
                async for item in speech:
                    if isinstance(item, Audio):
                        self._push(item, emitter)
                    else:
                        self._stream._emit_error(APIError(str(item), retryable=False), recoverable=True)
        except FastTTSError as error:
            was_heard = self._first_audio_at is not None
            if was_heard:  # LiveKit would drop the audio that it has not passed on yet.
                emitter.end_input()
                await emitter.join()
            # It would also repeat what has been heard, if it tried the text again.
            raise APIError(str(error), retryable=not (was_heard or isinstance(error, InputError))) from error

    def _push(self, audio: Audio, emitter: tts.AudioEmitter) -> None:
        """LiveKit times words from the start of playback, and passes them on with the next audio."""
        if audio.samples:
            now = asyncio.get_running_loop().time()
            self._first_audio_at = self._first_audio_at or now
            self._timeline.add(audio.seconds, now - self._first_audio_at)
        for text, start, end in map(self._timeline.place, audio.words):
            mark, before = _LATE_PUNCTUATION.match(text), self._last_word_end
            if mark:  # As a part of this word, it would make LiveKit fall a word behind.
                emitter.push_timed_transcript(TimedString(mark[0], start_time=before, end_time=before))
            self._last_word_end = start + _SHARE_OF_WORD * (end - start)
            word = text[mark.end() :] if mark else text
            emitter.push_timed_transcript(TimedString(word, start_time=start, end_time=self._last_word_end))
        if audio.samples:
            emitter.push(audio.samples)


class _WholeText(tts.ChunkedStream):
    """A reply that is complete from the start."""

    def __init__(self, owner: TTS, text: str, options: APIConnectOptions) -> None:
        super().__init__(tts=owner, input_text=text, conn_options=options)
        self._speaker = _Speaker(owner, self)

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        reply = Reply(self.input_text)
        reply.end()
        await self._speaker.speak(reply, output_emitter)


class _TextInPieces(tts.SynthesizeStream):
    """A reply that is still being written."""

    def __init__(self, owner: TTS, options: APIConnectOptions) -> None:
        super().__init__(tts=owner, conn_options=options)
        self._speaker = _Speaker(owner, self)

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        reply = Reply()
        reading = asyncio.create_task(self._read_into(reply))
        try:
            await self._speaker.speak(reply, output_emitter)
        finally:
            reading.cancel()

    async def _read_into(self, reply: Reply) -> None:
        has_text = False
        async for piece in self._input_ch:
            if isinstance(piece, str):
                has_text = True
                self._mark_started()
                reply.add(piece)
            elif has_text:  # A flush. LiveKit accepts no text after it.
                break
        reply.end()
