"""The self-test's child process. It reports after each stage, so that a crash loses only that stage."""

import errno
import faulthandler
import json
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from time import time
from typing import get_args

import torch

from fast_tts._patch import cards
from fast_tts._patch.diagnostics import timing
from fast_tts._patch.diagnostics.without_checkpoint import runner_of_shapes
from fast_tts._patch.kernels.tuning import Stage, Tuning
from fast_tts._patch.model.shapes import Shapes
from fast_tts._patch.runtime import warmup
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.selftest.process import HANG_SEC, REPORT_MARK
from fast_tts._patch.selftest.spec import Spec, Verdict
from fast_tts._patch.selftest.sweep import Times, sweep
from fast_tts.errors import first_line
from fast_tts.options import EngineOptions

_TEST_LAYERS = 2
_TUNING_LAYERS = 5  # Fewer would fit in a card's L2 cache, and favour other tiles.
_REPLAYS = 3  # A race between kernels may not show in the first.
_SHORT_OF_MEMORY = (
    "out of memory",
    "alloc_failed",
    "not_initialized",
    "allocate memory",
    "busy or unavailable",
)


def main(job_json: str) -> None:
    job = json.loads(job_json)
    spec = Spec(**job["spec"] | {"shapes": Shapes(*job["spec"]["shapes"])})
    SelfTest(spec, Tuning.from_json(job["tuning"])).run(job["tune_until"])


class SelfTest:
    """Checks and times each variant on a few layers of random weights."""

    _runner: Runner

    def __init__(self, spec: Spec, tuning: Tuning) -> None:
        self._spec, self._device = spec, torch.device(spec.device)
        self._verdict = Verdict("graphs", tuning)

    def run(self, tune_until: float | None) -> None:
        spec = self._spec
        shapes = spec.shapes.with_layers(_TUNING_LAYERS if tune_until else _TEST_LAYERS)
        self._depth_ratio = spec.shapes.layers_per_frame / shapes.layers_per_frame
        try:
            with torch.cuda.device(self._device):
                self._time_graphs(shapes)
                with torch.inference_mode():
                    self._test(self._verdict.tuning)
                    if tune_until:
                        self._tune(lambda: time() < tune_until)
        except Exception as error:
            self._note_failure(error)
        self._report("finishing", is_last=True)

    def _time_graphs(self, shapes: Shapes) -> None:
        """Time the plain kernels on the weights that they would get. Leave a runner for the fused ones."""
        spec, device, dtype = self._spec, self._device, getattr(torch, self._spec.dtype)
        options = EngineOptions(spec.slots, spec.max_seq_len, quantize=spec.quantize)
        self._report("building a small model")
        self._runner = runner_of_shapes(shapes, device, cards.activation_dtype(device, dtype), options)
        self._report("timing plain CUDA graphs")
        with torch.inference_mode():
            warmup.use_graphs(self._runner)
            self._time("graphs")
        if self._runner.dtype != dtype:
            self._runner.discard_graphs()
            del self._runner
            self._runner = runner_of_shapes(shapes, device, dtype, options)

    def _test(self, tuning: Tuning) -> None:
        from fast_tts._patch.kernels.fused.dependent_launch import HAS_DEPENDENT_LAUNCH

        self._report("compiling and checking the fused kernels")
        tuning = replace(tuning, overlap=False)
        self._check_and_time("fused", tuning)
        # From three streams other kernels run, and an old card has no tensor cores for them.
        if self._verdict.batch_ms["fused"] > self._verdict.batch_ms["graphs"]:
            mixed = replace(tuning, most_rows=tuning.vector_rows, batch_cublas=True)
            self._try_variant("cuBLAS for batches", mixed)
        if HAS_DEPENDENT_LAUNCH and cards.has_dependent_launch(self._device):
            self._try_variant("dependent launch", replace(self._verdict.tuning, overlap=True))

    def _try_variant(self, name: str, tuning: Tuning) -> None:
        self._report(f"compiling and checking them with {name}")
        try:
            self._check_and_time(name, tuning)
        except Exception as error:
            self._note_failure(error, f"with {name}, ")

    def _check_and_time(self, name: str, tuning: Tuning) -> None:
        warmup.use_fused(self._runner, tuning, replays=_REPLAYS)
        self._time(name)
        if self._cost(name) == min(map(self._cost, self._verdict.frame_ms)):
            self._verdict = replace(self._verdict, backend="fused", tuning=tuning)

    def _tune(self, has_time: Callable[[], bool]) -> None:
        runner = self._runner

        def measure(tuning: Tuning, name: str) -> Times:
            self._report(f"trying {name}")
            runner.discard_graphs()
            runner.kernels = warmup.fused_kernels(runner, tuning)
            runner.capture_graphs()
            return {stage: timing.stage_ms(runner, stage) for stage in get_args(Stage)}

        def check(tuning: Tuning) -> None:
            warmup.use_fused(runner, tuning, replays=_REPLAYS)

        first: Times = {}
        for tuning, latest in sweep(self._verdict.tuning, measure, check, has_time):
            first = first or latest
            tuned_ms = {str(stage): [first[stage], ms] for stage, ms in latest.items()}
            self._time("tuned")
            backend = "fused" if self._cost("tuned") <= self._cost("graphs") else self._verdict.backend
            self._verdict = replace(self._verdict, backend=backend, tuning=tuning, tuned_ms=tuned_ms)

    def _time(self, name: str) -> None:
        """Record a frame's time with the codec, for one stream and for a full batch."""
        stage_ms = partial(timing.stage_ms, self._runner)
        alone = stage_ms("frame") * self._depth_ratio + stage_ms("codec")
        batch = stage_ms("batch") * self._depth_ratio + stage_ms("batch codec")
        self._verdict.frame_ms[name], self._verdict.batch_ms[name] = alone, batch

    def _cost(self, name: str) -> float:
        """Return a number by which a gain of 10% counts the same for one stream as for a batch."""
        return self._verdict.frame_ms[name] * self._verdict.batch_ms[name]

    def _note_failure(self, error: Exception, prefix: str = "") -> None:
        self._verdict = replace(
            self._verdict, failure=prefix + first_line(error), is_temporary=_is_temporary(error)
        )

    def _report(self, status: str, is_last: bool = False) -> None:
        # If the parent has died, the write raises. If this process also hangs, the timer ends it.
        faulthandler.dump_traceback_later(2 * HANG_SEC, exit=True)
        report = {"status": status, "verdict": asdict(self._verdict), "is_last": is_last}
        print(REPORT_MARK + json.dumps(report), flush=True)


def _is_temporary(error: Exception) -> bool:
    """Memory or disk space ran out, or another process has the card to itself."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOMEM, errno.ENOSPC, errno.EDQUOT)
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _SHORT_OF_MEMORY)
