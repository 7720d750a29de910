"""The plain matmuls, arranged so that torch's libraries use every core. They need nothing compiled."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from fast_tts._patch.kernels.operands import Convolution, Weight
from fast_tts._patch.kernels.plain import Kernels

# Up to this many rows, a matmul is limited by reading its weights.
_FEW_ROWS = 32
_SMALLEST_SPLIT_WEIGHT = 1 << 18


class BlasKernels(Kernels):
    """The fallback when the Numba kernels fail."""

    joins_weights = False  # The allocator would keep the memory of the parts: 1 GB for the 0.6B.

    def linear(self, x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
        outputs, inputs = weight.shape
        rows = x.numel() // inputs
        threads = torch.get_num_threads()
        if rows > _FEW_ROWS or weight.numel() < _SMALLEST_SPLIT_WEIGHT or weight.dtype != torch.float32:
            return F.linear(x, weight, bias)
        # BLAS may give a thin matmul one thread, but it uses all for a batch. So split the weight.
        parts = math.gcd(outputs, 1 << (threads - 1).bit_length())
        pieces = torch.bmm(
            x.reshape(1, rows, inputs).expand(parts, -1, -1), weight.view(parts, -1, inputs).mT
        )
        result = pieces.transpose(0, 1).reshape(*x.shape[:-1], outputs)
        return result if bias is None else result.add_(bias)

    def add_linear_(self, residual: Tensor, x: Tensor, weight: Weight) -> None:
        residual.add_(self.linear(x, weight))

    def unpadded_convolve(self, x: Tensor, conv: Convolution) -> Tensor:
        if not conv.reach or x.shape[1] < len(conv.weight) // 4:
            return super().unpadded_convolve(x, conv)
        # On a long signal, copying its windows costs more than oneDNN's repacking of the weights.
        image, kernel = x[:, None].permute(0, 3, 1, 2), conv.weight[:, None].permute(0, 3, 1, 2)
        return F.conv2d(image, kernel, conv.bias, dilation=(1, conv.dilation))[:, :, 0].transpose(1, 2)
