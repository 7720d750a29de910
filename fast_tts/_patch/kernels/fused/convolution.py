"""The codec's causal convolution as a matmul, with its bias, its residual and the next Snake.

Windows are read in place, from the new samples and from the `tail`: the last samples of the previous chunk.
"""

import math

import triton
import triton.language as tl

from fast_tts._patch.kernels.fused.dependent_launch import wait_for_inputs

_PI = tl.constexpr(math.pi)


@triton.jit
def _sine_squared(angle: tl.tensor) -> tl.tensor:
    """To float32's precision. The library's sine keeps a table in local memory, for huge angles."""
    turns = angle * (1 / _PI)
    near = (turns - tl.floor(turns + 0.5)) * _PI
    square = near * near
    series = 1 / 362880 - square * (1 / 39916800)
    series = 1 / 120 - square * (1 / 5040 - square * series)
    sine = near * (1 - square * (1 / 6 - square * series))
    return sine * sine


@triton.jit
def _round_to_tf32(x: tl.tensor) -> tl.tensor:
    """To the nearest. The tensor cores would round toward zero, and that error adds up over the layers."""
    bits = (x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000
    return tl.where(x != x, x, bits.to(tl.float32, bitcast=True))  # Adding can carry a NaN into the sign.


@triton.jit
def _sample_at(
    x: tl.tensor,
    tail: tl.tensor,
    row: tl.tensor,
    position: tl.tensor,
    tail_stride: tl.tensor,
    time: tl.tensor,
    reach: tl.tensor,
    channels: tl.tensor,
    ALIGNED: tl.constexpr,
) -> tl.tensor:
    """Where a sample is, counting from the start of its row's tail."""
    in_tail = tail + row * tail_stride + position * channels
    sources = tl.where(position < reach, in_tail, x + (row * time + position - reach) * channels)
    if ALIGNED:  # Triton 3.8 loses this through `where`, and copies 4 bytes at a time. It must be said here.
        sources = tl.multiple_of(sources, 16)
    return sources


# Options are flags at run time, since each compiled variant costs start-up time.
@triton.jit(do_not_specialize=["samples", "time", "taps", "dilation", "outputs", "adds", "activates"])
def convolve(
    x: tl.tensor,
    tail: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    frequency: tl.tensor,
    gain: tl.tensor,
    out: tl.tensor,
    activated: tl.tensor,
    tail_stride: tl.tensor,
    channels: tl.tensor,
    samples: tl.tensor,
    time: tl.tensor,
    taps: tl.tensor,
    dilation: tl.tensor,
    outputs: tl.tensor,
    adds: tl.tensor,
    activates: tl.tensor,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    PRECISION: tl.constexpr,
    ALIGNED: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """With the precision "tf32", the weight must already be rounded to it."""
    wait_for_inputs(OVERLAP)
    here = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    outs = (tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT))[None, :]
    row, time_index, reach = here // time, here % time, (taps - 1) * dilation
    blocks = (channels + BLOCK_IN - 1) // BLOCK_IN
    result = tl.zeros((BLOCK_ROWS, BLOCK_OUT), tl.float32)
    for step in range(taps * blocks):
        tap, ins = step // blocks, step % blocks * BLOCK_IN + tl.arange(0, BLOCK_IN)
        position = time_index + tap * dilation
        sources = _sample_at(x, tail, row, position, tail_stride, time, reach, channels, ALIGNED)
        values = tl.load(
            sources[:, None] + ins[None, :], (here[:, None] < samples) & (ins[None, :] < channels), 0.0
        )
        in_tile = (outs < outputs) & (ins[:, None] < channels)
        tile = tl.load(weight + (outs * taps + tap) * channels + ins[:, None], in_tile, 0.0)
        if PRECISION == "tf32":
            values = _round_to_tf32(values)
        result = tl.dot(values, tile, result, input_precision=PRECISION)

    targets, real = here[:, None] * outputs + outs, (here[:, None] < samples) & (outs < outputs)
    result += tl.load(bias + outs, outs < outputs, 0.0)
    if adds != 0:
        result += tl.load(residual + targets, real, 0.0)
    tl.store(out + targets, result, real)
    if activates != 0:
        wave = _sine_squared(result * tl.load(frequency + outs, outs < outputs, 0.0))
        tl.store(activated + targets, result + wave * tl.load(gain + outs, outs < outputs, 0.0), real)


@triton.jit(do_not_specialize=["counts", "time", "reach", "samples_per_frame"])
def update_conv_state(
    x: tl.tensor,
    tail: tl.tensor,
    counts: tl.tensor,
    tail_stride: tl.tensor,
    channels: tl.tensor,
    time: tl.tensor,
    reach: tl.tensor,
    samples_per_frame: tl.tensor,
    BLOCK_REACH: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    ALIGNED: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Move a row's last real inputs to its tail. Some come from the old tail, so one program does all."""
    wait_for_inputs(OVERLAP)
    row, positions = tl.program_id(0), tl.arange(0, BLOCK_REACH)
    ins = (tl.program_id(1) * BLOCK_IN + tl.arange(0, BLOCK_IN))[None, :]
    real = (positions[:, None] < reach) & (ins < channels)
    consumed = tl.load(counts + row).to(tl.int32) * samples_per_frame
    sources = _sample_at(x, tail, row, consumed + positions, tail_stride, time, reach, channels, ALIGNED)
    values = tl.load(sources[:, None] + ins, real)
    tl.debug_barrier()  # No thread writes until all have read.
    tl.store(tail + row * tail_stride + positions[:, None] * channels + ins, values, real)
