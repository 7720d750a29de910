"""The self-test's real child, on a pretended card. `PRETEND` in the environment says how it behaves.

With "interpreter", the real Triton kernels run. Otherwise the plain kernels stand in, which is much faster.
"""

import os
import signal
import sys
import time

import pytest
import torch

from fast_tts._patch.diagnostics import timing
from fast_tts._patch.kernels import Kernels
from fast_tts._patch.runtime import graphs, warmup
from fast_tts._patch.selftest import child
from tests.support.replay import pretend_cuda, recorded


class StandIn(Kernels):
    def __init__(self, tuning, behaviour):
        self._tuning, self._behaviour = tuning, behaviour

    def norm_gated(self, *arguments):
        behaviour = self._behaviour
        if behaviour == "segfault" or (behaviour == "segfault with overlap" and self._tuning.overlap):
            os.kill(os.getpid(), signal.SIGSEGV)
        if behaviour == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if behaviour == "hang":
            time.sleep(600)
        if behaviour == "no memory":
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        is_wrong = behaviour == "wrong" or self._tuning.vector_bytes == 8192
        return super().norm_gated(*arguments) * (1.5 if is_wrong else 1)


def interpreted_kernels(runner, tuning, make=warmup.fused_kernels):
    kernels = make(runner, tuning)
    kernels._launcher = recorded(kernels._launcher)
    return kernels


def pretend(monkeypatch, behaviour):
    pretend_cuda(monkeypatch)
    monkeypatch.setattr(graphs, "_WARM_UP_RUNS", 0)
    monkeypatch.setattr(child, "_REPLAYS", 1)
    monkeypatch.setattr(warmup, "fused_kernels", lambda runner, tuning: StandIn(tuning, behaviour))
    if behaviour == "interpreter":  # It has no dependent launch.
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 6))
        monkeypatch.setattr(warmup, "fused_kernels", interpreted_kernels)

    def stage_ms(runner, stage):
        """Times on a CPU say nothing of a card's. Of the two settings that gain here, one is wrong."""
        if (tuning := getattr(runner.kernels, "_tuning", None)) is None:
            return 1 if behaviour == "slower" else 20
        if stage.startswith("batch") and behaviour.startswith("slow batches"):
            return 15 if tuning.batch_cublas and behaviour.endswith("without cuBLAS") else 100
        gains = [tuning.overlap, tuning.vector_bytes == 8192, tuning.vector_bytes_per_thread == 32]
        return 10 - sum(gains) if stage == "frame" else 10

    monkeypatch.setattr(timing, "stage_ms", stage_ms)


def main(job):
    patch, behaviour = pytest.MonkeyPatch(), os.environ["PRETEND"]
    pretend(patch, behaviour)
    if behaviour == "interpreter":
        from tests.support.interpreter import patch_interpreter

        patch_interpreter(patch)
    sys.stdout.write("a library's own output, with no line end")
    child.main(job)
