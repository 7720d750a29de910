"""Programmatic dependent launch: from sm_90, a kernel may start while the one before it is running."""

import triton
import triton.language as tl


@triton.jit
def wait_for_inputs(OVERLAP: tl.constexpr) -> None:
    """Every program calls this, before it touches anything but weights."""
    if OVERLAP:
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()
