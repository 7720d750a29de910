"""torch's process-wide settings, changed only while our own steps run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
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


@contextmanager
def tf32_matmuls() -> Iterator[None]:
    """Let cuBLAS round to TF32. A graph keeps this choice, so it is only needed for warm-up and capture."""
    matmul = torch.backends.cuda.matmul
    # torch 2.9 has a new setting, and refuses to read the old one once a program has set the new one.
    name, value = ("fp32_precision", "tf32") if torch.__version__ >= "2.9" else ("allow_tf32", True)
    with _process_lock:
        before = getattr(matmul, name)
        setattr(matmul, name, value)
        try:
            yield
        finally:
            setattr(matmul, name, before)
