"""Products of a few float32 rows with a weight in float32, bfloat16 or int8, which is read once.

A thread reads four far-apart rows of the weight at a time. That keeps four of the processor's prefetchers
busy, and is nearly twice as fast as four neighbouring rows.

bfloat16 comes as 32-bit words. A shift and a mask make two float32s of one, so the input is dealt into its
even and its odd columns to match.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload
from numpy.typing import NDArray

Array = NDArray[Any]

# Sums may be reordered, but NaN and infinity keep their meaning.
OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
_MOST_OUTLIERS, _OUTLIER_SHARE = 8, 1 / 8


@intrinsic
def _as_float(_context: Any, bits: Any) -> Any:
    return numba.float32(numba.uint32), lambda _, builder, __, values: builder.bitcast(
        values[0], ir.FloatType()
    )


def _term(word: Any, even: Any, odd: Any) -> Any:
    """What one element of a weight's array adds to a sum. It exists only in compiled code."""


@overload(_term, jit_options={"fastmath": OPTIONS["fastmath"]})
def _term_for(word: Any, even: Any, odd: Any) -> Any:
    def pair(word: Any, even: Any, odd: Any) -> Any:
        return _as_float(np.uint32(word << 16)) * even + _as_float(np.uint32(word & 0xFFFF0000)) * odd

    def single(word: Any, even: Any, odd: Any) -> Any:
        return np.float32(word) * even

    return pair if word == numba.uint32 else single


@numba.njit(**OPTIONS)
def _dealt(x: Array, scale: Array, eps: float, column_scales: Array, words: int) -> Array:
    """[rows, 1 or 2, words]: `x`, normed if there is a `scale`."""
    rows, inputs = x.shape
    hands = inputs // words
    dealt, row = np.empty((rows, hands, words), np.float32), np.empty(inputs, np.float32)
    for index in range(rows):
        squares = np.float32(0)
        for k in range(inputs):
            row[k] = x[index, k]
            squares += row[k] * row[k]
        factor = np.float32(1 / np.sqrt(squares / inputs + eps))
        for k in range(len(scale)):
            row[k] *= factor * scale[k]
        for k in range(len(column_scales)):
            row[k] *= column_scales[k]
        if hands == 1:
            for k in range(words):
                dealt[index, 0, k] = row[k]
        else:
            for k in range(words):
                dealt[index, 0, k], dealt[index, 1, k] = row[2 * k], row[2 * k + 1]
    return dealt


@numba.njit(**OPTIONS, forceinline=True)
def _four_sums(a: Array, b: Array, c: Array, d: Array, x: Array) -> Any:
    even, odd = x[0], x[-1]
    sa = sb = sc = sd = np.float32(0)
    for k in range(len(a)):
        sa += _term(a[k], even[k], odd[k])
        sb += _term(b[k], even[k], odd[k])
        sc += _term(c[k], even[k], odd[k])
        sd += _term(d[k], even[k], odd[k])
    return sa, sb, sc, sd


@numba.njit(**OPTIONS, forceinline=True)
def _eight_sums(a: Array, b: Array, c: Array, d: Array, x: Array, y: Array) -> Any:
    """Two rows of input share the unpacking of each weight."""
    x_even, x_odd, y_even, y_odd = x[0], x[-1], y[0], y[-1]
    xa = xb = xc = xd = ya = yb = yc = yd = np.float32(0)
    for k in range(len(a)):
        xa += _term(a[k], x_even[k], x_odd[k])
        xb += _term(b[k], x_even[k], x_odd[k])
        xc += _term(c[k], x_even[k], x_odd[k])
        xd += _term(d[k], x_even[k], x_odd[k])
        ya += _term(a[k], y_even[k], y_odd[k])
        yb += _term(b[k], y_even[k], y_odd[k])
        yc += _term(c[k], y_even[k], y_odd[k])
        yd += _term(d[k], y_even[k], y_odd[k])
    return xa, xb, xc, xd, ya, yb, yc, yd


@numba.njit(**OPTIONS, forceinline=True)
def _add_sums(out: Array, row: int, start: int, first: int, apart: int, sums: Any, scales: Array) -> None:
    for stream in range(4):
        output = first + stream * apart
        if output < len(scales):
            out[row, start + output] += sums[stream] * scales[output]


@numba.njit(**OPTIONS, parallel=True)
def add_product(
    out: Array,
    start: int,
    x: Array,
    scale: Array,
    eps: float,
    words: Array,
    scales: Array,
    column_scales: Array,
) -> None:
    """Add to `out`'s columns from `start`. `scales` are the weight's rows'; the other two may be empty."""
    dealt = _dealt(x, scale, eps, column_scales, words.shape[1])
    rows, last, apart = len(x), len(words) - 1, (len(words) + 3) // 4
    for index in numba.prange(apart):
        first: Any = np.int64(index)
        a, b = words[first], words[min(first + apart, last)]
        c, d = words[min(first + 2 * apart, last)], words[min(first + 3 * apart, last)]
        for row in range(0, rows - 1, 2):
            sums = _eight_sums(a, b, c, d, dealt[row], dealt[row + 1])
            _add_sums(out, row, start, first, apart, sums[:4], scales)
            _add_sums(out, row + 1, start, first, apart, sums[4:], scales)
        if rows % 2:
            _add_sums(out, rows - 1, start, first, apart, _four_sums(a, b, c, d, dealt[rows - 1]), scales)


@numba.njit(**OPTIONS)
def add_outliers(out: Array, x: Array, exact_words: Array, column_scales: Array) -> Array:
    """Multiply inputs that dwarf the rest by the unquantised weight. Returns `x` without them.

    The predictor has activations near 130,000, and a weight's rounding error times that would drown a row.
    """
    rest, hands = x.copy(), x.shape[1] // exact_words.shape[1]
    for row in range(len(x)):
        for _ in range(_MOST_OUTLIERS):
            total, most, column = np.float32(0), np.float32(0), 0
            for k in range(x.shape[1]):
                energy = (rest[row, k] * column_scales[k]) ** 2
                total += energy
                if energy > most:
                    most, column = energy, k
            if not most > _OUTLIER_SHARE * total:
                break
            value, zero = rest[row, column], np.float32(0)
            even, odd = (zero, value) if column % hands else (value, zero)
            for output in range(len(exact_words)):
                out[row, output] += _term(exact_words[output, column // hands], even, odd)
            rest[row, column] = 0
    return rest
