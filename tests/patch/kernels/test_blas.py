"""torch's CPU kernels against the plain ones, at sizes that the tiny checkpoints do not reach."""

import pytest
import torch

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.cpu.blas import BlasKernels
from fast_tts._patch.kernels.operands import Convolution


@pytest.mark.parametrize("threads", [1, 2, 6, 64])
@pytest.mark.parametrize("leading", [(1,), (2,), (3, 5), (40,)])
@pytest.mark.parametrize("outputs", [1024, 1030, 1025])
def test_linear(monkeypatch, threads, leading, outputs):
    torch.manual_seed(0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    inputs = torch.randn(*leading, 300), torch.randn(outputs, 300), torch.randn(outputs)
    torch.testing.assert_close(BlasKernels().linear(*inputs), Kernels().linear(*inputs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kernels", [Kernels(), BlasKernels()])
@pytest.mark.parametrize(("time", "dilation"), [(8, 1), (21, 3), (200, 9)])
def test_convolve(kernels, time, dilation):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, 5, time), torch.randn(96, 5, 7), torch.randn(96)
    expected = torch.nn.functional.conv1d(x, weight, bias, dilation=dilation).mT
    torch.testing.assert_close(
        kernels.unpadded_convolve(x.mT.contiguous(), Convolution(weight.mT.contiguous(), bias, dilation, 0)),
        expected,
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_norm_squares_in_float32(dtype):
    x = 300 * torch.randn(4, 64, generator=torch.Generator().manual_seed(0)).to(dtype)
    assert Kernels().norm(x, None, 1e-6).equal(Kernels().norm(x.float(), None, 1e-6).to(dtype))
