import math

import pytest
import torch

from fast_tts._patch.kernels.cpu import attention
from fast_tts._patch.kernels.cpu.compiled import CompiledKernels
from fast_tts._patch.kernels.tuning import Tuning
from tests.conftest import skip_outside_ci

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def padded(*shape, dtype=torch.float32, spread=1.0):
    """Random values, with NaN before and after them in memory."""
    buffer = torch.full((math.prod(shape) + 128,), torch.nan, dtype=dtype, device=DEVICE)
    return buffer[64:-64].view(shape).copy_(spread * torch.randn(shape))


@pytest.fixture
def triton_ready(monkeypatch):
    """With a GPU these tests run on it; without one, in the interpreter."""
    try:
        from tests.support.interpreter import patch_interpreter
    except ImportError:
        skip_outside_ci("needs Triton, which PyPI has for Linux only")
    if DEVICE == "cuda":
        yield
        return
    restore = patch_interpreter(monkeypatch)
    yield
    restore()


@pytest.fixture
def fused(triton_ready, monkeypatch):
    """Makes fused kernels whose every access is checked."""
    from fast_tts._patch.kernels.fused import FusedKernels
    from tests.support.interpreter import Sanitizer

    launcher = [] if DEVICE == "cuda" else [Sanitizer(monkeypatch)]
    return lambda quantised=None, **tuning: FusedKernels(Tuning(**tuning), *launcher, quantised=quantised)


class CompiledWithAttention(CompiledKernels):
    """The product calls Numba's attention only from inside a compiled pass."""

    def attend(self, qkv, qk_scale, eps, cache, metadata):
        caches, rows, dim = cache[:, None].clone(), len(cache), cache.shape[-1]
        out, qkv = torch.zeros(rows, metadata.steps, metadata.heads, dim), qkv.clone()
        attention.attend(
            out.numpy(),
            qkv.view(rows, metadata.steps, -1, dim).numpy(),
            (torch.zeros(0, 0) if qk_scale is None else qk_scale).contiguous().numpy(),
            eps,
            metadata.rope.numpy(),
            metadata.starts.numpy(),
            metadata.window or cache.shape[1],
            caches.numpy(),
            0,
            2,
        )
        cache.copy_(caches[:, 0])
        return out.view(len(qkv), -1)


@pytest.fixture(params=["triton", "numba"])
def faster(request):
    """Makes each of the faster implementations; the keywords tune Triton's."""
    if request.param == "triton":
        return request.getfixturevalue("fused")
    if DEVICE == "cuda":
        pytest.skip("these tests' tensors are on the GPU")
    return lambda **tuning: CompiledWithAttention()
