"""Times the runner's stages."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from fast_tts._patch.kernels.tuning import Stage
from fast_tts._patch.model.codec import MAX_FRAMES
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.runtime.warmup import probe_request

_REPEATS = 7
_SHORT_PROMPT, _MID_SEGMENT = 60, 250  # Positions.


def timed_ms(device: torch.device, function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """How long a call and its work on the device take, and what it returned."""
    module = torch.get_device_module(device)
    synchronize = module.synchronize if device.type == "mps" else partial(module.synchronize, device)
    synchronize()
    started = time.perf_counter()
    returned = function(*arguments)
    synchronize()
    return 1000 * (time.perf_counter() - started), returned


def stage_ms(runner: Runner, stage: Stage) -> float:
    """The time of a prefill, or of one frame. The best run counts, since other programs may use the card."""
    slots = range(runner.options.slots if stage in ("batch", "batch codec") else 1)
    positions = _SHORT_PROMPT if stage == "prefill" else _MID_SEGMENT
    request = probe_request(min(positions, runner.options.max_seq_len - MAX_FRAMES - 1))
    timed, times = partial(timed_ms, runner.device), []
    for _ in range(_REPEATS):
        for slot in slots:
            elapsed, _ = timed(runner.admit, slot, request)
        if stage in ("codec", "batch codec"):  # A first chunk, and a full one.
            chunks = [dict.fromkeys(slots, frames) for frames in (1, MAX_FRAMES)]
            elapsed = sum(timed(runner.decode, chunk)[0] for chunk in chunks) / (1 + MAX_FRAMES)
        elif stage != "prefill":
            elapsed = timed(runner.advance, list(slots), MAX_FRAMES)[0] / MAX_FRAMES
        times.append(elapsed)
        for slot in slots:
            runner.release(slot)
    return min(times)
