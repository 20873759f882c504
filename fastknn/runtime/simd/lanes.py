"""Operations across the lanes of a vector, and on masks."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from fastknn.runtime.cpu import HAS_AVX2, HAS_NEON
from fastknn.runtime.jit import instruction
from fastknn.runtime.numba_internals import cgutils
from fastknn.runtime.simd.vector import (
    I32,
    TILE_QUERIES,
    TILE_ROWS,
    Vector,
    call_llvm,
    compare,
    emit_maximum,
    emit_minimum,
    join,
    shuffle,
    split,
)

_I64 = ir.IntType(64)
_REGISTER_LANES = 8 if HAS_AVX2 else 4  # Of 32 bits.


def _constant(vector: Vector, values: Any) -> Any:
    line = ir.Constant(vector.line, values)
    value = ir.Constant(ir.ArrayType(vector.line, vector.height), [line] * vector.height)
    return vector(), lambda *_: value


@instruction
def lane_numbers(typing: Any) -> Any:
    """0 to 7, in int32."""
    return _constant(Vector(types.int32, 8), list(range(8)))


@instruction
def lane_numbers16(typing: Any) -> Any:
    """0 to 15, in int64."""
    return _constant(Vector(types.int64, 16), list(range(16)))


@instruction
def lane_numbers64(typing: Any) -> Any:
    """0 to 63, in int32."""
    return _constant(Vector(types.int32, 64), list(range(64)))


@instruction
def zeros8(typing: Any) -> Any:
    return _constant(Vector(types.float32, 8), None)


@instruction
def zeros16(typing: Any) -> Any:
    return _constant(Vector(types.float32, 16), None)


@instruction
def zeros64(typing: Any) -> Any:
    return _constant(Vector(types.float32, 64), None)


@instruction
def zero_doubles(typing: Any) -> Any:
    return _constant(Vector(types.float64, 8), None)


@instruction
def zero_tile(typing: Any) -> Any:
    return _constant(Vector(types.float32, TILE_ROWS, TILE_QUERIES), None)


@instruction
def lane(typing: Any, vector: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(builder.extract_value(args[0], 0), args[1])

    return vector.dtype(vector, types.intp), generate


def _halved(combine: Callable[..., Any], builder: Any, line: Any, lanes: int) -> Any:
    while line.type.count > lanes:
        line = combine(builder, *split(builder, line, line.type.count // 2))
    return line


def fold(combine: Callable[..., Any], builder: Any, vector: Any) -> Any:
    """Combine the halves of a vector until one lane is left: always in the same order."""
    line = _halved(combine, builder, builder.extract_value(vector, 0), 1)
    return builder.extract_element(line, I32(0))


def _reduction(combine: Callable[..., Any], vector: Any) -> Any:
    return vector.dtype(vector), lambda _, builder, __, args: fold(combine, builder, args[0])


@instruction
def lane_sum(typing: Any, vector: Any) -> Any:
    real = isinstance(vector.dtype, types.Float)
    return _reduction(ir.IRBuilder.fadd if real else ir.IRBuilder.add, vector)


@instruction
def lane_min(typing: Any, vector: Any) -> Any:
    return _reduction(emit_minimum, vector)


@instruction
def lane_max(typing: Any, vector: Any) -> Any:
    return _reduction(emit_maximum, vector)


def _add_neighbours(builder: Any, line: Any) -> Any:
    if HAS_NEON:  # LLVM would merge the additions below with later ones, and miss this.
        parts = split(builder, line, 4)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        name = "llvm.aarch64.neon.addp.v4i32"
        return join(builder, [call_llvm(builder, name, a.type, a, b) for a, b in pairs])
    return builder.add(*(shuffle(builder, line, range(at, line.type.count, 2)) for at in (0, 1)))


@instruction
def pair_products(typing: Any, a: Any, b: Any) -> Any:
    """The products of int16 lanes, with each two neighbours added, in int32."""
    result = Vector(types.int32, a.lanes // 2, a.height)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide, sums = ir.VectorType(I32, a.lanes), []
        other = builder.sext(builder.extract_value(args[1], 0), wide)
        for line in cgutils.unpack_tuple(builder, args[0], a.height):
            sums.append(_add_neighbours(builder, builder.mul(builder.sext(line, wide), other)))
        return cgutils.pack_array(builder, sums)

    return result(a, b), generate


def _as_bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), _I64)


@instruction
def bits(typing: Any, mask: Any) -> Any:
    """A bit for each lane that is true."""
    return types.int64(mask), lambda _, ir_, __, args: _as_bits(ir_, ir_.extract_value(args[0], 0))


def _by_halves(sign: str, extreme: Callable[..., Any], builder: Any, args: Any) -> list[Any]:
    """For each line of a tile, a register that shows whether any value passes the line's limit."""
    masks = []
    for line, limit in zip(*(cgutils.unpack_tuple(builder, x) for x in args), strict=True):
        line = _halved(extreme, builder, line, _REGISTER_LANES)
        masks.append(compare(builder, sign, line, shuffle(builder, limit, range(_REGISTER_LANES))))
    return masks


@instruction
def lines_within(typing: Any, tile: Any, limits: Any) -> Any:
    """A byte for each line of a tile: non-zero if any value is at most the limit that fills it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        masks = _by_halves("<=", emit_minimum, builder, args)
        shifted = (builder.shl(_as_bits(builder, m), _I64(8 * at)) for at, m in enumerate(masks))
        return functools.reduce(builder.or_, shifted)

    return types.int64(tile, limits), generate


@instruction
def any_above(typing: Any, tile: Any, limits: Any) -> Any:
    """Non-zero if any value of a tile is above the limit that fills its line."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        masks = _by_halves(">", emit_maximum, builder, args)
        return _as_bits(builder, functools.reduce(builder.or_, masks))

    return types.int64(tile, limits), generate


@instruction
def any_lane(typing: Any, masks: Any) -> Any:
    """Whether any lane of a tile of masks is true."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        either = functools.reduce(builder.or_, cgutils.unpack_tuple(builder, args[0]))
        return cgutils.is_not_null(builder, builder.bitcast(either, ir.IntType(TILE_ROWS)))

    return types.boolean(masks), generate


@instruction
def any_non_negative(typing: Any, tile: Any) -> Any:
    """Whether any lane of a tile of integers is. Their signs are joined first, which is quicker."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        signs = functools.reduce(builder.and_, cgutils.unpack_tuple(builder, args[0]))
        mask = compare(builder, ">=", signs, ir.Constant(signs.type, None))
        return cgutils.is_not_null(builder, _as_bits(builder, mask))

    return types.boolean(tile), generate


@instruction
def bit_count(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@instruction
def lowest_bit(typing: Any, value: Any) -> Any:
    """The place of the lowest set bit, or 64."""
    defined = ir.IntType(1)(0)
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], defined)


@instruction
def highest_bit(typing: Any, value: Any) -> Any:
    """The place of the highest set bit, which there must be."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(_I64(63), builder.ctlz(args[0], ir.IntType(1)(1)))

    return types.int64(types.int64), generate


_ORDERS = bytearray(
    place for mask in range(256) for place in sorted(range(8), key=lambda at: ~mask >> at & 1)
)


def _look_up_words(builder: Any, line: Any, order: Any) -> Any:
    """Permute eight words by NEON's look-up of bytes in a table of two registers."""
    places = builder.mul(order, order.type([0x04040404] * 8))
    places = builder.add(places, order.type([0x03020100] * 8))
    table, halves = (
        split(builder, builder.bitcast(words, ir.VectorType(ir.IntType(8), 32)), 16)
        for words in (line, places)
    )
    name = "llvm.aarch64.neon.tbl2.v16i8"
    return join(builder, [call_llvm(builder, name, half.type, *table, half) for half in halves])


@instruction
def to_front(typing: Any, vector: Any, chosen: Any) -> Any:
    """The lanes whose bit is set in the 8 bits `chosen`, then the others, each in order."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table = context.insert_unique_const(
            builder.module, "lane_orders", cgutils.make_bytearray(bytes(_ORDERS))
        )
        entries = builder.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer())
        order = builder.load(builder.gep(entries, [args[1]]), align=1)
        order = builder.zext(order, ir.VectorType(I32, 8))
        line = builder.extract_value(args[0], 0)
        if HAS_AVX2:  # LLVM finds this instruction for the loop below only some of the time.
            line = builder.bitcast(line, order.type)
            moved = call_llvm(builder, "llvm.x86.avx2.permd", order.type, line, order)
        elif HAS_NEON:
            moved = _look_up_words(builder, line, order)
        else:
            moved = line
            for place in map(I32, range(8)):
                value = builder.extract_element(line, builder.extract_element(order, place))
                moved = builder.insert_element(moved, value, place)
        return cgutils.pack_array(builder, [builder.bitcast(moved, vector.line)])

    return vector(vector, types.int64), generate
