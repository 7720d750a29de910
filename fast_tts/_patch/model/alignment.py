"""Records where the talker's attention heads look. One of them looks at the word that is being spoken."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.operands import Weight
from fast_tts._patch.model.transformer import Transformer
from fast_tts.alignment.path import STRONGEST


class Head(NamedTuple):
    """Both numbers count from 0."""

    layer: int
    index: int  # type: ignore[assignment]


class HeadReader:
    """Computes the attention of one head again, or of all heads of a layer. It does not change the audio.

    Row `n` of its record is from the step that was fed frame `n`, and so chose frame `n + 1`.
    """

    def __init__(
        self, transformer: Transformer, layer: int, weights: list[Weight], head: int | None, *size: int
    ) -> None:
        """`weights` give the queries, and may give more after them. `size` is the slots and the frames."""
        self.layer, self._weights, self._eps = layer, weights, transformer.eps
        self._norm = transformer.layers[layer].attention_norm
        group, dim = transformer.heads // transformer.kv_heads, transformer.head_dim
        self._query_shape = (transformer.kv_heads, group, dim) if head is None else (1, 1, dim)
        self._keys = slice(transformer.kv_heads) if head is None else slice(head // group, head // group + 1)
        scale = transformer.layers[layer].qk_scale
        assert scale is not None
        # With the query's own scale in the table, that takes no launch.
        self._rope = transformer.rope * torch.cat([scale[0], scale[0].roll(dim // 2)])
        self._all_positions = torch.arange(len(self._rope), device=transformer.device)
        shape = (*size, transformer.heads if head is None else 1, STRONGEST)
        self.positions = self._all_positions.new_zeros(shape)
        self.weights = self._rope.new_zeros(shape)

    @classmethod
    def of_head(
        cls, module: Any, transformer: Transformer, kernels: Kernels, head: Head, *size: int
    ) -> "HeadReader":
        rows = module.layers[head.layer].self_attn.q_proj.weight.detach().split(transformer.head_dim)
        weight = kernels.pack(rows[head.index].clone(), exact=True)
        return cls(transformer, head.layer, [weight], head.index, *size)

    def queries(self, kernels: Kernels, layer_input: Tensor) -> Tensor:
        kv_heads, group, dim = self._query_shape
        projected = kernels.norm_linear(layer_input, self._norm, self._eps, self._weights)
        return projected[:, : kv_heads * group * dim].unflatten(1, self._query_shape)

    def record(self, rows: slice, frames: Tensor, position: Tensor, queries: Tensor, cache: Tensor) -> None:
        """`cache` is [rows, layers, positions, ...], and already has this step's keys."""
        cos, sin = F.embedding(position, self._rope)[:, None, None].chunk(2, -1)
        rotated = torch.addcmul(queries * cos, queries.roll(queries.shape[3] // 2, -1), sin)
        # This is both the RMS norm, and the division by the root of the head's width.
        rotated.div_(torch.linalg.vector_norm(queries, dim=-1, keepdim=True))
        scores = (rotated @ cache[:, self.layer, :, self._keys].permute(0, 2, 3, 1)).flatten(1, 2)
        scores.masked_fill_(self._all_positions[: cache.shape[2]] > position[:, None, None], -torch.inf)
        weights, positions = scores.softmax(-1)[:, None].topk(STRONGEST, sorted=False)
        index = frames[:, None, None, None].expand_as(positions)
        self.positions[rows].scatter_(1, index, positions)
        self.weights[rows].scatter_(1, index, weights)
