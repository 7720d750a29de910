"""The activations, each in one pass over its signal."""

import numba
import numpy as np

from fast_tts._patch.kernels.cpu.matmul import OPTIONS, Array

_PI = np.float32(np.pi)
_SINE_SERIES = tuple(np.float32(1 / n) for n in (6, 120, 5040, 362880, 39916800))


@numba.njit(**OPTIONS)
def gate(gate_up: Array) -> Array:
    rows, width = len(gate_up), gate_up.shape[1] // 2
    gated = np.empty((rows, width), np.float32)
    for row in range(rows):
        for k in range(width):
            value = gate_up[row, k]
            gated[row, k] = value / (np.float32(1) + np.exp(-value)) * gate_up[row, width + k]
    return gated


@numba.njit(**OPTIONS | {"fastmath": {"contract"}}, parallel=True)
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
