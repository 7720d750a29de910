"""Programmatic dependent launch: from sm_90, a kernel may start while the one before it is running."""

import triton
import triton.language as tl
from triton.language.extra import cuda

# Triton resolves every name in a kernel, even in a branch that is never compiled. Before 3.4 it lacks these.
HAS_DEPENDENT_LAUNCH = hasattr(cuda, "gdc_wait")

if HAS_DEPENDENT_LAUNCH:

    @triton.jit
    def wait_for_inputs(OVERLAP: tl.constexpr) -> None:
        """Every program calls this, before it reads or writes anything but weights."""
        if OVERLAP:
            tl.extra.cuda.gdc_wait()
            tl.extra.cuda.gdc_launch_dependents()

else:

    @triton.jit
    def wait_for_inputs(OVERLAP: tl.constexpr) -> None:
        tl.static_assert(not OVERLAP, "dependent launch needs Triton 3.4")
