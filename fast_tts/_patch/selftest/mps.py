"""Compares Apple's MPS with the CPU: whether it is right, and whether it is faster.

Some of its kernels have given wrong results silently. It also reads float32, where the CPU reads int8.
"""

import functools
import json
import logging
import platform
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import psutil
import torch

from fast_tts._patch.diagnostics.timing import timed_ms
from fast_tts._patch.diagnostics.without_checkpoint import runner_of_shapes
from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.cpu.threads import on_temporary_thread
from fast_tts._patch.model.codec import MAX_FRAMES
from fast_tts._patch.model.shapes import Shapes
from fast_tts._patch.runtime import warmup
from fast_tts._patch.runtime.loop import exclusive_use
from fast_tts._patch.runtime.memory import model_parameters
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.selftest.cache import check_entry
from fast_tts._system import cache
from fast_tts.errors import first_line
from fast_tts.options import EngineOptions

logger, progress = logging.getLogger(__name__), logging.getLogger("fast_tts.progress")

_OPTIONS = EngineOptions(max_streams=2, max_seq_len=256)
_CODEC_CHANNELS = 192  # An eighth of the published number, so that the check is quick.
_TIMED_LAYERS = 5  # All of the predictor's. Together they are larger than any processor's cache.
_TIMED_RUNS, _PROMPT_LENGTH = 3, 60
_CLEARLY_FASTER = 1.2  # MPS takes more memory, and a short trial is noisy.
_MEMORY_SHARE = 1 / 3  # The most of the machine's memory that the float32 weights of the layers may take.


class FrameTimes(NamedTuple):
    """The estimated time of one stream's frame with the codec, in ms."""

    cpu: float
    mps: float


def is_faster(
    models: list[Shapes], device: torch.device, dtype: torch.dtype | None, options: EngineOptions
) -> bool:
    """Return whether MPS is clearly faster for the largest model. The cache keeps the times."""
    if 4 * sum(map(model_parameters, models)) > _MEMORY_SHARE * psutil.virtual_memory().total:
        return False
    shapes, quantize = max(models, key=model_parameters), options.quantize and "int8"
    on_cpu = EngineOptions(1, _OPTIONS.max_seq_len, quantize=quantize, threads=options.threads)

    def measure() -> FrameTimes:
        progress.info("timing the CPU and MPS, once")
        cpu = on_temporary_thread(
            lambda: frame_ms(shapes, torch.device("cpu"), dtype or torch.bfloat16, on_cpu)
        )
        try:
            with exclusive_use(device):
                return FrameTimes(
                    cpu,
                    frame_ms(shapes, device, dtype or torch.float32, EngineOptions(1, on_cpu.max_seq_len)),
                )
        finally:
            if device.type == "mps" and torch.backends.mps.is_built():
                torch.mps.empty_cache()

    entry = check_entry("mps-speed", shapes, _machine(device), str(dtype), quantize, options.threads)
    try:
        times = FrameTimes(*cache.remember(entry, measure))
    except Exception as error:
        logger.warning("using the CPU, because MPS failed its check: %s", first_line(error))
        return False
    logger.info("a frame takes about %.0f ms on the CPU, and %.0f ms on MPS", *times)
    return _CLEARLY_FASTER * times.mps < times.cpu


def frame_ms(shapes: Shapes, device: torch.device, dtype: torch.dtype, options: EngineOptions) -> float:
    """Estimate a frame's time with the codec, from a few layers of random weights."""
    small = shapes.with_layers(_TIMED_LAYERS)
    runner = runner_of_shapes(small, device, dtype, options)
    with torch.inference_mode():
        runs = [_stages_ms(runner) for _ in range(_TIMED_RUNS)]
    talker, predictor, codec = map(min, zip(*runs, strict=True))  # The first run also compiles.
    scales = [
        whole["num_hidden_layers"] / part["num_hidden_layers"]
        for whole, part in zip(shapes, small, strict=True)
    ]
    return talker * scales[0] + predictor * scales[1] + codec  # The codec's time is in its convolutions.


def _stages_ms(runner: Runner) -> tuple[float, float, float]:
    def each_frame(step: Callable[[], object]) -> float:
        return timed_ms(runner.device, lambda: [step() for _ in range(MAX_FRAMES)])[0] / MAX_FRAMES

    runner.admit(0, warmup.probe_request(_PROMPT_LENGTH))
    runner.advance([0], MAX_FRAMES)
    codec = timed_ms(runner.device, runner.decode, {0: MAX_FRAMES})[0] / MAX_FRAMES
    predictor = each_frame(lambda: runner.predictor_graph([0]))
    talker = each_frame(lambda: runner.talker_graph([0], _PROMPT_LENGTH + 2 * MAX_FRAMES))
    runner.release(0)
    return talker, predictor, codec


def why_it_fails(shapes: Shapes, device: torch.device) -> str | None:
    """Run every step on one layer of random weights, in float32. The cache keeps a pass."""
    small = shapes.with_layers(1)
    small.codec["decoder_dim"] = min(_CODEC_CHANNELS, small.codec["decoder_dim"])
    entry = check_entry("mps", small, _machine(device))
    return cache.remember(entry, lambda: _compare(json.dumps(small), device), keeps=lambda reason: not reason)


def _machine(device: torch.device) -> list[object]:
    """List what MPS's results and speed depend on. A cache may be restored on another Mac."""
    from llvmlite import binding

    sizes = psutil.cpu_count(), psutil.virtual_memory().total
    return [device.type, platform.platform(), torch.__version__, binding.get_host_cpu_name(), *sizes]


@functools.cache
def _compare(shapes_json: str, device: torch.device) -> str | None:
    def run(on: torch.device) -> warmup.Output:
        runner = runner_of_shapes(Shapes(*json.loads(shapes_json)), on, torch.float32, _OPTIONS, Kernels())
        with torch.inference_mode():
            return warmup.probe(runner, _OPTIONS.slots)

    expected_codes, expected_audio = on_temporary_thread(lambda: run(torch.device("cpu")))
    try:
        with exclusive_use(device):
            codes, audio = run(device)
    except Exception as error:
        return first_line(error)
    is_same = codes.equal(expected_codes) and np.allclose(audio, expected_audio, atol=2e-3)
    return None if is_same else "its results differ from the CPU's"
