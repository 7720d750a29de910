"""Loads a checkpoint as a qwen-tts model that is ready to stream. torch is imported on first use."""

import logging
import os
import platform
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fast_tts import _compat
from fast_tts._patch import apply_patch
from fast_tts._system import fork
from fast_tts.checkpoint import find_checkpoint, read_configs, read_info
from fast_tts.errors import CompatibilityError, InputError, ModelError, first_line
from fast_tts.options import DTYPES, EngineOptions

if TYPE_CHECKING:
    import torch

    from fast_tts._patch.model.shapes import Shapes
    from fast_tts._patch.session import Session

logger = logging.getLogger(__name__)

MOST_GPU_STREAMS = 64
_MOST_CPU_STREAMS = 8  # More gain nothing, because arithmetic is then the limit.


def load_model(
    model_path: str | os.PathLike[str],
    device: str = "auto",
    dtype: str = "auto",
    options: EngineOptions | None = None,
) -> Any:
    """All arguments are checked before the weights are downloaded or read."""
    _compat.check_versions()
    read_info(model_path)
    torch_device, torch_dtype = choose_device_and_dtype(device, dtype)
    options = options or EngineOptions()
    options.check_device(torch_device.type)

    from fast_tts._patch import gpu_weights, selftest, weights
    from fast_tts._patch.runtime.loop import exclusive_use
    from fast_tts._patch.selftest import mps

    if torch_device.type == "mps" and (reason := mps.why_it_fails(read_shapes(model_path), torch_device)):
        logger.warning("using the CPU, because MPS failed its check: %s", reason)
        torch_device, torch_dtype = choose_device_and_dtype("cpu", dtype)
    if torch_device.type == "cpu":
        fork.check_not_forked()
    # The self-test runs during the download, and has ended before the weights take the card's memory.
    with selftest.running(lambda: read_shapes(model_path), torch_device, torch_dtype, options):
        # Always from a folder: by name, transformers asks the hub even when everything is cached.
        folder = find_checkpoint(model_path)
    try:
        if torch_device.type == "cpu":
            model = weights.load_on_cpu(folder, None if dtype == "auto" else torch_dtype, options.threads)
        elif torch_device.type == "cuda":
            model = gpu_weights.load_on_gpu(folder, torch_device, torch_dtype)
        else:
            with exclusive_use(torch_device):
                model = weights.qwen_tts_model(folder, torch_device, torch_dtype)
    except Exception as error:
        raise ModelError(f"cannot load {model_path} on {torch_device}: {first_line(error)}") from error
    _restore_qwen_pattern(model.processor.tokenizer)
    return model


def read_shapes(model_path: str | os.PathLike[str]) -> "Shapes":
    from fast_tts._patch.model.shapes import Shapes

    return Shapes.of_configs(*read_configs(model_path))


def choose_device_and_dtype(device: str, dtype: str) -> "tuple[torch.device, torch.dtype]":
    apply_patch()  # It imports torch, after checking the installed versions.
    chosen = choose_device(device)
    return chosen, choose_dtype(dtype, chosen)


def choose_device(name: str) -> "torch.device":
    import torch

    from fast_tts._patch.cards import why_torch_cannot_run

    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    try:
        device = torch.device(next(filter(available.get, available)) if name == "auto" else name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in available:
        raise InputError(f"unknown torch device {name!r}; use auto, cpu, mps, cuda or cuda:N")
    if not available[device.type]:
        raise InputError(f"torch {torch.__version__} finds no {device.type} device here; use auto or cpu")
    if device.type != "cuda":
        return torch.device(device.type)

    if torch.cuda._is_in_bad_fork():
        raise ModelError(f"this process was forked from one that had already used the GPU; {fork.ADVICE}")
    index = torch.cuda.current_device() if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise InputError(f"there is no {device}; the last GPU is cuda:{torch.cuda.device_count() - 1}")
    device = torch.device("cuda", index)
    if reason := why_torch_cannot_run(device):
        if name != "auto":
            raise CompatibilityError(reason)
        logger.warning("using the CPU, because %s", reason)
        return torch.device("cpu")
    return device


def choose_dtype(name: object, device: "torch.device") -> "torch.dtype":
    import torch

    name = str(name).removeprefix("torch.")
    if name not in DTYPES:
        raise InputError(
            f"dtype must be one of {', '.join(DTYPES)}, not {name!r}; float16 overflows in this model"
        )
    if name == "auto":
        from fast_tts._patch.gpu_weights import automatic_dtype

        return automatic_dtype(device) if device.type == "cuda" else torch.float32
    return getattr(torch, name)


def _restore_qwen_pattern(tokenizer: Any) -> None:
    """From a folder, qwen-tts's `fix_mistral_regex=True` swaps in Mistral's way of splitting words."""
    from tokenizers import Regex, pre_tokenizers
    from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

    tokenizer.backend_tokenizer.pre_tokenizer[0] = pre_tokenizers.Split(Regex(PRETOKENIZE_REGEX), "isolated")


def describe_device(device: "torch.device") -> str:
    import torch

    if device.type != "cuda":
        return f"{device} ({platform.machine()}, {torch.get_num_threads()} threads)"
    card = torch.cuda.get_device_properties(device)
    return f"{device} ({card.name}, {card.total_memory / 1e9:.0f} GB, capability {card.major}.{card.minor})"


def load_sessions(
    paths: Sequence[str | os.PathLike[str]], device: str, dtype: str, options: EngineOptions, fill: bool
) -> "list[Session]":
    """Load each checkpoint, and prepare it to speak. If `fill`, they get as many slots as fit the memory."""
    for path in paths:
        read_info(path)
    if fill or len(paths) > 1:
        _compat.check_versions()
        torch_device, torch_dtype = choose_device_and_dtype(device, dtype)
        from fast_tts._patch.runtime import memory

        shapes = [read_shapes(path) for path in paths]
        if len(paths) > 1:
            memory.check_models_fit(shapes, torch_device, torch_dtype)
        most = MOST_GPU_STREAMS if torch_device.type == "cuda" else _MOST_CPU_STREAMS
        most = most if fill else options.slots
        fitting = memory.streams_that_fit(
            shapes, torch_device, torch_dtype, options.max_seq_len, most, is_loaded=False
        )
        options = replace(options, max_streams=options.max_streams or fitting)
    models = [load_model(path, device, dtype, options) for path in paths]
    from fast_tts._patch.session import Session

    sessions = [Session(model) for model in models]
    for session in sessions:
        session.prepare(options)
    return sessions


def local_gpus() -> int:
    import torch

    return torch.cuda.device_count()
