"""Whole utterances through the Triton kernels, in the interpreter."""

import json

import pytest
import torch

import profile_tts
from fast_tts._patch.kernels.checked import CheckedKernels
from fast_tts._patch.kernels.tuning import Tile, Tuning
from fast_tts._patch.loading import load_model
from fast_tts._patch.runtime import graphs, runner, warmup
from fast_tts.options import EngineOptions
from tests.patch.kernels.conftest import DEVICE
from tests.support.replay import RecordedGraph, pretend_cuda, recorded
from tests.support.speech import GREEDY, TEXT, joined, one_pass, qwen_tts_codes, snr_db

pytestmark = pytest.mark.usefixtures("triton_ready")

# The interpreter's time goes by the program, so these tiles are far larger than a card could hold.
FEW_PROGRAMS = {
    "vector_bytes": 1 << 20,
    "short_signal": Tile(128, 64, 256),
    "long_signal": Tile(4096, 16, 32),
}
interpreted = pytest.mark.skipif(DEVICE == "cuda", reason="test_gpu.py runs these on the card")


@interpreted
@pytest.mark.slow
def test_a_checked_captured_greedy_utterance_gives_the_qwen_tts_codes(
    captured, made_codes, monkeypatch, caplog
):
    from fast_tts._patch.kernels.fused import FusedKernels, launches

    kernels = FusedKernels(Tuning(**FEW_PROGRAMS), recorded(launches.launch_now))
    monkeypatch.setattr(warmup, "fused_kernels", lambda runner, tuning: kernels)
    monkeypatch.setattr(graphs, "_WARM_UP_RUNS", 0)
    model = captured(size="tiny-wide", max_seq_len=32, backend="fused", expect="fused")
    assert not caplog.messages

    arguments, options, before = (TEXT, "Ryan"), GREEDY | {"max_new_tokens": 5}, RecordedGraph.replays
    audio = joined(model.generate_custom_voice_streaming(*arguments, **options))
    assert RecordedGraph.replays - before == 1 + 2 * 4 + 3
    assert made_codes[-1].equal(qwen_tts_codes(model, "generate_custom_voice", *arguments, **options))
    assert snr_db(one_pass(model, made_codes[-1]), audio) > 80


@interpreted
@pytest.mark.parametrize(
    ("card", "quantize"),
    [
        ("86", None),
        pytest.param("86", "int8", marks=pytest.mark.slow),
        pytest.param("75", "int8", marks=pytest.mark.slow),
    ],
)
def test_a_batch_in_bfloat16_passes_the_check_and_touches_only_its_own_memory(
    checkpoint, monkeypatch, card, quantize
):
    from tests.support.interpreter import Sanitizer

    model = load_model(checkpoint(), "cpu", "bfloat16").model
    pretend_cuda(monkeypatch, card)
    with torch.no_grad():
        steps = runner.Runner(model, EngineOptions(3, 32, quantize=quantize))
        tuning = Tuning(**FEW_PROGRAMS, few_rows=Tile(16, 512, 128), keys_per_part=16)
        kernels = warmup.fused_kernels(steps, tuning)
        kernels._launcher = Sanitizer(monkeypatch)
        steps.kernels = checked = CheckedKernels(kernels, steps.kernels)
        steps.admit(0, warmup.probe_request(5))
        steps.admit(2, warmup.probe_request(31))  # Its frame takes the cache's last place.
        steps.advance([0, 2], 1)
        steps.decode({0: 1, 2: 1})
    assert checked.mismatches() == []
    every_kernel = "matvec matmul attend_one merge_splits attend_many sample convolve update_conv_state"
    assert set(kernels._launcher.launched) == {*every_kernel.split(), *["add_outliers"] * kernels.quantizes}
    assert kernels.quantizes == bool(quantize)


@interpreted
@pytest.mark.parametrize(("dtype", "least_db", "most_db"), [("bfloat16", 45, 80), ("float32", 80, 200)])
def test_the_codec_uses_tf32_unless_float32_was_asked_for(
    checkpoint, model, monkeypatch, dtype, least_db, most_db
):
    pretend_cuda(monkeypatch)
    codes = torch.randint(2048, (3, 16), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        steps = runner.Runner(load_model(checkpoint(), "cpu", dtype).model, EngineOptions(1, 32))
        steps.kernels, steps.state.codes[0, :3] = warmup.fused_kernels(steps, Tuning(**FEW_PROGRAMS)), codes
        assert least_db < snr_db(one_pass(model, codes), steps.decode({0: 3})[0]) < most_db


@pytest.mark.parametrize("size", ["0.6B", "1.7B"])
def test_a_frame_takes_at_most_650_launches(capsys, size):
    profile_tts.main(["--synthetic", size, "--launches", "--json"])
    report = json.loads(capsys.readouterr().out)
    fused, plain = (report[f"{name}_launches_a_frame"] for name in ("fused", "plain"))
    assert 5 * (28 + 15 * 5) < fused["predictor"] + fused["talker"] <= 650
    assert fused["codec (a chunk)"] < plain["codec (a chunk)"] / 3
