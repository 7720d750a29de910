"""Reads a checkpoint's weights. Those on the CPU stay in the mapped file, and take memory only when used."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from qwen_tts import Qwen3TTSModel

from fast_tts._patch.kernels.cpu import compiled_kernels_work
from fast_tts._patch.kernels.cpu.threads import on_temporary_thread, use_threads
from fast_tts._patch.model.codec import unmodified_codecs
from fast_tts._patch.model.transformer import joined_weight, shared_input_layers


def qwen_tts_model(folder: Path, device: torch.device, dtype: torch.dtype | str) -> Any:
    return Qwen3TTSModel.from_pretrained(
        str(folder), device_map=device, dtype=dtype, attn_implementation="sdpa"
    )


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


def load_on_cpu(folder: Path, dtype: torch.dtype | None, threads: int | None) -> Any:
    """With no dtype, bfloat16 weights stay as they are if that is faster here. All else is float32."""

    def load() -> Any:
        use_threads(threads or torch.get_num_threads())
        model = qwen_tts_model(folder, torch.device("cpu"), dtype or "auto")
        if dtype is None:
            _widen_if_faster(model.model)
        return model

    return on_temporary_thread(load)


def _widen_if_faster(qwen_model: Any) -> None:
    talker = qwen_model.talker
    unmodified_codecs.add(qwen_model.speech_tokenizer.model.float())
    if not (
        talker.dtype == torch.bfloat16 and compiled_kernels_work(torch.bfloat16) and _bfloat16_is_fast(talker)
    ):
        qwen_model.float()
    elif qwen_model.speaker_encoder is not None:
        # qwen-tts would round the encoder's input to the talker's dtype.
        encoder = SimpleNamespace(
            speaker_encoder=qwen_model.speaker_encoder.float(), device="cpu", dtype=torch.float32
        )
        qwen_model.extract_speaker_embedding = partial(type(qwen_model).extract_speaker_embedding, encoder)


def _bfloat16_is_fast(talker: Any) -> bool:
    from fast_tts._patch.kernels.cpu.trials import float32_is_faster

    return not float32_is_faster([weight for weight in talker.model.layers.parameters() if weight.ndim == 2])
