"""What the kernels are given, and what they return."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

# An [outputs, inputs] tensor, or what `Kernels.pack` made of one.
Weight = Any
ALL = slice(None)


class Layer(NamedTuple):
    """One layer's weights, packed for the kernels."""

    attention_norm: Tensor
    qkv: list[Weight]
    qk_scale: Tensor | None  # [heads + kv_heads, head_dim]
    output: Weight
    mlp_norm: Tensor
    gate_up: list[Weight]
    down: Weight


@dataclass
class AttentionMetadata:
    """Where the new tokens of one pass are. Only the plain kernels need the tensors derived from that."""

    rope: Tensor  # [positions, 2 * head_dim]: cos, then sin with its first half negated
    heads: int
    kv_heads: int
    starts: Tensor  # [rows] or [1], the position of each row's first new token
    steps: int
    length: int  # Enough of the cache to cover every running row.
    window: int | None = None  # With one, the cache is a ring of `length` positions.
    sees_all: bool = False  # Every row's one token is at `length - 1`, so no mask is needed.

    @cached_property
    def positions(self) -> Tensor:
        starts = self.starts[:, None]
        return starts if self.steps == 1 else starts + torch.arange(self.steps, device=starts.device)

    @cached_property
    def cos_and_sin(self) -> tuple[Tensor, ...]:
        """Each is [rows, steps, 1, head_dim]."""
        return F.embedding(self.positions, self.rope)[:, :, None].chunk(2, dim=-1)

    @cached_property
    def cache_positions(self) -> Tensor:
        """[rows, steps, 1, 1], where in the cache each token goes."""
        return (self.positions % self.length if self.window else self.positions)[:, :, None, None]

    @cached_property
    def mask(self) -> Tensor | None:
        """[rows, 1, steps * queries for each KV head, length], to add to the scores."""
        if self.sees_all:
            return None
        positions = self.positions[:, :, None]
        cache_positions = torch.arange(self.length, device=self.rope.device)
        if self.window:
            hidden = (positions - cache_positions) % self.length > positions.clamp(max=self.window - 1)
        else:
            hidden = cache_positions > positions
        hidden = hidden[:, None, :, None].expand(-1, -1, -1, self.heads // self.kv_heads, -1)
        return self.rope.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf).flatten(2, 3)


class SamplingRule(NamedTuple):
    """Each is [rows, 1]."""

    temperature: Tensor
    last_rank: Tensor  # top_k - 1
    top_p: Tensor


class LogitsConstraints(NamedTuple):
    """The repetition penalty, and the codes that the talker may not sample."""

    sampled: Tensor  # [rows, vocabulary], bool
    penalty: Tensor  # [rows, 1], for those
    suppressed: Tensor  # [vocabulary], bool
    min_frames: Tensor  # [rows], before the stop token may come
    stop_token: int


class Sampled(NamedTuple):
    """The result of sampling one code in each row."""

    code: Tensor  # [rows, 1]
    best: Tensor  # [rows, 1], the best score. It is not finite if the logits hold a NaN.
    embedding: Tensor  # [rows, 1, width], with no width if there is no table


class Snake(NamedTuple):
    """The codec's activation: x + gain * sin(frequency * x) ** 2."""

    frequency: Tensor
    gain: Tensor


class Convolution(NamedTuple):
    """A causal convolution of [rows, time, channels], and the activation that follows it."""

    weight: Tensor  # [outputs, taps, channels]
    bias: Tensor
    dilation: int
    state_offset: int
    snake: Snake | None = None
    packed: Tensor | None = None  # The weight in the kernels' own layout. Then `weight` is only a shape.

    @property
    def reach(self) -> int:
        """How many earlier samples it needs."""
        return (self.weight.shape[1] - 1) * self.dilation


class ConvState(NamedTuple):
    """Every convolution's tail (its last inputs, which the next chunk needs), and this chunk's length."""

    memory: Tensor  # [rows, all the tails]
    counts: Tensor  # [rows, 1], how many of the frames are real; the rest is padding
    frames: int

    def of(self, conv: Convolution) -> Tensor:
        """[rows, reach, channels]"""
        size = conv.reach * conv.weight.shape[2]
        return self.memory[:, conv.state_offset : conv.state_offset + size].unflatten(1, (conv.reach, -1))


class Signal(NamedTuple):
    """A convolution's output."""

    raw: Tensor
    activated: Tensor  # After the convolution's Snake, if it has one.
