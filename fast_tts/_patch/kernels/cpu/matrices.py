"""A weight as the compiled matmuls read it: in place, or quantised to int8."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fast_tts._patch.kernels.cpu.matmul import Array
from fast_tts._patch.kernels.quantiser import quantise
from fast_tts._system.process import release_mapped_pages

NONE = np.zeros(0, np.float32)
_NO_WORDS = np.zeros((0, 0), np.uint32)


class Matrix(NamedTuple):
    """If it is quantised, a weight is its integer, times its block's scale, times its column's scale."""

    tensor: Tensor | None  # If it is not quantised.
    packed: Array
    block_scales: Array = NONE
    column_scales: Array = NONE
    exact: Array = _NO_WORDS  # For outliers: the weight before it was quantised, as 32-bit words.


def in_place(weight: Tensor) -> Matrix:
    weight = weight.detach()
    return Matrix(weight, _words(weight) if weight.dtype == torch.bfloat16 else weight.numpy())


def int8_arrays(weights: Sequence[Tensor]) -> list[Array]:
    """Quantise the weights as one, and give back the memory of their mapped file."""
    arrays = [part.numpy() for part in quantise(weights)]
    for weight in weights:
        release_mapped_pages(weight.data_ptr(), weight.nbytes)
    return arrays


def quantised(weights: Sequence[Tensor], arrays: Sequence[Array]) -> Matrix:
    """Return the matrix of the weights' `int8_arrays`."""
    integers, block_scales, column_scales = arrays
    exact = _words(weights[0].detach()) if len(weights) == 1 else _NO_WORDS
    return Matrix(None, integers, block_scales, column_scales, exact)


def _words(weight: Tensor) -> Array:
    return weight.view(torch.int32).numpy().view(np.uint32)
