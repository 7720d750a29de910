"""The Wyoming protocol, through the client that Home Assistant uses."""

import asyncio
import socket

import pytest
from wyoming.client import AsyncTcpClient
from wyoming.info import Describe, Info
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStart, SynthesizeStop, SynthesizeVoice

from fast_tts.server.connections import bind
from tests.support.server import REPLY, REPLY_WORDS, heard_in, serving


@pytest.fixture(scope="module")
def home():
    with bind("127.0.0.1", 0) as bound, serving("demo", max_streams=1, wyoming=bound) as server:
        server.wyoming_port = bound.getsockname()[1]
        yield server


def exchange(server, *steps):
    """Sends each message, and at a string reads until that event. Returns all that was read."""

    async def run():
        events = []
        async with AsyncTcpClient("127.0.0.1", server.wyoming_port) as client:
            for step in steps:
                if not isinstance(step, str):
                    await client.write_event(step.event())
                while isinstance(step, str) and (not events or events[-1].type != step):
                    events.append(await asyncio.wait_for(client.read_event(), 60))
        return events

    return asyncio.run(run())


def test_the_voices_are_described(home):
    (program,) = Info.from_event(*exchange(home, Describe(), "info")).tts
    assert program.supports_synthesize_streaming
    assert [voice.name for voice in program.voices] == home.service.voices.names(True)
    assert "en" in program.voices[0].languages


def test_a_whole_text(home, hear):
    events = exchange(home, Synthesize(REPLY, SynthesizeVoice("nova", "en-US")), "audio-stop")
    assert (events[0].type, events[0].data["rate"]) == ("audio-start", 24_000)
    assert heard_in(hear, (event.payload or b"" for event in events)) == REPLY_WORDS


def test_streamed_text_is_heard_once_and_before_its_end(home, hear):
    start, rest = (
        [SynthesizeStart(), SynthesizeChunk(REPLY[:-5])],
        [SynthesizeChunk(REPLY[-5:]), Synthesize(REPLY)],
    )
    events = exchange(home, *start, "audio-chunk", *rest, SynthesizeStop(), "synthesize-stopped")
    assert heard_in(hear, (event.payload or b"" for event in events)) == REPLY_WORDS
    assert [event.type for event in events if event.type != "audio-chunk"] == [
        "audio-start",
        "audio-stop",
        "synthesize-stopped",
    ]


def test_a_client_that_leaves_frees_its_slot(home):
    before = home.metric("audio_seconds_total")
    exchange(home, Synthesize("One two three four five six.\n\n" * 130), "audio-chunk")
    home.wait_until_idle()
    assert home.metric("audio_seconds_total") - before < 100


@pytest.mark.parametrize(
    ("message", "code"),
    [
        (Synthesize("one " * 1100), "text_too_long"),
        (Synthesize("Hello", SynthesizeVoice("nobody")), "invalid_value"),
        (Synthesize(5), "invalid_value"),
    ],
)
def test_errors(home, message, code):
    assert exchange(home, message, "error")[-1].data["code"] == code


@pytest.mark.parametrize("line", [b'{"type": "x", "payload_length": 9999999999}', b"[]", b"POST / HTTP/1.1"])
def test_what_is_no_event_closes_the_connection(home, caplog, line):
    with socket.create_connection(("127.0.0.1", home.wyoming_port), 30) as connection:
        connection.sendall(line + b"\n")
        assert b"audio" not in connection.makefile("rb").read()
    assert not caplog.messages
