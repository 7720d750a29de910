"""Matmuls of a few float32 rows with a weight in float32 or bfloat16, which is read once.

A thread reads four far-apart rows of the weight at a time. That keeps four of the processor's prefetchers
busy, and is nearly twice as fast as four neighbouring rows.

bfloat16 comes as 32-bit words. A shift and a mask make two float32s of one, so the input is deinterleaved
into its even and its odd columns to match:

    weight, as words   [w1 w0] [w3 w2] [w5 w4] ...
    input, plane 0      x0      x2      x4     ...    times (word << 16)
    input, plane 1      x1      x3      x5     ...    times (word & 0xFFFF0000)
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload
from numpy.typing import NDArray

from fast_tts._patch.kernels.cpu.compiling import kernel
from fast_tts._patch.kernels.cpu.tiles import LANES, STREAMS, TALLEST, tile_of

Array = NDArray[Any]

# Sums may be reordered, but NaN and infinity keep their meaning.
OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
}
# For functions that only compiled code calls. It makes the first start several seconds shorter.
INNER = {**OPTIONS, "no_cpython_wrapper": True}
# Rounding must not depend on where in a batch a row is.
_IN_ORDER = {**INNER, "fastmath": False}
_single, _pair, _tall = tile_of(1), tile_of(2), tile_of(TALLEST)


@intrinsic
def as_float(_context: Any, bits: Any) -> Any:
    return numba.float32(numba.uint32), lambda _, builder, __, values: builder.bitcast(
        values[0], ir.FloatType()
    )


def _term(element: Any, even: Any, odd: Any) -> Any:
    """What one element of a weight's array adds to a sum. It exists only in compiled code."""


@overload(_term, jit_options={"fastmath": False})
def _term_for(element: Any, even: Any, odd: Any) -> Any:
    def pair(element: Any, even: Any, odd: Any) -> Any:
        return as_float(np.uint32(element << 16)) * even + as_float(np.uint32(element & 0xFFFF0000)) * odd

    def single(element: Any, even: Any, odd: Any) -> Any:
        return np.float32(element) * even

    return pair if element == numba.uint32 else single


@numba.njit(**INNER)
def _deinterleave(x: Array, scale: Array, eps: float, packed: int) -> Array:
    """[rows, 1 or 2, words]: `x`, normed if there is a `scale`."""
    rows, inputs = x.shape
    planes = inputs // packed
    room, row = np.empty(x.size + LANES, np.float32), np.empty(inputs, np.float32)
    aligned = -np.int64(room.ctypes.data // room.itemsize) % LANES  # No vector crosses two cache lines.
    deinterleaved = room[aligned : aligned + x.size].reshape(rows, planes, packed)
    for index in range(rows):
        squares = np.float32(0)
        for k in range(inputs):
            row[k] = x[index, k]
            squares += row[k] * row[k]
        factor = np.float32(1 / np.sqrt(squares / inputs + eps))
        for k in range(len(scale)):
            row[k] *= factor * scale[k]
        if planes == 1:
            for k in range(packed):
                deinterleaved[index, 0, k] = row[k]
        else:
            for k in range(packed):
                deinterleaved[index, 0, k], deinterleaved[index, 1, k] = row[2 * k], row[2 * k + 1]
    return deinterleaved


@numba.njit(**INNER, forceinline=True)
def four_outputs(first: int, apart: int, height: int) -> Any:
    """Where the weight has no such row, the one before is repeated."""
    second = first + apart if first + apart < height else first
    third = second + apart if second + apart < height else second
    return first, second, third, third + apart if third + apart < height else third


@numba.njit(**_IN_ORDER, forceinline=True)
def add_sums(out: Array, row: int, start: int, outputs: Any, sums: Any) -> None:
    for stream in range(STREAMS):
        output = outputs[stream]
        if stream == 0 or output > outputs[stream - 1]:
            for below in range(len(sums) // STREAMS):
                out[row + below, start + output] += sums[below * STREAMS + stream]


@numba.njit(**_IN_ORDER)
def _add_last_columns(out: Array, start: int, deinterleaved: Array, packed: Array, count: int) -> None:
    """Those that fill no vector. The published models have none."""
    for row in range(len(deinterleaved)):
        for output in range(len(packed)):
            for k in range(packed.shape[1] - count, packed.shape[1]):
                term = _term(packed[output, k], deinterleaved[row, 0, k], deinterleaved[row, -1, k])
                out[row, start + output] += term


@kernel(**OPTIONS, parallel=True)
def add_matmul(out: Array, start: int, x: Array, scale: Array, eps: float, packed: Array) -> None:
    """Add to `out`'s columns from `start`. `scale` is the norm's, or empty."""
    deinterleaved = _deinterleave(x, scale, eps, packed.shape[1])
    rows, (height, width) = len(x), packed.shape
    apart = (height + STREAMS - 1) // STREAMS
    # The next rows of the weight are fetched evenly over all the tiles that work on these.
    size, tiles = width * packed.itemsize, max(1, rows // TALLEST + (rows % TALLEST + 1) // 2)
    share, pace = size // tiles, (LANES * packed.itemsize + tiles - 1) // tiles
    for index in numba.prange(apart):
        first: Any = np.int64(index)
        outputs = four_outputs(first, apart, height)
        row, ahead = 0, size
        while row < rows:
            if row + TALLEST <= rows:
                add_sums(out, row, start, outputs, _tall(packed, outputs, deinterleaved, row, ahead, pace))
                row += TALLEST
            elif row + 2 <= rows:
                add_sums(out, row, start, outputs, _pair(packed, outputs, deinterleaved, row, ahead, pace))
                row += 2
            else:
                add_sums(out, row, start, outputs, _single(packed, outputs, deinterleaved, row, ahead, pace))
                row += 1
            ahead += share
    if width % LANES:
        _add_last_columns(out, start, deinterleaved, packed, width % LANES)
