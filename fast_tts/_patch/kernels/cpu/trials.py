"""Tries the compiled kernels on this processor: whether they match, and whether bfloat16 is faster."""

from collections.abc import Sequence
from time import perf_counter

import torch
from torch import Tensor

from fast_tts._patch.kernels.cpu.compiled import CompiledKernels
from fast_tts._patch.kernels.noise import Noise
from fast_tts._patch.kernels.operands import (
    AttentionMetadata,
    Convolution,
    ConvState,
    Layer,
    SamplingRule,
    Signal,
    Snake,
    Weight,
)
from fast_tts._patch.kernels.plain import Kernels

_TIMED_WEIGHTS, _TIMED_RUNS = 40_000_000, 12
# float32 doubles the memory, and a short trial is noisy, so it has to win clearly, and every time.
_CLEARLY_FASTER = 1.2


@torch.no_grad()
def check(dtype: torch.dtype, quantize: bool) -> None:
    """Compile each kernel, or load it from Numba's cache, and raise if it differs from the plain one."""
    results = []
    for kernels, stored in ((CompiledKernels(quantize), dtype), (Kernels(), torch.float32)):
        generator = torch.Generator().manual_seed(0)

        def normal(*shape: int, generator: torch.Generator = generator) -> Tensor:
            return (
                torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").bfloat16().float()
            )

        def weight(*shape: int, kernels: Kernels = kernels, stored: torch.dtype = stored) -> Weight:
            return kernels.pack((normal(*shape).sign() / 8).to(stored))  # int8 holds these exactly.

        attention = normal(50), [weight(128, 50)], normal(6, 16), weight(50, 64)
        layer = Layer(*attention, normal(50), [weight(160, 50), weight(160, 50)], weight(50, 160))
        rope = normal(9, 8).repeat(1, 4) * torch.tensor([1.0, 1, -1, 1]).repeat_interleave(8)
        metadata = AttentionMetadata(rope / 2, 4, 2, torch.tensor([0, 3, 8, 1, 2, 4, 5]), 1, 9)
        stream, cache = normal(7, 50), normal(7, 1, 9, 4, 16)
        kernels.run_layers_(stream, kernels.pack_layers([layer]), 1e-6, cache, metadata)
        heads = [kernels.linear(stream, (normal(9, 50) / 8).to(kind)) for kind in (stored, torch.float32)]
        signal = Signal(*[normal(1, 9, 24)] * 2)
        for taps, dilation in ((7, 3), (2, 1)):
            conv = Convolution(
                normal(24, taps, 24) / 16, normal(24), dilation, 0, Snake(normal(24), normal(24))
            )
            conv_state = ConvState(normal(1, 24 * conv.reach), torch.tensor([[1]]), 1)
            signal = kernels.convolve(
                signal.activated, kernels.pack_convolution(conv, 99), conv_state, signal.raw
            )
        rule = SamplingRule(*(torch.tensor([[value]] * 3) for value in (0.9, 20, 0.9)))
        noise = Noise(torch.arange(3), -torch.ones(3), torch.arange(3), 1, 99)
        results.append((*heads, stream, cache, *signal, kernels.sample(normal(3, 99), rule, noise, 0).code))
    torch.testing.assert_close(*results, atol=1e-2, rtol=1e-3, msg="they differ from the plain ones")


@torch.no_grad()
def float32_is_faster(weights: Sequence[Tensor]) -> bool:
    """Times matmuls with some of a model's bfloat16 weights, and with float32 copies of them."""
    if sum(weight.numel() for weight in weights) < _TIMED_WEIGHTS:
        return False  # Such a small model fits in the CPU's cache.
    kernels, narrow = CompiledKernels(), list[Tensor]()
    while sum(weight.numel() for weight in narrow) < _TIMED_WEIGHTS:
        narrow.append(weights[len(narrow)])
    wide = [weight.float() for weight in narrow]

    def seconds(candidate: Sequence[Tensor]) -> float:
        started = perf_counter()
        for weight in candidate:
            kernels.linear(weight[:1], weight)
        return perf_counter() - started

    return all(seconds(narrow) > _CLEARLY_FASTER * seconds(wide) for _ in range(_TIMED_RUNS))
