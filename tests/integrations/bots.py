"""A bot in each framework, with one interface for a scripted call."""

import asyncio
from contextlib import asynccontextmanager
from functools import lru_cache
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from scipy.signal import correlate

from tests.conftest import import_or_skip
from tests.support.demo import RECORDINGS
from tests.support.server import pcm

_SOUND, _PATTERN = 0.03, 400


async def until(condition):
    async def poll():
        while not condition():
            await asyncio.sleep(0.005)

    await asyncio.wait_for(poll(), 60)


def _length_of(recording, samples):
    """How many of the samples are this recording, which begins in their first 0.3 s. Zero if it does not."""
    sound = recording[slice(*np.flatnonzero(np.abs(recording) > _SOUND / 3)[[0, -1]])]
    loudest = max(0, np.argmax(np.abs(sound)) - _PATTERN)
    near = samples[loudest : loudest + _PATTERN + 7200]
    if len(near) < _PATTERN:
        return 0
    sums, pattern = np.cumsum(np.append(0, near**2)), sound[loudest : loudest + _PATTERN]
    energy = sums[_PATTERN:] - sums[:-_PATTERN]
    start = np.argmax(correlate(near, pattern, "valid", "fft") / np.sqrt(energy + 1e-6))
    found = samples[start : start + len(sound)]
    is_same = len(found) == len(sound) and found @ sound > 0.98 * np.linalg.norm(found) * np.linalg.norm(
        sound
    )
    return start + len(sound) if is_same else 0


@lru_cache(1)
def words_in(audio):
    """The demo voice's recordings that the audio consists of, at any level and apart from silence."""
    samples, words = pcm(audio) / 32767, []
    while (is_sound := np.abs(samples) > _SOUND).any():
        samples = samples[max(0, np.argmax(is_sound) - 4800) :]
        for word, recording in RECORDINGS.items():
            if length := _length_of(recording, samples):
                words, samples = [*words, word], samples[length:]
                break
        else:
            return [*words, "something else"]
    return words


def tokens_of(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


class Bot:
    """`begin`, `write` and `end` are one reply of an LLM. `end` returns its audio.

    With `plays`, audio also goes through an output that takes time, on the event loop's clock.
    """

    def __init__(self):
        self.audio, self.errors, self.played = [], [], []
        self.plays, self._played_until = False, 0.0

    async def play(self, audio, rate):
        loop = asyncio.get_running_loop()
        has_gap = self._played_until < loop.time() - 0.05
        self._played_until = (loop.time() if has_gap else self._played_until) + len(audio) / 2 / rate
        await asyncio.sleep(self._played_until - loop.time())
        self.played.append(audio)

    async def reply(self, text):
        await self.begin()
        await self.write(text)
        return await self.end()

    def take_audio(self):
        audio, self.audio[:] = b"".join(self.audio), []
        return audio


class PipecatBot(Bot):
    @asynccontextmanager
    async def running(self, url, **options):
        self.frames = frames = import_or_skip("pipecat.frames.frames")
        from pipecat.clocks.system_clock import SystemClock
        from pipecat.pipeline.pipeline import Pipeline
        from pipecat.pipeline.worker import PipelineWorker
        from pipecat.processors.aggregators.llm_context import LLMContext
        from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
        from pipecat.transports.base_output import BaseOutputTransport
        from pipecat.transports.base_transport import TransportParams
        from pipecat.workers.runner import WorkerRunner

        from fast_tts.integrations.pipecat import FastTTSService

        bot, loop = self, asyncio.get_running_loop()

        class Speaker(BaseOutputTransport):
            async def start(self, frame):
                await super().start(frame)
                await self.set_transport_ready(frame)

            async def write_audio_frame(self, frame):
                await bot.play(frame.audio, frame.sample_rate)
                return True

        class LoopClock(SystemClock):
            def get_time(self):
                return round(loop.time() * 1e9)

        service, self._context, self.passed = FastTTSService(base_url=url, **options), LLMContext(), []
        service.add_event_handler("on_after_push_frame", lambda _, frame: self._note(frame))
        params = TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0)
        speakers = [Speaker(params)] if self.plays else []
        pipeline = Pipeline([service, *speakers, LLMAssistantAggregator(self._context)])
        self._worker = PipelineWorker(
            pipeline, clock=LoopClock(), cancel_on_idle_timeout=False, enable_rtvi=False
        )
        runner = WorkerRunner()
        await runner.add_workers(self._worker)
        task = asyncio.create_task(runner.run())
        await until(lambda: any(isinstance(frame, frames.StartFrame) for frame in self.passed))
        try:
            yield self
        finally:
            await self._worker.queue_frame(frames.EndFrame())
            await asyncio.wait_for(task, 60)

    @property
    def history(self):
        return [message["content"] for message in self._context.get_messages()]

    async def begin(self):
        await self._worker.queue_frame(self.frames.LLMFullResponseStartFrame())

    async def write(self, text):
        await self._worker.queue_frames(map(self.frames.LLMTextFrame, tokens_of(text)))

    async def say_filler(self, text):
        await self._worker.queue_frame(self.frames.TTSSpeakFrame(text))

    async def end_text(self):
        await self._worker.queue_frame(frame := self.frames.LLMFullResponseEndFrame())
        return frame

    async def end(self):
        return await self._wait_for(await self.end_text())

    async def interrupt(self):
        await self._worker.queue_frame(frame := self.frames.InterruptionFrame())
        await self._wait_for(frame)

    async def _wait_for(self, frame):
        await until(lambda: frame in self.passed[-50:])
        return self.take_audio()

    def _note(self, frame):
        self.passed.append(frame)
        if isinstance(frame, self.frames.TTSAudioRawFrame):
            self.audio.append(frame.audio)
        elif isinstance(frame, self.frames.ErrorFrame):
            self.errors.append(frame.error)


class LiveKitBot(Bot):
    @asynccontextmanager
    async def running(self, url, timeout_sec=10, **options):
        agents = import_or_skip("livekit.agents")
        from fast_tts.integrations.livekit import TTS

        bot, loop, io = self, asyncio.get_running_loop(), agents.voice.io
        synchronizer = import_or_skip("livekit.agents.voice.transcription.synchronizer")

        class Speaker(io.AudioOutput):
            playing = None

            async def capture_frame(self, frame):
                await super().capture_frame(frame)
                bot.audio.append(frame.data.tobytes())
                if not self.playing:
                    self.frames = asyncio.Queue()
                    self.playing = asyncio.create_task(self.play())
                self.frames.put_nowait(frame)

            async def play(self):
                self.on_playback_started(created_at=loop.time())
                while frame := await self.frames.get():
                    if bot.plays:
                        await bot.play(frame.data.tobytes(), frame.sample_rate)
                self.finish(interrupted=False)

            def flush(self):
                super().flush()
                if self.playing:
                    self.frames.put_nowait(None)

            def clear_buffer(self):
                if self.playing:
                    self.playing.cancel()
                    self.finish(interrupted=True)

            def finish(self, interrupted):
                self.playing, position = None, len(b"".join(bot.played)) / 48_000
                self.on_playback_finished(playback_position=position, interrupted=interrupted)

        retries = agents.APIConnectOptions(retry_interval=timeout_sec / 5, timeout=timeout_sec)
        self.plugin = TTS(base_url=url, **options)
        self._session = session = agents.AgentSession(
            tts=self.plugin,
            vad=None,
            use_tts_aligned_transcript=True,
            turn_handling={"turn_detection": "manual"},
            conn_options=agents.voice.agent_session.SessionConnectOptions(tts_conn_options=retries),
        )
        session.on("error", lambda event: self.errors.append(str(event.error.error)))
        speaker = Speaker(label="test", capabilities=io.AudioOutputCapabilities(pause=False))
        # A room's outputs are joined in the same way.
        joined = synchronizer.TranscriptSynchronizer(next_in_chain_audio=speaker, next_in_chain_text=None)
        session.output.audio, session.output.transcription = joined.audio_output, joined.text_output
        await session.start(agents.Agent(instructions=""), record=False)
        try:
            with patch.object(synchronizer, "time", SimpleNamespace(time=loop.time)):
                yield self
        finally:
            await session.aclose()
            await joined.aclose()

    @property
    def history(self):
        return [item.text_content for item in self._session.history.items if item.type == "message"]

    async def begin(self):
        self._tokens = tokens = asyncio.Queue()

        async def text():
            while (token := await tokens.get()) is not None:
                yield token

        self._speech = self._session.say(text())

    async def write(self, text):
        for token in tokens_of(text):
            self._tokens.put_nowait(token)

    async def say_filler(self, text):
        """LiveKit plays one speech after another, so an agent writes its filler into the reply."""
        await self.write(f" {text} ")

    async def end_text(self):
        self._tokens.put_nowait(None)

    async def end(self):
        await self.end_text()
        await asyncio.wait_for(self._speech.wait_for_playout(), 60)
        return self.take_audio()

    async def interrupt(self):
        await self._speech.interrupt()
        self.take_audio()
