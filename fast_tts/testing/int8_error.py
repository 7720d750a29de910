"""Judges the int8 quantiser and its kernels on trained weights, beside bfloat16 and other formats.

Random weights cannot show what rounding does to a trained model. SmolLM2 is small, and has the same kind of
layers as the talker. The text is from Python's own documentation.
"""

import copy
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from fast_tts._patch.kernels.cpu.compiled import CompiledKernels
from fast_tts._patch.kernels.operands import AttentionMetadata, Layer
from fast_tts._patch.model.transformer import shared_input_layers

_STEPS = 64  # The most that one compiled pass takes.
_BLOCK, _TOKENS = 32, 256
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def our_logits(model: Any, ids: Tensor, quantize: bool) -> Tensor:
    """The head stays unquantised, as the talker's does."""
    kernels, stack, config = CompiledKernels(quantize), model.model, model.config

    def pack(layer: Any) -> Layer:
        qkv, gate_up = (
            kernels.pack_together([each.weight for each in group]) for group in shared_input_layers(layer)
        )
        output, down = kernels.pack(layer.self_attn.o_proj.weight), kernels.pack(layer.mlp.down_proj.weight)
        return Layer(
            layer.input_layernorm.weight,
            qkv,
            None,
            output,
            layer.post_attention_layernorm.weight,
            gate_up,
            down,
        )

    layers, (texts, length) = kernels.pack_layers(list(map(pack, stack.layers))), ids.shape
    angles = torch.arange(length)[:, None] * stack.rotary_emb.inv_freq
    rope = torch.cat([angles.cos(), angles.cos(), -angles.sin(), angles.sin()], 1)
    heads, hidden = (config.num_attention_heads, config.num_key_value_heads), stack.embed_tokens(ids)
    for text in range(texts):
        cache = torch.zeros(1, len(layers), length, 2 * heads[1], config.head_dim)
        for index, part in enumerate(hidden[text].split(_STEPS)):
            metadata = AttentionMetadata(rope, *heads, torch.tensor([index * _STEPS]), len(part), length)
            kernels.run_layers_(part, layers, config.rms_norm_eps, cache, metadata)
    return model.lm_head(stack.norm(hidden))


def in_blocks(values: Tensor, bits: int) -> Tensor:
    """Round the values to so many bits, with a float16 scale for each 32, as Q8_0 does."""
    blocks = values.unflatten(-1, (-1, _BLOCK))
    scales = (blocks.abs().amax(-1, keepdim=True) / (2 ** (bits - 1) - 1)).clamp(min=1e-30)
    return ((blocks / scales).round() * scales.half()).flatten(-2)


def block_logits(model: Any, ids: Tensor, bits: int, rounds_inputs: bool = False) -> Tensor:
    model = copy.deepcopy(model)
    for module in model.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.copy_(in_blocks(module.weight, bits))
            if rounds_inputs:
                module.register_forward_pre_hook(lambda _module, inputs: in_blocks(inputs[0], bits))
    return model(ids).logits


def bfloat16_logits(model: Any, ids: Tensor) -> Tensor:
    """Run the whole model in bfloat16, as Qwen's examples do. RoPE's frequencies stay float32, as there."""
    model = copy.deepcopy(model)
    for weight in model.parameters():
        weight.data = weight.data.bfloat16()
    return model(ids).logits.float()


def compare_formats(model: Any, ids: Tensor) -> dict[str, dict[str, float]]:
    """Compare each format's predictions for [texts, tokens] with those of the float32 `model`."""
    expected = model(ids).logits.log_softmax(-1)
    variants = {
        "Our kernels, not quantised": lambda: our_logits(model, ids, False),
        "Our int8 weights, with int16 inputs": lambda: our_logits(model, ids, True),
        "The whole model in bfloat16": lambda: bfloat16_logits(model, ids),
        "Q8_0-style weights": lambda: block_logits(model, ids, 8),
        "Q8_0-style weights and inputs": lambda: block_logits(model, ids, 8, rounds_inputs=True),
        "4-bit weights, in the same blocks": lambda: block_logits(model, ids, 4),
    }
    rows = {}
    for name, logits in variants.items():
        got = logits().log_softmax(-1)
        rows[name] = {
            "kl_divergence": abs(float((expected.exp() * (expected - got)).sum(-1).mean())),
            "same_top_token": float((expected.argmax(-1) == got.argmax(-1)).float().mean()),
        }
    return rows


def measure_int8_error(texts: int) -> dict[str, Any]:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    long_texts = [" ".join(text.split())[:3000] for _, text in sorted(topics.items()) if len(text) > 2000]
    ids = torch.tensor([tokenizer.encode(text)[:_TOKENS] for text in long_texts[:texts]])
    return {"conditions": {"model": MODEL, "tokens": ids.numel()}, "formats": compare_formats(model, ids)}


def describe_formats(rows: dict[str, dict[str, float]]) -> str:
    lines = (
        f"| {name} | {row['kl_divergence']:.5f} | {row['same_top_token']:.2%} |" for name, row in rows.items()
    )
    return "\n".join(["| Against float32 | KL divergence | Same top token |", "| --- | --- | --- |", *lines])
