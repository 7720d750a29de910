"""Compile every kernel that the full-size models launch, for cards that are not here.

    python -m tests.support.compiling 80 90+overlap+int8 gfx1100

It prints a JSON report. It needs a process of its own, in which Triton does not interpret.
"""

import json
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget

from fast_tts import apply_patch
from fast_tts._patch.kernels.tuning import Tuning
from fast_tts._patch.model.prompt import Reference
from fast_tts._patch.model.shapes import Shapes
from fast_tts._patch.runtime import warmup
from fast_tts.options import EngineOptions
from fast_tts.testing import configs
from tests.support.replay import pretend_card

_CUOBJDUMP = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"


def launches_of(size, dtype, tuning, quantize):
    """The distinct launches of the self-test, and those of serving."""
    from fast_tts._patch.diagnostics.without_checkpoint import runner_of_shapes

    shapes = Shapes.of_configs(*configs.synthetic_configs(size)).with_layers(1)
    runner = runner_of_shapes(shapes, torch.device("meta"), dtype, EngineOptions(4, quantize=quantize))
    runner.codes = lambda slot: torch.zeros(1)
    runner.decode = lambda frames: (
        runner.codec_graph(range(len(frames)), max(frames.values())) or {0: np.zeros(1)}
    )
    launches = []
    runner.kernels = warmup.fused_kernels(runner, tuning)
    runner.kernels._launcher = lambda *arguments, **options: launches.append((arguments, options))

    with torch.inference_mode():
        warmup.probe_long_prompts(runner)
        warmup.probe(runner, 4)
        checked = len(launches)
        reference = Reference(np.zeros(shapes.talker["hidden_size"]), np.zeros((25, 16), np.int64))
        for slot, length in enumerate([33, 100, 200, 700]):
            request = warmup.probe_request(length)
            runner.admit(slot, replace(request, prompt=replace(request.prompt, reference=reference)))
            runner.advance([slot], 1)
            runner.decode(dict.fromkeys(range(slot + 1), 2**slot))
    return launches[:checked], launches[checked:]


def compile_for(target, launches):
    """Through Triton's own launch path, so that arguments are specialised as they would be on the card."""
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: target.arch,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: target,
        )
    )
    kernels = (kernel.warmup(*rest, grid=grid, **options) for (kernel, grid, *rest), options in launches)
    return {kernel.hash: kernel for kernel in kernels}


def resources(kernel):
    common = {"name": kernel.name, "shared": kernel.metadata.shared}
    if code := kernel.asm.get("amdgcn"):
        return common | {"spilled": int(re.search(r"\.vgpr_spill_count: +(\d+)", code)[1])}
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([_CUOBJDUMP, "--dump-resource-usage", file.name], text=True)
    used = {name: int(value) for name, value in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", usage)}
    code = kernel.asm["ptx"]
    before_wait, wait, _ = code.partition("griddepcontrol.wait")
    copies = re.findall(r"cp\.async\.c[ag]\.shared\.global[^,]*,[^,]*, *(\w+)", code)
    return common | {
        "registers": used["REG"],
        "spilled": used["STACK"] + used["LOCAL"],
        "overlaps": bool(wait),
        "reads_early": bool(wait and re.search(r"ld\.global|prefetch\.global", before_wait)),
        "copy_bytes": sorted({int(size, 0) for size in copies}),  # Of each asynchronous copy in a loop.
        "reads_single_bytes": bool(re.search(r"ld\.global\S*\.[bus]8\b", code)),
    }


def report(card):
    """`card` is a capability such as "90", or AMD's name. "+overlap", "+float32" and "+int8" may follow."""
    name, *changes = card.split("+")
    if name.startswith("gfx"):
        target, tuning = GPUTarget("hip", name, 64 if name.startswith("gfx9") else 32), Tuning()
    else:
        target, tuning = GPUTarget("cuda", int(name), 32), Tuning.for_card(divmod(int(name), 10))
    dtype = torch.float32 if "float32" in changes else torch.bfloat16
    how = dtype, replace(tuning, overlap="overlap" in changes), "int8" if "int8" in changes else None
    checked, served = [], []
    with pytest.MonkeyPatch.context() as patch:
        pretend_card(patch, name)
        for size in ("0.6B", "1.7B"):
            for launches, more in zip((checked, served), launches_of(size, *how), strict=True):
                launches += more
    kernels = compile_for(target, checked)
    unchecked = [kernel.name for key, kernel in compile_for(target, served).items() if key not in kernels]
    return {
        "kernels": list(map(resources, kernels.values())),
        "unchecked": unchecked,
        "triton": triton.__file__,
    }


if __name__ == "__main__":
    apply_patch()
    json.dump({card: report(card) for card in sys.argv[1:]}, sys.stdout)
