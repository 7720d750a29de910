"""The Wyoming protocol, through the client that Home Assistant uses."""

import asyncio
import socket
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest
from wyoming.client import AsyncTcpClient
from wyoming.info import Describe, Info
from wyoming.ping import Ping
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStart, SynthesizeStop, SynthesizeVoice

from fast_tts.server.connections import bind
from fast_tts.voices import library
from tests.support.server import REPLY, REPLY_WORDS, heard_in, serving
from tests.support.speech import clip


@contextmanager
def serving_home(model, **settings):
    with bind("127.0.0.1", 0) as bound, serving(model, max_streams=1, wyoming=bound, **settings) as server:
        server.wyoming_port = bound.getsockname()[1]
        yield server


@pytest.fixture(scope="module")
def home():
    with serving_home("demo") as server:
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


@pytest.mark.parametrize("pieces", [[], [" "], ["😊"]])
def test_a_reply_with_nothing_to_say_ends_normally(home, pieces):
    steps = SynthesizeStart(), *map(SynthesizeChunk, pieces), SynthesizeStop(), "synthesize-stopped"
    events = exchange(home, *steps, Synthesize("".join(pieces)), "audio-stop")
    silence = ["audio-start", "audio-chunk", "audio-stop"]
    assert [event.type for event in events] == [*silence, "synthesize-stopped", *silence]


def test_with_a_key_only_the_named_saved_voices_are_offered(checkpoint, cloning, saved_voices):
    for name in ("ceo", "alloy", "kitchen"):
        library.add(name, cloning.clone_voice(clip()))
    settings = {"extra_model": (str(checkpoint("base")),), "api_key": "k", "max_seq_len": 64}
    with serving_home(checkpoint(), wyoming_voice=("Kitchen",), **settings) as server:
        (program,) = Info.from_event(*exchange(server, Describe(), "info")).tts
        assert {"ceo", "kitchen"} & {voice.name for voice in program.voices} == {"kitchen"}
        assert exchange(server, Synthesize("Hi", SynthesizeVoice("kitchen")), "audio-chunk")
        for voice in (SynthesizeVoice("CEO"), SynthesizeVoice("nova", speaker="ceo"), SynthesizeVoice("x")):
            message = exchange(server, Synthesize("Hi", voice), "error")[-1].data["text"]
            assert "ceo" not in message.partition("choose from")[2]
        assert server.service.wyoming_voices.find("alloy") == "Sohee"
    with serving(checkpoint(), load=False, **settings) as unnamed:
        assert not {"ceo", "kitchen"} & set(unnamed.service.wyoming_voices.names(True))


@pytest.mark.parametrize("message", [Ping(), SynthesizeChunk(""), Synthesize("Hello")])
def test_a_client_that_sends_no_more_text_is_dropped(home, monkeypatch, message):
    monkeypatch.setattr(home.service, "settings", replace(home.service.settings, timeout_sec=0.2))
    before = home.metric("requests_total", outcome="refused")

    async def run():
        with suppress(ConnectionError):
            async with AsyncTcpClient("127.0.0.1", home.wyoming_port) as client:
                await client.write_event(SynthesizeStart().event())
                while True:  # Until the server closes the connection.
                    await client.write_event(message.event())
                    await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(run(), 30))
    home.wait_until_idle()
    assert home.metric("requests_total", outcome="refused") == before + 1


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
