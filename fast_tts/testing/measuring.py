"""What the measuring scripts share."""

import argparse
import json
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fast_tts.checkpoint import CUSTOM_VOICE, find_checkpoint
from fast_tts.options import DEFAULT_MODEL, DEFAULT_SPEAKER, DTYPES, GenerationOptions
from fast_tts.testing.checkpoints import make_checkpoint
from fast_tts.testing.configs import SIZES, codec_config, model_config
from fast_tts.testing.tokenizer import SAMPLE_TEXT

FRAME_MS = 80


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--model", default=os.environ.get("MODEL_PATH") or DEFAULT_MODEL, help="a CustomVoice model"
    )
    source.add_argument(
        "--synthetic", nargs="?", const="0.6B", choices=SIZES, help="random weights instead (0.6B)"
    )
    parser.add_argument("--speaker", default=DEFAULT_SPEAKER)
    parser.add_argument("--text", default=SAMPLE_TEXT)
    parser.add_argument("--language", default="English")
    parser.add_argument("--frames", type=int, default=64, help="most frames in an utterance (%(default)s)")
    parser.add_argument("--chunk-size", type=int, default=GenerationOptions.chunk_size)
    parser.add_argument("--torch-device", default="auto")
    parser.add_argument("--dtype", default="auto", choices=DTYPES)
    parser.add_argument("--threads", type=int, help="CPU threads")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    return parser


@contextmanager
def checkpoint_folder(arguments: argparse.Namespace) -> Iterator[Path]:
    if not arguments.synthetic:
        yield find_checkpoint(arguments.model)
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield make_checkpoint(folder, size=arguments.synthetic, stops=False)


def checkpoint_configs(arguments: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's and the codec's."""
    if size := arguments.synthetic:
        return model_config(CUSTOM_VOICE, size, defaultdict(int, padding=0)), codec_config(size)
    folder = find_checkpoint(arguments.model)
    model, codec = (
        json.loads((part / "config.json").read_bytes()) for part in (folder, folder / "speech_tokenizer")
    )
    return model, codec


def conditions(arguments: argparse.Namespace, device: str, dtype: torch.dtype) -> dict[str, Any]:
    return {
        "model": f"synthetic {arguments.synthetic}" if arguments.synthetic else arguments.model,
        "device": device,
        "dtype": str(dtype).removeprefix("torch."),
        "torch": torch.__version__,
        "chunk_size": arguments.chunk_size,
    }


def timed_ms(device: torch.device, function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """How long a call and its work on the device take, and what it returned."""
    synchronize = (
        torch.mps.synchronize
        if device.type == "mps"
        else partial(getattr(torch, device.type).synchronize, device)
    )
    synchronize()
    started = time.perf_counter()
    returned = function(*arguments)
    synchronize()
    return 1000 * (time.perf_counter() - started), returned
