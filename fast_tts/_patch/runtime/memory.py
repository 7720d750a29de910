"""A device's memory: how many slots fit in it, and giving back what was freed."""

import ctypes
import sys
from collections.abc import Mapping, Sequence

import psutil
import torch

from fast_tts._patch.model.codec import MAX_ROWS
from fast_tts._patch.model.shapes import Shapes
from fast_tts._system.process import memory_limit
from fast_tts.errors import ModelError

_SHARE = 2 / 3  # Of what the weights leave. The rest is for encoding clips, and for other programs.
# Calculated from the published shapes, in bytes:
_CODEC_WEIGHTS, _CLIP_ENCODERS, _WORKSPACE = 460e6, 250e6, 500e6
_CODEC_STATE, _CODEC_ROW = 10e6, 150e6  # For each slot, and for each row of the codec's batch.


def streams_that_fit(
    models: Sequence[Shapes],
    device: torch.device,
    dtype: torch.dtype,
    max_seq_len: int,
    most: int,
    is_loaded: bool,
) -> int:
    """`most` for each model, halved until they fit the free memory. If `is_loaded`, weights need no room."""
    state_bytes, slot = 4 if device.type == "cpu" else dtype.itemsize, 0.0
    for talker, *_ in models:
        keys = talker["num_hidden_layers"] * talker["num_key_value_heads"] * talker["head_dim"]
        slot += max_seq_len * (2 * keys + talker["hidden_size"]) * state_bytes + _CODEC_STATE
    room = _SHARE * (free_memory(device) - sum(_fixed_bytes(shapes, dtype, is_loaded) for shapes in models))

    streams, codec_rows = most, 1 if device.type == "cpu" else MAX_ROWS
    while streams > 1 and streams * slot + len(models) * min(streams, codec_rows) * _CODEC_ROW > room:
        streams //= 2
    return streams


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
