"""A whole pass over a stack's layers in one compiled call. It follows `Kernels.run_layers_`, line by line.

Numba takes a list of arrays slowly, so the weights are given as a table of their addresses:

    table[layer, matmul, part] = kind, height, width, address of the weight, ... (see `_describe`)
                 |       |
                 |       q, k and v are three parts where they lie in the checkpoint, and one in int8
                 qkv, output, gate_up, down
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from fast_tts._patch.kernels.cpu import int8, matmul
from fast_tts._patch.kernels.cpu.activations import gate
from fast_tts._patch.kernels.cpu.attention import attend
from fast_tts._patch.kernels.cpu.compiling import kernel
from fast_tts._patch.kernels.cpu.matmul import INNER, OPTIONS, Array
from fast_tts._patch.kernels.cpu.matrices import Matrix
from fast_tts._patch.kernels.operands import Layer
from fast_tts._patch.kernels.quantiser import BLOCK

_KINDS = ("float32", "uint32", "int8")
_FLOAT32, _BFLOAT16, _INT8 = range(3)
_QKV, _OUTPUT, _GATE_UP, _DOWN = range(4)
_MOST_PARTS, _FIELDS = 3, 9


class PackedLayers(list[Layer]):
    """The layers, which keep the weights alive, and the table of their addresses."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        super().__init__(layers)
        self.table = np.zeros((len(layers), 4, _MOST_PARTS, _FIELDS), np.int64)
        for entries, layer in zip(self.table, layers, strict=True):
            for entry, parts in zip(
                entries, (layer.qkv, [layer.output], layer.gate_up, [layer.down]), strict=True
            ):
                entry[: len(parts)] = list(map(_describe, parts))
        self.norms = np.array([(layer.attention_norm.numpy(), layer.mlp_norm.numpy()) for layer in layers])
        none = np.zeros((0, 0), np.float32)
        self.qk_scales = np.array(
            [none if layer.qk_scale is None else layer.qk_scale.numpy() for layer in layers]
        )


def _describe(matrix: Matrix) -> list[int]:
    arrays = matrix.packed, matrix.block_scales, matrix.column_scales, matrix.exact
    kind = _KINDS.index(matrix.packed.dtype.name)
    return [kind, *matrix.packed.shape, *(array.ctypes.data for array in arrays), *matrix.exact.shape]


@intrinsic
def _pointer(_context: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(numba.int64), build


@numba.njit(**INNER)
def _add_matmuls(out: Array, x: Array, scale: Array, eps: float, parts: Array) -> None:
    start = np.int64(0)
    for part in parts:
        kind, height, width, weight_at, scales_at, columns_at, exact_at, exact_height, exact_width = part
        if height == 0:
            break
        weight, shape = _pointer(weight_at), (height, width)
        if kind == _INT8:
            scales = numba.carray(_pointer(scales_at), (height, width // BLOCK), np.float32)
            columns = numba.carray(_pointer(columns_at), x.shape[1], np.float32)
            exact = numba.carray(_pointer(exact_at), (exact_height, exact_width), np.uint32)
            int8.add_matmul(
                out, start, x, scale, eps, numba.carray(weight, shape, np.int8), scales, columns, exact
            )
        elif kind == _BFLOAT16:
            matmul.add_matmul(out, start, x, scale, eps, numba.carray(weight, shape, np.uint32))
        else:
            matmul.add_matmul(out, start, x, scale, eps, numba.carray(weight, shape, np.float32))
        start += height


@kernel(**OPTIONS)
def run_layers(
    stream: Array,
    table: Array,
    norms: Array,
    qk_scales: Array,
    first_layer: int,
    end_layer: int,
    eps: float,
    caches: Array,
    rope: Array,
    starts: Array,
    heads: int,
    window: int,
    threads: int,
) -> None:
    tokens, rows, dim = len(stream), len(caches), caches.shape[4]
    steps, no_norm = tokens // rows, norms[0, 0, :0]
    for layer in range(first_layer, end_layer):
        qkv = np.zeros((rows, steps, heads + caches.shape[3], dim), np.float32)
        _add_matmuls(qkv.reshape(tokens, -1), stream, norms[layer, 0], eps, table[layer, _QKV])
        mixed = np.zeros((rows, steps, heads, dim), np.float32)
        attend(mixed, qkv, qk_scales[layer], eps, rope, starts, window, caches, layer, threads)
        _add_matmuls(stream, mixed.reshape(tokens, -1), no_norm, eps, table[layer, _OUTPUT])
        height = 0
        for part in table[layer, _GATE_UP]:
            height += part[1]
        gate_up = np.zeros((tokens, height), np.float32)
        _add_matmuls(gate_up, stream, norms[layer, 1], eps, table[layer, _GATE_UP])
        _add_matmuls(stream, gate(gate_up), no_norm, eps, table[layer, _DOWN])
