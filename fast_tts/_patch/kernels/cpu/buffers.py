"""Reuses the memory of the codec's signals. New pages would cost a third of the codec's time."""

import math
import weakref

import numpy as np
import torch
from torch import Tensor

from fast_tts._patch.kernels.cpu.matmul import Array

_ALIGNMENT = 16  # Floats in a cache line.


class Buffers:
    """A buffer is free again when the last tensor that uses it is gone."""

    def __init__(self) -> None:
        self._free: list[Array] = []

    def empty(self, *shape: int) -> Tensor:
        size, buffer = math.prod(shape), self._free.pop() if self._free else None
        if buffer is None or len(buffer) < size + _ALIGNMENT:
            buffer = np.empty(size + _ALIGNMENT, np.float32)
        start = -(buffer.ctypes.data // buffer.itemsize) % _ALIGNMENT
        part = buffer[start : start + size]
        weakref.finalize(part, self._free.append, buffer)
        return torch.from_numpy(part).view(shape)
