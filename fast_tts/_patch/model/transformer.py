"""The decoder stack that the talker, the predictor and the codec share."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.operands import ALL, AttentionMetadata, Layer
from fast_tts.errors import ModelError


class Transformer:
    """Layers and RoPE, over the weights of one of qwen-tts's stacks."""

    def __init__(self, module: Any, kernels: Kernels, max_positions: int) -> None:
        config = module.config
        rope_type = (getattr(config, "rope_scaling", None) or {}).get("rope_type", "default")
        if config.hidden_act != "silu" or config.attention_bias or rope_type != "default":
            raise ModelError("this checkpoint's layers differ from those of the published 12Hz models")
        self.eps: float = config.rms_norm_eps
        self.heads: int = config.num_attention_heads
        self.kv_heads: int = config.num_key_value_heads
        self.device, self.dtype = (
            module.norm.weight.device,
            kernels.activation_dtype(module.norm.weight.dtype),
        )
        self.final_norm: Tensor = module.norm.weight.detach().to(self.dtype)
        self.layers = kernels.pack_layers([self._pack(layer, kernels) for layer in module.layers])
        self.head_dim: int = module.layers[0].self_attn.o_proj.weight.shape[1] // self.heads

        # The talker's three M-RoPE axes always hold the same position, which makes it plain RoPE.
        exponents = torch.arange(0, self.head_dim, 2, device=self.device).float() / self.head_dim
        angles = torch.arange(max_positions, device=self.device)[:, None] * (1 / config.rope_theta**exponents)
        self.rope = torch.cat([angles.cos(), angles.cos(), -angles.sin(), angles.sin()], 1).to(self.dtype)

    def _pack(self, layer: Any, kernels: Kernels) -> Layer:
        attention, mlp = layer.self_attn, layer.mlp
        output, down = plain_weight(attention.o_proj), plain_weight(mlp.down_proj)
        is_codec = hasattr(layer, "mlp_layer_scale")  # It has layer scales, and no q/k norm.
        pack = partial(kernels.pack, exact=is_codec)
        if is_codec:
            output = output * layer.self_attn_layer_scale.scale[:, None]
            down = down * layer.mlp_layer_scale.scale[:, None]
            qk_scale = None
        else:
            q_scale, k_scale = attention.q_norm.weight, attention.k_norm.weight
            qk_scale = torch.cat([q_scale.expand(self.heads, -1), k_scale.expand(self.kv_heads, -1)]).to(
                self.dtype
            )
        qkv, gate_up = (
            kernels.pack_together(_merged_weights(each, kernels), exact=is_codec)
            for each in shared_input_layers(layer)
        )
        return Layer(
            attention_norm=layer.input_layernorm.weight.detach().to(self.dtype),
            qkv=qkv,
            qk_scale=qk_scale,
            output=pack(output),
            mlp_norm=layer.post_attention_layernorm.weight.detach().to(self.dtype),
            gate_up=gate_up,
            down=pack(down),
        )

    def new_cache(self, slots: int, cache_length: int) -> Tensor:
        """Zeros, because a masked position is still multiplied by its weight of zero."""
        shape = (slots, len(self.layers), cache_length, 2 * self.kv_heads, self.head_dim)
        if self.device.type != "cpu":
            return torch.zeros(shape, dtype=self.dtype, device=self.device)
        # NumPy's zeros take no memory until they are written, and most of a cache never is.
        untouched = np.zeros(math.prod(shape) * self.dtype.itemsize, np.uint8)
        return torch.from_numpy(untouched).view(self.dtype).view(shape)

    def plan(self, starts: Tensor, steps: int, length: int, **kind: Any) -> AttentionMetadata:
        return AttentionMetadata(self.rope, self.heads, self.kv_heads, starts, steps, length, **kind)

    def run_(
        self, kernels: Kernels, x: Tensor, cache: Tensor, metadata: AttentionMetadata, part: slice = ALL
    ) -> Tensor:
        """Overwrite [rows, steps, width] with the last layer's output, which still lacks the final norm."""
        kernels.run_layers_(x.view(-1, x.shape[2]), self.layers, self.eps, cache, metadata, part)
        return x


def shared_input_layers(layer: Any) -> tuple[list[nn.Linear], list[nn.Linear]]:
    """The linear layers that read the same input, and so can be one matmul."""
    attention, mlp = layer.self_attn, layer.mlp
    return [attention.q_proj, attention.k_proj, attention.v_proj], [mlp.gate_proj, mlp.up_proj]


def _merged_weights(linears: Sequence[Any], kernels: Kernels) -> list[Tensor]:
    weights = [plain_weight(linear) for linear in linears]
    return [joined_weight(linears)] if kernels.joins_weights else weights


def joined_weight(modules: Sequence[Any]) -> Tensor:
    """Their weights as one tensor. The modules' own become views of it, so that nothing is stored twice."""
    weights = [module.weight.detach() for module in modules]
    first, rows = weights[0], [len(weight) for weight in weights]
    starts = accumulate((weight.numel() for weight in weights), initial=0)
    if all(_is_at(weight, first, start) for weight, start in zip(weights, starts, strict=False)):
        return first.as_strided((sum(rows), first.shape[1]), first.stride())
    joined = torch.cat(weights)
    for module, part in zip(modules, joined.split(rows), strict=True):
        module.weight.data = part
    return joined


def _is_at(weight: Tensor, first: Tensor, offset: int) -> bool:
    shares_memory = weight.untyped_storage() is first.untyped_storage()
    return shares_memory and weight.is_contiguous() and int(weight.storage_offset()) == offset


def plain_weight(linear: nn.Module) -> Tensor:
    """Reading `.weight` from an adapter or a quantised layer would silently speak as another model."""
    if type(linear) is not nn.Linear:
        kind = f"{type(linear).__module__}.{type(linear).__name__}"
        raise ModelError(
            f"cannot stream through {kind} layers; merge adapters, and load without quantisation"
        )
    return linear.weight.detach().contiguous()
