"""Matmuls with an int8 weight, which has a scale for each column, and for each block of 128 in a row.

The input is multiplied by the column scales, and rounded to int16 in blocks of 128. That is 256 times finer
than the weights, so it adds no error that matters, and one instruction does twice as many products:

    input    [ 128 x int16 ][ 128 x int16 ] ...    a float32 scale for each block
    weight   [ 128 x int8  ][ 128 x int8  ] ...    the same; padded with zeros to whole blocks
    output   both scales x int32 sum  +  both scales x int32 sum  +  ...
"""

from typing import Any

import numba
import numpy as np

from fast_tts._patch.kernels.cpu.compiling import kernel
from fast_tts._patch.kernels.cpu.matmul import INNER, OPTIONS, Array, add_sums, as_float, four_outputs
from fast_tts._patch.kernels.cpu.tiles import LANES, STREAMS, TALLEST, int8_tile_of
from fast_tts._patch.kernels.quantiser import BLOCK, MOST_OUTLIERS, OUTLIER_SHARE

_LARGEST, _TINY = np.float32(32767), np.float32(1e-30)
_ROWS_AT_ONCE = 64  # Their inputs stay in a core's cache.
_CACHE_LINE = 64
_single, _pair, _tall = int8_tile_of(1), int8_tile_of(2), int8_tile_of(TALLEST)


@numba.njit(**INNER, forceinline=True)
def _peak(values: Array) -> Any:
    """The largest size, or NaN. Compared as integers, because that vectorises."""
    bits, most = values.view(np.int32), np.int32(0)
    for k in range(len(bits)):
        most = max(most, np.int32(bits[k] & 0x7FFFFFFF))
    return as_float(np.uint32(most))


@numba.njit(**INNER, forceinline=True)
def _squares(values: Array) -> Any:
    total = np.float32(0)
    for k in range(len(values)):
        total += values[k] * values[k]
    return total


@numba.njit(**INNER)
def _take_outliers(out: Array, row: Array, x: Array, exact: Array) -> None:
    """Multiply inputs that are far larger than the rest by the unquantised weight, and clear them in `row`.

    The predictor has activations near 130,000, and a weight's rounding error times that would ruin a row.
    `exact` holds float32, or pairs of bfloat16, as 32-bit words.
    """
    is_paired = exact.shape[1] < len(x)
    for _ in range(MOST_OUTLIERS):
        peak, column = _peak(row), 0
        if not peak * peak > OUTLIER_SHARE * _squares(row):
            break
        while abs(row[column]) < peak:
            column += 1
        for output in range(len(exact)):
            word = exact[output, column // 2 if is_paired else column]
            if is_paired:
                word = np.uint32(word & 0xFFFF0000) if column % 2 else np.uint32(word << 16)
            out[output] += as_float(word) * x[column]
        row[column] = 0


@numba.njit(**INNER)
def _round_row(
    rounded: Array,
    block_scales: Array,
    out: Array,
    x: Array,
    scale: Array,
    eps: float,
    column_scales: Array,
    exact: Array,
) -> None:
    row = np.zeros(len(rounded), np.float32)
    for k in range(len(x)):
        row[k] = x[k] * column_scales[k]
    if len(scale):
        factor = np.float32(1 / np.sqrt(_squares(x) / len(x) + eps))
        for k in range(len(x)):
            row[k] *= factor * scale[k]
    elif len(exact):
        _take_outliers(out, row, x, exact)
    for block in range(len(block_scales)):
        values, integers = (
            row[block * BLOCK : (block + 1) * BLOCK],
            rounded[block * BLOCK : (block + 1) * BLOCK],
        )
        peak = _peak(values) + _TINY
        block_scales[block], factor = peak / _LARGEST, _LARGEST / peak
        for k in range(BLOCK):
            integers[k] = np.int32(np.rint(values[k] * factor))


@kernel(**OPTIONS, parallel=True)
def add_matmul(
    out: Array,
    start: int,
    x: Array,
    scale: Array,
    eps: float,
    packed: Array,
    scales: Array,
    column_scales: Array,
    exact: Array,
) -> None:
    """As `matmul.add_matmul`. Outliers are looked for only in an input that is not normed."""
    rows, (height, width) = len(x), packed.shape
    room = np.empty(rows * width + _CACHE_LINE, np.int16)
    aligned = -np.int64(room.ctypes.data // 2) % (_CACHE_LINE // 2)
    inputs = room[aligned : aligned + rows * width].reshape(rows, width)
    block_scales = np.empty((rows, width // BLOCK), np.float32)
    if rows <= 2:
        for at in range(rows):
            _round_row(inputs[at], block_scales[at], out[at, start:], x[at], scale, eps, column_scales, exact)
    else:
        for at in numba.prange(rows):
            _round_row(inputs[at], block_scales[at], out[at, start:], x[at], scale, eps, column_scales, exact)

    apart = (height + STREAMS - 1) // STREAMS
    for first_row in range(0, rows, _ROWS_AT_ONCE):
        count = min(_ROWS_AT_ONCE, rows - first_row)
        end, tiles = first_row + count, count // TALLEST + (count % TALLEST + 1) // 2
        # The next rows of the weight are fetched evenly over all the tiles that work on these.
        share, pace = width // tiles, (2 * LANES + tiles - 1) // tiles
        for index in numba.prange(apart):
            first: Any = np.int64(index)
            outputs = four_outputs(first, apart, height)
            row, ahead = first_row, width
            while row < end:
                if row + TALLEST <= end:
                    add_sums(
                        out,
                        row,
                        start,
                        outputs,
                        _tall(packed, scales, outputs, inputs, block_scales, row, ahead, pace),
                    )
                    row += TALLEST
                elif row + 2 <= end:
                    add_sums(
                        out,
                        row,
                        start,
                        outputs,
                        _pair(packed, scales, outputs, inputs, block_scales, row, ahead, pace),
                    )
                    row += 2
                else:
                    add_sums(
                        out,
                        row,
                        start,
                        outputs,
                        _single(packed, scales, outputs, inputs, block_scales, row, ahead, pace),
                    )
                    row += 1
                ahead += share
