"""Gumbel noise as a hash of a counter, so that there is no generator to capture or rewind."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

# SplitMix64's constants, as signed integers.
INCREMENT = 0x9E3779B97F4A7C15 - 2**64
MIXERS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))
UNIFORM_BITS = 23  # With half a step added, float32 holds these exactly, and never 0 or 1.


@dataclass
class Noise:
    """The noise for sampling one frame's codes. The tensors are [rows]."""

    keys: Tensor
    gains: Tensor  # -1, or 0 to take the likeliest code
    frames: Tensor
    codes_per_step: int
    vocabulary: int

    @cached_property
    def values(self) -> tuple[Tensor, ...]:
        """[rows, vocabulary] for each code. A fused kernel hashes its own instead."""
        count = self.codes_per_step * self.vocabulary
        counters = torch.arange(count, device=self.keys.device).add(self.frames[:, None], alpha=count)
        bits = counters.mul_(INCREMENT).add_(self.keys[:, None])
        for shift, multiplier in MIXERS:
            bits.bitwise_xor_(_top_bits(bits, 64 - shift)).mul_(multiplier)
        uniform = _top_bits(bits, UNIFORM_BITS).float().add_(0.5).div_(2**UNIFORM_BITS)
        return uniform.log_().neg_().log_().mul_(self.gains[:, None]).chunk(self.codes_per_step, 1)


def _top_bits(bits: Tensor, count: int) -> Tensor:
    return (bits >> (64 - count)).bitwise_and_(2**count - 1)
