"""Loads a checkpoint as a qwen-tts model that is ready to stream. torch is imported on first use."""

import logging
import os
import platform
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fast_tts import _compat
from fast_tts._patch import apply_patch
from fast_tts._system import process
from fast_tts._threads import in_background
from fast_tts.checkpoint import find_checkpoint, find_without_download, read_configs, start_digests
from fast_tts.errors import CompatibilityError, InputError, ModelError, first_line
from fast_tts.options import DTYPES, EngineOptions

if TYPE_CHECKING:
    import torch

    from fast_tts._patch.model.shapes import Shapes
    from fast_tts._patch.session import Session
    from fast_tts._patch.weights import LoadedModel

logger = logging.getLogger(__name__)

MOST_GPU_STREAMS = 64
_MOST_CPU_STREAMS = 8  # More gain nothing, because arithmetic is then the limit.


def load_sessions(
    paths: Sequence[str | os.PathLike[str]], device: str, dtype: str, options: EngineOptions, fill: bool
) -> "list[Session]":
    """Load each checkpoint, and prepare it to speak. If `fill`, they get as many slots as fit the memory.

    All arguments are checked before the weights are downloaded or read.
    """
    place = _download_and_place(paths, device, dtype, options, fill)
    from fast_tts._patch.session import Session
    from fast_tts._patch.weights import giving_back_read_pages

    with _compat.without_garbage_collection():
        digests = [start_digests(folder) for folder in place.folders]
        loaded = [_load(*each, place) for each in zip(paths, place.folders, digests, strict=True)]
        sessions = [Session(each.model, digest) for each, digest in zip(loaded, digests, strict=True)]
        for session, (_, quantize, stored) in zip(sessions, loaded, strict=True):
            with giving_back_read_pages(session.model.model):
                session.prepare(replace(place.options, quantize=quantize), stored)
    for arrays in (arrays for each in loaded for arrays in each.stored or ()):
        in_background("storing", arrays.store)
    return sessions


def load_model(
    model_path: str | os.PathLike[str],
    device: str = "auto",
    dtype: str = "auto",
    options: EngineOptions | None = None,
) -> Any:
    """Load a checkpoint as `load_sessions` does, but do not prepare it, and keep no weights in the cache."""
    place = _download_and_place([model_path], device, dtype, options or EngineOptions(), fill=False)
    return _load(model_path, place.folders[0], None, place).model


class _Place(NamedTuple):
    """Where the checkpoints are, and where and how they will run."""

    folders: list[Path]
    device: "torch.device"
    dtype: "torch.dtype | None"  # None lets a CPU keep the checkpoint's own.
    options: EngineOptions


def _download_and_place(
    paths: Sequence[str | os.PathLike[str]], device: str, dtype: str, options: EngineOptions, fill: bool
) -> _Place:
    """The work that needs no weights runs during the download: compiling for a CPU, or a GPU's self-test."""
    _compat.check_versions()
    found = [find_without_download(path) for path in paths]
    torch_device, torch_dtype = choose_device_and_dtype(device, dtype)
    options.check_device(torch_device.type)
    if options.quantize == "auto" and (torch_device.type == "cuda" or dtype != "auto"):
        options = replace(options, quantize=None)
    sources = [folder or path for folder, path in zip(found, paths, strict=True)]
    shapes = [read_shapes(source) for source in sources]
    if fill or len(paths) > 1:
        options = _with_slots_that_fit(shapes, torch_device, torch_dtype, options, fill)

    from fast_tts._patch import gpu_weights, selftest
    from fast_tts._patch.kernels.cpu import compiling_meanwhile

    if torch_device.type == "cpu":
        process.check_not_forked()
    folders = []
    with compiling_meanwhile() if torch_device.type == "cpu" else nullcontext():
        for index, source in enumerate(sources):
            # The self-test has ended before the weights take the card's memory.
            with selftest.running(partial(shapes.__getitem__, index), torch_device, torch_dtype, options):
                # Always from a folder: by name, transformers asks the hub even when everything is cached.
                folders.append(find_checkpoint(source))
    if torch_device.type == "cuda" and dtype == "auto":
        torch_dtype = gpu_weights.dtype_to_load(shapes, torch_device, options)  # It needs the test's verdict.

    torch_device = _cpu_or_mps(
        shapes, device, torch_device, torch_dtype if dtype != "auto" else None, options
    )
    if torch_device.type == "mps":
        options = replace(options, quantize=None)
    return _Place(
        folders,
        torch_device,
        None if torch_device.type == "cpu" and dtype == "auto" else torch_dtype,
        options,
    )


def _cpu_or_mps(
    shapes: "list[Shapes]",
    name: str,
    device: "torch.device",
    dtype: "torch.dtype | None",
    options: EngineOptions,
) -> "torch.device":
    """On a Mac, "auto" is MPS only where that is measured to be faster. MPS must always pass its check."""
    import torch

    from fast_tts._patch.selftest import mps

    may_choose = name == "auto" and device.type == "cpu" and options.quantize != "int8"
    if (
        may_choose
        and torch.backends.mps.is_available()
        and mps.is_faster(shapes, torch.device("mps"), dtype, options)
    ):
        device = torch.device("mps")
    for each in shapes if device.type == "mps" else ():
        if reason := mps.why_it_fails(each, device):
            logger.warning("using the CPU, because MPS failed its check: %s", reason)
            return torch.device("cpu")
    return device


def _with_slots_that_fit(
    shapes: "list[Shapes]", device: "torch.device", dtype: "torch.dtype", options: EngineOptions, fill: bool
) -> EngineOptions:
    from fast_tts._patch.runtime import memory

    if len(shapes) > 1:
        memory.check_models_fit(shapes, device, dtype)
    most = MOST_GPU_STREAMS if device.type == "cuda" else _MOST_CPU_STREAMS
    most = most if fill else options.slots
    fitting = memory.streams_that_fit(
        shapes, device, dtype, options.max_seq_len, most, is_loaded=False, quantize=options.quantize
    )
    return replace(options, max_streams=options.max_streams or fitting)


def _load(
    name: str | os.PathLike[str], folder: Path, digests: Future[list[str]] | None, place: _Place
) -> "LoadedModel":
    from fast_tts._patch import gpu_weights, weights
    from fast_tts._patch.runtime.loop import exclusive_use

    _, device, dtype, options = place
    try:
        if device.type == "cpu" or dtype is None:
            loaded = weights.load_on_cpu(folder, dtype, options, digests)
        else:
            load = gpu_weights.load_on_gpu if device.type == "cuda" else weights.qwen_tts_model
            with exclusive_use(device):
                loaded = weights.LoadedModel(load(folder, device, dtype), options.quantize)
    except Exception as error:
        raise ModelError(f"cannot load {name} on {device}: {first_line(error)}") from error
    _restore_qwen_pattern(loaded.model.processor.tokenizer)
    return loaded


def read_shapes(model_path: str | os.PathLike[str]) -> "Shapes":
    from fast_tts._patch.model.shapes import Shapes

    return Shapes.of_configs(*read_configs(model_path))


def choose_device_and_dtype(device: str, dtype: str) -> "tuple[torch.device, torch.dtype]":
    apply_patch()  # It imports torch, after checking the installed versions.
    chosen = choose_device(device)
    return chosen, choose_dtype(dtype, chosen)


def choose_device(name: str) -> "torch.device":
    """Return the device that `name` means. On a Mac, "auto" is the CPU until loading has timed both."""
    import torch

    from fast_tts._patch.cards import why_torch_cannot_run

    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    try:
        device = torch.device(("cuda" if available["cuda"] else "cpu") if name == "auto" else name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in available:
        raise InputError(f"unknown torch device {name!r}; use auto, cpu, mps, cuda or cuda:N")
    if not available[device.type]:
        raise InputError(f"torch {torch.__version__} finds no {device.type} device here; use auto or cpu")
    if device.type != "cuda":
        return torch.device(device.type)

    if torch.cuda._is_in_bad_fork():
        raise ModelError(
            f"this process was forked from one that had already used the GPU; {process.FORK_ADVICE}"
        )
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
        from fast_tts._patch.gpu_weights import preferred_dtype

        return preferred_dtype(device) if device.type == "cuda" else torch.float32
    return getattr(torch, name)


def _restore_qwen_pattern(tokenizer: Any) -> None:
    """From a folder, qwen-tts's `fix_mistral_regex=True` swaps in Mistral's way of splitting words."""
    from tokenizers import Regex, pre_tokenizers
    from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

    tokenizer.backend_tokenizer.pre_tokenizer[0] = pre_tokenizers.Split(Regex(PRETOKENIZE_REGEX), "isolated")


def describe_device(device: "torch.device") -> str:
    import torch

    from fast_tts._patch.cards import architecture

    if device.type != "cuda":
        return f"{device} ({platform.machine()}, {torch.get_num_threads()} threads)"
    card = torch.cuda.get_device_properties(device)
    return f"{device} ({card.name}, {card.total_memory / 1e9:.0f} GB, {architecture(device)})"


def local_gpus() -> int:
    import torch

    return torch.cuda.device_count()
