"""What each kind of card is given: AMD's, and those with no bfloat16 arithmetic."""

from unittest.mock import Mock

import pytest
import torch

from fast_tts._patch import cards, gpu_weights, selftest
from fast_tts._patch.kernels import Kernels
from fast_tts._patch.loading import read_shapes
from fast_tts._patch.model.predictor import Predictor
from fast_tts._patch.model.talker import Talker
from fast_tts._patch.runtime import memory
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.session import Session
from fast_tts.options import EngineOptions
from tests.support.replay import pretend_card, pretend_cuda
from tests.support.speech import GREEDY, joined, snr_db, speak

GPU = torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("card", "has_bfloat16", "has_tf32", "has_dependent_launch", "may_fuse"),
    [
        ("61", False, False, False, False),
        ("75", False, False, False, True),
        ("86", True, True, False, True),
        ("120", True, True, True, True),
        ("gfx906", False, False, False, True),
        ("gfx90a", True, False, False, True),
        ("gfx942", True, False, False, True),
        ("gfx1010", False, False, False, True),
        ("gfx1030", False, False, False, True),
        ("gfx1100", True, False, False, True),
        ("gfx1201", True, False, False, True),
    ],
)
def test_what_a_card_can_do(monkeypatch, card, has_bfloat16, has_tf32, has_dependent_launch, may_fuse):
    pretend_card(monkeypatch, card)
    found = cards.has_bfloat16(GPU), cards.has_tf32(GPU), cards.has_dependent_launch(GPU)
    assert found == (has_bfloat16, has_tf32, has_dependent_launch)
    assert (cards.why_fused_is_unsupported(GPU, torch.bfloat16) is None) == may_fuse
    assert cards.why_fused_is_unsupported(GPU, torch.float16)


@pytest.mark.parametrize(
    ("card", "builds", "advice"),
    [
        ("gfx1100", ["gfx90a", "gfx1100"], None),
        ("gfx90a", ["gfx90a:xnack-"], None),
        ("gfx1151", ["gfx11-generic"], None),
        ("gfx1031", ["gfx1030", "gfx1100"], "set HSA_OVERRIDE_GFX_VERSION=10.3.0, or install"),
        ("gfx1010", ["gfx1030", "gfx10-3-generic"], "install a ROCm build"),
    ],
)
def test_an_amd_card_must_be_among_torchs_builds(monkeypatch, card, builds, advice):
    pretend_card(monkeypatch, card)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: builds)
    reason = cards.why_torch_cannot_run(GPU)
    assert f"Pretend GPU ({card}); {advice}" in reason if advice else reason is None


def test_an_amd_card_is_not_sent_to_nvidias_triton(monkeypatch):
    pretend_card(monkeypatch, "gfx1100")
    monkeypatch.setattr(cards.sys, "platform", "linux")
    assert cards.triton_install_command().endswith("/whl/rocm6.4")


@pytest.fixture
def on_card(own_model, monkeypatch):
    def prepare(card):
        pretend_cuda(monkeypatch, card)
        return own_model.prepare_streaming(max_streams=1, max_seq_len=32, backend="graphs")

    return prepare


@pytest.mark.parametrize(("card", "backend"), [("gfx1100", "graphs"), ("86", "eager")])
def test_only_on_an_amd_card_may_two_runs_round_differently(on_card, monkeypatch, card, backend):
    """Logits that are all but tied, and sums whose order changes, as atomic adds make it."""
    order, sample, capture = torch.ones(()), Kernels.sample, Runner.capture_graphs

    def sample_near_ties(kernels, logits, *rest, **options):
        return sample(kernels, logits * 1e-6 * order, *rest, **options)

    monkeypatch.setattr(Kernels, "sample", sample_near_ties)
    monkeypatch.setattr(Runner, "capture_graphs", lambda runner: (order.neg_(), capture(runner)))
    assert on_card(card) == backend


@pytest.mark.parametrize(("part", "state"), [(Predictor, "cache"), (Talker, "hidden")])
def test_on_an_amd_card_a_wrong_graph_is_still_found(on_card, monkeypatch, part, state):
    step, calls = part.step, []

    def step_that_counts_on_the_host(self, *arguments):
        calls.append(None)
        step(self, *arguments)
        getattr(self if state == "cache" else self._state, state).mul_(len(calls))

    monkeypatch.setattr(part, "step", step_that_counts_on_the_host)
    assert on_card("gfx1100") == "eager"


@pytest.mark.parametrize(
    ("card", "has_triton", "backend", "passes", "free_gb", "dtype"),
    [
        ("86", False, "graphs", False, 15, torch.bfloat16),
        ("61", True, "auto", True, 15, torch.float32),
        ("75", True, "auto", True, 15, torch.bfloat16),
        ("gfx1030", True, "auto", True, 15, torch.bfloat16),
        ("75", True, "fused", False, 15, torch.bfloat16),
        ("75", False, "auto", True, 15, torch.float32),
        ("75", True, "graphs", True, 15, torch.float32),
        ("75", True, "auto", False, 15, torch.float32),
        ("75", True, "auto", False, 1, torch.bfloat16),  # Slow, but float32 would not fit.
    ],
)
def test_weights_are_widened_only_where_that_is_faster(
    checkpoint, monkeypatch, card, has_triton, backend, passes, free_gb, dtype
):
    pretend_card(monkeypatch, card)
    verdict = selftest.spec.Verdict("fused" if passes else "graphs", None)
    monkeypatch.setattr(selftest.runs, "start", lambda spec: Mock(wait=lambda: verdict))
    monkeypatch.setattr(cards, "has_triton", lambda: has_triton)
    monkeypatch.setattr(memory, "free_memory", lambda device: free_gb * 1e9)
    assert (
        gpu_weights.dtype_to_load([read_shapes(checkpoint())], GPU, EngineOptions(backend=backend)) == dtype
    )


@pytest.mark.parametrize("size", ["tiny", "tiny-wide"])
def test_without_bfloat16_arithmetic_such_weights_speak_as_float32_does(
    checkpoint, shared_model, monkeypatch, size
):
    options = {"frames": 6, "non_streaming_mode": False, **GREEDY}
    expected = joined(speak(shared_model(size=size), **options))
    model = gpu_weights.load_on_gpu(checkpoint(size=size), torch.device("cpu"), torch.bfloat16)
    pretend_cuda(monkeypatch, "75")
    assert model.prepare_streaming(max_streams=1, max_seq_len=64, backend="graphs") == "graphs"
    assert snr_db(expected, joined(speak(model, **options))) > 80
    talker = Session(model).loop().runner.talker
    assert (talker.transformer.layers[0].down.dtype, talker.cache.dtype) == (torch.bfloat16, torch.float32)
