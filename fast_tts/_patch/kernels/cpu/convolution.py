"""The codec's convolutions over [samples, channels], in float32.

A weight is stored as panels of a few output channels, each in the order in which it is read:

    weight [outputs, taps, channels]  ->  panels [outputs / PANEL, taps x channels, PANEL]

With no dilation, one output's inputs are next to each other in the signal, so they are read in place.

Most of the work is in convolutions with seven taps. Those use Toom-Cook F(4,7), which makes four outputs
with 10 matmuls instead of 28. It evaluates the signal and the taps as polynomials at ten points, multiplies
the values, and interpolates:

    10 samples  --_INPUTS-->  10 rows  --one matmul each-->  10 rows  --_OUTPUTS-->  4 samples

A convolution with a dilation of d is d interleaved plain ones. For d = 3, the tiles' outputs are:

    sample  0 1 2 3 4 5 6 7 8 9 10 11 12 13 ...
    tile    0 1 2 0 1 2 0 1 2 0  1  2  3  4 ...
"""

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fast_tts._patch.kernels.cpu.compiling import kernel
from fast_tts._patch.kernels.cpu.matmul import INNER, OPTIONS, Array
from fast_tts._patch.kernels.cpu.tiles import PANEL, PANEL_ROWS, panel_tile

TAPS, _TILE, _POINTS = 7, 4, 10
_ROWS_IN_A_TASK = 12 * PANEL_ROWS
_TILES_AT_ONCE = 4 * _ROWS_IN_A_TASK  # Their transformed inputs stay in the processor's cache.
_ONLY_FUSED = {"fastmath": {"contract"}}


def _powers(count: int) -> Array:
    """Of the ten points, the last of which is infinity. These lose 20 dB of float32's 140."""
    points = np.array([0, 0.5, -0.5, 0.75, -0.75, 1.25, -1.25, 2.5, -2.5])
    return np.vstack([points[:, None] ** np.arange(count), np.eye(count)[-1]])


_INPUTS = np.ascontiguousarray(np.linalg.inv(_powers(_POINTS)).T, np.float32)
_OUTPUTS = np.ascontiguousarray(_powers(_TILE).T, np.float32)


def transformed_shape(channels: int, samples: int, dilation: int) -> tuple[int, int, int]:
    """The room that `convolve_seven_taps` needs for so many outputs."""
    return min(samples // _TILE + dilation, _TILES_AT_ONCE), _POINTS, channels


def panels_of(weight: Tensor) -> Tensor:
    padded = (
        F.pad(weight.flatten(1), (0, 0, 0, -len(weight) % PANEL))
        if len(weight) % PANEL
        else weight.flatten(1)
    )
    return padded.unflatten(0, (-1, PANEL)).mT.contiguous()


def toom_cook_panels_of(weight: Tensor) -> Tensor:
    """[outputs / PANEL, points, channels, PANEL]"""
    taps, powers = panels_of(weight).unflatten(1, (TAPS, -1)), torch.from_numpy(_powers(TAPS))
    return torch.stack(
        [(powers @ panel.flatten(1).double()).float().view(_POINTS, -1, PANEL) for panel in taps]
    )


@kernel(**OPTIONS | _ONLY_FUSED, parallel=True)
def convolve(out: Array, x: Array, panels: Array, bias: Array) -> None:
    """With no dilation. `x` starts with the earlier samples that the first output needs."""
    channels, flat = x.shape[1], x.ravel()
    for task in numba.prange((len(out) + _ROWS_IN_A_TASK - 1) // _ROWS_IN_A_TASK * len(panels)):
        block, panel = np.int64(task) // len(panels), np.int64(task) % len(panels)
        sums, first = np.empty((PANEL_ROWS, PANEL), np.float32), panel * PANEL
        biases = bias[first : first + PANEL]
        first_row = int(block) * _ROWS_IN_A_TASK
        for start in range(first_row, min(first_row + _ROWS_IN_A_TASK, len(out)), PANEL_ROWS):
            rows = min(PANEL_ROWS, len(out) - start)
            panel_tile(sums, flat[start * channels :], channels, rows, panels[panel])
            for row in range(rows):
                results = out[start + row, first:]
                for k in range(len(biases)):
                    results[k] = sums[row, k] + biases[k]


@numba.njit(**INNER | _ONLY_FUSED, forceinline=True)
def _first_sample(tile: int, dilation: int) -> int:
    return tile // dilation * _TILE * dilation + tile % dilation


@numba.njit(**INNER | _ONLY_FUSED)
def _transform_inputs(transformed: Array, x: Array, first: int, dilation: int) -> None:
    """Samples past the end count as zeros. They reach only outputs that are past the end too."""
    samples = np.zeros(transformed.shape, np.float32)
    for index in range(min(_POINTS, (len(x) - first + dilation - 1) // dilation)):
        source = x[first + index * dilation]
        for k in range(len(source)):
            samples[index, k] = source[k]
    for point in range(_POINTS):
        for k in range(x.shape[1]):
            total = np.float32(0)
            for index in range(_POINTS):
                total += _INPUTS[point, index] * samples[index, k]
            transformed[point, k] = total


@numba.njit(**INNER | _ONLY_FUSED)
def _multiply_tiles(
    out: Array, transformed: Array, first_tile: int, panels: Array, bias: Array, first: int, dilation: int
) -> None:
    """One panel's outputs, which start at channel `first`, for a few tiles."""
    tiles, _, channels = transformed.shape
    sums, flat = np.empty((_POINTS, _ROWS_IN_A_TASK, PANEL), np.float32), transformed.ravel()
    for point in range(_POINTS):
        for tile in range(0, tiles, PANEL_ROWS):
            inputs = flat[(tile * _POINTS + point) * channels :]
            panel_tile(sums[point, tile:], inputs, _POINTS * channels, tiles - tile, panels[point])
    biases = bias[first : first + PANEL]
    for tile in range(tiles):
        for index in range(_TILE):
            sample = _first_sample(first_tile + tile, dilation) + index * dilation
            if sample < len(out):
                results = out[sample, first:]
                for k in range(len(biases)):
                    total = biases[k]
                    for point in range(_POINTS):
                        total += _OUTPUTS[index, point] * sums[point, tile, k]
                    results[k] = total


@kernel(**OPTIONS | _ONLY_FUSED, parallel=True)
def convolve_seven_taps(
    out: Array, x: Array, panels: Array, bias: Array, dilation: int, transformed: Array
) -> None:
    groups = (len(out) + _TILE * dilation - 1) // (_TILE * dilation)
    for first_tile in range(0, groups * dilation, _TILES_AT_ONCE):
        tiles = min(_TILES_AT_ONCE, groups * dilation - first_tile)
        for tile in numba.prange(tiles):
            _transform_inputs(
                transformed[tile], x, _first_sample(first_tile + np.int64(tile), dilation), dilation
            )
        blocks = (tiles + _ROWS_IN_A_TASK - 1) // _ROWS_IN_A_TASK
        for task in numba.prange(blocks * len(panels)):
            panel, block = np.int64(task) // blocks, np.int64(task) % blocks
            start = block * _ROWS_IN_A_TASK
            some = transformed[start : min(start + _ROWS_IN_A_TASK, tiles)]
            _multiply_tiles(out, some, first_tile + start, panels[panel], bias, panel * PANEL, dilation)
