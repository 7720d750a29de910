"""The compiled passes and convolutions, at the published widths, against the plain ones."""

import numpy as np
import pytest
import torch

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.cpu import activations, attention
from fast_tts._patch.kernels.cpu.buffers import Buffers
from fast_tts._patch.kernels.cpu.compiled import CompiledKernels
from fast_tts._patch.kernels.operands import AttentionMetadata, Convolution, Layer
from tests.support.speech import snr_db


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("rows", "steps", "window"), [(1, 1, None), (3, 2, None), (1, 40, None), (2, 8, 20)])
@pytest.mark.parametrize(
    ("dtype", "quantize"), [(torch.float32, False), (torch.bfloat16, False), (torch.bfloat16, True)]
)
def test_a_compiled_pass_is_the_plain_loop(rows, steps, window, dtype, quantize):
    def run(kernels, dtype):
        def weights(width, *heights):
            return kernels.pack_together([(torch.randn(h, width).sign() / 16).to(dtype) for h in heights])

        torch.manual_seed(0)
        layers = [
            Layer(
                torch.randn(160),
                weights(160, 192, 96, 96),
                None if window else torch.randn(9, 32),
                *weights(192, 160),
                torch.randn(160),
                weights(160, 300, 300),
                *weights(300, 160),
            )
            for _ in range(2)
        ]
        angles = torch.randn(80, 16)
        rope = torch.cat([angles.cos(), angles.cos(), -angles.sin(), angles.sin()], 1)
        length, starts = 32 if window else 80, torch.tensor([30, 0, 7][:rows])
        stream, cache = torch.randn(rows * steps, 160), torch.randn(rows, 2, length, 6, 32)
        kernels.run_layers_(
            stream,
            kernels.pack_layers(layers),
            1e-6,
            cache,
            AttentionMetadata(rope, 6, 3, starts, steps, length, window),
        )
        return torch.cat([stream.flatten(), cache.flatten()]).numpy()

    assert snr_db(run(Kernels(), torch.float32), run(CompiledKernels(quantize), dtype)) > (
        70 if quantize else 100
    )


def test_attention_is_the_same_bits_on_any_number_of_threads():
    qkv, rope, cache = (torch.randn(shape).numpy() for shape in ((1, 3, 32, 16), (9, 32), (1, 1, 9, 16, 16)))
    results = set()
    for threads in (1, 2, 3, 8, 64):
        out = np.zeros((1, 3, 16, 16), np.float32)
        attention.attend(out, qkv.copy(), rope[:0], 1e-6, rope, np.array([4]), 9, cache.copy(), 0, threads)
        results.add(out.tobytes())
    assert (len(results), out.all()) == (1, True)


@pytest.mark.parametrize("dilation", [1, 3, 9])
@pytest.mark.parametrize(("channels", "samples"), [(768, 32), (96, 1920), (40, 1), (5, 1543)])
def test_toom_cook_stays_above_105_db(channels, samples, dilation):
    conv = Convolution(torch.randn(channels, 7, channels), torch.randn(channels), dilation, 0)
    kernels, x = CompiledKernels(), torch.randn(2, samples + conv.reach, channels)
    packed = kernels.pack_convolution(conv, 256)
    expected = Kernels().unpadded_convolve(
        x.double(), conv._replace(weight=conv.weight.double(), bias=conv.bias.double())
    )
    assert packed.packed.shape[1] == 10
    assert snr_db(expected.flatten().numpy(), kernels.unpadded_convolve(x, packed).flatten().numpy()) > 105


@pytest.mark.parametrize("rows", [1, 70, 131])
def test_int16_inputs_add_no_error_that_matters_and_keep_nan(rows):
    kernels, weight = CompiledKernels(quantize=True), torch.randn(64, 3072).sign()
    x = torch.randn(rows + 1, 3072) * torch.logspace(-3, 3, 3072)
    x[-1, 5] = torch.nan
    got = kernels.linear(x, kernels.pack(weight))
    assert snr_db((x @ weight.T)[:-1].flatten().numpy(), got[:-1].flatten().numpy()) > 80
    assert got[-1].isnan().all()


def test_the_gate_keeps_float32s_precision():
    x = torch.linspace(-200, 200, 100_001)
    got = activations.gate(torch.cat([x, torch.ones_like(x)])[None].numpy())[0]
    np.testing.assert_allclose(got, torch.nn.functional.silu(x.double()), rtol=4e-7, atol=1e-30)
    assert np.isnan(activations.gate(np.array([[np.nan, 1]], np.float32))).all()


def test_a_buffer_is_reused_only_when_no_view_of_it_is_left():
    buffers = Buffers()
    view = buffers.empty(4, 100)[0].numpy()
    address, other = view.ctypes.data, buffers.empty(4, 100)
    assert other.data_ptr() != address
    del view
    assert buffers.empty(300).data_ptr() == address
