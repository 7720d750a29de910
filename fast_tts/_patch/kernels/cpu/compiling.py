"""Compiles the kernels once, with progress, and keeps them in Numba's cache."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache

progress = logging.getLogger("fast_tts.progress")

_kernels: set["_Cache"] = set()
_ready: set["_Cache"] = set()
_reported: set[int] = set()


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Decorate a function as `numba.njit(cache=True)` does, with a cache whose faults cost only time."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(**options)(function)
        with suppress(RuntimeError):  # Numba has found no folder that it can write to.
            dispatcher._cache = cache = _Cache(function)
            _kernels.add(cache)
        return dispatcher

    return decorate


def are_cached() -> bool:
    """Return whether Numba's cache has every kernel that is imported."""
    return all(cache._cache_file._load_index() for cache in _kernels)


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's own cache raises for a damaged file at every start, and for a full disk."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            compiled = super().load_overload(*arguments)
        except Exception:
            compiled = None
            with suppress(OSError):
                self.flush()
        if compiled is not None:
            _ready.add(self)
        elif len(_ready) not in _reported:
            _reported.add(len(_ready))
            progress.info("compiling the CPU kernels, once: %d of %d done", len(_ready), len(_kernels))
        return compiled

    def save_overload(self, *arguments: Any) -> None:
        _ready.add(self)
        with suppress(Exception):
            super().save_overload(*arguments)
