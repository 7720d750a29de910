"""A weight as the compiled matmuls read it: in place, or quantised to int8."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fast_tts._patch.kernels.cpu.matmul import Array
from fast_tts._patch.kernels.cpu.tiles import BLOCK
from fast_tts._system.pages import release_mapped_pages

NONE = np.zeros(0, np.float32)
_NO_WORDS = np.zeros((0, 0), np.uint32)
_TINY = 1e-30
_HUGE = 16  # A weight of more times its column's mean raises that scale, so that its block stays precise.
_ROWS_AT_ONCE = 128  # Larger temporaries would leave holes between the weights, of 0.2 GB in all.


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


def quantised(weights: Sequence[Tensor]) -> Matrix:
    """Joined into one. A column's scale is its mean size; its largest does far worse on trained weights."""
    parts = [rows for weight in weights for rows in weight.detach().split(_ROWS_AT_ONCE)]
    heights, width = [len(rows) for rows in parts], weights[0].shape[1]
    sums, peaks = weights[0].new_zeros(2, width).float()
    for rows in parts:
        sizes = rows.float().abs()
        sums += sizes.div_(sizes.mean(1, keepdim=True).clamp_(min=_TINY)).sum(0)
        torch.maximum(peaks, sizes.amax(0), out=peaks)
    column_scales = torch.maximum(sums / sum(heights), peaks / _HUGE).clamp_(min=_TINY)
    block_scales = column_scales.new_empty(sum(heights), -(-width // BLOCK), 1)
    packed = block_scales.new_empty((*block_scales.shape[:2], BLOCK), dtype=torch.int8)
    for rows, integers, scales in zip(parts, packed.split(heights), block_scales.split(heights), strict=True):
        blocks = F.pad(rows / column_scales, (0, -width % BLOCK)).unflatten(1, (-1, BLOCK))
        scales.copy_(blocks.abs().amax(2, keepdim=True).clamp_(min=_TINY).div_(127))
        integers.copy_(blocks.div_(scales).round_())
    for weight in weights:
        release_mapped_pages(weight.data_ptr(), weight.nbytes)
    exact = _words(weights[0].detach()) if len(weights) == 1 else _NO_WORDS
    return Matrix(
        None, packed.flatten(1).numpy(), block_scales.flatten(1).numpy(), column_scales.numpy(), exact
    )


def _words(weight: Tensor) -> Array:
    return weight.view(torch.int32).numpy().view(np.uint32)
