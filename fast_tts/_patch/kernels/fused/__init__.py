"""The kernel interface in Triton. Importing this package imports Triton."""

from fast_tts._patch.kernels.fused.launches import FusedKernels

__all__ = ["FusedKernels"]
