"""Matmuls with a weight: the norm before them, and the bias, SiLU gate or residual after, in one launch.

The norm's factor is the same for a whole row, so it is applied to the result, and `x` is read once.
With `GATED`, the weight holds the gate's `outputs` rows and then as many of the up projection.
"""

import triton
import triton.language as tl

from fast_tts._patch.kernels.fused.dependent_launch import wait_for_inputs


@triton.jit
def matvec(
    x: tl.tensor,
    scale: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    x_stride: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    eps: tl.tensor,
    GATED: tl.constexpr,
    ADD: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A program reads whole rows of the weight at once, with no loop, so that all its loads are in flight."""
    row = tl.program_id(0)
    outs = tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT)
    ins = tl.arange(0, BLOCK_IN)[None, :]
    in_tile = (outs[:, None] < outputs) & (ins < inputs)
    tile = weight + outs[:, None] * inputs + ins
    first = tl.load(tile, in_tile, 0.0)
    if GATED:
        second = tl.load(tile + outputs * inputs, in_tile, 0.0)
    if scale is not None:
        gains = tl.load(scale + ins, ins < inputs, 0.0)
    wait_for_inputs(OVERLAP)

    targets = out + row * outputs + outs
    if ADD:
        residual = tl.load(targets, outs < outputs, 0.0)
    values = tl.load(x + row * x_stride + ins, ins < inputs, 0.0).to(tl.float32)
    factor = 1.0
    if scale is not None:
        factor = tl.rsqrt(tl.sum(values * values, 1) / inputs + eps)
        values *= gains.to(tl.float32)

    result = tl.sum(first.to(tl.float32) * values, 1) * factor
    if GATED:
        result *= tl.sum(second.to(tl.float32) * values, 1) * factor / (1 + tl.exp(-result))
    if bias is not None:
        result += tl.load(bias + outs, outs < outputs, 0.0).to(tl.float32)
    if ADD:
        result += residual.to(tl.float32)
    tl.store(targets, result.to(out.dtype.element_ty), outs < outputs)


@triton.jit(do_not_specialize=["rows"])
def matmul(
    x: tl.tensor,
    scale: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    x_stride: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    eps: tl.tensor,
    rows: tl.tensor,
    GATED: tl.constexpr,
    ADD: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    PRECISION: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The same on tensor cores, for a batch or a prompt."""
    wait_for_inputs(OVERLAP)
    here = (tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS))[:, None]
    outs = (tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT))[None, :]
    result = tl.zeros((BLOCK_ROWS, BLOCK_OUT), tl.float32)
    up = tl.zeros((BLOCK_ROWS, BLOCK_OUT), tl.float32)
    squares = tl.zeros((BLOCK_ROWS,), tl.float32)
    for start in range(0, inputs, BLOCK_IN):
        ins = start + tl.arange(0, BLOCK_IN)
        values = tl.load(x + here * x_stride + ins[None, :], (here < rows) & (ins[None, :] < inputs), 0.0)
        if scale is not None:
            wide = values.to(tl.float32)
            squares += tl.sum(wide * wide, 1)
            values = (wide * tl.load(scale + ins, ins < inputs, 0.0).to(tl.float32)[None, :]).to(values.dtype)
        in_tile = (outs < outputs) & (ins[:, None] < inputs)
        tile = weight + outs * inputs + ins[:, None]
        result = tl.dot(values, tl.load(tile, in_tile, 0.0), result, input_precision=PRECISION)
        if GATED:
            up = tl.dot(values, tl.load(tile + outputs * inputs, in_tile, 0.0), up, input_precision=PRECISION)

    if scale is not None:
        factor = tl.rsqrt(squares / inputs + eps)[:, None]
        result *= factor
        up *= factor
    if GATED:
        result *= up / (1 + tl.exp(-result))
    if bias is not None:
        result += tl.load(bias + outs, outs < outputs, 0.0).to(tl.float32)
    targets, real = out + here * outputs + outs, (here < rows) & (outs < outputs)
    if ADD:
        result += tl.load(targets, real, 0.0).to(tl.float32)
    tl.store(targets, result.to(out.dtype.element_ty), real)
