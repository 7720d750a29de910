"""What a server asks about a model, beyond speech."""

from typing import Any

from fast_tts import _compat
from fast_tts._patch import apply_patch
from fast_tts._patch.loading import choose_device, choose_dtype
from fast_tts.checkpoint import find_checkpoint
from fast_tts.options import EngineOptions


def default_streams(model_path: str, device: str, dtype: str, options: EngineOptions) -> int:
    _compat.check_versions()
    apply_patch()
    from fast_tts._patch.runtime.memory import streams_that_fit

    chosen = choose_device(device)
    options.check_device(chosen.type)
    return streams_that_fit(
        find_checkpoint(model_path), chosen, choose_dtype(dtype, chosen), options.max_seq_len
    )


def local_gpus() -> int:
    import torch

    return torch.cuda.device_count()


def busy_slots(model: Any) -> int:
    return _overlay(model).loop().busy_slots


def count_tokens(model: Any, text: str) -> int:
    return _overlay(model).prompts.count_tokens(text)


def _overlay(model: Any) -> Any:
    from fast_tts._patch.methods import Overlay  # Late, because it loads torch.

    return Overlay.of(model)
