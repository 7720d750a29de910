import json

import pytest

from fast_tts import _compat
from fast_tts._patch.model.codec import Codec
from fast_tts.cli import main


@pytest.fixture
def doctor(capsys):
    def run(*flags):
        status = main(["doctor", "--json", *map(str, flags)])
        report = json.loads(capsys.readouterr().out)
        assert (status, report["ok"]) in ((0, True), (1, False))
        return report["checks"]

    return run


def having(status, checks):
    return [name for name, check in checks.items() if check["status"] == status]


def test_the_demo_voice_is_healthy(doctor, hear, speakers):
    checks = doctor("--model", "demo", "--torch-device", "cpu", "--transcribe", "--device", "studio")
    expected = "outputs versions device model path codes codec harmonics audio segments"
    assert [name for name in having("ok", checks) if name != "speed"] == [
        *expected.split(),
        "word times",
        "words",
    ]
    assert checks["words"]["values"]["word_error_rate"] == 0
    assert checks["codes"]["values"] == {"codes": 12 * 16, "same": 1, "shortfall": 0}
    assert checks["path"]["summary"] == "eager, because graphs need a CUDA device"
    assert checks["speed"]["values"]["time_to_first_audio"] > 0
    assert "studio, ALSA (chosen)" in checks["outputs"]["summary"]


def test_a_failure_is_printed_with_what_to_do_and_the_other_checks_still_run(capsys, monkeypatch):
    monkeypatch.setattr(Codec, "step", lambda codec, *_: codec.audio.zero_())
    assert main(["doctor", "--model", "demo", "--text", "Hello"]) == 1
    lines = capsys.readouterr().out.splitlines()
    silent = next(index for index, line in enumerate(lines) if line.startswith("fail  audio"))
    assert lines[silent + 1].split()[:2] == ["->", "download"]
    assert lines[silent + 2].startswith("ok    segments")
    assert lines[-1] == "Failed: codec, harmonics, audio."


def test_no_output_only_warns_unless_one_was_asked_for(doctor, no_speakers):
    assert doctor("--model", "./nowhere")["outputs"]["status"] == "warn"
    assert doctor("--model", "./nowhere", "--device", "3")["outputs"]["status"] == "fail"


def test_what_cannot_load_ends_the_checks(doctor, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    checks = doctor()
    assert having("fail", checks) == list(checks)[-1:] == ["model"]
    assert '"demo"' in checks["model"]["advice"]
    assert "cannot say" in doctor("--model", "demo", "--text", "Moon")["model"]["summary"]
    assert having("fail", doctor("--torch-device", "cuda:99")) == ["device"]

    monkeypatch.setitem(_compat.SUPPORTED_VERSIONS, "transformers", "<4")
    checks = doctor()
    assert having("fail", checks) == list(checks)[-1:] == ["versions"]
    assert "pip install" in checks["versions"]["advice"]


def test_a_gpu_that_torch_cannot_use_is_pointed_out(doctor, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("shutil.which", lambda name: name)
    assert "CUDA build" in doctor("--model", "./nowhere")["device"]["advice"]
