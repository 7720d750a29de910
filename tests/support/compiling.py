"""Compile every kernel that the full-size models launch, for cards that are not here.

    python -m tests.support.compiling 80 90

It prints a JSON report. It needs a process of its own, in which Triton does not interpret.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from fast_tts import apply_patch
from fast_tts._patch.kernels.fused import FusedKernels
from fast_tts._patch.kernels.tuning import Tuning
from fast_tts._patch.model.prompt import Reference
from fast_tts._patch.runtime import warmup
from fast_tts.options import EngineOptions
from fast_tts.testing import configs

_CUOBJDUMP = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"


def launches_of(size, dtype, tuning):
    """The distinct launches of the warm-up's check, and those of serving."""
    from fast_tts._patch.diagnostics.meta_device import meta_runner

    config = configs.model_config("base", size, defaultdict(int, pad=0))
    config["talker_config"]["num_hidden_layers"] = 1
    config["talker_config"]["code_predictor_config"]["num_hidden_layers"] = 1
    runner = meta_runner(config, configs.codec_config(size), dtype, EngineOptions(max_streams=4))
    runner.codes = lambda slot: torch.zeros(1)
    runner.decode = lambda frames: (
        runner.codec_graph(range(len(frames)), max(frames.values())) or {0: np.zeros(1)}
    )
    launches = []
    runner.kernels = FusedKernels(tuning, lambda *arguments, **options: launches.append((arguments, options)))

    with torch.inference_mode():
        warmup.probe_every_variant(runner)
        checked = len(launches)
        reference = Reference(np.zeros(config["talker_config"]["hidden_size"]), np.zeros((25, 16), np.int64))
        for slot, length in enumerate([33, 100, 200, 700]):
            request = warmup.probe_request(length)
            runner.admit(slot, replace(request, prompt=replace(request.prompt, reference=reference)))
            runner.advance([slot], 1)
            runner.decode(dict.fromkeys(range(slot + 1), 2**slot))
    return launches[:checked], launches[checked:]


def compile_for(capability, launches):
    """Through Triton's own launch path, so that arguments are specialised as they would be on the card."""
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    kernels = (kernel.warmup(*rest, grid=grid, **options) for (kernel, grid, *rest), options in launches)
    return {kernel.hash: kernel for kernel in kernels}


def resources(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([_CUOBJDUMP, "--dump-resource-usage", file.name], text=True)
    used = {name: int(value) for name, value in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", usage)}
    return {
        "name": kernel.name,
        "registers": used["REG"],
        "spilled": used["STACK"] + used["LOCAL"],
        "shared": kernel.metadata.shared,
        "overlaps": "griddepcontrol.wait" in kernel.asm["ptx"],
    }


def report(capabilities, dtype=torch.bfloat16, tuning=None):
    checked, served = [], []
    for size in ("0.6B", "1.7B"):
        for launches, more in zip(
            (checked, served), launches_of(size, dtype, tuning or Tuning()), strict=True
        ):
            launches += more
    results = {}
    for capability in capabilities:
        kernels = compile_for(capability, checked)
        unchecked = [k.name for key, k in compile_for(capability, served).items() if key not in kernels]
        results[capability] = {"kernels": list(map(resources, kernels.values())), "unchecked": unchecked}
    return results


if __name__ == "__main__":
    apply_patch()
    json.dump(report(list(map(int, sys.argv[1:]))), sys.stdout)
