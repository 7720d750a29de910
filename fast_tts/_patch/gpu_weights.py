"""Puts a checkpoint's weights on a GPU."""

import math
import weakref
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fast_tts._patch import cards, selftest
from fast_tts._patch.model.shapes import Shapes
from fast_tts._patch.model.transformer import joined_weight, shared_input_layers
from fast_tts._patch.runtime import memory
from fast_tts._patch.weights import qwen_tts_model
from fast_tts.options import EngineOptions

# In steps of the clip encoder's convolutions, which are 40 ms each. They look back fewer than five.
_PIECE_STEPS, _CONTEXT_STEPS = 250, 10


def preferred_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the card computes in it, or if the fused kernels may read it there."""
    may_fuse = not selftest.why_it_cannot_run(device, torch.bfloat16)
    return torch.bfloat16 if cards.has_bfloat16(device) or may_fuse else torch.float32


def dtype_to_load(models: Sequence[Shapes], device: torch.device, options: EngineOptions) -> torch.dtype:
    """Return `preferred_dtype`, corrected now that the self-test has ended.

    On a card with no bfloat16 arithmetic, only the fused kernels read bfloat16 quickly. If they will not run,
    float32 weights are faster, provided that they fit.
    """
    dtype = preferred_dtype(device)
    if cards.activation_dtype(device, dtype) == dtype:
        return dtype
    if all(selftest.will_fuse(shapes, device, dtype, options) for shapes in models):
        return dtype
    slots = options.max_streams or 1
    needed = memory.bytes_needed(models, device, torch.float32, options.max_seq_len, slots, is_loaded=False)
    return torch.float32 if needed <= memory.free_memory(device) else dtype


def load_on_gpu(folder: Path, device: torch.device, dtype: torch.dtype) -> Any:
    model = qwen_tts_model(folder, torch.device("cpu"), "auto")
    move_to_gpu(model.model, device, dtype)
    model.device = device
    return model


@torch.no_grad()
def move_to_gpu(qwen_model: Any, device: torch.device, dtype: torch.dtype) -> None:
    """Move only what streaming computes with. Hooks keep qwen-tts's own methods working.

    The text embedding (0.6 GB in bfloat16) stays on the host, because a request reads only a few of its
    rows. So does qwen-tts's decoder, because the runner has its own, and the encoder unless it can clone.
    """
    talker, codec = qwen_model.talker, qwen_model.speech_tokenizer
    text_embedding, talker.model.text_embedding = talker.model.text_embedding, None
    for layer in (*talker.model.layers, *talker.code_predictor.model.layers):
        # Joined at once. Joining them all later would leave gaps in the card's memory.
        for linears in shared_input_layers(layer.to(device, dtype)):
            joined_weight(linears)
    for weight in qwen_model.to(
        device
    ).parameters():  # Not the buffers: RoPE's frequencies must stay float32.
        weight.data = weight.data.to(dtype)

    talker.model.text_embedding = text_embedding
    text_embedding.register_forward_hook(lambda _module, _ids, rows: rows.to(device, dtype))
    for on_host in (text_embedding, codec.model.float().decoder):
        on_host.register_forward_pre_hook(lambda _module, inputs: inputs[0].cpu())
    if qwen_model.speaker_encoder is not None:
        codec.model.encoder.to(device)
        codec.device = device
        convolutions, config = codec.model.encoder.encoder, codec.model.encoder.config
        if config.use_causal_conv:
            step = math.prod(config.upsampling_ratios)
            convolutions.forward = partial(_convolve_in_pieces, weakref.proxy(convolutions), step)


def _convolve_in_pieces(module: Any, step: int, samples: Tensor, padding_cache: Any = None) -> Tensor:
    """Give the result of the clip encoder's convolutions, with the memory that ten seconds need.

    In one pass, a clip of two minutes would need gigabytes, which the slots have taken.
    """
    convolve = partial(module.__class__.forward, module)
    if padding_cache is not None:
        return convolve(samples, padding_cache)
    pieces = []
    for start in range(0, -(-samples.shape[-1] // step), _PIECE_STEPS):
        context = min(start, _CONTEXT_STEPS)
        piece = samples[..., (start - context) * step : (start + _PIECE_STEPS) * step]
        pieces.append(convolve(piece)[..., context:])
    return torch.cat(pieces, -1)
