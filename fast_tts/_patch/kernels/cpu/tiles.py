"""The matmul's inner loop, as LLVM's vector instructions: four rows of a weight times a few of the input.

Numba would not vectorise a loop that prefetches. Written out, it also adds in one order, so that a row's sums
do not depend on the rest of its batch. LLVM fits the vectors to any processor.
"""

from typing import Any

import numba
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

STREAMS = 4
# A tile's sums have to stay in registers.
LANES, TALLEST = (16, 4) if torch.backends.cpu.get_cpu_capability() == "AVX512" else (8, 2)

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT, _INDEX, _ADDRESS = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()
_FUSED = ("contract",)


def tile_of(height: int) -> Any:
    """For compiled code: `tile(packed, outputs, deinterleaved, row, ahead, pace)`.

    It multiplies `height` rows of `deinterleaved` by the rows `outputs` of `packed`, in whole vectors only.
    Meanwhile it prefetches from `ahead` bytes past each of those rows' starts, `pace` bytes for each vector.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        packed, deinterleaved = (
            context.make_array(signature.args[at])(context, builder, values[at]) for at in (0, 2)
        )
        kind, (row, ahead, pace) = signature.args[0].dtype, values[3:]
        width, planes = builder.extract_value(packed.shape, 1), 2 if kind == numba.uint32 else 1

        def start(array: Any, line: Any) -> Any:
            return builder.gep(array.data, [builder.mul(line, width)])

        weights = [start(packed, output) for output in cgutils.unpack_tuple(builder, values[1])]
        first = builder.mul(row, _INDEX(planes))
        inputs = [start(deinterleaved, builder.add(first, _INDEX(line))) for line in range(height * planes)]
        totals = [[cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in weights] for _ in range(height)]
        with cgutils.for_range(builder, builder.udiv(width, _INDEX(LANES))) as loop:
            loaded = []
            for weight in weights:
                _prefetch(builder, weight, builder.add(ahead, builder.mul(loop.index, pace)))
                loaded.append(_load(builder, weight, context.get_data_type(kind), loop.index))
            for plane in range(planes):
                widened = [_widened(builder, vector, kind, plane) for vector in loaded]
                for line, row_totals in zip(inputs[plane::planes], totals, strict=True):
                    x = _load(builder, line, ir.FloatType(), loop.index)
                    for weight, total in zip(widened, row_totals, strict=True):
                        product = builder.fmul(weight, x, flags=_FUSED)
                        builder.store(builder.fadd(builder.load(total), product, flags=_FUSED), total)
        sums = _sum_each(builder, [builder.load(total) for row_totals in totals for total in row_totals])
        return context.make_tuple(builder, signature.return_type, sums)

    def tile(
        _context: Any, packed: Any, outputs: Any, deinterleaved: Any, row: Any, ahead: Any, pace: Any
    ) -> Any:
        if packed.layout != "C" or deinterleaved.layout != "C":
            return None
        sums, index = numba.types.UniTuple(numba.float32, height * STREAMS), numba.int64
        return sums(packed, numba.types.UniTuple(index, STREAMS), deinterleaved, index, index, index), build

    return intrinsic(tile)


def _prefetch(builder: Any, start: Any, offset: Any) -> None:
    """Only a hint, so the address may lie past the weight's end."""
    shape = ir.FunctionType(ir.VoidType(), [_ADDRESS, _INT, _INT, _INT])
    to_read, into_every_cache, as_data = _INT(0), _INT(3), _INT(1)
    builder.call(
        builder.module.declare_intrinsic("llvm.prefetch", [_ADDRESS], shape),
        [builder.gep(builder.bitcast(start, _ADDRESS), [offset]), to_read, into_every_cache, as_data],
    )


def _load(builder: Any, start: Any, element: Any, index: Any) -> Any:
    vectors = builder.bitcast(start, ir.VectorType(element, LANES).as_pointer())
    return builder.load(builder.gep(vectors, [index]), align=1)


def _widened(builder: Any, packed: Any, kind: Any, plane: int) -> Any:
    if kind == numba.uint32:
        bits = (
            builder.and_(packed, packed.type(0xFFFF0000)) if plane else builder.shl(packed, packed.type(16))
        )
        return builder.bitcast(bits, _FLOATS)
    return builder.sitofp(packed, _FLOATS) if kind == numba.int8 else packed


def _sum_each(builder: Any, vectors: list[Any]) -> list[Any]:
    """Halves them all together, which takes a third of the instructions of summing each alone."""
    half = LANES
    while half := half // 2:
        lanes = range(vectors[0].type.count * min(2, len(vectors)))
        low, high = ([lane for lane in lanes if lane & half == side] for side in (0, half))
        picks = [ir.VectorType(_INT, len(side))(side) for side in (low, high)]
        vectors = [
            builder.fadd(*(builder.shuffle_vector(left, right, pick) for pick in picks))
            for left, right in zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        ]
    return [builder.extract_element(v, _INT(lane)) for v in vectors for lane in range(v.type.count)]
