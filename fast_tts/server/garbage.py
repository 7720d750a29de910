"""Keeping the garbage collector's passes short and regular, in a process that only serves."""

import gc

_REQUESTS_PER_COLLECTION = 16


def freeze_loaded_objects() -> None:
    """A full pass over torch and transformers would stall every stream for tenths of a second."""
    gc.collect()
    gc.freeze()


def collect_periodically(requests_ended: int) -> None:
    """A request leaves a few objects in cycles, PyAV's among them. They are large, and Python only counts."""
    if requests_ended % _REQUESTS_PER_COLLECTION == 0:
        gc.collect()
