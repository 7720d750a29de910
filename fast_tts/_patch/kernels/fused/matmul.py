"""Matmuls with a weight: the norm before them, and the bias, SiLU gate or residual after, in one launch.

The norm's factor is the same for a whole row, so it is applied to the result, and `x` is read once.
With `GATED`, the weight holds the gate's `outputs` rows and then as many of the up projection.
With `block_scales`, the weight is int8, and its column scales are applied to the input.
"""

import triton
import triton.language as tl

from fast_tts._patch.kernels.fused.dependent_launch import prefetch_rows, wait_for_inputs
from fast_tts._patch.kernels.fused.int8 import BLOCK, padded_width, split_outliers


@triton.jit
def _sum_rows(
    products: tl.tensor, scales: tl.tensor, BLOCK_OUT: tl.constexpr, BLOCK_IN: tl.constexpr
) -> tl.tensor:
    """Sum each row of int8's products, block by block."""
    return tl.sum(tl.sum(tl.reshape(products, (BLOCK_OUT, BLOCK_IN // BLOCK, BLOCK)), 2) * scales, 1)


@triton.jit
def matvec(
    x: tl.tensor,
    scale: tl.tensor,
    weight: tl.tensor,
    block_scales: tl.tensor,
    column_scales: tl.tensor,
    exact: tl.tensor,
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
    """A program reads whole rows of the weight at once, with no loop, so that all its loads are in flight.

    With `exact`, the input's outliers are multiplied by that unquantised weight.
    """
    row = tl.program_id(0)
    outs = tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT)
    ins = tl.arange(0, BLOCK_IN)[None, :]
    width = padded_width(inputs, block_scales is not None)
    in_tile = (outs[:, None] < outputs) & (ins < inputs)
    # A thread loads as many weights in a row as inputs. With more, the tile would go through shared memory.
    RUN: tl.constexpr = 128 // x.dtype.element_ty.primitive_bitwidth
    tile = weight + tl.max_contiguous(outs[:, None] * width + ins, [1, RUN])
    first = tl.load(tile, in_tile, 0)
    if GATED:
        second = tl.load(tile + outputs * width, in_tile, 0)
    if scale is not None:
        gains = tl.load(scale + ins, ins < inputs, 0.0)
    if block_scales is not None:
        columns = tl.load(column_scales + ins, ins < inputs, 0.0)
        blocks, count = tl.arange(0, BLOCK_IN // BLOCK)[None, :], width // BLOCK
        in_scales = (outs[:, None] < outputs) & (blocks < count)
        scales = block_scales + outs[:, None] * count + blocks
        first_scales = tl.load(scales, in_scales, 0.0)
        if GATED:
            second_scales = tl.load(scales + outputs * count, in_scales, 0.0)
    wait_for_inputs(OVERLAP)

    targets = out + row * outputs + outs
    if ADD:
        residual = tl.load(targets, outs < outputs, 0.0)
    values = tl.load(x + row * x_stride + ins, ins < inputs, 0.0).to(tl.float32)
    factor = 1.0
    if scale is not None:
        factor = tl.rsqrt(tl.sum(values * values, 1) / inputs + eps)
        values *= gains.to(tl.float32)

    if block_scales is None:
        result = tl.sum(first.to(tl.float32) * values, 1) * factor
        if GATED:
            up = tl.sum(second.to(tl.float32) * values, 1) * factor
    else:
        values *= columns
        if exact is not None:
            values, of_outliers = split_outliers(
                values, ins, x + row * x_stride, exact + outs * inputs, outs < outputs, BLOCK_OUT
            )
        result = _sum_rows(first.to(tl.float32) * values, first_scales, BLOCK_OUT, BLOCK_IN) * factor
        if GATED:
            up = _sum_rows(second.to(tl.float32) * values, second_scales, BLOCK_OUT, BLOCK_IN) * factor
        if exact is not None:
            result += of_outliers
    if GATED:
        result *= up / (1 + tl.exp(-result))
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
    block_scales: tl.tensor,
    column_scales: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    x_stride: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    eps: tl.tensor,
    rows: tl.tensor,
    span: tl.tensor,
    GATED: tl.constexpr,
    ADD: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    PRECISION: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The same on tensor cores, for a batch or a prompt.

    A program sums over `span` of the inputs. If that is not all, `out` is [parts, rows, outputs], and
    `add_parts` follows. With int8, `BLOCK_IN` must divide the weight's blocks.
    """
    here = (tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS))[:, None]
    lines = tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT)
    outs, part = lines[None, :], tl.program_id(2)
    width = padded_width(inputs, block_scales is not None)
    begin, end = part * span, tl.minimum(part * span + span, inputs)
    if OVERLAP:
        starts = weight + tl.minimum(lines, outputs - 1) * width
        prefetch_rows(starts, begin, end)
        if GATED:
            prefetch_rows(starts + outputs * width, begin, end)
    wait_for_inputs(OVERLAP)

    result = tl.zeros((BLOCK_ROWS, BLOCK_OUT), tl.float32)
    up = tl.zeros((BLOCK_ROWS, BLOCK_OUT), tl.float32)
    squares = tl.zeros((BLOCK_ROWS,), tl.float32)
    for step in range(tl.cdiv(end - begin, BLOCK_IN)):
        start = begin + step * BLOCK_IN
        ins = start + tl.arange(0, BLOCK_IN)
        values = tl.load(x + here * x_stride + ins[None, :], (here < rows) & (ins[None, :] < inputs), 0.0)
        if scale is not None:
            wide, gains = values.to(tl.float32), tl.load(scale + ins, ins < inputs, 0.0).to(tl.float32)
            squares += tl.sum(wide * wide, 1)
            if column_scales is not None:
                gains *= tl.load(column_scales + ins, ins < inputs, 0.0)
            values = (wide * gains[None, :]).to(values.dtype)
        in_tile = (outs < outputs) & (ins[:, None] < inputs)
        tile = weight + outs * width + ins[:, None]
        first = tl.load(tile, in_tile, 0).to(values.dtype)
        if GATED:
            second = tl.load(tile + outputs * width, in_tile, 0).to(values.dtype)
        if block_scales is None:
            result = tl.dot(values, first, result, input_precision=PRECISION)
            if GATED:
                up = tl.dot(values, second, up, input_precision=PRECISION)
        else:
            scales = block_scales + outs * (width // BLOCK) + start // BLOCK
            result += tl.dot(values, first, input_precision=PRECISION) * tl.load(scales, outs < outputs, 0.0)
            if GATED:
                second_scales = tl.load(scales + outputs * (width // BLOCK), outs < outputs, 0.0)
                up += tl.dot(values, second, input_precision=PRECISION) * second_scales

    if scale is not None:
        factor = tl.rsqrt(squares / inputs + eps)[:, None]
        result *= factor
        up *= factor
    if GATED:
        result *= up / (1 + tl.exp(-result))
    if bias is not None:
        result += tl.load(bias + outs, outs < outputs, 0.0).to(tl.float32)
    targets, real = out + (part * rows + here) * outputs + outs, (here < rows) & (outs < outputs)
    if ADD:
        result += tl.load(targets, real, 0.0).to(tl.float32)
    tl.store(targets, result.to(out.dtype.element_ty), real)


@triton.jit(do_not_specialize=["count", "size"])
def add_parts(
    parts: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    BLOCK_PARTS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Add [count, size] partial sums to `out`. Atomic adds would save a launch, but their order varies."""
    wait_for_inputs(OVERLAP)
    part, at = tl.arange(0, BLOCK_PARTS)[:, None], tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    sums = tl.load(parts + part * size + at[None, :], (part < count) & (at[None, :] < size), 0.0)
    total = tl.load(out + at, at < size, 0.0).to(tl.float32) + tl.sum(sums, 0)
    tl.store(out + at, total.to(out.dtype.element_ty), at < size)
