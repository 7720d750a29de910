"""What the measuring scripts share."""

import argparse
import multiprocessing
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import torch
from filelock import FileLock

from fast_tts import apply_patch
from fast_tts._patch.loading import choose_device
from fast_tts._patch.model.alignment import Head
from fast_tts._system import cache
from fast_tts.checkpoint import find_checkpoint, read_configs
from fast_tts.options import DEFAULT_MODEL, DEFAULT_SPEAKER, DTYPES, StreamOptions, defaults_of
from fast_tts.testing.checkpoints import make_checkpoint
from fast_tts.testing.configs import SIZES, synthetic_configs
from fast_tts.testing.tokenizer import SAMPLE_TEXT

FRAME_MS = 80
TIMED_HEAD = Head(1, 0)  # Every head costs the same.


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
    parser.add_argument("--chunk-size", type=int, default=defaults_of(StreamOptions)["chunk_size"])
    parser.add_argument("--torch-device", default="auto")
    parser.add_argument("--dtype", default="auto", choices=DTYPES)
    parser.add_argument("--threads", type=int, help="CPU threads")
    parser.add_argument(
        "--lock", metavar="FILE", help="load at once, but time only while holding this file's lock"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    return parser


@contextmanager
def checkpoint_folder(arguments: argparse.Namespace, kind: str = "custom_voice") -> Iterator[Path]:
    if not arguments.synthetic:
        yield find_checkpoint(arguments.model)
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # The packed copy of these weights must not push a real model's out of the user's cache.
        is_on_gpu = choose_device(arguments.torch_device).type == "cuda"  # There the cache holds the tuning.
        with patch.dict(os.environ, {} if is_on_gpu else {cache.VARIABLE: folder}):
            yield make_checkpoint(folder, kind, arguments.synthetic, stops=False)


def reading_a_head(arguments: argparse.Namespace) -> AbstractContextManager[object]:
    """Random weights have no head that gives word times. The published ones do, so its cost must count."""
    apply_patch()  # It imports qwen-tts without the banner.
    from fast_tts._patch.selftest import heads

    return patch.object(heads, "choose_head", lambda *_: TIMED_HEAD) if arguments.synthetic else nullcontext()


def turn_to_time(arguments: argparse.Namespace) -> AbstractContextManager[object]:
    """With `--lock`, several measurements can load side by side, and then time one at a time."""
    return FileLock(arguments.lock) if arguments.lock else nullcontext()


def checkpoint_configs(arguments: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's and the codec's."""
    return synthetic_configs(arguments.synthetic) if arguments.synthetic else read_configs(arguments.model)


def conditions(arguments: argparse.Namespace, device: str, dtype: torch.dtype) -> dict[str, Any]:
    return {
        "model": f"synthetic {arguments.synthetic}" if arguments.synthetic else arguments.model,
        "device": device,
        "dtype": str(dtype).removeprefix("torch."),
        "torch": torch.__version__,
        "chunk_size": arguments.chunk_size,
    }


@contextmanager
def peak_memory(device: torch.device) -> Iterator[Callable[[], int]]:
    """In bytes: what torch reserves on a GPU, or else the whole process's resident memory."""
    if device.type == "cuda":
        yield lambda: torch.cuda.max_memory_reserved(device)
        return
    readings, done = [psutil.Process().memory_info().rss], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            readings.append(psutil.Process().memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield lambda: max(readings)
    finally:
        done.set()


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call in a new process, so that no engine inherits another's memory, threads or broken GPU context."""
    with new_process() as process:
        return process.submit(function, *arguments).result()
