"""The operations that a frame is made of, behind one interface."""

import torch

from fast_tts._patch.kernels.cpu import cpu_kernels
from fast_tts._patch.kernels.cpu.stored import StoredWeights
from fast_tts._patch.kernels.plain import Kernels

__all__ = ["Kernels", "StoredWeights", "kernels_for"]


def kernels_for(
    device: torch.device, dtype: torch.dtype, quantize: bool = False, stored: StoredWeights | None = None
) -> Kernels:
    """The kernels that a model's weights are laid out for. On a GPU, warm-up may swap in fused ones."""
    return cpu_kernels(dtype, quantize, stored) if device.type == "cpu" else Kernels()
