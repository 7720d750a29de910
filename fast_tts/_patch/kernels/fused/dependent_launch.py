"""Programmatic dependent launch: from sm_90, a kernel may start while the one before it is running."""

import triton
import triton.language as tl
from triton.language.extra import cuda

# Triton resolves every name in a kernel, even in a branch that is never compiled. Before 3.4 it lacks these.
HAS_DEPENDENT_LAUNCH = hasattr(cuda, "gdc_wait")
_LINE_BITS, _LINES_AT_ONCE = tl.constexpr(128 * 8), tl.constexpr(8)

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


@triton.jit
def prefetch_rows(starts: tl.tensor, begin: tl.tensor, end: tl.tensor) -> None:
    """Ask the L2 cache for a range of each row of a weight, while the kernel before this one is running."""
    LINE: tl.constexpr = _LINE_BITS // starts.dtype.element_ty.primitive_bitwidth
    for first in range(begin, end, _LINES_AT_ONCE * LINE):
        offsets = tl.minimum(first + tl.arange(0, _LINES_AT_ONCE) * LINE, end - 1)
        tl.inline_asm_elementwise(
            "prefetch.global.L2 [$1]; mov.u32 $0, 0;",  # Triton needs a result.
            "=r,l",
            [starts[:, None] + offsets[None, :]],
            dtype=tl.int32,
            is_pure=False,
            pack=1,
        )
