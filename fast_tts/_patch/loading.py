"""A checkpoint, a device and a dtype to a stock model that is ready to stream."""

import os
import platform
from typing import Any

from fast_tts import _compat
from fast_tts._patch import apply_patch
from fast_tts.checkpoint import find_checkpoint, read_info
from fast_tts.errors import InputError, ModelError, first_line
from fast_tts.options import DTYPES, EngineOptions


def load_model(
    model_path: str | os.PathLike[str],
    device: str = "auto",
    dtype: str = "auto",
    options: EngineOptions | None = None,
) -> Any:
    """Everything that can be refused is, before the weights are downloaded or read."""
    _compat.check_versions()
    read_info(model_path)
    apply_patch()
    torch_device = choose_device(device)
    torch_dtype = choose_dtype(dtype, torch_device)

    options = options or EngineOptions()
    options.check_device(torch_device.type)

    from fast_tts._patch import weights

    # Always from a folder: by name, transformers asks the hub even when everything is cached.
    folder = find_checkpoint(model_path)
    try:
        if torch_device.type == "cpu":
            model = weights.load_on_cpu(folder, None if dtype == "auto" else torch_dtype, options.threads)
        else:
            model = weights.qwen_tts_model(folder, torch_device, torch_dtype)
    except Exception as error:
        raise ModelError(f"cannot load {model_path} on {torch_device}: {first_line(error)}") from error
    _restore_qwen_pattern(model.processor.tokenizer)
    return model


def choose_device(name: str) -> Any:
    import torch

    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, present in available.items() if present)
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in available:
        raise InputError(f"unknown torch device {name!r}; use auto, cpu, mps, cuda or cuda:N")
    if not available[device.type]:
        raise InputError(f"torch {torch.__version__} finds no {device.type} device here; use auto or cpu")
    if device.type != "cuda":
        return torch.device(device.type)
    index = torch.cuda.current_device() if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise InputError(f"there is no {device}; the last GPU is cuda:{torch.cuda.device_count() - 1}")
    return torch.device("cuda", index)


def choose_dtype(name: Any, device: Any) -> Any:
    import torch

    name = str(name).removeprefix("torch.")
    if name not in DTYPES:
        raise InputError(
            f"dtype must be one of {', '.join(DTYPES)}, not {name!r}; float16 overflows in this model"
        )
    if name == "auto":
        # Not `is_bf16_supported()`, which also says yes where bfloat16 is only emulated.
        native = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
        name = "bfloat16" if native else "float32"
    return getattr(torch, name)


def _restore_qwen_pattern(tokenizer: Any) -> None:
    """From a folder, stock's `fix_mistral_regex=True` swaps in Mistral's way of splitting words."""
    from tokenizers import Regex, pre_tokenizers
    from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

    tokenizer.backend_tokenizer.pre_tokenizer[0] = pre_tokenizers.Split(Regex(PRETOKENIZE_REGEX), "isolated")


def describe_device(device: Any) -> str:
    import torch

    if device.type != "cuda":
        return f"{device} ({platform.machine()}, {torch.get_num_threads()} threads)"
    card = torch.cuda.get_device_properties(device)
    return f"{device} ({card.name}, {card.total_memory / 1e9:.0f} GB, capability {card.major}.{card.minor})"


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
