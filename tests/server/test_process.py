"""`fast-tts serve` as a process of its own, with the official client."""

import base64
import io
import json
import random
import re
import signal
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest
import soundfile
from websockets.exceptions import ConnectionClosed

from fast_tts.cli import main
from fast_tts.pipeline.segment import fade_out
from tests.support.server import (
    decoded,
    file_of,
    is_same,
    pcm,
    say,
    server_process,
    utterance,
    wait_until_ready,
)
from tests.support.speech import TEXT, clip, eventually

CODECS = {"mp3": "mp3", "opus": "opus", "aac": "aac", "flac": "flac", "wav": "pcm_s16le"}
WORDS = "hello world one two three four five six"


@pytest.mark.slow
def test_whisper_understands_every_format_and_a_signal_drains(hear, tmp_path):
    with server_process(tmp_path / "log", "--model", "demo", "--api-key", "s3cret") as server:
        assert server.http.get("/health").json() == {"status": "loading"}
        wait_until_ready(server)
        speech = server.openai("s3cret").audio.speech
        request = {"model": "tts-1", "voice": "alloy", "input": "Hello world. One two three, four five six."}
        for kind, codec in CODECS.items():
            name, audio = decoded(speech.create(**request, response_format=kind).content)
            assert (name, " ".join(hear(audio))) == (codec, WORDS)
        with speech.with_streaming_response.create(**request, response_format="pcm") as response:
            once = response.read()
        assert " ".join(hear(pcm(once).astype("f") / 32767)) == WORDS

        key = {"Authorization": "Bearer s3cret"}
        long = request | {"input": f"{request['input']}\n\n" * 8, "response_format": "pcm"}
        with (
            speech.with_streaming_response.create(**long) as unread,
            server.socket(additional_headers=key) as live,
            server.socket(additional_headers=key) as idle,
        ):
            say(live, "input.text", text="Hello world, one two three. Four")
            say(live, "input.done")
            say(live, "input.text", text="Five")
            assert json.loads(live.recv(60))["type"] == "audio.start"
            server.process.send_signal(signal.SIGTERM)
            eventually(lambda: server.http.get("/health").json() == {"status": "draining"})
            assert server.post(key).status_code == 503
            assert len(unread.read()) > 7.5 * len(once)
            say(live, "input.done")
            ends = [
                [e["type"] for e in events_until_closed(s) if e["type"][:5] != "audio"] for s in (live, idle)
            ]
            assert ends == [["session.done", "session.done", "error"], ["error"]]
            assert (live.close_code, idle.close_code, server.process.wait(30)) == (1012, 1012, 0)
    assert "Traceback" not in (tmp_path / "log").read_text()


def events_until_closed(opened):
    with suppress(ConnectionClosed):
        yield from (json.loads(message) for message in opened if isinstance(message, str))


@pytest.mark.slow
def test_a_soak_with_a_third_abandoned_and_then_two_interrupts(
    checkpoint, library_audio, cloning, tmp_path, monkeypatch
):
    cases = [
        {"input": TEXT[: 9 + 3 * seed], "voice": voice, "seed": seed, "max_new_tokens": 3 + seed % 4}
        for seed, voice in enumerate(["ryan", "sohee", "eric", "vivian"] * 2)
    ]
    expected = [
        library_audio(c["input"], speaker=c["voice"], seed=c["seed"], max_new_tokens=c["max_new_tokens"])
        for c in cases
    ]
    flags = ["--model", checkpoint(), "--dtype", "float32", "--max-streams", 4, "--timeout-sec", 10]
    flags += ["--extra-model", checkpoint("base"), "--allow-voice-upload", "--wyoming-port", 0]
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    sample, stalled = file_of(*clip(), subtype="FLOAT"), []
    cloned = cloning.synthesize(TEXT, ref_audio=clip(), seed=1, max_new_tokens=6).audio

    def is_live_text_right(case, audio, number):
        """It ends with a flush, and then with a piece that is too long or has nothing to say."""
        with server.socket(max_queue=None) as opened:
            config = {"stream_audio": number % 20 < 10, "word_timestamps": number % 100 < 50}
            say(opened, "session.config", **case, **config, response_format="pcm")
            say(opened, "input.text", text=case["input"])
            say(opened, "input.flush")
            say(opened, "input.text", text="🎉" if number % 40 < 20 else "a" * 5000)
            say(opened, "input.done")
            events, frames = utterance(opened)
        data = b"".join([*frames, *(base64.b64decode(event.get("audio_b64", "")) for event in events)])
        return is_same(data, fade_out(audio)) or is_same(data, audio)  # It fades if more text may follow.

    def request(number):
        rng = random.Random(number)
        case = rng.randrange(len(cases))
        if number % 3 == 0:
            kind = rng.choice(["pcm", "mp3", "opus", "aac", "flac"])
            if number % 4 == 0:
                with server.socket(max_queue=None) as opened:
                    say(opened, "session.config", response_format=kind, max_new_tokens=900)
                    say(opened, "input.text", text=f"{TEXT} {TEXT}")
                    opened.recv(60)
            else:
                with server.stream(
                    **cases[case] | {"max_new_tokens": 900, "response_format": kind}
                ) as response:
                    next(response.iter_raw())
            return "abandoned"
        if number % 10 == 1:
            wrong = rng.choice([{"voice": "x\nFORGED"}, {"input": " "}, {"speed": 9}, {"input": "a" * 5000}])
            taken = server.http.post(
                "/v1/audio/voices", data={"name": "nova"}, files={"audio_sample": sample}
            )
            is_refused = server.post(**wrong).status_code in (400, 413) and taken.status_code == 409
            return "refused" if is_refused else "wrong"
        if number % 10 == 5:
            return "right" if is_live_text_right(cases[case], expected[case], number) else "wrong live text"
        if number % 50 in (7, 8):
            fields = {"response_format": "wav", "sample_rate": 48_000, "stream": False}
            with server.stream(**cases[case] | fields | {"input": "Hi" + " [pause 60s]" * 10}) as response:
                size = sum(map(len, response.iter_raw()))
            return "right" if size == 44 + 4 * (len(expected[case]) + 600 * 24_000) else "wrong"
        if number % 10 == 9:
            flac = server.post(**cases[case], response_format="flac").content
            return (
                "right"
                if is_same(soundfile.read(io.BytesIO(flac), dtype="int16")[0].tobytes(), expected[case])
                else "wrong"
            )
        if number % 10 == 2:
            stalled.append(socket.create_connection(("127.0.0.1", wyoming_port), 60))
            stalled[-1].sendall(b'{"type": "synthesize-start"}\n{"type": "ping"}\n')
            stalled.append(socket.create_connection(("127.0.0.1", server.port), 60))
            stalled[-1].sendall(b"POST /v1/audio/speech HTTP/1.1\r\nHost: ")
        if number % 10 == 4:
            server.http.post("/v1/audio/voices", data={"name": f"v{number}"}, files={"audio_sample": sample})
            audio = server.post(voice=f"v{number}").content
            server.http.delete(f"/v1/audio/voices/v{number}").raise_for_status()
            return "right" if is_same(audio, cloned) else "wrong"
        return "right" if is_same(server.post(**cases[case]).content, expected[case]) else "wrong"

    with server_process(tmp_path / "log", *flags) as server, ThreadPoolExecutor(8) as pool:
        wait_until_ready(server)
        wyoming_port = int(
            re.search(r"Wyoming is on 127.0.0.1 port (\d+)", (tmp_path / "log").read_text())[1]
        )
        process, outcomes, sizes = psutil.Process(server.process.pid), Counter(), []
        for numbers in (range(200), range(200, 500)):
            outcomes.update(pool.map(request, numbers))
            server.wait_until_idle()
            while stalled:
                with stalled.pop() as connection:
                    assert b"audio-chunk" not in connection.makefile("rb").read()
            sizes.append((process.memory_info().rss, process.num_threads(), len(process.net_connections())))
        assert outcomes == {"abandoned": 167, "refused": 34, "right": 299}
        (memory, threads, connections), (memory_after, threads_after, connections_after) = sizes
        assert memory_after - memory < 30e6
        assert threads_after <= threads + 8
        assert connections_after <= connections + 8
        assert server.metric("requests_total", outcome="failed") == 0

        with server.stream(input=TEXT, max_new_tokens=1900, response_format="pcm") as response:
            server.process.send_signal(signal.SIGINT)
            eventually(lambda: "Ctrl-C again" in (tmp_path / "log").read_text())
            server.process.send_signal(signal.SIGINT)
            assert server.process.wait(60) == 130
            with pytest.raises(httpx.TransportError):
                response.read()
    log = (tmp_path / "log").read_text()
    assert "Traceback" not in log
    assert "\nFORGED" not in log


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--port", "70000"], "cannot listen on 127.0.0.1 port 70000"),
        (["--speaker", "nobody"], "unknown speaker 'nobody'"),
        (["--language", "Klingon"], "unknown language"),
        (["--api-key", ""], "not empty"),
        (["--max-streams", "0"], "max_streams must be"),
        (["--max-queue", "-1"], "max_queue must be"),
        (["--allow-origin", "*"], "one site's origin"),
        (["--allow-voice-upload"], "add --extra-model"),
        (["--wyoming-port", "70000"], "change --wyoming-host or --wyoming-port"),
        (["--wyoming-voice", "me"], "needs --wyoming-host"),
        (["--wyoming-port", "0", "--wyoming-voice", "nobody"], "unknown speaker 'nobody'"),
        (["--idle-unload-sec", "0"], "idle_unload_sec must be"),
        (["--ref-audio-host", "https://example.com"], "one host's name"),
    ],
)
def test_a_bad_flag_is_refused_before_the_model_loads(capsys, monkeypatch, flags, message):
    monkeypatch.setattr("fast_tts.server.service.Service.load", lambda _: pytest.fail("it loaded"))
    assert main(["serve", "--model", "demo", "--port", "0", *flags]) == 2
    assert message in capsys.readouterr().err


def test_a_port_in_use_a_missing_extra_and_a_failed_load_are_one_line_each(capsys, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "--model", "demo", "--port", str(taken.getsockname()[1])]) == 2
    assert main(["serve", "--model", "demo", "--port", "0", "--torch-device", "abacus"]) == 2
    monkeypatch.setattr("fast_tts.cli.serve.find_spec", lambda name: None if name == "uvicorn" else name)
    assert main(["serve"]) == 1
    in_use, _, device, extra = capsys.readouterr().err.splitlines()
    assert "already in use" in in_use
    assert "unknown torch device" in device
    assert 'needs uvicorn; run: pip install "qwen3-fast-tts[server]"' in extra
