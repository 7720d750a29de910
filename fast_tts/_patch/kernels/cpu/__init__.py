"""Kernels for a CPU: Numba's where they compile and match, and else torch's."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from fast_tts._patch.kernels.cpu.blas import BlasKernels
from fast_tts._patch.kernels.cpu.stored import StoredWeights
from fast_tts._patch.kernels.plain import Kernels
from fast_tts._system.process import start_python
from fast_tts.errors import first_line

logger, progress = logging.getLogger(__name__), logging.getLogger("fast_tts.progress")

_PROGRESS_MARK = "progress: "
_work: bool | None = None  # None until they are tried.
_trying = threading.Lock()


def cpu_kernels(dtype: torch.dtype, quantize: bool = False, stored: StoredWeights | None = None) -> Kernels:
    if dtype in (torch.float32, torch.bfloat16) and compiled_kernels_work():
        from fast_tts._patch.kernels.cpu.compiled import CompiledKernels

        return CompiledKernels(quantize, stored)
    if quantize:
        logger.warning("int8 needs the compiled CPU kernels and bfloat16 or float32; running unquantised")
    return BlasKernels()


def compiled_kernels_work() -> bool:
    """Compile the kernels or load them from the cache, and compare them with the plain ones, once."""
    global _work
    with _trying:
        if _work is None:
            try:
                from fast_tts._patch.kernels.cpu import trials

                trials.check()
                _work = True
            except Exception as error:
                _work = False
                logger.warning(
                    "the compiled CPU kernels failed (%s); using torch's, which are slower", first_line(error)
                )
        return _work


@contextmanager
def compiling_meanwhile() -> Iterator[None]:
    """Fill Numba's cache during this block, if it lacks the kernels. Leaving the block waits for that.

    It takes another process, because compiling would slow a download by holding Python's lock, and would
    leave 0.3 GB of memory in use. Whatever that process does not finish is compiled here later.
    """
    child = None
    with suppress(Exception):  # The trial reports why the kernels do not import.
        if _work is None:
            from fast_tts._patch.kernels.cpu import compiled, compiling  # noqa: F401 (it imports every kernel)

            if not compiling.are_cached():
                child = start_python(f"from {__name__} import _compile; _compile()")
    if child is None:
        yield
        return

    def pass_on_progress() -> None:
        with child:  # Closes the pipe, and waits for the exit.
            for line in child.stdout or ():
                if line.startswith(_PROGRESS_MARK):
                    progress.info("%s", line.removeprefix(_PROGRESS_MARK).strip())

    reader = threading.Thread(target=pass_on_progress, name="fast-tts-compiling", daemon=True)
    reader.start()
    try:
        yield
        while reader.is_alive():  # With no timeout, Ctrl-C would not end the wait on Windows.
            reader.join(0.2)
    finally:
        child.kill()
        reader.join()


def _compile() -> None:
    logging.basicConfig(stream=sys.stdout, format=f"{_PROGRESS_MARK}%(message)s")
    logger.disabled = True  # The parent gives the warning, after its own trial.
    progress.setLevel(logging.INFO)
    compiled_kernels_work()
