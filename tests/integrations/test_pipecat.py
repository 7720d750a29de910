"""The plugin in a Pipecat pipeline, against a real server."""

import asyncio

import pytest

from tests.conftest import import_or_skip
from tests.support.server import REPLY, REPLY_WORDS, heard_in

pytestmark = pytest.mark.slow


@pytest.fixture
def frames():
    return import_or_skip("pipecat.frames.frames")


@pytest.fixture
def speak(frames, demo_server):
    """Returns the frames that went down the pipeline, and those that went up."""
    from pipecat.tests.utils import run_test

    from fast_tts.integrations.pipecat import FastTTSService

    async def run(sent, options):
        service = FastTTSService(base_url=demo_server.url, **options)
        return await run_test(service, frames_to_send=sent, start_timeout=60)

    return lambda *sent, **options: asyncio.run(run(sent, options))


def reply(frames, text):
    tokens = [frames.LLMTextFrame(text[at : at + 3]) for at in range(0, len(text), 3)]
    return frames.LLMFullResponseStartFrame(), *tokens, frames.LLMFullResponseEndFrame()


def audio_in(down):
    return [frame.audio for frame in down if hasattr(frame, "audio")]


@pytest.mark.parametrize("mode", ["token", "sentence"])
def test_a_reply_is_heard_whole_and_once(frames, speak, hear, mode):
    down, up = speak(
        *reply(frames, REPLY), voice="nova", language="en-US", sample_rate=16_000, text_aggregation_mode=mode
    )
    assert heard_in(hear, audio_in(down), 16_000) == REPLY_WORDS
    kinds = [type(frame) for frame in (*down, *up)]
    assert [
        kinds.count(kind) for kind in (frames.TTSStartedFrame, frames.TTSStoppedFrame, frames.ErrorFrame)
    ] == [1, 1, 0]
    assert "seven" in "".join(frame.text for frame in down if isinstance(frame, frames.TTSTextFrame))


def test_an_interruption_stops_the_reply_and_the_next_is_whole(frames, speak, hear, demo_server):
    from pipecat.tests.utils import SleepFrame

    before = demo_server.metric("audio_seconds_total")
    long = frames.TTSSpeakFrame("One two three four five six.\n\n" * 130)
    down, _ = speak(long, SleepFrame(1), frames.InterruptionFrame(), SleepFrame(0.2), *reply(frames, REPLY))
    at = [type(frame) for frame in down].index(frames.InterruptionFrame)
    assert heard_in(hear, audio_in(down[at:])) == REPLY_WORDS
    demo_server.wait_until_idle()
    assert demo_server.metric("audio_seconds_total") - before < 200


def test_text_outside_a_reply_is_spoken(frames, speak, hear):
    down, _ = speak(frames.TTSSpeakFrame("Good morning."), frames.TextFrame("Hello world."))
    assert heard_in(hear, audio_in(down)) == "good morning hello world"


@pytest.mark.parametrize("mode", ["token", "sentence"])
def test_a_filler_is_spoken_in_its_place_and_the_reply_stays_one(frames, speak, hear, mode):
    start, *tokens, end = reply(frames, "Good morning. Hello world.")
    sent = start, *tokens[:4], frames.LLMTextFrame("."), frames.TTSSpeakFrame("Yes, please.")
    down, up = speak(*sent, frames.LLMTextFrame(" Hello world."), end, text_aggregation_mode=mode)
    assert heard_in(hear, audio_in(down)) == "good morning yes please hello world"
    kinds = (type(start), type(end), frames.TTSTextFrame, frames.ErrorFrame)
    assert [getattr(f, "text", "").strip() for f in (*down, *up) if isinstance(f, kinds)] == [
        *("", "Good", "morning.", "Yes,", "please.", "Hello", "world.", "")
    ]


@pytest.mark.parametrize("mode", ["token", "sentence"])
def test_a_tool_call_and_a_whole_sentence_are_flushed(frames, speak, monkeypatch, mode):
    flushes = []
    monkeypatch.setattr("fast_tts.server.utterance.Utterance.flush", lambda _: flushes.append(1))
    *sent, end = reply(frames, "Good morning. Hello")
    call = [frames.FunctionCallInProgressFrame("weather", "1", {})] if mode == "token" else []
    speak(*sent, *call, end, text_aggregation_mode=mode)
    assert len(flushes) == (1 if call else 2)


def test_a_wrong_voice_is_an_error_frame(frames, speak):
    _, up = speak(*reply(frames, REPLY), voice="nobody")
    assert "unknown voice" in next(frame.error for frame in up if isinstance(frame, frames.ErrorFrame))
