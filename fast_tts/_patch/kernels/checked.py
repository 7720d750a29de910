"""Kernels that run each operation twice, on the same inputs, to compare new kernels with trusted ones.

Whole steps cannot be compared in bfloat16: two correct ones differ after the first near tie.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fast_tts._patch.kernels.operands import AttentionMetadata, Convolution, ConvState, Sampled, Signal
from fast_tts._patch.kernels.plain import Kernels

# Relative to a row's norm. They leave room for bfloat16's rounding in attention, and for a user's TF32.
_TOLERANCES = {torch.bfloat16: 0.1, torch.float32: 0.005, torch.long: 0.0}
_TF32_TOLERANCE = 0.02


class CheckedKernels(Kernels):
    """Returns the results of the `tried` kernels, and records where the `trusted` ones differ."""

    def __init__(self, tried: Kernels, trusted: Kernels) -> None:
        self._tried, self._trusted = tried, trusted
        self._agreed: dict[str, list[Tensor]] = {}

    def mismatches(self) -> list[str]:
        """The operations that have differed so far."""
        return [name for name, agreed in self._agreed.items() if not torch.cat(agreed).all()]

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return self._both("linear", x, weight, bias)

    def norm_linear(self, x: Tensor, scale: Tensor, eps: float, weights: Sequence[Tensor]) -> Tensor:
        return self._both("norm_linear", x, scale, eps, weights)

    def norm_gated(self, x: Tensor, scale: Tensor, eps: float, gate_up: Sequence[Tensor]) -> Tensor:
        return self._both("norm_gated", x, scale, eps, gate_up)

    def add_linear_(self, residual: Tensor, x: Tensor, weight: Tensor) -> None:
        for got in (torch.zeros_like(residual), residual):  # A large residual would hide a wrong matmul.
            expected = got.clone()
            self._trusted.add_linear_(expected, x, weight)
            self._tried.add_linear_(got, x, weight)
            self._note("add_linear_", got, expected)

    def attend(
        self, qkv: Tensor, qk_scale: Tensor | None, eps: float, cache: Tensor, metadata: AttentionMetadata
    ) -> Tensor:
        expected_cache = cache[:, : metadata.length].clone()
        expected = self._trusted.attend(qkv.clone(), qk_scale, eps, expected_cache, metadata)
        got = self._tried.attend(qkv, qk_scale, eps, cache, metadata)
        self._note("attend", got, expected)
        self._note("attend", cache[:, : metadata.length], expected_cache)
        return got

    def sample(self, *arguments: Any, **options: Any) -> Sampled:
        got, expected = (kernels.sample(*arguments, **options) for kernels in (self._tried, self._trusted))
        for mine, theirs in zip(got, expected, strict=True):
            self._note("sample", mine, theirs)
        return got

    def convolve(
        self, x: Tensor, conv: Convolution, conv_state: ConvState, residual: Tensor | None = None
    ) -> Signal:
        expected_state = conv_state._replace(memory=conv_state.memory.clone())
        expected = self._trusted.convolve(x, conv, expected_state, residual)
        got = self._tried.convolve(x, conv, conv_state, residual)
        for mine, theirs in zip((*got, conv_state.memory), (*expected, expected_state.memory), strict=True):
            self._note("convolve", mine.flatten(1), theirs.flatten(1), self._tried.uses_tf32)
        return got

    def _both(self, name: str, *arguments: Any) -> Tensor:
        got = getattr(self._tried, name)(*arguments)
        self._note(name, got, getattr(self._trusted, name)(*arguments))
        return got

    def _note(self, name: str, got: Tensor, expected: Tensor, is_tf32: bool = False) -> None:
        wide, tolerance = expected.float(), _TF32_TOLERANCE if is_tf32 else _TOLERANCES[expected.dtype]
        close = (got - wide).norm(dim=-1) <= tolerance * wide.norm(dim=-1)
        self._agreed.setdefault(name, []).append(close.all()[None])
