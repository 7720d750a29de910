"""The Triton kernels on int8 weights, against the CPU's kernels on the same weights."""

import pytest
import torch

from fast_tts._patch.kernels.cpu.compiled import CompiledKernels
from fast_tts._patch.kernels.quantiser import MOST_OUTLIERS, quantise
from fast_tts._patch.kernels.tuning import Tile
from tests.patch.kernels.conftest import DEVICE, padded

INPUTS, OUTPUTS, EPS = 600, 35, 1e-6  # Four whole blocks and a part of one.
TILES = {"few_rows": Tile(16, 64, 1024), "many_rows": Tile(64, 64, 512)}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def uneven_weight(outputs, dtype):
    """Its columns and its rows differ in size, so that a wrong scale shows."""
    weight = padded(outputs, INPUTS, dtype=dtype, spread=0.05)
    return weight.mul_(padded(INPUTS, spread=0.5).exp_()).mul_(padded(outputs, 1, spread=0.5).exp_())


def on_both(fused, *weights):
    """The Triton kernels, the CPU's kernels, and the weights as the CPU's read them."""
    cpu = CompiledKernels(quantize=True)
    kernels = fused(quantised={weight: quantise([weight]) for weight in weights}, **TILES)
    return kernels, cpu, [cpu.pack(weight.cpu().clone()) for weight in weights]


def error(got, expected):
    return float(((got.cpu() - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


# Quantising changes a result by 0.005 or more. So in float32, the unquantised weights could not pass.
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.012)])
@pytest.mark.parametrize("rows", [1, 2, 3, 37])
def test_each_matmul_equals_the_cpus(fused, rows, dtype, tolerance):
    weight, gate_up = uneven_weight(OUTPUTS, dtype), uneven_weight(2 * OUTPUTS, dtype)
    kernels, cpu, (cpu_weight, cpu_gate_up) = on_both(fused, weight, gate_up)
    x, scale = padded(rows, 2, INPUTS, dtype=dtype)[:, 1], padded(INPUTS, dtype=dtype)
    x[0, 7] *= 130_000
    cpu_x, cpu_scale = x.float().cpu(), scale.float().cpu()

    expected = cpu.norm_linear(cpu_x, cpu_scale, EPS, [cpu_weight])
    assert error(kernels.norm_linear(x, scale, EPS, [weight]), expected) < tolerance
    expected = cpu.norm_gated(cpu_x, cpu_scale, EPS, [cpu_gate_up])
    assert error(kernels.norm_gated(x, scale, EPS, [gate_up]), expected) < tolerance
    residual = padded(rows, OUTPUTS, dtype=dtype)
    expected = residual.float().cpu().clone()
    cpu.add_linear_(expected, cpu_x, cpu_weight)
    kernels.add_linear_(residual, x, weight)
    assert error(residual, expected) < tolerance


@pytest.mark.parametrize("rows", [2, 3])
@pytest.mark.parametrize("count", [0, 1, 3, MOST_OUTLIERS, MOST_OUTLIERS + 1])
def test_outliers_meet_the_unquantised_weight(fused, rows, count):
    """Only the last row has them. The weight's columns are alike, so the largest inputs are taken first."""
    weight = padded(OUTPUTS, INPUTS, spread=0.05)
    kernels, cpu, (cpu_weight,) = on_both(fused, weight)
    x, got, expected = padded(rows, INPUTS), padded(rows, OUTPUTS).zero_(), torch.zeros(rows, OUTPUTS)
    for index in range(count):
        x[-1, INPUTS - 1 - 61 * index] = (-0.7) ** index * 1e6
    kernels.add_linear_(got, x, weight)
    cpu.add_linear_(expected, x.cpu(), cpu_weight)
    assert error(got, expected) < 1e-3
    is_exact = error(got[-1], (x[-1] @ weight.T).cpu()) < 1e-5
    assert is_exact == (0 < count <= MOST_OUTLIERS)


@pytest.mark.parametrize("rows", [2, 3])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, 3e38])
def test_a_broken_input_stays_in_its_row_and_in_bounds(fused, rows, value):
    weight = padded(OUTPUTS, INPUTS, spread=100)
    kernels = fused(quantised={weight: quantise([weight])}, **TILES)
    x, out = padded(rows, INPUTS).zero_(), padded(rows, OUTPUTS).zero_()
    x[-1, 5] = value
    kernels.add_linear_(out, x, weight)
    assert not out[:-1].any()
    assert not out[-1].isfinite().all()


def test_two_outliers_of_one_size_are_both_taken(fused):
    weight = padded(OUTPUTS, INPUTS, spread=0.05)
    weight[:, 400] = weight[:, 3].flip(0)
    quantised = quantise([weight])
    quantised.column_scales[400] = quantised.column_scales[3]
    x, got = padded(1, INPUTS), torch.zeros(1, OUTPUTS, device=DEVICE)
    x[0, 3], x[0, 400] = 1e6, -1e6
    fused(quantised={weight: quantised}).add_linear_(got, x, weight)
    assert error(got, (x @ weight.T).cpu()) < 1e-5
