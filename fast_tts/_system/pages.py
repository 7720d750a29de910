"""Giving back the memory of a mapped file that has been read."""

import ctypes
import mmap
import sys
from array import array
from contextlib import suppress

_IS_OF_A_FILE, _IS_PRESENT = 1, 4  # The top three bits of a page's entry in Linux's pagemap.


def release_mapped_pages(address: int, size: int) -> None:
    """Their content does not change: a later read maps them again. Only on Linux."""
    if sys.platform == "linux":
        first, end = -(-address // mmap.PAGESIZE), (address + size) // mmap.PAGESIZE
        with suppress(OSError, EOFError), open("/proc/self/pagemap", "rb", buffering=0) as pagemap:  # noqa: PTH123
            pagemap.seek(8 * first)
            (entries := array("Q")).fromfile(pagemap, max(0, end - first))
            # A page that was written to, or that is of no file, would lose its content.
            if {entry >> 61 for entry in entries} == {_IS_PRESENT | _IS_OF_A_FILE}:
                start, length = (
                    ctypes.c_void_p(first * mmap.PAGESIZE),
                    ctypes.c_size_t(len(entries) * mmap.PAGESIZE),
                )
                ctypes.CDLL(None).madvise(start, length, mmap.MADV_DONTNEED)
