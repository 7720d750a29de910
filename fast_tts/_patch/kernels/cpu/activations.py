"""The activations, each in one pass over its signal."""

from typing import Any

import numba
import numpy as np

from fast_tts._patch.kernels.cpu.compiling import kernel
from fast_tts._patch.kernels.cpu.matmul import INNER, OPTIONS, Array, as_float

_PI = np.float32(np.pi)
_SINE_SERIES = tuple(np.float32(1 / n) for n in (6, 120, 5040, 362880, 39916800))
_EXP_SERIES = tuple(np.float32(1 / n) for n in (5040, 720, 120, 24, 6, 2, 1, 1))
_LOG_2 = np.float32(0.693359375), np.float32(-2.12194440e-4)  # In two parts. The first has few bits.
_EXP_LIMIT = np.float32(87)


@numba.njit(**INNER | {"fastmath": {"contract"}})
def exp(x: Any) -> Any:
    """A power of two times a series. It is as exact as the library's for -87 to 87, and it vectorises."""
    x = -_EXP_LIMIT if x < -_EXP_LIMIT else _EXP_LIMIT if x > _EXP_LIMIT else x
    twos = np.rint(x * np.float32(1.442695))
    rest, series = x - twos * _LOG_2[0] - twos * _LOG_2[1], np.float32(0)
    for factor in _EXP_SERIES:
        series = series * rest + factor
    return series * as_float(np.uint32((np.int32(twos) + 127) << 23))


@kernel(**OPTIONS)
def gate(gate_up: Array) -> Array:
    rows, width = len(gate_up), gate_up.shape[1] // 2
    gated = np.empty((rows, width), np.float32)
    for row in range(rows):
        gates, ups, results = gate_up[row, :width], gate_up[row, width:], gated[row]
        for k in range(width):
            results[k] = gates[k] / (np.float32(1) + exp(-gates[k])) * ups[k]
    return gated


@kernel(**OPTIONS | {"fastmath": {"contract"}}, parallel=True)
def add_and_snake(raw: Array, residual: Array, frequency: Array, gain: Array, activated: Array) -> None:
    """Over [samples, channels]; `residual` may be empty. The series is as exact as a sine, and vectorises."""
    third, fifth, seventh, ninth, eleventh = _SINE_SERIES
    for sample in numba.prange(len(raw)):
        if len(residual):
            for k in range(raw.shape[1]):
                raw[sample, k] += residual[sample, k]
        for k in range(raw.shape[1]):
            turns = raw[sample, k] * frequency[k] * (np.float32(1) / _PI)
            near = (turns - np.rint(turns)) * _PI
            square = near * near
            series = third - square * (fifth - square * (seventh - square * (ninth - square * eleventh)))
            sine = near - near * square * series
            activated[sample, k] = raw[sample, k] + sine * sine * gain[k]
