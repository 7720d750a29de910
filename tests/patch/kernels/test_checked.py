"""The comparison at start-up must accept correct kernels on any weights, and still refuse wrong ones."""

from dataclasses import replace

import pytest
import torch

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.checked import CheckedKernels
from fast_tts._patch.kernels.operands import AttentionMetadata
from fast_tts._patch.kernels.quantiser import quantise
from tests.patch.kernels.conftest import DEVICE, padded

HEADS, KV_HEADS, DIM, PROMPT, FRAMES = 4, 2, 128, 12, 4


def check_attention(kernels, top_score, seed, channels=1):
    """A prompt and some frames in bfloat16. The q/k norm makes a few channels large, and the scores high."""
    generator = torch.Generator().manual_seed(seed)
    length = PROMPT + FRAMES
    angles = torch.arange(length)[:, None] / 1e6 ** (torch.arange(0, DIM, 2) / DIM)
    rope = torch.cat([angles.cos(), angles.cos(), -angles.sin(), angles.sin()], 1)
    qkv = torch.randn(length, HEADS + 2 * KV_HEADS, DIM, generator=generator)
    large = slice(DIM - channels, DIM)  # RoPE hardly turns these.
    if channels == 1:  # It is alike in all tokens, so their scores are high and close.
        qkv[:, :-KV_HEADS, large] = 3 + 0.03 * qkv[:, :-KV_HEADS, large]
    normed = Kernels().norm(qkv, None, 1e-6)[:, :, large]
    highest = (normed[:, 0] @ normed[:, HEADS].T).max() * DIM**-0.5
    scale = torch.ones(HEADS + KV_HEADS, DIM)
    scale[:, large] = (top_score / highest) ** 0.5

    rope, qkv, scale = (each.to(DEVICE, torch.bfloat16) for each in (rope, qkv.flatten(1), scale))
    checked, cache = CheckedKernels(kernels, Kernels()), qkv.new_zeros(1, length, 2 * KV_HEADS, DIM)
    for start, steps in ((0, PROMPT), *((PROMPT + frame, 1) for frame in range(FRAMES))):
        metadata = AttentionMetadata(
            rope, HEADS, KV_HEADS, torch.tensor([start], device=DEVICE), steps, length
        )
        checked.attend(qkv[start : start + steps].clone(), scale, 1e-6, cache, metadata)
    return checked.mismatches()


@pytest.mark.parametrize(("top_score", "channels"), [(134, 1), (500, 1), (134, 8)])
def test_a_correct_attention_passes_at_high_scores(fused, top_score, channels):
    assert check_attention(fused(), top_score, 0, channels) == []


def test_an_attention_may_be_as_far_from_float32_as_the_plain_one():
    """At such scores, the rounding of the queries alone is past the fixed tolerance."""
    assert [check_attention(Kernels(), 500, seed, channels=8) for seed in range(20)] == [[]] * 20


def shifts_the_values(kernels, qkv, scale, eps, cache, metadata):
    queries, shifted = kernels.rotate_and_store_(qkv, scale, eps, cache, metadata), cache.clone()
    shifted[:, :, KV_HEADS:] = shifted[:, :, KV_HEADS:].roll(1, 1)
    return kernels.mix(queries, shifted, metadata)


def forgets_rope(kernels, qkv, scale, eps, cache, metadata):
    kernels.attend(qkv.clone(), scale, eps, cache, metadata)
    still = replace(metadata, rope=metadata.rope[:1].repeat(len(metadata.rope), 1))
    return kernels.attend(qkv, scale, eps, cache.clone(), still)


def swaps_heads(kernels, *arguments):
    return kernels.attend(*arguments).roll(DIM, 1)


def gives_nan(kernels, *arguments):
    return kernels.attend(*arguments).index_fill_(1, torch.tensor([5], device=DEVICE), torch.nan)


@pytest.mark.parametrize("top_score", [4, 134])
@pytest.mark.parametrize("fault", [shifts_the_values, forgets_rope, swaps_heads, gives_nan])
def test_a_wrong_attention_still_fails(fault, top_score):
    wrong = type("Wrong", (Kernels,), {"attend": lambda _, *arguments: fault(Kernels(), *arguments)})()
    assert [check_attention(wrong, top_score, seed) for seed in range(3)] == [["attend"]] * 3


def shift_the_block_scales(weight, quantised):
    quantised.block_scales.copy_(quantised.block_scales.roll(1, 1))


def shift_the_column_scales(weight, quantised):
    quantised.column_scales.copy_(quantised.column_scales.roll(1))


def damage_an_outliers_column(weight, quantised):
    """Only inputs that are outliers read this, and random weights give none."""
    return weight.clone().index_fill_(1, torch.tensor([1], device=DEVICE), 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "fault", [None, shift_the_block_scales, shift_the_column_scales, damage_an_outliers_column]
)
def test_int8_is_checked_against_the_unquantised_weight_with_outliers_planted(fused, dtype, fault):
    torch.manual_seed(0)
    weight = padded(64, 512, dtype=dtype, spread=0.05)
    quantised = quantise([weight])
    kernels = fused(quantised={weight: quantised})
    if fault and (damaged := fault(weight, quantised)) is not None:
        launch = kernels._launcher
        kernels._launcher = lambda *given, **how: launch(
            *(damaged if x is weight else x for x in given), **how
        )
    checked = CheckedKernels(kernels, Kernels())
    checked.add_linear_(padded(1, 64, dtype=dtype), padded(1, 512, dtype=dtype), weight)
    assert checked.mismatches() == (["add_linear_"] if fault else [])
