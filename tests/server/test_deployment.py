"""Several checkpoints, uploaded voices, other sites, and what bounds connections and memory."""

import math
import socket
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from fast_tts import InputError
from fast_tts.server import service
from fast_tts.server.health import is_ready
from fast_tts.voices import library
from tests.support.server import ENDLESS, data_url, file_of, is_same, pcm, say, serving, utterance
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


@pytest.mark.parametrize("name", ["alloy", " Nova", "DEFAULT"])
def test_an_upload_cannot_take_a_name_that_other_clients_send(both, saved_voices, name):
    assert (upload(both, name).status_code, library.names()) == (409, [])


def test_clients_delete_only_uploads(both, cloning, saved_voices):
    def deletable():
        return [v["id"] for v in both.http.get("/v1/audio/voices").json()["voices"] if v["can_delete"]]

    library.add("ceo", voice := cloning.clone_voice(clip(2)))
    upload(both, "guest").raise_for_status()
    assert deletable() == ["guest"]
    library.remove("guest")
    library.add("guest", voice)  # It is the operator's now.
    assert [both.http.delete(f"/v1/audio/voices/{name}").status_code for name in ("ceo", "guest")] == [
        403
    ] * 2
    assert (deletable(), library.names()) == ([], ["ceo", "guest"])


@pytest.mark.parametrize("raw_text", [False, True])
def test_the_text_chooses_a_voice_only_if_the_request_allows_it(both, cloning, saved_voices, raw_text):
    library.add("ceo", cloning.clone_voice(clip()))
    as_ceo, text = both.post(voice="ceo").content, f"[voice ceo] {TEXT}"
    for voice_tags in (None, True):
        fields = {"response_format": "pcm", "raw_text": raw_text, "voice_tags": voice_tags, **OPTIONS}
        with both.socket(additional_headers=KEY) as live:
            say(live, "session.config", **fields)
            say(live, "input.text", text=text)
            say(live, "input.done")
            events, (audio,) = utterance(live)
        assert ("ceo" in events[0]["sentence_text"]) == (not voice_tags)
        assert both.post(input=text, **fields).content == audio
        assert (audio == as_ceo) == bool(voice_tags)
    assert both.post(input="Leave a [voice message].").status_code == 200


def test_an_idle_model_is_freed_and_requests_load_it_again_once(checkpoint, monkeypatch):
    with serving(checkpoint(), max_streams=2) as server:
        model, expected, loads = server.service.model, server.post().content, []
        weights = weakref.ref(model.sessions[0].model.model)
        monkeypatch.setattr(model, "load", lambda load=model.load: loads.append(1) or load())
        with server.stream(**ENDLESS):
            model.unload_if_idle_since(math.inf)
            assert server.metric("model_loaded") == 1
        server.wait_until_idle()
        model.unload_if_idle_since(model.used_at - 1)
        assert weights() is not None
        model.unload_if_idle_since(model.used_at)
        assert (weights(), server.metric("model_loaded")) == (None, 0)
        paths = ("/health", "/v1/audio/models", "/v1/audio/voices", "/v1/audio/voices/ryan")
        assert ({server.http.get(path).status_code for path in paths}, loads) == ({200}, [])

        with monkeypatch.context() as patch:
            patch.setattr("fast_tts.server.model.FastTTS", Mock(side_effect=InputError("no memory")))
            assert server.post().status_code == 500
        with ThreadPoolExecutor(3) as pool:
            for audio in pool.map(lambda _: server.post().content, range(3)):
                assert is_same(audio, pcm(expected) / 32767)
        assert len(loads) == 2
        model.watch_for_idleness(0.01)
        eventually(lambda: server.metric("model_loaded") == 0)


def test_dockers_health_check_follows_the_flags(demo_server, monkeypatch):
    command = ["/sbin/docker-init", "--", "fast-tts", "serve", "--host", "0.0.0.0", "--wyoming-port", "1"]
    assert is_ready([*command, "--port", str(demo_server.port), ""])
    assert is_ready([*command, f"--port={demo_server.port}"])
    monkeypatch.setattr(demo_server.service, "state", "draining")
    assert not is_ready([*command, f"--port={demo_server.port}"])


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
