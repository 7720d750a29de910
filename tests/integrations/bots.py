"""A bot in each framework, with one interface for a scripted call."""

import asyncio
from contextlib import asynccontextmanager

from tests.conftest import import_or_skip
from tests.integrations.conftest import until


def tokens_of(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


class Bot:
    """`begin`, `write` and `end` are one reply of an LLM. `end` returns its audio."""

    def __init__(self):
        self.audio, self.errors = [], []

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
        from pipecat.pipeline.pipeline import Pipeline
        from pipecat.pipeline.worker import PipelineWorker
        from pipecat.processors.aggregators.llm_context import LLMContext
        from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
        from pipecat.workers.runner import WorkerRunner

        from fast_tts.integrations.pipecat import FastTTSService

        service, self._context, self.passed = FastTTSService(base_url=url, **options), LLMContext(), []
        service.add_event_handler("on_after_push_frame", lambda _, frame: self._note(frame))
        pipeline = Pipeline([service, LLMAssistantAggregator(self._context)])
        self._worker = PipelineWorker(pipeline, cancel_on_idle_timeout=False, enable_rtvi=False)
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

    async def end(self):
        return await self._pass(self.frames.LLMFullResponseEndFrame())

    async def interrupt(self):
        await self._pass(self.frames.InterruptionFrame())

    async def _pass(self, frame):
        await self._worker.queue_frame(frame)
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

        io, audio = agents.voice.io, self.audio

        class Speaker(io.AudioOutput):
            async def capture_frame(self, frame):
                await super().capture_frame(frame)
                audio.append(frame.data.tobytes())

            def flush(self):
                super().flush()
                if self._pending_playback_count:
                    self.on_playback_finished(playback_position=1, interrupted=False)

            def clear_buffer(self):
                pass

        retries = agents.APIConnectOptions(retry_interval=timeout_sec / 5, timeout=timeout_sec)
        self.plugin = TTS(base_url=url, **options)
        self._session = session = agents.AgentSession(
            tts=self.plugin,
            vad=None,
            turn_handling={"turn_detection": "manual"},
            conn_options=agents.voice.agent_session.SessionConnectOptions(tts_conn_options=retries),
        )
        session.on("error", lambda event: self.errors.append(str(event.error.error)))
        session.output.audio = Speaker(label="test", capabilities=io.AudioOutputCapabilities(pause=False))
        await session.start(agents.Agent(instructions=""), record=False)
        try:
            yield self
        finally:
            await session.aclose()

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

    async def end(self):
        self._tokens.put_nowait(None)
        await asyncio.wait_for(self._speech.wait_for_playout(), 60)
        return self.take_audio()

    async def interrupt(self):
        await self._speech.interrupt()
        self.take_audio()
