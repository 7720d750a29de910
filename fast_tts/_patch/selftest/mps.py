"""Checks Apple's MPS against the CPU, because some of its kernels have given wrong results silently."""

import json
from functools import cache

import numpy as np
import torch

from fast_tts._patch.diagnostics.without_checkpoint import runner_of_shapes
from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.cpu.threads import on_temporary_thread
from fast_tts._patch.model.shapes import Shapes
from fast_tts._patch.runtime import warmup
from fast_tts._patch.runtime.loop import exclusive_use
from fast_tts.errors import first_line
from fast_tts.options import EngineOptions

_OPTIONS = EngineOptions(max_streams=2, max_seq_len=256)
_CODEC_CHANNELS = 192  # An eighth of the published number, so that the check is quick.


def why_it_fails(shapes: Shapes, device: torch.device) -> str | None:
    """Runs every step on one layer of random weights, in float32, once for each process."""
    small = shapes.with_layers(1)
    small.codec["decoder_dim"] = min(_CODEC_CHANNELS, small.codec["decoder_dim"])
    return _compare(json.dumps(small), device)


@cache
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
