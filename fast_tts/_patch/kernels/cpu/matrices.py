"""A weight as the compiled matmuls read it: in place, or quantised to int8."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fast_tts._patch.kernels.cpu.matmul import Array
from fast_tts._patch.kernels.cpu.tiles import BLOCK
from fast_tts._system.pages import release_mapped_pages

NONE = np.zeros(0, np.float32)
_NO_WORDS = np.zeros((0, 0), np.uint32)
_TINY = 1e-30
_ROWS_AT_ONCE = 128  # Larger temporaries would leave holes between the weights, of 0.2 GB in all.


class Matrix(NamedTuple):
    """The weight is `scales[:, None] * packed * column_scales`."""

    tensor: Tensor | None  # If it is not quantised.
    packed: Array
    scales: Array
    column_scales: Array = NONE
    exact: Array = _NO_WORDS  # For outliers: the weight before it was quantised, as 32-bit words.


def in_place(weight: Tensor) -> Matrix:
    weight = weight.detach()
    packed = _words(weight) if weight.dtype == torch.bfloat16 else weight.numpy()
    return Matrix(weight, packed, np.ones(len(weight), np.float32))


def quantised(weights: Sequence[Tensor]) -> Matrix:
    """Joined into one. Each row and each column has a scale, so that a few huge weights harm no others."""
    blocks = [rows for weight in weights for rows in weight.detach().split(_ROWS_AT_ONCE)]
    heights, width = [len(rows) for rows in blocks], weights[0].shape[1]
    column_scales = weights[0].new_full([width], _TINY).float()
    for rows in blocks:
        sizes = rows.float().abs()
        torch.maximum(
            column_scales,
            sizes.div_(sizes.mean(1, keepdim=True).clamp_(min=_TINY)).amax(0),
            out=column_scales,
        )
    scales = column_scales.new_empty(sum(heights))
    packed = scales.new_zeros((len(scales), -(-width // BLOCK) * BLOCK), dtype=torch.int8)
    for rows, packed_rows, row_scales in zip(
        blocks, packed.split(heights), scales.split(heights), strict=True
    ):
        levelled = rows / column_scales
        row_scales.copy_(levelled.abs().amax(1).clamp_(min=_TINY).div_(127))
        packed_rows[:, :width] = levelled.div_(row_scales[:, None]).round_()
    for weight in weights:
        release_mapped_pages(weight.data_ptr(), weight.nbytes)
    exact = _words(weights[0].detach()) if len(weights) == 1 else _NO_WORDS
    return Matrix(None, packed.numpy(), scales.numpy(), column_scales.numpy(), exact)


def _words(weight: Tensor) -> Array:
    return weight.view(torch.int32).numpy().view(np.uint32)
