"""A device's memory: how many slots fit in it, and giving back what was freed."""

import ctypes
import sys
from collections.abc import Mapping, Sequence

import psutil
import torch

from fast_tts._patch import cards
from fast_tts._patch.kernels.quantiser import BLOCK
from fast_tts._patch.model.codec import MAX_ROWS
from fast_tts._patch.model.shapes import Shapes
from fast_tts._system.process import memory_limit
from fast_tts.errors import ModelError

# Of what the weights leave. The rest is for other programs and the allocator's gaps.
_CPU_SHARE, _GPU_SHARE = 2 / 3, 0.9
# In bytes, by a count of the published shapes' tensors. The workspace is for a long prompt or a clip.
_CODEC_WEIGHTS, _CLIP_ENCODERS, _WORKSPACE = 460e6, 250e6, 500e6
_CODEC_STATE = 10e6  # For each slot.
# For each row of the codec's batch. On a GPU, it is what the plain kernels need; the fused ones need half.
_CPU_CODEC_ROW, _GPU_CODEC_ROW = 150e6, 75e6
_INT8_BYTES = 1 + 4 / BLOCK  # For a weight, with its share of a scale.


def streams_that_fit(
    models: Sequence[Shapes],
    device: torch.device,
    dtype: torch.dtype,
    max_seq_len: int,
    most: int,
    is_loaded: bool,
    quantize: str | None = None,
) -> int:
    """Return the most slots for each model that fit the free memory, from 1 to `most`.

    Every slot holds `max_seq_len` positions, so that any request can run in any slot to its end.
    """
    free = free_memory(device)
    for streams in range(most, 1, -1):
        if bytes_needed(models, device, dtype, max_seq_len, streams, is_loaded, quantize) <= free:
            return streams
    return 1


def bytes_needed(
    models: Sequence[Shapes],
    device: torch.device,
    dtype: torch.dtype,
    max_seq_len: int,
    streams: int,
    is_loaded: bool,
    quantize: str | None = None,
) -> float:
    """Return the free memory that is needed. If `is_loaded`, the model's own weights already have theirs."""
    if device.type == "cpu":
        state_dtype, share, codec = torch.float32, _CPU_SHARE, _CPU_CODEC_ROW
    else:
        state_dtype = cards.activation_dtype(device, dtype) if device.type == "cuda" else dtype
        share, codec = _GPU_SHARE, min(streams, MAX_ROWS) * _GPU_CODEC_ROW
        dtype = state_dtype  # Without the fused kernels, the weights are loaded in this dtype too.
    total = 0.0
    for shapes in models:
        talker = shapes.talker
        keys = talker["num_hidden_layers"] * talker["num_key_value_heads"] * talker["head_dim"]
        slot = max_seq_len * (2 * keys + talker["hidden_size"]) * state_dtype.itemsize + _CODEC_STATE
        total += _fixed_bytes(shapes, dtype, is_loaded) + (streams * slot + codec) / share
        if quantize == "int8" and device.type != "cpu":  # A GPU keeps the unquantised weights too.
            total += _INT8_BYTES * (_layer_parameters(talker) + _layer_parameters(shapes.predictor))
    return total


def check_models_fit(models: Sequence[Shapes], device: torch.device, dtype: torch.dtype) -> None:
    smallest = torch.bfloat16 if device.type == "cpu" else dtype
    needed, free = sum(_fixed_bytes(shapes, smallest, False) for shapes in models), free_memory(device)
    if needed > free:
        raise ModelError(
            f"{len(models)} checkpoints need about {needed / 1e9:.1f} GB, "
            f"and {device} has {free / 1e9:.1f} GB free; use voices of one kind"
        )


def _fixed_bytes(shapes: Shapes, dtype: torch.dtype, is_loaded: bool) -> float:
    weights = 0 if is_loaded else model_parameters(shapes) * dtype.itemsize + _CLIP_ENCODERS
    return weights + _CODEC_WEIGHTS + _WORKSPACE


def model_parameters(shapes: Shapes) -> int:
    """About how many the talker and the predictor have, without the text embedding."""
    talker, predictor, _ = shapes
    codes = (talker["num_code_groups"] - 1) * predictor["vocab_size"]
    tables = codes * (talker["hidden_size"] + predictor["hidden_size"])
    return _layer_parameters(talker) + _layer_parameters(predictor) + tables


def _layer_parameters(stack: Mapping[str, int]) -> int:
    heads = stack["num_attention_heads"] + stack["num_key_value_heads"]
    rows = 2 * heads * stack["head_dim"] + 3 * stack["intermediate_size"]
    return stack["num_hidden_layers"] * rows * stack["hidden_size"]


def free_memory(device: torch.device) -> int:
    if device.type != "cuda":
        in_container = memory_limit() - psutil.Process().memory_info().rss
        return int(min(psutil.virtual_memory().available, in_container))
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def release_freed_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.empty_cache()
    elif sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)  # glibc would keep 0.3 GB of holes.
