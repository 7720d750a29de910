"""`/v1/audio/speech/stream`."""

import asyncio
import io
import json

import numpy as np
import pytest
import soundfile
from websockets.exceptions import ConnectionClosed

from fast_tts._patch.runtime.runner import Runner
from fast_tts.options import SpeechOptions, defaults_of
from fast_tts.text.words import words_of
from tests.support.server import data_url, decoded, file_of, is_same, say, serving, utterance
from tests.support.speech import TEXT, clip, eventually

OPTIONS = {"seed": 1, "max_new_tokens": 6}
SAYING = ("audio.start", "error")


def speak(socket, text):
    say(socket, "input.text", text=text)
    say(socket, "input.done")


def first_audio(socket):
    assert json.loads(socket.recv(60))["type"] == "audio.start"
    assert isinstance(socket.recv(60), bytes)


def remaining_events(socket):
    events = []
    while not events or events[-1]["type"] not in ("session.done", "error"):
        message = socket.recv(60)
        events += [] if isinstance(message, bytes) else [json.loads(message)]
    return events


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        socket.recv(60)
    return closed.value.rcvd.code


def test_tokens_cut_inside_words_are_heard_and_the_first_sentence_does_not_wait(demo_server, hear):
    with demo_server.socket() as socket:
        say(socket, "session.config", response_format="pcm")
        for piece in ("Hel", "lo wor", "ld, one two", " three. Fo", "ur fi"):
            say(socket, "input.text", text=piece)
        start = json.loads(socket.recv(60))
        assert (start["sentence_text"], start["format"], start["sample_rate"]) == (
            "Hello world, one two three.",
            "pcm",
            24_000,
        )
        speak(socket, "ve six seven.")
        say(socket, "session.close")
        audio = b"".join(message for message in socket if isinstance(message, bytes))
        assert socket.close_code == 1000
    words = hear(np.frombuffer(audio, "<i2").astype("f") / 32767)
    assert " ".join(words) == "hello world one two three four five six seven"


def test_utterances_sent_at_once_are_spoken_in_order_each_with_its_config(server, library_audio):
    with server.socket() as socket:
        for voice in ("ryan", "serena"):
            say(socket, "session.config", voice=voice, response_format="pcm", **OPTIONS)
            speak(socket, TEXT)
        for index, voice in enumerate(("ryan", "serena")):
            events, (audio,) = utterance(socket)
            assert is_same(audio, library_audio(TEXT, speaker=voice, **OPTIONS))
            assert [(event["type"], event["utterance_index"]) for event in events] == [
                (kind, index) for kind in ("audio.start", "audio.done", "session.done")
            ]
            assert (events[1]["total_bytes"], events[1]["error"]) == (len(audio), False)
            assert (events[2]["total_sentences"], events[2]["cancelled"]) == (1, False)


@pytest.mark.parametrize(("config", "codec"), [({}, "pcm_s16le"), ({"response_format": "flac"}, "flac")])
def test_each_sentence_and_pause_is_a_whole_file(server, config, codec):
    with server.socket() as socket:
        say(socket, "session.config", **config, **OPTIONS)
        speak(socket, f"{TEXT} [pause 1s] {TEXT}")
        events, sentences = utterance(socket)
    assert [event["sentence_text"] for event in events if "sentence_text" in event] == [TEXT, "", TEXT]
    assert [event["sentence_index"] for event in events[:-1]] == [0, 0, 1, 1, 2, 2]
    assert [(name, len(audio)) for name, audio in map(decoded, sentences)] == [
        (codec, samples) for samples in (9600, 24_000, 9600)
    ]


def test_a_clone(cloning_server):
    reference = {"ref_audio": data_url(file_of(*clip())), "ref_text": "Hello world"}
    with cloning_server.socket() as socket:
        say(socket, "session.config", response_format="pcm", **reference, **OPTIONS)
        speak(socket, TEXT)
        assert utterance(socket)[1] == [cloning_server.post(**reference).content]


def test_cancelling_ends_all_that_is_unfinished_and_the_next_utterance_is_whole(server, library_audio):
    with server.socket() as socket:
        say(socket, "session.config", response_format="pcm", max_new_tokens=1900)
        speak(socket, TEXT)
        say(socket, "input.text", text="This one is waiting")
        first_audio(socket)
        say(socket, "input.cancel")
        done, last = remaining_events(socket)
        assert (done["finish_reason"], done["error"], last["cancelled"]) == ("cancelled", False, True)
        assert done["total_bytes"] < 500 * 3840
        assert utterance(socket)[0] == [
            {"type": "session.done", "cancelled": True, "total_sentences": 0, "utterance_index": 1}
        ]
        server.wait_until_idle()
        say(socket, "input.cancel")  # There is nothing to cancel.
        say(socket, "input.done")  # Of the one that was waiting.
        say(socket, "input.done")  # Of one with no text.
        assert utterance(socket)[0] == [
            {"type": "session.done", "cancelled": False, "total_sentences": 0, "utterance_index": 2}
        ]
        say(socket, "session.config", response_format="pcm", **OPTIONS)
        speak(socket, TEXT)
        assert is_same(*utterance(socket)[1], library_audio(TEXT, **OPTIONS))


def test_a_client_that_is_behind_when_the_server_closes_gets_all_its_audio(demo_server, monkeypatch):
    now, skipped = asyncio.BaseEventLoop.time, []
    monkeypatch.setattr(asyncio.BaseEventLoop, "time", lambda loop: now(loop) + sum(skipped))
    with demo_server.socket(max_queue=1, ping_interval=None) as socket:
        say(socket, "session.config", response_format="pcm")
        speak(socket, "Hello" + " [pause 0.2]" * 20)
        first_audio(socket)
        say(socket, "session.close")
        eventually(lambda: not demo_server.service.sockets)
        demo_server.wait_until_idle()
        skipped.append(12)  # uvicorn would wait ten seconds.
        demo_server.wait_until_idle()  # The server's loop has now run what was due.
        socket.ping()
        assert remaining_events(socket)[-1]["total_sentences"] == 21
        assert close_code(socket) == 1000


def sentences_of(server, *pieces, **config):
    with server.socket() as socket:
        say(socket, "session.config", max_new_tokens=2, **config)
        for piece in pieces:
            say(socket, "input.text", text=piece)
        say(socket, "input.done")
        events = utterance(socket)[0]
    return [event.get("sentence_text", event.get("message")) for event in events if event["type"] in SAYING]


def test_what_was_accepted_of_a_long_text_is_spoken_before_the_error(server):
    *spoken, error = sentences_of(server, *[f"{TEXT} "] * 120, "Lost.")
    assert " ".join(spoken) == " ".join([TEXT] * (4096 // (len(TEXT) + 1)))
    assert "4096 characters" in error


@pytest.mark.parametrize("pause", ["[pause 60s]", '<break time="60s"/>'])
def test_pauses_in_pieces_are_counted(server, monkeypatch, pause):
    monkeypatch.setattr("fast_tts.server.limits._MOST_PAUSE_SEC", 61)
    *spoken, error = sentences_of(server, "Wait. ", *pause * 2, " Lost.", response_format="mulaw")
    assert (spoken, error) == (["Wait.", ""], "text has more than 61 s of pauses")


@pytest.mark.parametrize("pieces", [[""], [" ", "\n"], ["🎉"]])
def test_pieces_with_nothing_to_say_end_normally(server, pieces):
    assert sentences_of(server, *pieces) == [""]


@pytest.mark.parametrize("voice_tags", [False, True])
def test_a_tag_that_names_no_voice_is_text(server, voice_tags):
    (spoken,) = sentences_of(server, *"Leave a [voice message] now.", voice_tags=voice_tags)
    assert words_of(spoken) == ["leave", "a", "voice", "message", "now"]


def test_a_flush_speaks_what_has_come_and_a_stall_does_not_cut_a_number(server, monkeypatch):
    monkeypatch.setitem(defaults_of(SpeechOptions), "stall_sec", 0)  # It gives up waiting at once.
    with server.socket() as socket:
        say(socket, "session.config", max_new_tokens=2)
        say(socket, "input.flush")  # There is nothing to flush.
        spoken = []
        for piece, flushes in (("It costs $1,2", False), ("50.75", True), ("42", True)):
            say(socket, "input.text", text=piece)
            if flushes:
                say(socket, "input.flush")
            spoken.append(json.loads(socket.recv(60))["sentence_text"])
            while isinstance(socket.recv(60), bytes):
                pass
    assert spoken == ["It costs", "$1,250.75", "42"]


@pytest.mark.parametrize(
    "config", [{"stream_audio": False}, {"response_format": "flac"}, {"stream_audio": False, "speed": 2}]
)
def test_a_sentence_in_one_frame_states_its_length(server, config):
    with server.socket() as socket:
        say(socket, "session.config", **config, **OPTIONS)
        speak(socket, f"{TEXT} [pause 2.5s] {TEXT}")
        say(socket, "session.close")
        files = [soundfile.read(io.BytesIO(frame))[0] for frame in socket if isinstance(frame, bytes)]
    assert len(files) == 3
    assert len(files[1]) == 60_000
    assert len(files[0]) == pytest.approx(9600 / config.get("speed", 1), rel=0.1)


def test_any_number_of_utterances_may_be_sent_at_once(server, monkeypatch):
    monkeypatch.setattr("fast_tts.server.websocket._MOST_UTTERANCES", 3)
    with server.socket() as socket:
        say(socket, "session.config", response_format="pcm", max_new_tokens=2)
        for number in range(40):
            speak(socket, f"Number {number}." if number else "🎉")
        texts = [utterance(socket)[0][0]["sentence_text"] for _ in range(40)]
    assert texts == ["", *(f"Number {number}." for number in range(1, 40))]


def test_a_client_that_leaves_while_it_is_not_read_is_noticed(server, monkeypatch):
    monkeypatch.setattr("fast_tts.server.websocket._MOST_UTTERANCES", 1)
    with server.socket(close_timeout=0) as socket:
        say(socket, "session.config", max_new_tokens=1900)
        for _ in range(20):
            speak(socket, f"{TEXT}\n\n" * 50)
        first_audio(socket)
    eventually(lambda: not server.service.sockets)


def test_a_client_that_leaves_frees_its_slot(server):
    with server.socket(max_queue=None) as socket:
        say(socket, "session.config", max_new_tokens=1900)
        speak(socket, f"{TEXT}\n\n" * 50)
        first_audio(socket)
    server.wait_until_idle()


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        (["a" * 5000] * 3, "4096"),
        (["\x00", "Hi"], "not text"),
    ],
)
def test_an_utterance_that_fails_gives_an_error_and_the_next_is_spoken(server, pieces, message):
    with server.socket() as socket:
        say(socket, "session.config", **OPTIONS)
        for piece in pieces:
            say(socket, "input.text", text=piece)
        say(socket, "input.done")
        speak(socket, TEXT)
        last = utterance(socket)[0][-2]
        assert (last["type"], last["utterance_index"]) == ("error", 0)
        assert message in last["message"]
        assert utterance(socket)[0][0]["sentence_text"] == TEXT


def test_a_failure_in_the_middle_gives_an_error_and_then_session_done(server, monkeypatch):
    with server.socket() as socket:
        say(socket, "session.config", max_new_tokens=1900)
        speak(socket, TEXT)
        say(socket, "session.close")
        first_audio(socket)
        monkeypatch.setattr(Runner, "advance", lambda *_: 1 / 0)
        done, last = remaining_events(socket)
        assert (done["error"], last["type"], last["error"]["type"]) == (True, "error", "server_error")
        assert [event["type"] for event in remaining_events(socket)] == ["session.done"]
        assert close_code(socket) == 1000


@pytest.mark.parametrize(
    ("messages", "text", "code"),
    [
        ([b"\x00"], "text frames", 1008),
        (["{"], "JSON object", 1008),
        (['{"type": "input.txt"}'], "'input.text'", 1008),
        (['{"type": "input.text"}'], "text: Field required", 1008),
        (['{"type": "session.config", "voice": "nobody"}'], "unknown voice", 1008),
        (['{"type": "input.text", "text": "A"}', '{"type": "session.config"}'], "after input.done", 1008),
    ],
)
def test_a_message_that_cannot_be_followed_closes_the_connection(server, messages, text, code):
    with server.socket() as socket:
        for message in messages:
            socket.send(message)
        assert text in remaining_events(socket)[-1]["message"]
        assert close_code(socket) == code
    server.wait_until_idle()


def test_limits_on_silence_connections_and_size(checkpoint):
    limits = {"max_streams": 1, "max_queue": 0, "timeout_sec": 0.3, "max_upload_mb": 0.01, "max_seq_len": 64}
    with serving(checkpoint(), **limits) as small, small.socket() as socket:
        say(socket, "session.config", **OPTIONS)
        say(socket, "input.text", text="All of this is still spoken")
        events, sentences = utterance(socket)
        assert (len(sentences), events[-2]["error"]["code"]) == (1, "timeout")

        say(socket, "input.done")
        say(socket, "session.config", seed=1)
        speak(socket, "Hello there")
        _, done, last = utterance(socket)[0]
        assert (done["finish_reason"], done["error"], last["type"]) == (
            "max_seq_len",
            True,
            "session.done",
        )

        with small.socket() as second:
            assert (remaining_events(second)[0]["error"]["code"], close_code(second)) == ("queue_full", 1013)
        say(socket, "input.text", text="a" * 10_000)
        assert close_code(socket) == 1009
        eventually(lambda: not small.service.sockets)
        with small.socket() as idle:
            assert (remaining_events(idle)[0]["error"]["code"], close_code(idle)) == ("idle", 1008)
