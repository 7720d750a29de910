"""Ray Serve, with two CPU replicas on loopback."""

import os
import re
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from websockets.exceptions import InvalidStatus

from fast_tts import InputError, Voice
from fast_tts.voices import library
from tests.conftest import import_or_skip
from tests.support.server import Client, is_same, say, utterance
from tests.support.speech import TEXT, clip, eventually

pytestmark = pytest.mark.slow
cluster = import_or_skip("fast_tts.server.cluster")

SCRIPT = """
import sys, ray
from ray import serve
from fast_tts.server.cluster import build
folder, port, model = sys.argv[1:]
ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8, _temp_dir=folder)
serve.start(http_options={"host": "127.0.0.1", "port": int(port)})
serve.run(build({
    "model": model, "replicas": "2", "torch-device": "cpu", "dtype": "float32", "max_streams": "8",
    "max_seq_len": "200", "api_key": "s3cret",
}))
print("deployed", flush=True)
sys.stdin.read()
ray.shutdown()
"""
KEY = {"Authorization": "Bearer s3cret"}


@pytest.fixture
def replicas(checkpoint):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as home:  # A short name, for Ray's Unix sockets.
        # Without this file Ray asks the clouds' metadata services where it runs, even with reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "HOME": home}
        command, log = [sys.executable, "-c", SCRIPT, home, str(port), checkpoint()], Path(home, "log")
        with (
            log.open("w") as file,
            psutil.Popen(
                command, env=os.environ | loopback, stdin=subprocess.PIPE, stdout=file, stderr=file
            ) as driver,
        ):
            try:
                eventually(lambda: "deployed\n" in log.read_text() or driver.poll() is not None, 480)
                assert driver.poll() is None, log.read_text()
                client = Client(port)
                with client.http:
                    client.http.headers.update(KEY)
                    yield client
            finally:
                for process in [*(driver.children(recursive=True) if driver.poll() is None else ()), driver]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


@pytest.mark.timeout(600)
def test_two_replicas_serve_the_same_app(replicas, library_audio):
    expected = library_audio(TEXT, seed=1, max_new_tokens=6)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: is_same(replicas.post().content, expected), range(16)))
    pages = "".join(replicas.http.get("/metrics").text for _ in range(40))
    assert len(set(re.findall(r"\nfast_tts_audio_seconds_created (.*)", pages))) == 2

    with replicas.socket(additional_headers=KEY) as opened:
        say(opened, "session.config", response_format="pcm", seed=1, max_new_tokens=6)
        say(opened, "input.text", text=TEXT)
        say(opened, "input.done")
        assert is_same(*utterance(opened)[1], expected)
    with pytest.raises(InvalidStatus, match="403"), replicas.socket():
        pass
    assert replicas.post({"Authorization": ""}).status_code == 401
    assert replicas.post(voice="nobody").json()["error"]["param"] == "voice"
    assert "<canvas" in replicas.http.get("/").text
    assert replicas.post(max_new_tokens=1000, stream=False).headers["x-finish-reason"] == "max_seq_len"

    for _ in range(12):  # Ray reports a client that leaves in one of several ways.
        with replicas.stream(input=f"{TEXT}\n\n" * 100, max_new_tokens=100) as response:
            next(response.iter_raw())
    cancelled = {}

    def all_are_cancelled():
        page = replicas.http.get("/metrics").text
        replica = re.search(r"\nfast_tts_audio_seconds_created (.*)", page)[1]
        cancelled[replica] = float(re.search(r'requests_total{outcome="cancelled"} (.*)', page)[1])
        return sum(cancelled.values()) == 12

    eventually(all_are_cancelled, 60)


@pytest.mark.parametrize(
    ("gpus", "arguments", "count", "gpus_each"),
    [(4, {}, 4, 1), (4, {"replicas": "2"}, 2, 1), (4, {"torch_device": "cpu"}, 1, 0), (0, {}, 1, 0)],
)
def test_one_replica_for_each_gpu_and_room_for_whole_batches(monkeypatch, gpus, arguments, count, gpus_each):
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    deployment = cluster.build(arguments)._bound_deployment
    assert (deployment.num_replicas, deployment.ray_actor_options["num_gpus"]) == (count, gpus_each)
    assert deployment.max_ongoing_requests > 128


def test_an_unknown_argument():
    with pytest.raises(InputError, match="unknown argument 'port'"):
        cluster.build({"port": "1"})


def test_the_checkpoint_is_chosen_as_by_the_command(monkeypatch, saved_voices):
    def model_of(arguments):
        monkeypatch.setattr(cluster.serve, "ingress", lambda load: load())
        monkeypatch.setattr(cluster, "Service", lambda settings: sys.exit(settings.model))
        with pytest.raises(SystemExit) as stopped:
            cluster.build(arguments)
        return stopped.value.code

    library.add("me", Voice(checkpoint="Qwen/Base", clip=clip()))
    assert model_of({"speaker": "me"}) == "Qwen/Base"
    monkeypatch.setenv("MODEL_PATH", "mine")
    assert (model_of({"speaker": "me"}), model_of({"model": "named"})) == ("mine", "named")
