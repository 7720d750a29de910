"""Several checkpoints, uploaded voices, other sites, and what bounds connections and memory."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fast_tts.server import service
from fast_tts.voices import library
from tests.support.server import data_url, file_of, is_same, say, serving, utterance
from tests.support.speech import TEXT, clip, eventually

OPTIONS = {"seed": 1, "max_new_tokens": 6}
KEY, SITE = {"Authorization": "Bearer k"}, "https://app.example.com"
SAMPLE = file_of(*clip(), subtype="FLOAT")


@pytest.fixture(scope="module")
def both(checkpoint):
    settings = {
        "allow_voice_upload": True,
        "max_voices": 2,
        "api_key": "k",
        "allow_origin": (f"{SITE}:443/",),
    }
    with serving(checkpoint(), extra_model=(str(checkpoint("base")),), max_streams=1, **settings) as client:
        client.http.headers.update(KEY)
        yield client


def upload(server, name, sample=SAMPLE, **fields):
    return server.http.post("/v1/audio/voices", data={"name": name, **fields}, files={"audio_sample": sample})


def test_a_request_goes_to_the_checkpoint_of_its_voice(both, library_audio, cloning):
    assert is_same(both.post(voice="ryan").content, library_audio(TEXT, speaker="ryan", **OPTIONS))
    cloned = cloning.synthesize(TEXT, ref_audio=clip(), **OPTIONS).audio
    assert is_same(both.post(ref_audio=data_url(SAMPLE), task_type="Base").content, cloned)
    assert both.post(task_type="VoiceDesign").status_code == 400
    assert len(both.openai("k").models.list().data) == both.metric("slots") == 2


def test_an_uploaded_voice_speaks_until_it_is_deleted(both, cloning, saved_voices):
    assert upload(both, "Мама", ref_text="Hello world").json()["voice"]["id"] == "мама"
    cloned = cloning.synthesize(TEXT, ref_audio=clip(), ref_text="Hello world", **OPTIONS).audio
    assert is_same(both.post(voice="мама").content, cloned)
    assert [upload(both, name).status_code for name in ("мама", "b", "c")] == [409, 200, 409]
    assert [both.http.delete("/v1/audio/voices/мама").status_code for _ in range(2)] == [200, 404]
    assert both.post(voice="мама").status_code == 400
    upload(both, "мама").raise_for_status()
    assert not is_same(both.post(voice="мама").content, cloned)


@pytest.mark.parametrize(
    ("name", "sample", "param"),
    [
        ("../x", SAMPLE, "name"),
        ("", SAMPLE, "name"),
        ("x" * 999, SAMPLE, "name"),
        ("ryan", SAMPLE, "name"),
        ("x", b"text", "audio_sample"),
    ],
    ids=range(5),
)
def test_a_bad_upload_saves_nothing(both, saved_voices, name, sample, param):
    assert (upload(both, name, sample).json()["error"]["param"], library.names()) == (param, [])


def test_uploads_need_the_flag_the_key_and_a_form(both, cloning_server, saved_voices):
    assert (
        upload(cloning_server, "x").status_code
        == cloning_server.http.delete("/v1/audio/voices/x").status_code
        == 403
    )
    assert both.http.post("/v1/audio/voices", headers={"Authorization": ""}).status_code == 401
    broken = {"content": b"--a\r\nxx", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}
    for how in ({}, {"json": {"name": "x"}}, broken):
        assert both.http.post("/v1/audio/voices", **how).status_code == 400


def test_only_a_listed_site_may_call(both):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for origin, statuses in ((SITE, (200, 200)), (f"{SITE}.evil.example", (400, 403))):
        site = {"Origin": origin, "Sec-Fetch-Site": "cross-site"}
        responses = (
            both.http.options("/v1/audio/speech", headers=site | asking | {"Authorization": ""}),
            both.post(site),
        )
        assert tuple(response.status_code for response in responses) == statuses
        assert {r.headers.get("access-control-allow-origin") for r in responses} == {
            SITE if origin == SITE else None
        }


def test_connections_that_stall_in_their_headers_are_dropped_and_no_others(checkpoint):
    with serving(checkpoint(), max_streams=1, timeout_sec=1) as server, server.socket() as live:
        stalled = [socket.create_connection(("127.0.0.1", server.port), 30) for _ in range(3)]
        stalled[1].sendall(b"GET /health HTTP/1.1\r\nHo")
        stalled[2].sendall(b"HEAD /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert stalled[2].recv(9999).startswith(b"HTTP/1.1 200")
        stalled[2].sendall(b"GET /hea")
        for connection in stalled:
            with connection:
                assert connection.recv(1) == b""
        say(live, "input.done")
        assert utterance(live)[0][0]["type"] == "session.done"


def test_clips_in_memory_are_bounded_by_the_slots(cloning_server, monkeypatch):
    reading, go, read_clip = [], threading.Event(), service.read_clip

    async def wait_and_read(*arguments):
        reading.append(arguments)
        await service.asyncio.to_thread(go.wait, 60)
        return await read_clip(*arguments)

    monkeypatch.setattr(service, "read_clip", wait_and_read)
    with ThreadPoolExecutor(6) as pool:
        responses = [
            pool.submit(cloning_server.post, ref_audio=data_url(file_of(*clip(s)))) for s in (1, 8) * 3
        ]
        eventually(lambda: cloning_server.metric("requests_in_flight") == 6 and len(reading) >= 2)
        held = len(reading)
        go.set()
        assert (held, {response.result().status_code for response in responses}) == (2, {200})
