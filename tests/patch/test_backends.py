"""Which path runs, and how one that fails falls back to the next. Plain kernels replace the fused ones."""

import re
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest
import torch

from fast_tts import FastTTS, InputError
from fast_tts._patch import cards
from fast_tts._patch.kernels import Kernels
from fast_tts._patch.runtime import warmup
from fast_tts._patch.selftest import choose_plan
from fast_tts.cli import main
from fast_tts.doctor.model_checks import ModelChecks
from fast_tts.options import EngineOptions
from tests.support.replay import RecordedGraph, pretend_cuda
from tests.support.speech import joined, snr_db, speak


@pytest.fixture
def as_fused(monkeypatch):
    def use(**faults):
        monkeypatch.setattr(cards, "has_triton", lambda: True)
        kernels = type("Faulty", (Kernels,), faults)()
        monkeypatch.setattr(warmup, "fused_kernels", lambda runner, tuning: kernels)

    return use


@pytest.fixture
def falls_back(captured, model, caplog):
    def check(cause, **how):
        fallen_back = captured(backend="fused", max_seq_len=32, **how)
        (message,) = caplog.messages
        assert message.startswith("the fused kernels failed")
        assert cause in message
        assert (
            snr_db(joined(speak(model, frames=2, seed=1)), joined(speak(fallen_back, frames=2, seed=1))) > 80
        )

    return check


def test_eager_captures_nothing(captured, model):
    before = RecordedGraph.replays
    eager = captured(backend="eager", expect="eager")
    assert snr_db(joined(speak(model, seed=1)), joined(speak(eager, seed=1))) > 80
    assert RecordedGraph.replays == before


@pytest.mark.parametrize("backend", ["auto", "fused"])
@pytest.mark.parametrize(
    ("platform", "version", "command"),
    [
        ("win32", "2.6.0+cu126", 'pip install -U "triton-windows<3.3"'),
        ("win32", "2.16.0", 'pip install -U "triton-windows<3.10"'),
        ("win32", "2.99.0", "pip install -U triton-windows"),
        ("linux", "2.5.1", 'pip install "triton==3.1.*"'),
    ],
)
def test_without_triton_the_warning_has_the_command_for_this_torch(
    monkeypatch, caplog, backend, platform, version, command
):
    pretend_cuda(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "triton", None)
        patch.setattr(cards, "sys", SimpleNamespace(platform=platform))
        patch.setattr(torch, "__version__", version)
        plan = choose_plan(None, torch.device("cuda"), torch.bfloat16, EngineOptions(backend=backend))
    (message,) = caplog.messages
    assert (plan.backend, message.partition("; run: ")[2]) == ("graphs", command)


def test_the_table_of_tritons_agrees_with_what_torch_requires(monkeypatch):
    """The installed torch adds its own requirement, unless it is a CPU build. A new one needs a new entry."""
    required = {"2.5.1": "triton==3.1.0", "2.11.0": "triton==3.6.0"}
    own = [(torch.__version__, each) for each in metadata.requires("torch") if each.startswith("triton")]
    monkeypatch.setattr(cards, "sys", SimpleNamespace(platform="linux"))
    for version, requirement in (*required.items(), *own):
        monkeypatch.setattr(torch, "__version__", version)
        assert re.search(r"3\.\d+", requirement)[0] + ".*" in cards.triton_install_command(), version


def test_a_kernel_that_does_not_compile(falls_back, as_fused):
    def convolve(*_):
        raise RuntimeError("Failed to find C compiler.\nPlease specify one.")

    as_fused(convolve=convolve)
    falls_back("(Failed to find C compiler")


def attend_and_forget(kernels, qkv, scale, eps, cache, metadata):
    return Kernels().attend(qkv, scale, eps, cache.clone(), metadata)


def convolve_and_forget(kernels, x, conv, conv_state, residual=None):
    return Kernels().convolve(x, conv, conv_state._replace(memory=conv_state.memory.clone()), residual)


def wrong_in_a_batch(kernels, *arguments):
    gated = Kernels().norm_gated(*arguments)
    return gated.flip(0) if len(gated) == 3 else gated


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("attend", attend_and_forget),
        ("convolve", convolve_and_forget),
        ("add_linear_", lambda _, residual, x, weight: residual.addmm_(x, weight.T, alpha=1.02)),
        (
            "sample",
            lambda _, logits, rule, noise, index, *a, **k: Kernels().sample(logits, rule, noise, 0, *a, **k),
        ),
        ("norm_gated", wrong_in_a_batch),
    ],
)
def test_a_kernel_that_does_not_match(falls_back, as_fused, name, fault):
    as_fused(**{name: fault})
    falls_back(f"differ from the plain ones in {name})", max_streams=3 if name == "norm_gated" else 1)


@pytest.mark.parametrize(("backend", "warnings"), [("fused", 1), ("auto", 0)])
def test_a_card_that_is_too_old(own_model, monkeypatch, caplog, backend, warnings):
    pretend_cuda(monkeypatch)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 1))
    assert own_model.prepare_streaming(max_streams=1, max_seq_len=32, backend=backend) == "graphs"
    assert caplog.text.count("capability 7.0") == warnings


def test_a_cpu_says_that_it_runs_eagerly(tmp_path, capsys):
    assert (
        main(
            [
                "Hello",
                "--model",
                "demo",
                "--torch-device=cpu",
                "--backend=fused",
                "-o",
                str(tmp_path / "a.wav"),
            ]
        )
        == 0
    )
    messages = capsys.readouterr().err
    assert messages.count("the fused backend needs a CUDA device") == 1
    assert "(cpu, int8)" in messages


def test_an_unknown_backend_is_refused_before_loading():
    with pytest.raises(InputError, match="backend must be one of auto, fused, graphs, eager"):
        FastTTS("./nowhere", backend="triton")


@pytest.mark.parametrize("works", [True, False])
def test_the_doctor_times_each_backend(checkpoint, monkeypatch, as_fused, works):
    pretend_cuda(monkeypatch)
    monkeypatch.setattr("fast_tts.doctor.model_checks._FRAMES_TIMED", 2)
    monkeypatch.setattr(warmup, "_capture", lambda *_: None)
    as_fused(**{} if works else {"attend": attend_and_forget})
    model_checks = ModelChecks(FastTTS(checkpoint(), "cpu", max_streams=1, max_seq_len=64, backend="fused"))
    path, backends = model_checks._path(), model_checks._backends(with_fused=True)
    assert path.status == backends.status == ("ok" if works else "warn")
    assert path.summary.startswith("fused, because" if works else "graphs, because the fused kernels failed")
    timed = [name for name, ms in backends.values["frame_ms"].items() if ms]
    assert timed == ["eager", "graphs", "fused"][: 2 + works]
