"""A weight as the compiled matmuls read it: in place, or quantised to int8."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fast_tts._patch.kernels.cpu.matmul import Array

NONE = np.zeros(0, np.float32)
_TINY = 1e-30
_ROWS_AT_ONCE = 128  # Larger temporaries would leave holes between the weights, of 0.2 GB in all.


class Matrix(NamedTuple):
    """The weight is `scales[:, None] * packed * column_scales`."""

    tensor: Tensor  # Unquantised.
    exact_packed: Array  # A view of that.
    packed: Array
    scales: Array
    column_scales: Array = NONE


def in_place(weight: Tensor) -> Matrix:
    weight = weight.detach()
    packed = (
        weight.view(torch.int32).numpy().view(np.uint32) if weight.dtype == torch.bfloat16 else weight.numpy()
    )
    return Matrix(weight, packed, packed, np.ones(len(weight), np.float32))


def quantised(weight: Tensor) -> Matrix:
    """With a scale for each row and each column, so that a few huge weights do not harm the others."""
    packed, column_scales = (
        torch.empty_like(weight, dtype=torch.int8),
        weight.new_full(weight.shape[1:], _TINY).float(),
    )
    for rows in weight.split(_ROWS_AT_ONCE):
        sizes = rows.float().abs()
        torch.maximum(
            column_scales,
            sizes.div_(sizes.mean(1, keepdim=True).clamp_(min=_TINY)).amax(0),
            out=column_scales,
        )
    scales = column_scales.new_empty(len(weight))
    for rows, packed_rows, row_scales in zip(
        *(t.split(_ROWS_AT_ONCE) for t in (weight, packed, scales)), strict=True
    ):
        levelled = rows / column_scales
        row_scales.copy_(levelled.abs().amax(1).clamp_(min=_TINY).div_(127))
        packed_rows.copy_(levelled.div_(row_scales[:, None]).round_())
    return in_place(weight)._replace(
        packed=packed.numpy(), scales=scales.numpy(), column_scales=column_scales.numpy()
    )
