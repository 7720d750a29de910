"""Kernels for a CPU: Numba's where they compile and match, and else torch's."""

import logging
import threading

import torch

from fast_tts._patch.kernels.cpu.blas import BlasKernels
from fast_tts._patch.kernels.plain import Kernels
from fast_tts.errors import first_line

logger = logging.getLogger(__name__)

_failures: dict[tuple[torch.dtype, bool], bool] = {}
_trying = threading.Lock()


def cpu_kernels(dtype: torch.dtype, quantize: bool = False) -> Kernels:
    if dtype in (torch.float32, torch.bfloat16) and compiled_kernels_work(dtype, quantize):
        from fast_tts._patch.kernels.cpu.compiled import CompiledKernels

        return CompiledKernels(quantize)
    if quantize:
        logger.warning("int8 needs the compiled CPU kernels and bfloat16 or float32; running unquantised")
    return BlasKernels()


def compiled_kernels_work(dtype: torch.dtype, quantize: bool = False) -> bool:
    """Tried once for each kind of weights. After a failure, no other is tried."""
    with _trying:
        if (dtype, quantize) not in _failures and not any(_failures.values()):
            try:
                from fast_tts._patch.kernels.cpu import trials

                trials.check(dtype, quantize)
                _failures[dtype, quantize] = False
            except Exception as error:
                _failures[dtype, quantize] = True
                logger.warning(
                    "the compiled CPU kernels failed (%s); using torch's, which are slower", first_line(error)
                )
        return not any(_failures.values())
