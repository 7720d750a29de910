"""torch's process-wide settings, changed only while our own steps run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch.nn.attention import SDPBackend, sdpa_kernel

# Also held during a capture, since CUDA allows a process only one at a time.
_process_lock = threading.RLock()


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """cuDNN builds a plan for each new length, which takes longer than a whole prefill."""
    with (
        _process_lock,
        sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]),
    ):
        yield
