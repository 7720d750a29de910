"""Sweep the fused kernels' tuning on this GPU, then print the speed targets beside what it reaches."""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

import bench_sdpa
from fast_tts import FastTTSError
from fast_tts._patch.kernels.tuning import Tuning
from fast_tts._patch.loading import choose_device, load_model
from fast_tts._patch.runtime import graphs, warmup
from fast_tts._patch.runtime.runner import Runner
from fast_tts.options import EngineOptions
from fast_tts.testing import make_checkpoint
from fast_tts.testing.measuring import timed_ms

_SWEPT = EngineOptions(max_streams=16, max_seq_len=512)
_FRAMES, _REPEATS = 8, 7
_LEAST_GAIN = 0.01  # Less than this is noise.


def time_stage(runner: Runner, stage: str) -> float:
    """In ms. The frames come after 250 positions, as in the middle of a long segment."""
    slots = range(runner.options.max_streams if stage == "batch" else 1)
    times = []
    for _ in range(_REPEATS):
        length = min(60 if stage == "prefill" else 250, runner.options.max_seq_len - 2 * _FRAMES)
        for slot in slots:
            elapsed, _ = timed_ms(runner.device, runner.admit, slot, warmup.probe_request(length))
        if stage == "codec":
            elapsed = sum(timed_ms(runner.device, runner.decode, {0: frames})[0] for frames in (1, _FRAMES))
        elif stage != "prefill":
            elapsed = timed_ms(runner.device, runner.advance, slots, _FRAMES)[0] / _FRAMES
        times.append(elapsed)
        for slot in slots:
            runner.release(slot)
    return statistics.median(times)


def try_tuning(runner: Runner, tuning: Tuning, stage: str) -> float:
    """Infinite if the kernels fail to compile, or to match the plain ones."""
    runner.discard_graphs()
    return time_stage(runner, stage) if warmup.warm_up(runner, "fused", tuning) == "fused" else float("inf")


def sweep(measure: Callable[[Tuning, str], float]) -> Tuning:
    """One choice at a time, keeping each gain."""
    best = Tuning()
    times: dict[tuple[Tuning, str], float] = {}
    for choice in fields(Tuning):
        stage = choice.metadata["stage"]
        for value in (getattr(best, choice.name), *choice.metadata["others"]):
            tuning = replace(best, **{choice.name: value})
            if (tuning, stage) not in times:
                times[tuning, stage] = measure(tuning, stage)
            print(f"{choice.name}={value}: {stage} {times[tuning, stage]:.3f} ms", flush=True)
            if times[tuning, stage] < (1 - _LEAST_GAIN) * times[best, stage]:
                best = tuning
    return best


def sweep_on(folder: Path, device_name: str) -> Tuning:
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with torch.no_grad():
        runner = Runner(load_model(folder, device_name).model, _SWEPT)
    with torch.inference_mode():
        return sweep(partial(try_tuning, runner))


def load_tuned(tuning: Tuning, cache: Path, folder: Path, arguments: argparse.Namespace) -> bench_sdpa.Engine:
    os.environ["TRITON_CACHE_DIR"] = str(cache)
    warmup.TUNING = tuning
    return bench_sdpa.load_ours(folder, arguments, backend="fused")


def print_targets(rows: dict[str, dict[str, Any]]) -> None:
    small, peer = rows["warm"], rows.get("peer")
    against_peer = f"{peer['frame_ms'] / small['frame_ms']:.1f}x" if peer else "not installed"
    table = [
        ("Path that ran", "fused", f"{small['backend']}; 1.7B: {rows['large']['backend']}"),
        ("0.6B, a frame with the codec", "3.0 ms", f"{small['frame_ms']:.2f} ms"),
        ("0.6B, against plain graphs", "over 1x", f"{rows['graphs']['frame_ms'] / small['frame_ms']:.1f}x"),
        ("0.6B, against faster-qwen3-tts", "7x", against_peer),
        ("1.7B, a frame with the codec", "3.4 ms", f"{rows['large']['frame_ms']:.2f} ms"),
        ("First audio, warm", "7 ms", f"{small['first_audio_ms']:.1f} ms"),
        ("Capture and compile, the first time", "60 s", f"{rows['cold']['prepare_s']:.1f} s"),
        ("Capture and compile, after", "10 s", f"{small['prepare_s']:.1f} s"),
        ("GPU memory, 0.6B", "4 GB", f"{small['peak_memory_gb']:.2f} GB"),
    ]
    print("\n| | Target on an H100 | Measured here |\n| --- | --- | --- |")
    for row in table:
        print(f"| {' | '.join(row)} |")


def tune(arguments: argparse.Namespace, sizes: tuple[str, str] = ("0.6B", "1.7B")) -> None:
    if not graphs.can_capture(choose_device(arguments.torch_device)):
        sys.exit("tune_gpu.py: needs a CUDA device")
    settings = bench_sdpa.parse_arguments(["--torch-device", arguments.torch_device])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        small, large = (make_checkpoint(Path(name, size), size=size, stops=False) for size in sizes)
        tuning = (
            Tuning() if arguments.no_sweep else bench_sdpa.isolated(sweep_on, small, arguments.torch_device)
        )
        print(f"\n{tuning}", flush=True)
        tuned = partial(load_tuned, tuning, Path(name, "triton"))
        runs: dict[str, tuple[bench_sdpa.Loader, Path]] = {
            "cold": (tuned, small),
            "warm": (tuned, small),
            "large": (tuned, large),
            "graphs": (partial(bench_sdpa.load_ours, backend="graphs"), small),
        }
        if bench_sdpa.has_peer():
            runs["peer"] = bench_sdpa.load_peer, small
        print_targets(
            {key: bench_sdpa.isolated(bench_sdpa.measure, *run, settings) for key, run in runs.items()}
        )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch-device", default="auto")
    parser.add_argument(
        "--no-sweep", action="store_true", help="only print the table, with the default tuning"
    )
    try:
        tune(parser.parse_args(argv))
    except FastTTSError as error:
        sys.exit(f"tune_gpu.py: {error}")


if __name__ == "__main__":
    main()
