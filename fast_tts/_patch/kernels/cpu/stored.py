"""Keeps weights in the cache in the form that the kernels read, so that later starts only map a file.

    [ CRC-32 of the rest | length of the list | JSON list of dtypes and shapes | array | array | ... ]

Each array starts at a multiple of 64 bytes, so that no vector of it crosses two cache lines.
"""

import json
import math
import mmap
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fast_tts._system import cache

Arrays = list[NDArray[Any]]

_NUMBER, _ALIGNMENT = struct.Struct("<I"), 64


class StoredArrays:
    """The arrays of each weight that kernels pack, in the order in which they pack them.

    With a path, creating it reads that file. A damaged file counts as missing.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._path, self.weights = path, list[Arrays]()
        if path:
            with suppress(OSError, ValueError, struct.error):
                self.weights = _read(path)
        self.is_stored = bool(self.weights)

    def store(self) -> None:
        """Write the file, if it is missing. Call this only after every weight was packed."""
        if self._path and self.weights and not self.is_stored:
            pieces, checksum = list(_pieces(self.weights)), 0
            for piece in pieces:
                checksum = zlib.crc32(piece, checksum)
            size = sum(map(len, pieces))
            self.is_stored = cache.write_bytes(self._path, [_NUMBER.pack(checksum), *pieces], size)


class StoredWeights(NamedTuple):
    """The packed weights of one checkpoint. They are two files, because checkpoints share their codec."""

    int8: StoredArrays
    convolutions: StoredArrays


class PackingOrder:
    """Goes through stored arrays as kernels pack their weights, and adds those that are missing."""

    def __init__(self, stored: StoredArrays | None) -> None:
        self._weights, self._count = stored.weights if stored else None, 0

    def has_next(self) -> bool:
        return self._count < len(self._weights or ())

    def next(self, pack: Callable[[], Arrays]) -> Arrays:
        if self._weights is None:
            return pack()
        if not self.has_next():
            self._weights.append(pack())
        self._count += 1
        return self._weights[self._count - 1]


def _pieces(weights: list[Arrays]) -> Iterator[bytes | memoryview]:
    """Yield all of the file after its checksum."""
    listing = json.dumps(
        [[(array.dtype.str, array.shape) for array in arrays] for arrays in weights]
    ).encode()
    yield _NUMBER.pack(len(listing)) + listing
    end = 2 * _NUMBER.size + len(listing)
    for array in (array for arrays in weights for array in arrays):
        yield bytes(-end % _ALIGNMENT)
        yield array.reshape(-1).view(np.uint8).data
        end += -end % _ALIGNMENT + array.nbytes


def _read(path: Path) -> list[Arrays]:
    with path.open("rb") as file:
        # For a read-only array, Numba would compile each kernel again. Nothing writes to these.
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    if _NUMBER.unpack_from(mapped) != (zlib.crc32(memoryview(mapped)[_NUMBER.size :]),):
        raise ValueError("the file is damaged")
    end = 2 * _NUMBER.size + _NUMBER.unpack_from(mapped, _NUMBER.size)[0]
    weights: list[Arrays] = []
    for listed in json.loads(mapped[2 * _NUMBER.size : end]):
        weights.append([])
        for dtype, shape in listed:
            start = end + -end % _ALIGNMENT
            weights[-1].append(np.frombuffer(mapped, dtype, math.prod(shape), start).reshape(shape))
            end = start + weights[-1][-1].nbytes
    cache.mark_used(path)
    return weights
