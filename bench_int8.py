"""Judge the int8 quantiser and its kernels on trained weights, beside Q8_0-style blocks.

Random weights cannot show what rounding does to a trained model. SmolLM2 is small, and has the same kind of
layers as the talker. The text is from Python's own documentation.
"""

import argparse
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
_Q8_BLOCK = 32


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


def in_q8_blocks(values: Tensor) -> Tensor:
    """Rounded to int8, with a float16 scale for each 32."""
    blocks = values.unflatten(-1, (-1, _Q8_BLOCK))
    scales = (blocks.abs().amax(-1, keepdim=True) / 127).clamp(min=1e-30)
    return ((blocks / scales).round() * scales.half()).flatten(-2)


def q8_logits(model: Any, ids: Tensor, rounds_inputs: bool) -> Tensor:
    model = copy.deepcopy(model)
    for module in model.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.copy_(in_q8_blocks(module.weight))
            if rounds_inputs:
                module.register_forward_pre_hook(lambda _module, inputs: in_q8_blocks(inputs[0]))
    return model(ids).logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--texts", type=int, default=16, help="of 256 tokens each (%(default)s)")
    arguments = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    long_texts = [" ".join(text.split())[:3000] for _, text in sorted(topics.items()) if len(text) > 2000]
    ids = torch.tensor([tokenizer.encode(text)[:256] for text in long_texts[: arguments.texts]])
    expected = model(ids).logits.log_softmax(-1)
    variants = {
        "Our kernels, unquantised": lambda: our_logits(model, ids, False),
        "Our int8": lambda: our_logits(model, ids, True),
        "Q8_0 weights": lambda: q8_logits(model, ids, False),
        "Q8_0 weights and inputs": lambda: q8_logits(model, ids, True),
    }
    print(f"{arguments.model}, {ids.numel()} tokens, against float32\n")
    print("| Weights | Mean KL divergence | Same likeliest token |\n| --- | --- | --- |")
    for name, logits in variants.items():
        got = logits().log_softmax(-1)
        divergence = (expected.exp() * (expected - got)).sum(-1).mean()
        agreement = (expected.argmax(-1) == got.argmax(-1)).float().mean()
        print(f"| {name} | {abs(divergence):.5f} | {agreement:.2%} |", flush=True)


if __name__ == "__main__":
    main()
