"""Who is let in, the limits, and clients that leave or stall."""

import gc
import json
import socket
import threading
from contextlib import ExitStack, contextmanager

import av.filter
import openai
import pytest
from websockets.exceptions import InvalidStatus

from fast_tts._patch.runtime.runner import Runner
from fast_tts.voices import library
from tests.support.server import ENDLESS, is_same, say, serving
from tests.support.speech import TEXT, clip, eventually

KEY = {"Authorization": "Bearer s3cret"}


@contextmanager
def raw_request(server, body=None, headers=""):
    """A connection that sends this, and reads nothing unless the test does."""
    data = b"" if body is None else json.dumps(body).encode()
    headers = headers or f"Content-Length: {len(data)}"
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(30)
        connection.connect(("127.0.0.1", server.port))
        connection.sendall(
            f"POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n".encode() + data
        )
        yield connection


@pytest.fixture(scope="module")
def locked(checkpoint):
    with serving(checkpoint("base"), load=False, api_key="s3cret") as client:
        yield client


@pytest.fixture(scope="module")
def single(checkpoint):
    with serving(checkpoint(), max_streams=1, max_queue=1, max_upload_mb=0.1) as client:
        yield client


@pytest.mark.parametrize(
    "header", [None, "Bearer wrong", "Bearer ", "s3cret", "Basic s3cret", b"Bearer \xe9"]
)
def test_the_key_covers_speech_the_websocket_and_metrics(locked, header):
    headers = {} if header is None else {"Authorization": header.strip()}
    assert locked.post(headers).json()["error"]["code"] == "invalid_api_key"
    assert {locked.http.get(path, headers=headers).status_code for path in ("/metrics", "/v1/models")} == {
        401
    }
    if not isinstance(header, bytes):
        with pytest.raises(InvalidStatus, match="403"):
            locked.socket(additional_headers=headers)


def test_with_the_key_a_loading_server_says_so_on_every_route(locked):
    assert (locked.http.get("/health").status_code, locked.http.get("/health").json()) == (
        503,
        {"status": "loading"},
    )
    with pytest.raises(openai.InternalServerError, match="still loading"):
        locked.openai("s3cret").audio.speech.create(model="tts-1", voice="alloy", input=TEXT)
    with locked.socket(additional_headers=KEY) as opened:
        assert json.loads(opened.recv(60))["error"]["code"] == "loading"
    assert locked.http.get("/metrics", headers=KEY | {"Host": "tts.example.com"}).status_code == 200


def test_without_the_key_the_lists_answer_but_hide_saved_voices(locked, cloning, saved_voices):
    library.add("mum", cloning.clone_voice(clip()))
    assert locked.http.get("/v1/audio/models").status_code == 200
    assert locked.http.get("/v1/audio/voices").json() == {"voices": []}
    (voice,) = locked.http.get("/v1/audio/voices", headers=KEY).json()["voices"]
    assert voice["id"] == voice["name"] == "mum"


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"Origin": "https://example.com"}, False),
        ({"Origin": "null"}, False),
        ({"Origin": "http://localhost:1", "Host": "localhost:2"}, False),
        ({"Sec-Fetch-Site": "same-site"}, False),
        ({"Origin": "http://rebound.example.com", "Host": "rebound.example.com"}, False),
        ({"Host": "127.0.0.1.example.com"}, False),
        ({"Host": "[broken"}, False),
        ({"Origin": "http://localhost:1", "Host": "localhost:1"}, True),
        ({"Origin": "https://behind-a-proxy.example.com", "Sec-Fetch-Site": "same-origin"}, True),
        *(({"Host": host}, True) for host in ("[::1]:8000", "tts:8000", "host.docker.internal:8000")),
    ],
)
def test_another_sites_page_is_refused(server, headers, allowed):
    assert server.post(headers, max_new_tokens=2).status_code == (200 if allowed else 403)


def test_another_sites_page_cannot_open_the_websocket_but_may_link_to_ours(server, checkpoint):
    with pytest.raises(InvalidStatus, match="403"):
        server.socket(origin="https://example.com")
    with server.socket(origin=server.url) as opened:
        assert opened.response.status_code == 101
    assert server.http.get("/", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 200
    with serving(checkpoint(), load=False, allow_host=("TTS.example.com",)) as named:
        assert named.http.get("/v1/models", headers={"Host": "tts.example.com:8000"}).status_code == 200


def test_an_upload_past_the_limit_is_refused_before_it_has_been_sent(single):
    with raw_request(single, headers="Content-Length: 100001") as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    with raw_request(single, headers="Transfer-Encoding: chunked") as connection:
        connection.sendall((b"ffff\r\n" + bytes(0xFFFF) + b"\r\n") * 2)
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_full_queue_gives_429_and_a_client_that_leaves_it_makes_room(single):
    with ExitStack() as clients:
        for _ in range(2):
            last = clients.enter_context(raw_request(single, ENDLESS))
        eventually(lambda: single.metric("requests_in_flight") == 2)
        response = single.post()
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        with single.socket() as opened:
            say(opened, "input.text", text=TEXT)
            assert json.loads(opened.recv(60))["error"]["type"] == "rate_limit_error"
        last.close()
        eventually(lambda: single.metric("requests_in_flight") == 1)
    single.wait_until_idle()


def test_a_client_that_leaves_frees_its_slot_within_a_chunk(single, monkeypatch):
    allowed, frames, advance = threading.Semaphore(1), [], Runner.advance

    def step_when_allowed(runner, slots, count):
        assert allowed.acquire(timeout=30)
        frames.append(count)
        advance(runner, slots, count)

    monkeypatch.setattr(Runner, "advance", step_when_allowed)
    with raw_request(single, ENDLESS) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
    eventually(lambda: single.metric("requests_in_flight") == 0)
    allowed.release(100)
    single.wait_until_idle()
    assert sum(frames) <= 2


def test_a_client_that_stops_reading_holds_up_nobody_and_is_not_spoken_to_for_ever(single):
    request = ENDLESS | {"max_new_tokens": 100}
    before = single.metric("audio_seconds_total")
    with raw_request(single, request):
        eventually(lambda: single.metric("audio_seconds_total") > before + 2)
        expected = single.service.tts.synthesize(TEXT, seed=1, max_new_tokens=6).audio
        assert is_same(single.post().content, expected)
        assert single.metric("requests_in_flight") >= 1
        assert single.metric("audio_seconds_total") < before + 10
    single.wait_until_idle()


def test_clients_that_stop_reading_or_sending_are_dropped_in_time(checkpoint):
    with serving(checkpoint(), max_streams=2, timeout_sec=0.5) as impatient:
        with raw_request(impatient, headers="Content-Length: 99") as connection:
            assert connection.recv(12) == b"HTTP/1.1 408"
        not_reading = socket.socket()
        not_reading.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        not_reading.connect(("127.0.0.1", impatient.port))
        with (
            raw_request(impatient, ENDLESS) as connection,
            impatient.socket(sock=not_reading, max_queue=1, close_timeout=0) as opened,
        ):
            say(opened, "session.config", max_new_tokens=1900)
            say(opened, "input.text", text=ENDLESS["input"])
            say(opened, "input.done")
            eventually(lambda: impatient.metric("requests_total", outcome="cancelled") == 2, 60)
            impatient.wait_until_idle()
            assert not b"".join(iter(lambda: connection.recv(65536), b"")).endswith(b"\r\n0\r\n\r\n")


def test_what_requests_leave_in_cycles_is_soon_freed(server, monkeypatch):
    def graphs():
        return sum(type(found) is av.filter.Graph for found in gc.get_objects())

    monkeypatch.setattr("fast_tts.server.service._LEAST_SEC_BETWEEN_COLLECTIONS", 0)
    monkeypatch.setattr(server.service, "_collect_after", 0)
    gc.collect()
    gc.disable()
    try:
        before = graphs()
        for _ in range(40):
            assert server.post(response_format="mp3", max_new_tokens=2).status_code == 200
        assert graphs() - before <= 20
    finally:
        gc.enable()
