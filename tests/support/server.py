"""Real servers on loopback, in this process or in their own, and their clients."""

import base64
import io
import json
import re
import subprocess
import sys
from contextlib import contextmanager

import av
import httpx
import numpy as np
import soundfile
from openai import OpenAI
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from fast_tts.audio.files import to_pcm
from fast_tts.server.connections import bind
from fast_tts.server.service import Service
from fast_tts.server.settings import Settings
from fast_tts.server.thread import ServerThread
from tests.support.speech import TEXT, eventually

SHORT = {"input": TEXT, "response_format": "pcm", "seed": 1, "max_new_tokens": 6}
# About 160 s from a checkpoint that never stops, in each of many segments.
ENDLESS = {"input": f"{TEXT}\n\n" * 50, "response_format": "pcm", "max_new_tokens": 1900}
REPLY = "Hello world, one two three. 😊\n\n---\n\n**Four** five six seven."  # As an LLM writes.
REPLY_WORDS = "hello world one two three four five six seven"


class Client:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def openai(self, api_key="unused"):
        return OpenAI(base_url=f"{self.url}/v1", api_key=api_key, max_retries=0)

    def post(self, headers=None, **fields):
        return self.http.post("/v1/audio/speech", json=SHORT | fields, headers=headers)

    def stream(self, **fields):
        return self.http.stream("POST", "/v1/audio/speech", json=fields)

    def socket(self, **options):
        return connect(f"ws://127.0.0.1:{self.port}/v1/audio/speech/stream", proxy=None, **options)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == f"fast_tts_{name}" and s.labels == labels)

    def wait_until_idle(self):
        eventually(lambda: self.metric("requests_in_flight") == self.metric("slots_busy") == 0)


@contextmanager
def serving(model, load=True, port=0, wyoming=None, **settings):
    service = Service(Settings(**{"model": str(model), "torch_device": "cpu", "dtype": "float32"} | settings))
    if load:
        service.load()
        service.state = "ready"
    try:
        with listening(service, port, wyoming) as client:
            yield client
    finally:
        if load:
            service.model.close()


@contextmanager
def listening(service, port=0, wyoming=None):
    """Leaving the block breaks every connection, as when the server is killed."""
    with bind("127.0.0.1", port) as bound:
        client, server_thread = Client(bound.getsockname()[1]), ServerThread(service, bound, wyoming)
        client.service = service
        try:
            with client.http:
                yield client
        finally:
            server_thread.stop(at_once=True)


@contextmanager
def server_process(log, *flags):
    """It is listening, but may still be loading."""
    command = [
        sys.executable,
        "-m",
        "fast_tts",
        "serve",
        "--port",
        "0",
        "--torch-device",
        "cpu",
        *map(str, flags),
    ]
    with log.open("w") as file, subprocess.Popen(command, stderr=file, stdout=file) as process:
        try:
            eventually(lambda: "; loading" in log.read_text() or process.poll() is not None, 120)
            client = Client(int(re.search(r"listening on http://127.0.0.1:(\d+)", log.read_text())[1]))
            client.process = process
            with client.http:
                yield client
        finally:
            process.kill()


def wait_until_ready(client):
    eventually(lambda: client.http.get("/health").status_code == 200, 200)


def pcm(data):
    return np.frombuffer(data, "<i2")


def heard_in(hear, pieces, rate=24_000):
    return " ".join(hear(decoded(file_of(pcm(b"".join(pieces)), rate))[1]))


def is_same(data, audio):
    """To the last bit of 16, which another batch's order of sums may round the other way."""
    expected = to_pcm(audio).astype(int)
    assert expected.std() > 300, "too quiet to prove anything"
    return len(data) == 2 * len(expected) and np.abs(pcm(data) - expected).max() <= 1


def decoded(data):
    """The codec's name, and the samples at 24 kHz."""
    resampler = av.AudioResampler("flt", "mono", 24_000)
    with av.open(io.BytesIO(data)) as file:
        frames = [part for frame in [*file.decode(audio=0), None] for part in resampler.resample(frame)]
        return file.streams.audio[0].codec.name.removesuffix("float"), np.concatenate(
            [f.to_ndarray()[0] for f in frames]
        )


def file_of(samples, rate, kind="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=kind)
    return file.getvalue()


def data_url(data):
    return f"data:audio/wav;base64,{base64.b64encode(data).decode()}"


def say(socket, kind, **fields):
    socket.send(json.dumps({"type": kind, **fields}))


def utterance(socket):
    """Its events, and the bytes of each of its sentences."""
    events, sentences = [], []
    while not events or events[-1]["type"] != "session.done":
        message = socket.recv(60)
        if isinstance(message, bytes):
            assert events[-1]["type"] == "audio.start"
            sentences[-1] += message
        else:
            events.append(json.loads(message))
            sentences += [b""] * (events[-1]["type"] == "audio.start")
    return events, sentences
