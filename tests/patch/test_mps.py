"""What protects a Mac. No test has one, so the CPU plays its part, or a missing MPS fails for real."""

import threading

import numba
import pytest
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from fast_tts import FastTTS, GenerationError, _system, accelerate
from fast_tts._patch import loading, reference
from fast_tts._patch.diagnostics.without_checkpoint import runner_of_shapes
from fast_tts._patch.kernels.cpu.compiled import CompiledKernels
from fast_tts._patch.loading import load_model, read_shapes
from fast_tts._patch.runtime import loop, warmup
from fast_tts._patch.selftest import mps
from fast_tts._patch.session import Session
from fast_tts.options import EngineOptions
from tests.support.speech import clip, joined

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def no_earlier_result(empty_cache):
    mps._compare.cache_clear()


def test_the_check_passes_a_correct_device_and_finds_wrong_attention(checkpoint, monkeypatch):
    attend, tested = F.scaled_dot_product_attention, threading.current_thread()
    assert mps.why_it_fails(read_shapes(checkpoint()), CPU) is None

    def misread_keys(queries, keys, *rest):  # The reference runs on another thread.
        return attend(queries, keys.flip(-1) if threading.current_thread() is tested else keys, *rest)

    mps._compare.cache_clear()
    monkeypatch.setattr(F, "scaled_dot_product_attention", misread_keys)
    assert mps.why_it_fails(read_shapes(checkpoint()), CPU) is None  # The pass is in the cache.
    monkeypatch.setattr(torch, "__version__", "99")
    assert mps.why_it_fails(read_shapes(checkpoint()), CPU) == "its results differ from the CPU's"


@pytest.mark.skipif(torch.backends.mps.is_available() or torch.cuda.is_available(), reason="needs no GPU")
def test_an_mps_that_fails_gives_one_warning_and_the_cpu(checkpoint, monkeypatch, caplog):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with FastTTS(checkpoint()) as tts:
        assert (tts.session.runs_on, tts.synthesize("Hello", max_new_tokens=3).duration) == (
            "cpu, int8",
            0.16,
        )
    (warning,) = caplog.messages
    assert warning.startswith("using the CPU, because MPS failed its check")


@pytest.fixture
def mac(monkeypatch):
    """Call it with the ms of a frame on each device. It returns the devices that get timed."""

    def pretend(**times):
        timed = []
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(mps, "_compare", lambda *_: None)
        monkeypatch.setattr(mps, "frame_ms", lambda _, on, *rest: timed.append(on.type) or times[on.type])
        return timed

    return pretend


def placed(folder, device="auto", dtype="auto", quantize="auto"):
    place = loading._download_and_place([folder], device, dtype, EngineOptions(quantize=quantize), False)
    return place.device.type, place.options.quantize


@pytest.mark.parametrize(
    ("mps_ms", "expected"), [(150, ("cpu", "auto")), (55, ("cpu", "auto")), (30, ("mps", None))]
)
def test_a_mac_uses_mps_only_where_it_is_clearly_faster_and_times_it_once(checkpoint, mac, mps_ms, expected):
    timed = mac(cpu=60, mps=mps_ms)
    assert (placed(checkpoint()), placed(checkpoint()), timed) == (expected, expected, ["cpu", "mps"])


def test_a_mac_is_not_timed_when_the_choice_is_made(checkpoint, mac, monkeypatch):
    timed = mac(cpu=60, mps=1)
    assert placed(checkpoint(), quantize="int8") == ("cpu", "int8")
    assert (placed(checkpoint(), "cpu"), placed(checkpoint(), "mps")) == (("cpu", "auto"), ("mps", None))
    monkeypatch.setattr(mps, "_MEMORY_SHARE", 1e-9)
    assert (placed(checkpoint()), timed) == (("cpu", "auto"), [])


def test_an_mps_that_is_faster_but_wrong_is_not_used(checkpoint, mac, monkeypatch, caplog):
    mac(cpu=60, mps=1)
    monkeypatch.setattr(mps, "_compare", lambda *_: "its results differ")
    assert (placed(checkpoint()), placed(checkpoint(), "mps")) == (("cpu", "auto"),) * 2
    assert caplog.messages == ["using the CPU, because MPS failed its check: its results differ"] * 2


def test_a_frames_time_is_scaled_from_a_few_layers_to_all(checkpoint, monkeypatch):
    shapes, timed_ms = read_shapes(checkpoint()), mps.timed_ms
    shapes.talker["num_hidden_layers"] = 20
    monkeypatch.setattr(mps, "timed_ms", lambda *arguments: (8.0, timed_ms(*arguments)[1]))  # For 8 frames.
    assert mps.frame_ms(shapes, CPU, torch.bfloat16, EngineOptions(1, 256, quantize="int8")) == 20 / 5 + 1 + 1


def test_no_step_uses_an_operation_that_older_mps_lacks(checkpoint):
    used = set()

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            used.add(operation.overloadpacket.__name__)
            return operation(*arguments, **options or {})

    runner = runner_of_shapes(read_shapes(checkpoint()), CPU, torch.float32, EngineOptions(2, 64))
    runner.runs_ahead = True  # For the padded prefill.
    with torch.inference_mode(), Record():
        warmup.probe(runner, 2)
    assert {name for name in used if name.startswith("index_")} == {"index_put_", "index_select"}


def test_clips_are_encoded_on_the_step_loops_thread(checkpoint, monkeypatch):
    monkeypatch.setattr(loop, "SINGLE_THREAD_DEVICES", ("cpu",))
    monkeypatch.setattr(reference, "on_temporary_thread", lambda work: work())
    with FastTTS(checkpoint("base"), "cpu") as tts:
        model, threads = accelerate(tts.session.model), []
        encode = model.model.extract_speaker_embedding
        model.model.extract_speaker_embedding = lambda **clip: (
            threads.append(threading.current_thread().name) or encode(**clip)
        )
        running = tts.stream("Hello", ref_audio=clip(), max_new_tokens=50)
        next(running)
        tts.clone_voice(clip(seed=1))
        joined(model.generate_voice_clone_streaming("Hi", None, clip(seed=2), "Hi", max_new_tokens=2))
        model.generate_voice_clone("Hi", None, clip(seed=3), "Hi", max_new_tokens=2)
        assert (threads, list(running)[-1].is_final) == (["fast-tts-step"] * 4, True)


def test_a_call_raises_its_own_error_and_does_not_wait_for_a_closed_loop(checkpoint):
    step_loop = Session(model := load_model(checkpoint(), "cpu", "float32")).loop()
    with pytest.raises(ZeroDivisionError):
        step_loop.call(lambda: step_loop.call(lambda: 1 / 0))
    model.prepare_streaming(max_streams=1)
    with pytest.raises(GenerationError, match="closed"):
        step_loop.call(lambda: None)


@pytest.mark.parametrize(
    ("is_macos", "chosen", "used"),
    [(True, "default", "workqueue"), (True, "tbb", "tbb"), (False, "default", "default")],
)
def test_numbas_threads_on_macos_are_not_openmp(monkeypatch, is_macos, chosen, used):
    at_launch = []
    monkeypatch.setattr(_system, "IS_MACOS", is_macos)
    monkeypatch.setattr(numba.config, "THREADING_LAYER", chosen)
    monkeypatch.setattr(numba, "set_num_threads", lambda _: at_launch.append(numba.config.THREADING_LAYER))
    CompiledKernels()
    assert at_launch == [used]
