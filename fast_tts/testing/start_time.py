"""Times the whole command for one frame, beside qwen-tts's own import and load."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from fast_tts._system import cache
from fast_tts.errors import ModelError

# It reads the weights as they are stored, which is its fastest way. Its exit is not counted.
_QWEN_TTS = """import os, sys
from qwen_tts import Qwen3TTSModel
Qwen3TTSModel.from_pretrained(sys.argv[1], device_map=sys.argv[2], dtype="auto")
os._exit(0)"""
_WATCH_SEC = 0.02


def measure_start(folder: Path, device: str, arguments: argparse.Namespace) -> dict[str, dict[str, float]]:
    """Return the seconds and the peak memory of each kind of start. Ours and qwen-tts's take turns."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        ours = [
            sys.executable,
            "-m",
            "fast_tts",
            "--text=Hello world",
            "--max-new-tokens=2",
            f"--model={folder}",
        ]
        ours += [f"--output={Path(scratch, 'out.wav')}", f"--torch-device={arguments.torch_device}"]
        ours += [f"--speaker={arguments.speaker}", f"--dtype={arguments.dtype}"]
        ours += [f"--threads={arguments.threads}"] if arguments.threads else []
        theirs = [sys.executable, "-c", _QWEN_TTS, str(folder), device]
        rows, variables = {}, {}
        if arguments.start:  # Only then is there time to compile again.
            variables = {cache.VARIABLE: scratch, "NUMBA_CACHE_DIR": str(Path(scratch, "numba"))}
            rows["fast-tts, the first start"] = run_timed(ours, variables)
        pairs = [(run_timed(ours, variables), run_timed(theirs, variables)) for _ in range(arguments.runs)]
    for name, runs in zip(("fast-tts", "qwen-tts, import and load"), zip(*pairs, strict=True), strict=True):
        rows[name] = {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}
    stock = rows["qwen-tts, import and load"]["seconds"]
    return {name: row | {"against_stock": row["seconds"] / stock} for name, row in rows.items()}


def run_timed(command: list[str], variables: dict[str, str]) -> dict[str, float]:
    with tempfile.TemporaryFile() as output:
        started, peak = time.perf_counter(), 0
        with psutil.Popen(command, env=os.environ | variables, stdout=output, stderr=output) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, process.memory_info().rss)
                time.sleep(_WATCH_SEC)
        seconds = time.perf_counter() - started
        if process.returncode:
            output.seek(0)
            raise ModelError(f"a timed start failed: {output.read()[-500:].decode(errors='replace')}")
    return {"seconds": seconds, "peak_memory_gb": peak / 1e9}


def describe_start(rows: dict[str, dict[str, float]]) -> str:
    lines = ["| Start, with one frame | Whole process | Peak memory | Against qwen-tts |", "| --- " * 4 + "|"]
    for name, row in rows.items():
        figures = "{seconds:.1f} s | {peak_memory_gb:.2f} GB | {against_stock:.2f} times as long"
        lines.append(f"| {name} | {figures.format(**row)} |")
    return "\n".join(lines)
