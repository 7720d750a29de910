"""A device's memory: how many slots fit in it, and giving back what was freed."""

import ctypes
import json
import sys
from pathlib import Path

import psutil
import torch

from fast_tts._patch.model.codec import MAX_ROWS

_MOST_STREAMS = {"cuda": 64, "cpu": 8, "mps": 8}  # A CPU is bound by arithmetic by then.
_SHARE = 2 / 3  # of what the weights leave. The rest is for encoding clips, and for other programs.
# By arithmetic from the published shapes, in bytes:
_WORKSPACE, _CODEC_STATE, _CODEC_ROW = 500e6, 10e6, 150e6


def streams_that_fit(folder: Path, device: torch.device, dtype: torch.dtype, max_seq_len: int) -> int:
    """A power of two, and at least one. Call it before the weights are loaded."""
    talker = json.loads((folder / "config.json").read_bytes())["talker_config"]
    keys = talker["num_hidden_layers"] * talker["num_key_value_heads"] * talker["head_dim"]
    state_bytes = 4 if device.type == "cpu" else dtype.itemsize
    slot = max_seq_len * (2 * keys + talker["hidden_size"]) * state_bytes + _CODEC_STATE
    # The files hold bfloat16, but for the codec's.
    weights = sum(file.stat().st_size for file in folder.glob("*.safetensors")) * dtype.itemsize / 2
    weights += (folder / "speech_tokenizer" / "model.safetensors").stat().st_size
    room = _SHARE * (free_memory(device) - weights - _WORKSPACE)

    streams = _MOST_STREAMS[device.type]
    codec_rows = 1 if device.type == "cpu" else MAX_ROWS
    while streams > 1 and streams * slot + min(streams, codec_rows) * _CODEC_ROW > room:
        streams //= 2
    return streams


def free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def release_freed_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.empty_cache()
    elif sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)  # glibc would keep 0.3 GB of holes.
