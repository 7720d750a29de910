"""The parts of a matmul that only an int8 weight needs. `kernels/quantiser.py` describes its format.

The predictor has activations near 130,000, and a weight's rounding error times that would ruin a row. So such
outliers are multiplied by their column of the unquantised weight, by the same rule as on a CPU.
"""

import triton
import triton.language as tl

from fast_tts._patch.kernels import quantiser
from fast_tts._patch.kernels.fused.dependent_launch import wait_for_inputs

BLOCK = tl.constexpr(quantiser.BLOCK)
_MOST_OUTLIERS, _OUTLIER_SHARE = tl.constexpr(quantiser.MOST_OUTLIERS), tl.constexpr(quantiser.OUTLIER_SHARE)


@triton.jit
def padded_width(inputs: tl.tensor, IS_INT8: tl.constexpr) -> tl.tensor:
    """Return the distance between two rows of a weight."""
    if IS_INT8:
        inputs = (inputs + BLOCK - 1) // BLOCK * BLOCK
    return inputs


@triton.jit
def _peak_and_squares(scaled: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return tl.max(tl.max(tl.abs(scaled), 1), 0), tl.sum(tl.sum(scaled * scaled, 1), 0)


@triton.jit
def split_outliers(
    scaled: tl.tensor,
    ins: tl.tensor,
    x: tl.tensor,
    exact_rows: tl.tensor,
    is_output: tl.tensor,
    BLOCK_OUT: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Return `scaled` without its outliers, and what those add to each output.

    `scaled` is [1, inputs]: the row at `x`, times the column scales. With a NaN or an infinity in it, the
    loop does not run, so `column` always exists.
    """
    added, taken = tl.zeros((BLOCK_OUT,), tl.float32), tl.zeros((), tl.int32)
    peak, squares = _peak_and_squares(scaled)
    while (taken < _MOST_OUTLIERS) & (peak * peak > squares * _OUTLIER_SHARE):
        column = tl.max(tl.max(tl.where(tl.abs(scaled) == peak, ins, 0), 1), 0)
        added += tl.load(exact_rows + column, is_output, 0.0).to(tl.float32) * tl.load(x + column).to(
            tl.float32
        )
        scaled = tl.where(ins == column, 0.0, scaled)
        peak, squares = _peak_and_squares(scaled)
        taken += 1
    return scaled, added


@triton.jit
def add_outliers(
    x: tl.tensor,
    column_scales: tl.tensor,
    exact: tl.tensor,
    out: tl.tensor,
    rest: tl.tensor,
    x_stride: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    BLOCK_OUT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Add a row's outliers to `out`, and leave its other inputs in `rest`, times their column scales.

    It runs before `matmul`, whose programs never see a whole row.
    """
    row, ins, outs = tl.program_id(0), tl.arange(0, BLOCK_IN)[None, :], tl.arange(0, BLOCK_OUT)
    columns = tl.load(column_scales + ins, ins < inputs, 0.0)
    wait_for_inputs(OVERLAP)
    scaled = tl.load(x + row * x_stride + ins, ins < inputs, 0.0).to(tl.float32) * columns
    scaled, added = split_outliers(
        scaled, ins, x + row * x_stride, exact + outs * inputs, outs < outputs, BLOCK_OUT
    )
    tl.store(rest + row * inputs + ins, scaled.to(rest.dtype.element_ty), ins < inputs)
    targets = out + row * outputs + outs
    total = tl.load(targets, outs < outputs, 0.0).to(tl.float32) + added
    tl.store(targets, total.to(out.dtype.element_ty), outs < outputs)
