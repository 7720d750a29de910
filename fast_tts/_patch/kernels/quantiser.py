"""The int8 format of a weight, which the CPU's and the GPU's kernels both read."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

BLOCK = 128  # So many weights of a row share a scale.
# An input is an outlier while its square is more than this share of the sum of all that are left.
MOST_OUTLIERS, OUTLIER_SHARE = 8, 1 / 8
_TINY = 1e-30
_HUGE = 16  # A weight of more times its column's mean raises that scale, so that its block stays precise.
_ROWS_AT_ONCE = 128  # Larger temporaries would leave holes between the weights, of 0.2 GB in all.


class Int8Weight(NamedTuple):
    """A weight is its integer, times its block's scale, times its column's scale."""

    integers: Tensor  # [outputs, inputs], padded with zeros to whole blocks
    block_scales: Tensor  # [outputs, blocks], float32
    column_scales: Tensor  # [inputs], float32


def quantise(weights: Sequence[Tensor]) -> Int8Weight:
    """Join the weights into one int8 weight, on their own device.

    A column's scale is its mean size, because its largest does far worse on trained weights.
    """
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
    return Int8Weight(packed.flatten(1), block_scales.flatten(1), column_scales)
