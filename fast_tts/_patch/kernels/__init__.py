"""The operations that a frame is made of, behind one interface."""

import torch

from fast_tts._patch.kernels.cpu import CpuKernels
from fast_tts._patch.kernels.plain import Kernels

__all__ = ["Kernels", "kernels_for"]


def kernels_for(device: torch.device) -> Kernels:
    """The kernels that need no check at warm-up."""
    return CpuKernels() if device.type == "cpu" else Kernels()
