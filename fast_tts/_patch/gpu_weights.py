"""Puts a checkpoint's weights on a GPU."""

from pathlib import Path
from typing import Any

import torch

from fast_tts._patch.model.transformer import joined_weight, shared_input_layers
from fast_tts._patch.weights import qwen_tts_model


def automatic_dtype(device: torch.device) -> torch.dtype:
    # Not `is_bf16_supported()`, which also says yes where bfloat16 is only emulated.
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float32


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
