"""Copies between the host and the device that do not make the host wait for a GPU."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_ALIGNMENT = 16  # Triton compiles another variant of a kernel for a pointer that is less aligned.


def upload(target: Tensor, values: NDArray[Any]) -> None:
    """Queue a copy to the device. `values` may be changed as soon as this returns."""
    source = torch.from_numpy(values)
    if target.is_cuda:
        # torch does not reuse this pinned memory until the copy has run.
        target.copy_(source.pin_memory(), non_blocking=True)
    else:
        target.copy_(source)


class Download:
    """A copy to the host, queued behind the current stream's work."""

    def __init__(self, tensor: Tensor) -> None:
        self._copy = tensor.to("cpu", non_blocking=tensor.is_cuda, copy=True)
        self._done = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None

    def is_ready(self) -> bool:
        return self._done is None or self._done.query()

    def wait(self) -> NDArray[Any]:
        if self._done is not None:
            self._done.synchronize()
        return self._copy.numpy()


def as_array(tensor: Tensor) -> NDArray[Any]:
    """A view of a CPU tensor. NumPy has no bfloat16, so that is shown as int16."""
    return tensor.detach().view(_numpy_compatible(tensor.dtype)).numpy()


class Input(NamedTuple):
    """The host writes `host`. After an upload, the steps read the same values from `device`."""

    host: NDArray[Any]
    device: Tensor
    offset: int  # In bytes.


class InputBuffer:
    """The steps' inputs side by side in one block of memory, so that one copy uploads them all."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self._host = np.zeros(capacity, np.uint8)
        self._device = torch.zeros(capacity, dtype=torch.uint8, device=device)
        self._used = 0

    def add(self, dtype: torch.dtype, *shape: int, fill: float = 0) -> Input:
        start = self._used + -self._used % _ALIGNMENT
        self._used = start + math.prod(shape) * dtype.itemsize
        numpy_dtype = str(_numpy_compatible(dtype)).removeprefix("torch.")
        host = self._host[start : self._used].view(numpy_dtype).reshape(shape)
        device = self._device[start : self._used].view(dtype).view(shape)
        if fill:
            host.fill(fill)
            device.fill_(fill)
        return Input(host, device, start)

    def upload(self, last: Input, rows: int | None = None) -> None:
        """Upload every input that was added before `last`, and the first `rows` of `last` itself."""
        end = last.offset + last.host[:rows].nbytes
        upload(self._device[:end], self._host[:end])


def _numpy_compatible(dtype: torch.dtype) -> torch.dtype:
    return torch.int16 if dtype == torch.bfloat16 else dtype
