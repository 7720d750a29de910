"""The self-test: proves in a child process that the fused kernels are right and faster on this card.

A bad address in a kernel ends all use of the GPU in its process. So the kernels first run in a child, and
the default backend uses them only after they have passed there.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from fast_tts._patch import cards
from fast_tts._patch.model.shapes import Shapes
from fast_tts._patch.runtime import graphs
from fast_tts._patch.runtime.warmup import Plan, without_int8
from fast_tts._patch.selftest import cache, runs
from fast_tts._patch.selftest.spec import Spec
from fast_tts.options import EngineOptions

logger = logging.getLogger(__name__)


def why_it_cannot_run(device: torch.device, dtype: torch.dtype) -> str | None:
    """Why there is no use in testing the fused kernels here."""
    if not graphs.can_capture(device):
        return "they need a CUDA device"
    if reason := cards.why_fused_is_unsupported(device, dtype):
        return reason
    return None if cards.has_triton() else f"they need Triton; run: {cards.triton_install_command()}"


@contextmanager
def running(
    shapes: Callable[[], Shapes], device: torch.device, dtype: torch.dtype, options: EngineOptions
) -> Iterator[None]:
    """Run the self-test during this block, if `choose_plan` will need one. Leaving the block waits for it."""
    if options.backend != "auto" or why_it_cannot_run(device, dtype):
        yield
        return
    run = runs.start(Spec.of(shapes(), device, dtype, options))
    try:
        yield
        run.wait()
    except BaseException:
        run.stop()
        raise


def will_fuse(shapes: Shapes, device: torch.device, dtype: torch.dtype, options: EngineOptions) -> bool:
    """Whether `choose_plan` will choose the fused kernels. This gives no warning."""
    if options.backend not in ("auto", "fused") or why_it_cannot_run(device, dtype):
        return False
    if options.backend == "fused":
        return True
    return runs.start(Spec.of(shapes, device, dtype, options)).wait().backend == "fused"


def choose_plan(shapes: Shapes, device: torch.device, dtype: torch.dtype, options: EngineOptions) -> Plan:
    """The backend to start with. For "auto", this runs the self-test if it has no verdict yet."""
    wanted, unquantised = options.backend, without_int8(options)
    if not graphs.can_capture(device):
        if wanted not in ("auto", "eager"):
            logger.warning("the %s backend needs a CUDA device; using the eager step", wanted)
        return Plan("eager")
    if wanted in ("eager", "graphs"):
        if unquantised:
            logger.warning("only the fused kernels read int8; the %s backend runs%s", wanted, unquantised)
        return Plan("eager" if wanted == "eager" else "graphs")
    if reason := why_it_cannot_run(device, dtype):
        # By default, warn only of what the user can fix.
        is_expected = wanted == "auto" and not unquantised and cards.why_fused_is_unsupported(device, dtype)
        level = logging.INFO if is_expected else logging.WARNING
        logger.log(level, "using plain CUDA graphs%s, and not the fused kernels: %s", unquantised, reason)
        return Plan("graphs")

    spec = Spec.of(shapes, device, dtype, options)
    if wanted == "fused":
        return Plan("fused", cache.best_tuning(spec))
    verdict = runs.verdict_for(spec)
    if verdict.backend == "graphs" and verdict.failure:
        logger.warning(
            "the fused kernels failed their self-test (%s); using plain CUDA graphs%s, which are slower. %s",
            verdict.failure,
            unquantised,
            "The next start tests again"
            if verdict.is_temporary or verdict.needs_another_try
            else f"To test again: fast-tts doctor --retest{' --quantize int8' if unquantised else ''}",
        )
    elif verdict.backend == "graphs" and unquantised:
        logger.warning("int8 is slower on this card; using plain CUDA graphs%s", unquantised)
    return Plan(verdict.backend, verdict.tuning, is_tested=True)
