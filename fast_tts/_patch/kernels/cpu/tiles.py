"""The matmuls' inner loops, as LLVM's vector instructions: four rows of a weight times a few of the input.

Numba would not vectorise a loop that prefetches. Written out, it also adds in one order, so that a row's sums
do not depend on the rest of its batch. LLVM fits the vectors to any processor.

                       a vector
                       |-----|
    weight row i       [#####.............]         input row r      [#####.............]
    weight row i + n   [#####.............]    x    input row r + 1  [#####.............]
    weight row i + 2n  [#####.............]
    weight row i + 3n  [#####.............]         Each pair of rows has a vector of running sums.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from fast_tts._patch.kernels.quantiser import BLOCK

STREAMS = 4
# A tile's sums have to stay in registers.
_FEATURES = numba.config.CPU_FEATURES or binding.get_host_cpu_features().flatten()
LANES, TALLEST = (16, 4) if "+avx512bw" in _FEATURES else (8, 2)
PANEL, PANEL_ROWS = 2 * LANES, 8 if LANES == 16 else 6
_PANEL_AHEAD = 4096  # Bytes.

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT, _INDEX, _ADDRESS = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()
_INTS = ir.VectorType(_INT, LANES)
_VECTORS_IN_A_BLOCK, _CACHE_LINE = BLOCK // (2 * LANES), 64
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
                        _add_product(builder, total, weight, x)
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


def int8_tile_of(height: int) -> Any:
    """As `tile_of`, for int8 times int16. `packed` and `inputs` are each followed by their blocks' scales.

    A block is summed exactly, in int32. Only then is it converted, and multiplied by the two scales.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        packed, weight_scales, inputs, scales = (
            context.make_array(signature.args[at])(context, builder, values[at]) for at in (0, 1, 3, 4)
        )
        row, ahead, pace = values[5:]

        def start(array: Any, line: Any) -> Any:
            return builder.gep(array.data, [builder.mul(line, builder.extract_value(array.shape, 1))])

        def scale(array: Any, line: Any, block: Any) -> Any:
            return _repeated(builder, builder.load(builder.gep(start(array, line), [block])))

        outputs = cgutils.unpack_tuple(builder, values[2])
        weights = [start(packed, output) for output in outputs]
        lines = [builder.add(row, _INDEX(line)) for line in range(height)]
        totals = [[cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in weights] for _ in lines]
        with cgutils.for_range(builder, builder.extract_value(scales.shape, 1)) as loop:
            block_sums = [[cgutils.alloca_once_value(builder, _INTS(None)) for _ in weights] for _ in lines]
            first = builder.mul(loop.index, _INDEX(_VECTORS_IN_A_BLOCK))
            for part in range(0, _VECTORS_IN_A_BLOCK, _CACHE_LINE // (2 * LANES)):
                offset = builder.add(ahead, builder.mul(builder.add(first, _INDEX(part)), pace))
                for weight in weights:
                    _prefetch(builder, weight, offset)
            with _block_loop(builder) as part:
                index = builder.add(first, part)
                loaded = [_load_integers(builder, weight, 8, index) for weight in weights]
                for line, row_sums in zip(lines, block_sums, strict=True):
                    x = _load_integers(builder, start(inputs, line), 16, index)
                    for weight, total in zip(loaded, row_sums, strict=True):
                        builder.store(builder.add(builder.load(total), _pair_sums(builder, weight, x)), total)
            factors = [scale(weight_scales, output, loop.index) for output in outputs]
            for line, row_sums, row_totals in zip(lines, block_sums, totals, strict=True):
                input_factor = scale(scales, line, loop.index)
                for block_sum, factor, total in zip(row_sums, factors, row_totals, strict=True):
                    scaled = builder.fmul(builder.sitofp(builder.load(block_sum), _FLOATS), factor)
                    _add_product(builder, total, scaled, input_factor)
        sums = _sum_each(builder, [builder.load(total) for row_totals in totals for total in row_totals])
        return context.make_tuple(builder, signature.return_type, sums)

    def tile(
        _context: Any,
        packed: Any,
        weight_scales: Any,
        outputs: Any,
        inputs: Any,
        scales: Any,
        row: Any,
        ahead: Any,
        pace: Any,
    ) -> Any:
        if {packed.layout, weight_scales.layout, inputs.layout, scales.layout} != {"C"}:
            return None
        sums, index = numba.types.UniTuple(numba.float32, height * STREAMS), numba.int64
        return sums(
            packed, weight_scales, numba.types.UniTuple(index, STREAMS), inputs, scales, index, index, index
        ), build

    return intrinsic(tile)


@intrinsic
def panel_tile(_context: Any, out: Any, x: Any, stride: Any, rows: Any, panel: Any) -> Any:
    """`out[r] = x[r * stride :][: len(panel)] @ panel`, for `PANEL_ROWS` rows. Those past `rows` are repeats.

    Here a vector holds neighbouring outputs, and each input is repeated across one, so no sum crosses lanes.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out, x, panel = (
            context.make_array(signature.args[at])(context, builder, values[at]) for at in (0, 1, 4)
        )
        stride, last = values[2], builder.sub(values[3], _INDEX(1))
        lines = [
            builder.select(builder.icmp_signed("<", last, _INDEX(r)), last, _INDEX(r))
            for r in range(PANEL_ROWS)
        ]
        inputs = [builder.gep(x.data, [builder.mul(line, stride)]) for line in lines]
        totals = [[cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(2)] for _ in lines]
        with cgutils.for_range(builder, builder.extract_value(panel.shape, 0)) as loop:
            start = builder.gep(panel.data, [builder.mul(loop.index, _INDEX(PANEL))])
            for offset in range(0, 4 * PANEL, _CACHE_LINE):
                _prefetch(builder, start, _INDEX(_PANEL_AHEAD + offset))
            weights = [_load(builder, start, ir.FloatType(), _INDEX(half)) for half in range(2)]
            for line, row_totals in zip(inputs, totals, strict=True):
                value = _repeated(builder, builder.load(builder.gep(line, [loop.index])))
                for weight, total in zip(weights, row_totals, strict=True):
                    _add_product(builder, total, weight, value)
        vectors = builder.bitcast(out.data, _FLOATS.as_pointer())
        for index, total in enumerate(total for row_totals in totals for total in row_totals):
            builder.store(builder.load(total), builder.gep(vectors, [_INDEX(index)]), align=1)
        return context.get_dummy_value()

    if {out.layout, x.layout, panel.layout} != {"C"}:
        return None
    return numba.void(out, x, numba.int64, numba.int64, panel), build


@contextmanager
def _block_loop(builder: Any) -> Iterator[Any]:
    """Over a block's vectors. Unrolled, their products do not fit in the 16 registers of AVX2."""
    with cgutils.for_range(builder, _INDEX(_VECTORS_IN_A_BLOCK)) as loop:
        yield loop.index
        last_block = builder.block
    module, how = builder.module, "full" if LANES == 16 else "disable"
    hint = module.add_metadata([ir.MetaDataString(module, f"llvm.loop.unroll.{how}")])
    options = ir.MDValue(module, [], name=str(len(module.metadata)))
    options.operands = options, hint  # LLVM wants a loop's options to begin with themselves.
    last_block.terminator.set_metadata("llvm.loop", options)


def _add_product(builder: Any, total: Any, left: Any, right: Any) -> None:
    product = builder.fmul(left, right, flags=_FUSED)
    builder.store(builder.fadd(builder.load(total), product, flags=_FUSED), total)


def _load_integers(builder: Any, start: Any, bits: int, index: Any) -> Any:
    """Two for each lane, widened to int32."""
    vectors = builder.bitcast(start, ir.VectorType(ir.IntType(bits), 2 * LANES).as_pointer())
    return builder.sext(builder.load(builder.gep(vectors, [index]), align=1), ir.VectorType(_INT, 2 * LANES))


def _pair_sums(builder: Any, left: Any, right: Any) -> Any:
    """Multiply, and add each even product to the odd one after it. On x86 this is one `vpmaddwd`."""
    products, picks = builder.mul(left, right), ir.VectorType(_INT, LANES)
    even, odd = (picks(list(range(side, 2 * LANES, 2))) for side in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, pick) for pick in (even, odd)))


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_FLOATS(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))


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
    return packed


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
