"""Tries the compiled kernels on this processor: whether they match, and which weights suit them."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import torch
from llvmlite import binding
from torch import Tensor

from fast_tts._patch.kernels.cpu.compiled import CompiledKernels
from fast_tts._patch.kernels.cpu.stored import StoredWeights
from fast_tts._patch.kernels.noise import Noise
from fast_tts._patch.kernels.operands import (
    AttentionMetadata,
    Convolution,
    ConvState,
    Layer,
    Sampled,
    SamplingRule,
    Signal,
    Snake,
    Weight,
)
from fast_tts._patch.kernels.plain import Kernels

_TIMED_WEIGHTS, _TIMED_RUNS = 40_000_000, 12
# float32 doubles the memory, and a short trial is noisy, so it has to win clearly, and every time.
_CLEARLY_FASTER = 1.2


def check() -> None:
    """Compile each kernel, or load it from Numba's cache, and raise if it differs from the plain one."""
    for quantize in (False, True):
        _compare(torch.bfloat16, quantize)


@torch.no_grad()
def _compare(dtype: torch.dtype, quantize: bool) -> None:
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
        heads.append(kernels.linear(stream, weight(9, 50)))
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


def processor() -> str:
    return binding.get_host_cpu_name()


def is_worth_timing(weights: Sequence[Tensor]) -> bool:
    """A small model fits in the processor's cache, so the size of its weights does not matter."""
    return sum(weight.numel() for weight in weights) >= _TIMED_WEIGHTS


@torch.no_grad()
def float32_is_faster(weights: Sequence[Tensor]) -> bool:
    """Times matmuls with some of a model's bfloat16 weights, and with float32 copies of them."""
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


class Recorder(CompiledKernels):
    """Notes each prediction. Given the unquantised run, it is int8, and takes the codes of that run."""

    def __init__(self, exact: "Recorder | None" = None, stored: StoredWeights | None = None) -> None:
        super().__init__(exact is not None, stored)
        self.scores: list[Tensor] = []
        self._logits: list[Tensor] = []
        self._sampled_from = exact._logits if exact else self._logits

    def sample(self, logits: Tensor, *arguments: Any, **options: Any) -> Sampled:
        self._logits.append(logits.clone())
        self.scores.append(logits.double().log_softmax(-1))
        return super().sample(self._sampled_from[len(self.scores) - 1].clone(), *arguments, **options)

    def read_convolution(self, weight: Tensor) -> Tensor:
        return weight.to("meta")  # No audio is made, so the codec needs no time and no memory.

    def pack_convolution(self, conv: Convolution, most: int) -> Convolution:
        return conv
