"""Triton's interpreter, made to notice what would break on a card: stray addresses, and races.

`conftest.py` turns the interpreter on where there is no GPU.
"""

from collections import defaultdict
from functools import cache

import numpy as np
import torch
from triton import language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle


class BadAccess(AssertionError):
    pass


def _widened(handle):
    if handle.dtype.scalar != tl.bfloat16:
        return handle
    return TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def patch_interpreter(monkeypatch):
    """Multiply and round bfloat16 as a card does. And patch the language once, not on every call."""
    dot, cast = InterpreterBuilder.create_dot, InterpreterBuilder.cast_impl

    def rounding_cast(builder, source, target):
        if source.dtype.scalar in (tl.float32, tl.int8) and target.scalar == tl.bfloat16:
            rounded = torch.tensor(source.data).bfloat16().view(torch.int16).numpy().view(np.uint16)
            return TensorHandle(rounded, tl.bfloat16)
        return cast(builder, _widened(source), target)

    monkeypatch.setattr(InterpreterBuilder, "cast_impl", rounding_cast)
    monkeypatch.setattr(
        InterpreterBuilder, "create_dot", lambda self, a, b, *rest: dot(self, _widened(a), _widened(b), *rest)
    )
    # It only feeds assertions that are off, and takes a third of the time.
    monkeypatch.setattr(TritonSemantic, "binary_op_sanitize_overflow_impl", lambda *_: None)
    patch_language = interpreter._patch_lang
    scopes = {}

    def patch_once(function):
        key = frozenset(
            m for m in (tl, tl.core) if any(m is value for value in function.__globals__.values())
        )
        if key not in scopes:
            scopes[key] = patch_language(function)
        return _Kept

    monkeypatch.setattr(interpreter, "_patch_lang", cache(patch_once))
    return lambda: [scope.restore() for scope in reversed(scopes.values())]


class _Kept:
    @staticmethod
    def restore():
        pass


def _holds(tensor, addresses):
    """Which addresses are elements of `tensor`, and not of the gaps or the padding around them."""
    offsets, remainder = np.divmod(addresses - tensor.data_ptr(), tensor.element_size())
    inside = (offsets >= 0) & (remainder == 0)
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True), reverse=True):
        if size > 1 and stride:
            index, offsets = np.divmod(offsets, stride)
            inside &= index < size
    return inside & (offsets == 0)


class Sanitizer:
    """A launcher for `FusedKernels`. It raises before a bad access happens."""

    def __init__(self, monkeypatch):
        self.launched = []
        self._tensors = None
        load, store = InterpreterBuilder.create_masked_load, InterpreterBuilder.create_masked_store

        def checked_load(builder, pointers, mask, *rest, **options):
            self._note("reads", builder, pointers, mask)
            return load(builder, pointers, mask, *rest, **options)

        def checked_store(builder, pointers, value, mask, *rest, **options):
            self._note("writes", builder, pointers, mask)
            return store(builder, pointers, value, mask, *rest, **options)

        monkeypatch.setattr(InterpreterBuilder, "create_masked_load", checked_load)
        monkeypatch.setattr(InterpreterBuilder, "create_masked_store", checked_store)

    def __call__(self, kernel, grid, *arguments, **options):
        self.launched.append(kernel.__name__)
        self._tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
        self._touched = defaultdict(lambda: {"reads": [], "writes": []})
        try:
            kernel[grid](*arguments, **options)
        finally:
            self._tensors = None
        nothing = np.zeros(0, np.int64)
        written = [np.unique(np.concatenate([nothing, *t["writes"]])) for t in self._touched.values()]
        touched = [np.unique(np.concatenate(t["reads"] + t["writes"])) for t in self._touched.values()]
        addresses, programs = np.unique(np.concatenate(touched), return_counts=True)
        if np.isin(addresses[programs > 1], np.concatenate(written)).any():
            raise BadAccess("a program writes what another one touches")

    def _note(self, kind, builder, pointers, mask):
        if self._tensors is None:
            return
        stray = addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)].astype(np.int64)
        for tensor in self._tensors:
            if len(stray):
                stray = stray[~_holds(tensor, stray)]
        if len(stray):
            raise BadAccess(f"a program {kind} outside its arguments")
        self._touched[builder.grid_idx][kind].append(addresses)
