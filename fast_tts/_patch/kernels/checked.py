"""Kernels that run each operation twice, on the same inputs, to compare new kernels with trusted ones.

Whole steps cannot be compared in bfloat16: two correct ones differ after the first near tie.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fast_tts._patch.kernels.operands import AttentionMetadata, Convolution, ConvState, Sampled, Signal
from fast_tts._patch.kernels.plain import Kernels

# Relative to a row's norm. They leave room for bfloat16's rounding, and for a user's TF32.
_TOLERANCES = {torch.bfloat16: 0.1, torch.float32: 0.005, torch.long: 0.0}
_TF32_TOLERANCE = 0.02
# On a trained model, int8 changed the worst row of a matmul by 1.2%, and by 4.9% after the gate.
_INT8_TOLERANCE, _GATED_INT8_TOLERANCE = 0.05, 0.15
_CACHE_TOLERANCES = {torch.bfloat16: 0.03, torch.float32: 0.001}  # No sums, and so no cancellation.
_ATTENTION_MARGIN = 2  # Times the trusted attention's own error.
_PLANTED_OUTLIER = 1000  # Times a row's largest input.


class CheckedKernels(Kernels):
    """Returns the results of the `tried` kernels, and records where the `trusted` ones differ."""

    def __init__(self, tried: Kernels, trusted: Kernels) -> None:
        self._tried, self._trusted = tried, trusted
        self._errors: dict[tuple[str, float], list[Tensor]] = {}  # By the operation and its tolerance.
        self._trusted_errors: dict[tuple[str, float], list[Tensor]] = {}

    def mismatches(self) -> list[str]:
        """Return the operations that have differed so far."""
        names = []
        for (name, tolerance), errors in self._errors.items():
            if trusted := self._trusted_errors.get((name, tolerance)):
                tolerance = max(tolerance, _ATTENTION_MARGIN * float(torch.stack(trusted).max()))
            if not torch.stack(errors).max() <= tolerance:  # A NaN is a mismatch too.
                names.append(name)
        return list(dict.fromkeys(names))

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return self._both("linear", weight, x, weight, bias)

    def norm_linear(self, x: Tensor, scale: Tensor, eps: float, weights: Sequence[Tensor]) -> Tensor:
        return self._both("norm_linear", weights[0], x, scale, eps, weights)

    def norm_gated(self, x: Tensor, scale: Tensor, eps: float, gate_up: Sequence[Tensor]) -> Tensor:
        return self._both("norm_gated", gate_up[0], x, scale, eps, gate_up)

    def add_linear_(self, residual: Tensor, x: Tensor, weight: Tensor) -> None:
        cases = [
            (torch.zeros_like(residual), x),
            (residual, x),
        ]  # A large residual would hide a wrong matmul.
        if self._tried.reads_as_int8(weight):  # Random weights give no outliers.
            cases.append((torch.zeros_like(residual), _with_outliers(x)))
        for got, inputs in cases:
            expected = got.clone()
            self._trusted.add_linear_(expected, inputs, weight)
            self._tried.add_linear_(got, inputs, weight)
            self._note("add_linear_", got, expected, self._int8_tolerance("add_linear_", weight))

    def attend(
        self, qkv: Tensor, qk_scale: Tensor | None, eps: float, cache: Tensor, metadata: AttentionMetadata
    ) -> Tensor:
        """Compare both attentions with one in float32.

        At high scores, rounding q and k to bfloat16 changes a correct result by more than a fixed tolerance.
        So each is compared on the keys that it has stored, which are checked by themselves. The tried one
        may have twice the error of the trusted one. In one row that is a matter of chance, so the worst rows
        of the whole run count.
        """
        trusted, live = self._trusted, cache[:, : metadata.length]
        wide_qkv, exact_cache = (each.to(torch.float32, copy=True) for each in (qkv, live))
        wide_scale = None if qk_scale is None else qk_scale.float()
        wide_metadata = replace(metadata, rope=metadata.rope.float())
        queries = trusted.rotate_and_store_(wide_qkv, wide_scale, eps, exact_cache, wide_metadata)
        if qkv.dtype != torch.float32:
            its_cache = live.clone()
            mixed = trusted.attend(qkv.clone(), qk_scale, eps, its_cache, metadata)
            error = _worst_error(mixed, trusted.mix(queries, its_cache.float(), wide_metadata))
            self._trusted_errors.setdefault(("attend", _TOLERANCES[qkv.dtype]), []).append(error)
        got = self._tried.attend(qkv, qk_scale, eps, cache, metadata)
        self._note("attend", got, trusted.mix(queries, live.float(), wide_metadata))
        self._note("attend", live, exact_cache, _CACHE_TOLERANCES[qkv.dtype])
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
            tolerance = _TF32_TOLERANCE if self._tried.uses_tf32 else None
            self._note("convolve", mine.flatten(1), theirs.flatten(1), tolerance)
        return got

    def _both(self, name: str, weight: Tensor, *arguments: Any) -> Tensor:
        got = getattr(self._tried, name)(*arguments)
        self._note(name, got, getattr(self._trusted, name)(*arguments), self._int8_tolerance(name, weight))
        return got

    def _int8_tolerance(self, name: str, weight: Tensor) -> float | None:
        """The trusted kernels read the unquantised weight, so this also checks what quantising has lost."""
        if not self._tried.reads_as_int8(weight):
            return None
        return _GATED_INT8_TOLERANCE if name == "norm_gated" else _INT8_TOLERANCE

    def _note(self, name: str, got: Tensor, expected: Tensor, tolerance: float | None = None) -> None:
        key = name, tolerance or _TOLERANCES[got.dtype]
        self._errors.setdefault(key, []).append(_worst_error(got, expected))


def _worst_error(got: Tensor, expected: Tensor) -> Tensor:
    """Return the largest error of a row, relative to its norm."""
    wide = expected.float()
    errors = (got - wide).norm(dim=-1)
    return torch.where(errors == 0, 0, errors / wide.norm(dim=-1)).max()


def _with_outliers(x: Tensor) -> Tensor:
    planted, size = x.clone(), _PLANTED_OUTLIER * x.abs().amax(1)
    planted[:, 1], planted[:, -1] = size, -size / 2
    return planted
