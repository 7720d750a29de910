"""`ref_audio`: as a data URL in the forms that clients send, and from a listed host."""

import base64
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import httpx
import numpy as np
import pytest

from fast_tts._patch import reference
from tests.support.server import SHORT, data_url, file_of, is_same
from tests.support.speech import TEXT, clip, eventually

WAV = file_of(*clip())
OPTIONS = {"seed": 1, "max_new_tokens": 6}


@pytest.fixture
def origin():
    """A web server of the test's own, which notes what it is asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            host.asked.append(self.path)
            self.send_response({"/moved": 302, "/missing": 404}.get(self.path, 200))
            self.send_header("Location", "/me.wav")
            self.end_headers()
            self.wfile.write(bytes(2_100_000) if self.path == "/huge" else WAV)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as host:
        host.asked, host.name = [], f"127.0.0.1:{host.server_port}"
        threading.Thread(target=host.serve_forever, args=[0.01]).start()
        yield host
        host.shutdown()


def listing(server, monkeypatch, *hosts):
    monkeypatch.setattr(server.service, "settings", replace(server.service.settings, ref_audio_host=hosts))


@pytest.mark.parametrize(
    ("fields", "transcript"),
    [
        ({"ref_text": "Hello world", "task_type": "Base", "voice": "alloy"}, "Hello world"),
        ({"ref_text": " "}, None),
        ({"ref_text": "Hello world", "x_vector_only_mode": True}, None),
    ],
)
def test_a_clone_in_pcm_is_the_librarys_audio(cloning_server, tmp_path, fields, transcript):
    samples, rate = clip(rate=44_100)
    (file := tmp_path / "me.wav").write_bytes(file_of(np.stack([samples, samples / 2], 1), rate))
    expected = cloning_server.service.tts.synthesize(TEXT, ref_audio=file, ref_text=transcript, **OPTIONS)
    assert is_same(
        cloning_server.post(ref_audio=data_url(file.read_bytes()), **fields).content, expected.audio
    )


@pytest.mark.parametrize(
    "url",
    [
        f"data:audio/x-wav;base64,{base64.encodebytes(WAV).decode()}",
        f"DATA:audio/webm;codecs=opus;BASE64,{base64.urlsafe_b64encode(WAV).decode().rstrip('=')}",
        f"data:;base64,{quote(base64.b64encode(WAV), safe='')}",
        data_url(file_of(np.frombuffer(WAV[44:], "<i2"), 24_000, "FLAC")),
    ],
    ids=["wrapped", "URL-safe", "percent-encoded", "flac"],
)
def test_data_urls_as_they_are_written(cloning_server, url):
    expected = cloning_server.post(ref_audio=data_url(WAV)).raise_for_status().content
    assert cloning_server.post(ref_audio=url).content == expected


@pytest.mark.parametrize(
    ("url", "status", "message"),
    [
        ("data:audio/wav;base64,*!", 400, "not base64"),
        ("data:audio/wav,RIFF", 400, "not base64"),
        (data_url(b""), 400, "not audio"),
        (data_url(WAV[:44]), 400, "not audio"),
        (data_url(b"Hello" * 999), 400, "not audio"),
        (data_url(file_of(np.zeros(24_000), 24_000)), 400, "silent"),
        (data_url(file_of(*clip(0.1))), 400, "lasts 0.10 s"),
        (data_url(file_of(np.zeros((99, 12)), 24_000)), 400, "at most 8 channels"),
        (data_url(file_of(np.zeros(8000 * 600), 8000, "FLAC")), 413, "at most 120 s"),
        (data_url(bytes(1_600_000)), 413, "at most 2 MB"),
    ],
    ids=range(10),
)
def test_a_clip_that_is_refused(cloning_server, url, status, message):
    response = cloning_server.post(ref_audio=url)
    assert response.status_code == status
    assert message in response.json()["error"]["message"]


def test_a_clip_is_encoded_once_and_not_for_a_client_that_has_left(cloning_server, monkeypatch):
    tts, encoded, go_on, encode = cloning_server.service.tts, [], threading.Event(), reference._encode

    def note(model, audio, *rest):
        encoded.append(len(audio[0]))
        assert go_on.wait(30)
        return encode(model, audio, *rest)

    monkeypatch.setattr(reference, "_encode", note)
    shared, abandoned = (data_url(file_of(*clip(seconds, seed=7))) for seconds in (0.5, 0.6))
    with ThreadPoolExecutor(2) as pool:
        answers = [pool.submit(cloning_server.post, ref_audio=shared) for _ in range(2)]
        eventually(lambda: encoded and cloning_server.metric("requests_in_flight") == 2)
        with pytest.raises(httpx.ReadTimeout):
            cloning_server.http.post("/v1/audio/speech", json=SHORT | {"ref_audio": abandoned}, timeout=1)
        eventually(lambda: cloning_server.metric("requests_in_flight") == 2)
        go_on.set()
        assert [answer.result().status_code for answer in answers] == [200, 200]
    tts.clone_voice(clip(0.75, seed=7))
    assert encoded == [12_000, 18_000]


def test_neither_a_path_nor_a_playlists_entry_is_opened(cloning_server, tmp_path, monkeypatch, origin):
    (tmp_path / "me.wav").write_bytes(WAV)
    monkeypatch.chdir(tmp_path)
    for path in ("me.wav", str(tmp_path / "me.wav"), (tmp_path / "me.wav").as_uri()):
        assert "never opened" in cloning_server.post(ref_audio=path).json()["error"]["message"]
    for playlist in (
        "ffconcat version 1.0\nfile me.wav\n",
        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://{origin.name}/me.wav\n#EXT-X-ENDLIST\n",
    ):
        assert cloning_server.post(ref_audio=data_url(playlist.encode())).status_code == 400
    assert origin.asked == []


def test_a_url_is_fetched_only_from_a_listed_host(cloning_server, origin, monkeypatch):
    url = f"http://{origin.name}/me.wav"
    for hosts, tried in (
        ((), url),
        (("localhost",), url),
        ((f"127.0.0.1:{cloning_server.port}",), url),
        (("localhost",), f"http://localhost@{origin.name}/me.wav"),
    ):
        listing(cloning_server, monkeypatch, *hosts)
        assert "--ref-audio-host" in cloning_server.post(ref_audio=tried).json()["error"]["message"]
    assert origin.asked == []
    for host in ("127.0.0.1", origin.name):
        listing(cloning_server, monkeypatch, host)
        fetched = cloning_server.post(ref_audio=url).raise_for_status()
        assert fetched.content == cloning_server.post(ref_audio=data_url(WAV)).content


@pytest.mark.parametrize(("path", "message"), [("/moved", "302"), ("/missing", "404"), ("/huge", "2 MB")])
def test_a_listed_host_may_not_redirect_or_send_too_much(cloning_server, origin, monkeypatch, path, message):
    listing(cloning_server, monkeypatch, origin.name)
    assert message in cloning_server.post(ref_audio=f"http://{origin.name}{path}").json()["error"]["message"]
    assert origin.asked == [path]
