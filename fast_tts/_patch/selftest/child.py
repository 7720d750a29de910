"""The self-test's child process. It reports after each stage, so that a crash loses only that stage."""

import errno
import faulthandler
import json
from collections.abc import Callable
from dataclasses import asdict, replace
from time import time
from typing import get_args

import torch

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
        self._report("building a small model")
        try:
            with torch.cuda.device(self._device):
                options = EngineOptions(spec.slots, spec.max_seq_len)
                self._runner = runner_of_shapes(shapes, self._device, getattr(torch, spec.dtype), options)
                with torch.inference_mode():
                    self._test(self._verdict.tuning)
                    if tune_until:
                        self._tune(lambda: time() < tune_until)
        except Exception as error:
            self._note_failure(error)
        self._report("finishing", is_last=True)

    def _test(self, tuning: Tuning) -> None:
        from fast_tts._patch.kernels.fused.dependent_launch import HAS_DEPENDENT_LAUNCH

        self._report("timing plain CUDA graphs")
        warmup.use_graphs(self._runner)
        self._verdict.frame_ms["graphs"] = self._frame_ms()
        self._report("compiling and checking the fused kernels")
        self._check_and_time("fused", replace(tuning, overlap=False))
        if HAS_DEPENDENT_LAUNCH and torch.cuda.get_device_capability(self._device) >= (9, 0):
            self._report("compiling and checking them with dependent launch")
            try:
                self._check_and_time("dependent launch", replace(tuning, overlap=True))
            except Exception as error:
                self._note_failure(error, "with dependent launch, ")

    def _check_and_time(self, name: str, tuning: Tuning) -> None:
        warmup.use_fused(self._runner, tuning, replays=_REPLAYS)
        times = self._verdict.frame_ms
        times[name] = self._frame_ms()
        if times[name] == min(times.values()):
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
            times = self._verdict.frame_ms | {"tuned": self._frame_ms()}
            backend = "fused" if times["tuned"] <= times["graphs"] else self._verdict.backend
            self._verdict = replace(
                self._verdict, backend=backend, tuning=tuning, frame_ms=times, tuned_ms=tuned_ms
            )

    def _frame_ms(self) -> float:
        frame, codec = timing.stage_ms(self._runner, "frame"), timing.stage_ms(self._runner, "codec")
        return frame * self._depth_ratio + codec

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
