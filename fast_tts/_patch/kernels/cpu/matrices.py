"""A weight as the compiled products read it: in place, or quantised to int8."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fast_tts._patch.kernels.cpu.products import Array

NONE = np.zeros(0, np.float32)
_TINY = 1e-30
_LARGE_ROW = 16  # times the median. Such rows make the huge activations, which would magnify their rounding.


class Matrix(NamedTuple):
    """The weight is `scales[:, None] * words * column_scales`."""

    tensor: Tensor  # Unquantised.
    exact_words: Array  # A view of that.
    words: Array
    scales: Array
    column_scales: Array = NONE
    large_rows: "tuple[Array, Matrix] | None" = None  # Which they are, and they themselves, unquantised.


def in_place(weight: Tensor) -> Matrix:
    weight = weight.detach()
    words = (
        weight.view(torch.int32).numpy().view(np.uint32) if weight.dtype == torch.bfloat16 else weight.numpy()
    )
    return Matrix(weight, words, words, np.ones(len(weight), np.float32))


def quantised(weight: Tensor) -> Matrix:
    """With a scale for each row and each column, so that a few huge weights do not coarsen the others."""
    wide = weight.to(torch.float32, copy=True)
    sizes = wide.abs()
    row_sizes = sizes.mean(1, keepdim=True).clamp_(min=_TINY)
    column_scales = sizes.div_(row_sizes).amax(0).clamp_(min=_TINY)
    scales = torch.abs(wide.div_(column_scales), out=sizes).amax(1).clamp_(min=_TINY).div_(127)
    words = wide.div_(scales[:, None]).round_().to(torch.int8)
    (large,) = torch.nonzero(row_sizes[:, 0] > _LARGE_ROW * row_sizes.median(), as_tuple=True)
    return in_place(weight)._replace(
        words=words.numpy(),
        scales=scales.index_fill_(0, large, 0).numpy(),
        column_scales=column_scales.numpy(),
        large_rows=(large.numpy(), in_place(weight[large])) if len(large) else None,
    )
