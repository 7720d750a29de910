"""The kernel interface, in plain torch. Faster implementations override parts of it.

On a GPU they get captured, so none may read a tensor's value on the host, or make a shape depend on one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fast_tts._patch.kernels.noise import Noise
from fast_tts._patch.kernels.operands import (
    ALL,
    AttentionMetadata,
    Convolution,
    ConvState,
    Layer,
    LogitsConstraints,
    Sampled,
    SamplingRule,
    Signal,
    Weight,
)

# Before this, `rms_norm` squares in the input's own dtype, where qwen-tts squares in float32.
_NORM_WIDENS = torch.__version__ >= "2.8"


class Kernels:
    """Every operation of a frame. These plain versions are the reference for the faster ones."""

    # Whether matmuls that share their input should share one weight, and so one launch.
    joins_weights = True
    quantizes = False
    uses_tf32 = False  # In the codec's convolutions. Their weights are then rounded to it once, when packed.

    def activation_dtype(self, weights: torch.dtype) -> torch.dtype:
        return weights

    def reads_as_int8(self, weight: Weight) -> bool:
        """Whether these kernels read an int8 copy in place of an unquantised weight."""
        return False

    def pack(self, weight: Tensor, exact: bool = False) -> Weight:
        """A weight in the form that these kernels read best. With `exact`, it is never quantised."""
        return weight

    def pack_together(self, weights: Sequence[Tensor], exact: bool = False) -> list[Weight]:
        """The same for weights that share their input. The result may have fewer parts."""
        return [self.pack(weight, exact) for weight in weights]

    def pack_layers(self, layers: list[Layer]) -> list[Layer]:
        """A stack's layers, with anything that `run_layers_` wants to know in advance."""
        return layers

    def read_convolution(self, weight: Tensor) -> Tensor:
        """Return what to arrange for the next `pack_convolution`. It may have only the weight's shape."""
        return weight

    def pack_convolution(self, conv: Convolution, most: int) -> Convolution:
        """As `pack`, for a convolution which will be given up to `most` samples at a time."""
        return conv._replace(weight=_rounded_to_tf32(conv.weight)) if self.uses_tf32 else conv

    def run_layers_(
        self,
        stream: Tensor,
        layers: list[Layer],
        eps: float,
        cache: Tensor,
        metadata: AttentionMetadata,
        part: slice = ALL,
    ) -> None:
        """Run a stack, or a `part` of it, on [tokens, width] in place. `cache` is [rows, layers, ...]."""
        for layer, layer_cache in zip(layers[part], cache.unbind(1)[part], strict=True):
            qkv = self.norm_linear(stream, layer.attention_norm, eps, layer.qkv)
            mixed = self.attend(qkv, layer.qk_scale, eps, layer_cache, metadata)
            self.add_linear_(stream, mixed, layer.output)
            gated = self.norm_gated(stream, layer.mlp_norm, eps, layer.gate_up)
            self.add_linear_(stream, gated, layer.down)

    def linear(self, x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
        if weight.dtype != x.dtype:  # See `Bfloat16Kernels`.
            weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
        return F.linear(x, weight, bias)

    def add_linear_(self, residual: Tensor, x: Tensor, weight: Weight) -> None:
        residual.addmm_(x, weight.to(x.dtype).T)

    def norm(self, x: Tensor, scale: Tensor | None, eps: float) -> Tensor:
        if x.dtype != torch.float32 and not _NORM_WIDENS:
            return self.norm(x.float(), None if scale is None else scale.float(), eps).to(x.dtype)
        return F.rms_norm(x, x.shape[-1:], scale, eps)

    def norm_linear(self, x: Tensor, scale: Tensor, eps: float, weights: Sequence[Weight]) -> Tensor:
        """The matmuls of the normed `x` with each of `weights`, concatenated."""
        normed = self.norm(x, scale, eps)
        outputs = [self.linear(normed, weight) for weight in weights]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, -1)

    def norm_gated(self, x: Tensor, scale: Tensor, eps: float, gate_up: Sequence[Weight]) -> Tensor:
        gate, up = self.norm_linear(x, scale, eps, gate_up).chunk(2, dim=-1)
        return F.silu(gate).mul_(up)

    def attend(
        self, qkv: Tensor, qk_scale: Tensor | None, eps: float, cache: Tensor, metadata: AttentionMetadata
    ) -> Tensor:
        """q/k norm, RoPE, the cache write and attention. `cache` is [rows, positions, 2 * kv_heads, dim]."""
        return self.mix(self.rotate_and_store_(qkv, qk_scale, eps, cache, metadata), cache, metadata)

    def rotate_and_store_(
        self, qkv: Tensor, qk_scale: Tensor | None, eps: float, cache: Tensor, metadata: AttentionMetadata
    ) -> Tensor:
        """Do the first half of `attend`, in place, and return the queries: [rows, steps, heads, dim]."""
        rows, steps, kv_heads, dim = len(cache), metadata.steps, metadata.kv_heads, cache.shape[3]
        cos, sin = metadata.cos_and_sin
        qkv = qkv.view(rows, steps, -1, dim)

        qk = qkv[:, :, :-kv_heads]
        normed = qk if qk_scale is None else self.norm(qk, None, eps).mul_(qk_scale)
        torch.addcmul(normed * cos, normed.roll(dim // 2, -1), sin, out=qk)
        cache.scatter_(
            1, metadata.cache_positions.expand(rows, -1, 2 * kv_heads, dim), qkv[:, :, -2 * kv_heads :]
        )
        return qkv[:, :, : -2 * kv_heads]

    def mix(self, queries: Tensor, cache: Tensor, metadata: AttentionMetadata) -> Tensor:
        """Do the second half of `attend`, which weights the cache's values by the scores of its keys."""
        rows, steps = queries.shape[:2]
        # Queries that share a KV head become extra steps of it, so that the cache is never repeated.
        queries = queries.unflatten(2, (metadata.kv_heads, -1)).transpose(1, 2).flatten(2, 3)
        keys, values = cache[:, : metadata.length].transpose(1, 2).chunk(2, dim=1)
        if cache.is_mps:  # Its attention has given wrong results for views.
            queries, keys, values = queries.contiguous(), keys.contiguous(), values.contiguous()
        mixed = F.scaled_dot_product_attention(queries, keys, values, metadata.mask)
        return mixed.unflatten(2, (steps, -1)).transpose(1, 2).reshape(rows * steps, -1)

    def convolve(
        self, x: Tensor, conv: Convolution, conv_state: ConvState, residual: Tensor | None = None
    ) -> Signal:
        """Convolve the next chunk of a signal, add `residual`, and update the convolution's state."""
        raw = self.unpadded_convolve(self.with_tail(x, conv, conv_state), conv)
        if residual is not None:
            raw.add_(residual)
        if conv.snake is None:
            return Signal(raw, raw)
        return Signal(raw, torch.addcmul(raw, (raw * conv.snake.frequency).sin_().square_(), conv.snake.gain))

    def with_tail(self, x: Tensor, conv: Convolution, conv_state: ConvState) -> Tensor:
        """`x` with the earlier inputs in front. Its last real samples become the tail."""
        if not conv.reach:
            return x
        tail = conv_state.of(conv)
        joined = self.concatenate(tail, x)
        last_real = torch.arange(conv.reach, device=x.device).add(
            conv_state.counts, alpha=x.shape[1] // conv_state.frames
        )
        tail.copy_(joined.gather(1, last_real[:, :, None].expand_as(tail)))
        return joined

    def concatenate(self, tail: Tensor, x: Tensor) -> Tensor:
        return torch.cat([tail, x], 1)

    def can_overlap(self) -> bool:
        """Whether a CPU has cores to spare for the codec."""
        return False

    def overlap(self, work: Callable[[], Any]) -> Any:
        """Start `work` on those cores. The result has `is_ready` and `wait`."""
        raise NotImplementedError

    def unpadded_convolve(self, x: Tensor, conv: Convolution) -> Tensor:
        windows = x.unfold(1, conv.reach + 1, 1)[..., :: conv.dilation]
        return self.linear(windows.transpose(2, 3).flatten(2).contiguous(), conv.weight.flatten(1), conv.bias)

    def sample(
        self,
        logits: Tensor,
        rule: SamplingRule,
        noise: Noise,
        index: int,
        constraints: LogitsConstraints | None = None,
        table: Tensor | None = None,
    ) -> Sampled:
        """Sample the frame's `index`th code from [rows, vocabulary], and look it up in `table`."""
        scores = self.constrained(logits, noise.frames, constraints) if constraints else logits
        code, best = self.gumbel_argmax(scores, rule, noise.values[index])
        if table is None:
            return Sampled(code, best, best[:, :, None][..., :0])
        return Sampled(code, best, F.embedding(code, table).to(logits.dtype))

    def constrained(self, logits: Tensor, frames: Tensor, constraints: LogitsConstraints) -> Tensor:
        sampled, penalty, suppressed, min_frames, stop_token = constraints
        logits = logits.float()
        logits = torch.where(sampled, torch.where(logits < 0, logits * penalty, logits / penalty), logits)
        logits.masked_fill_(suppressed, -torch.inf)[:, stop_token].masked_fill_(
            frames < min_frames, -torch.inf
        )
        return logits

    def gumbel_argmax(self, logits: Tensor, rule: SamplingRule, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The argmax of the kept scores plus Gumbel noise, and the best score."""
        scores, codes = (logits / rule.temperature).sort(dim=-1, descending=True, stable=True)
        kept = scores.masked_fill(scores < scores.gather(1, rule.last_rank), -torch.inf)
        chances = kept.softmax(-1)
        kept.masked_fill_(chances.cumsum(-1).sub_(chances) > rule.top_p, -torch.inf)
        winner = kept.add_(noise.gather(1, codes)).argmax(-1, keepdim=True)
        return codes.gather(1, winner), scores[:, :1]


class Bfloat16Kernels(Kernels):
    """The plain kernels for bfloat16 weights on a GPU.

    With `widens`, activations are float32, for a card that has no bfloat16 arithmetic. Each matmul here then
    makes a float32 copy of its weight, which is slow. The fused kernels read the weight as it is.
    """

    def __init__(self, widens: bool, uses_tf32: bool) -> None:
        self._widens, self.uses_tf32 = widens, uses_tf32

    def activation_dtype(self, weights: torch.dtype) -> torch.dtype:
        return torch.float32 if self._widens else weights

    def linear(self, x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
        return super().linear(x.float() if self._widens else x, weight, bias)


def _rounded_to_tf32(weight: Tensor) -> Tensor:
    """Round float32 to the nearest number with 10 bits after the point. Tensor cores would round down."""
    rounded = (weight.view(torch.int32) + 0x1000).bitwise_and_(-0x2000).view(torch.float32)
    return torch.where(weight.isnan(), weight, rounded)  # Adding can carry a NaN into the sign.
