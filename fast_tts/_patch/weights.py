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


def qwen_tts_model(folder: Path, device: torch.device, dtype: torch.dtype | str) -> Any:
    return Qwen3TTSModel.from_pretrained(
        str(folder), device_map=device, dtype=dtype, attn_implementation="sdpa"
    )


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
