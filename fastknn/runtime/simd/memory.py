"""Loads and stores of vectors, at flat offsets into C-ordered arrays.

They are unchecked, like numba's own indexing, unless NUMBA_BOUNDSCHECK is set.
"""

from typing import Any

from llvmlite import ir
from numba import config, types

from fastknn.runtime.cpu import HAS_NEON
from fastknn.runtime.jit import helper, instruction
from fastknn.runtime.numba_internals import cgutils, populate_array
from fastknn.runtime.simd.vector import (
    I32,
    TILE_QUERIES,
    TILE_ROWS,
    Vector,
    broadcast,
    call_float,
    call_llvm,
    shuffle,
)

_MOST_FETCHED = 8192  # Bytes.


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any, lanes: int) -> Any:
    fields = context.make_array(kind)(context, builder, array)
    if config.BOUNDSCHECK:
        for end in (at, builder.add(at, at.type(lanes - 1))):
            cgutils.do_boundscheck(context, builder, end, fields.nitems)
    return builder.gep(fields.data, [at])


def load_lanes(array: Any, lanes: int) -> Any:
    """The signature and code of an instruction that loads so many lanes."""
    vector = Vector(array.dtype, lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1], lanes)
        line = builder.load(builder.bitcast(address, vector.line.as_pointer()), align=1)
        return cgutils.pack_array(builder, [line])

    return vector(array, types.intp), generate


@instruction
def load8(typing: Any, array: Any, at: Any) -> Any:
    return load_lanes(array, 8)


@instruction
def load16(typing: Any, array: Any, at: Any) -> Any:
    return load_lanes(array, 16)


@instruction
def load32(typing: Any, array: Any, at: Any) -> Any:
    return load_lanes(array, 32)


@instruction
def load64(typing: Any, array: Any, at: Any) -> Any:
    return load_lanes(array, 64)


@instruction
def item(typing: Any, array: Any, at: Any) -> Any:
    """One value, without the test for a negative index that numba's indexing makes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args[0], args[1], 1))

    return array.dtype(array, types.intp), generate


@instruction
def put(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Write what `item` reads."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], 1))

    return types.none(array, types.intp, array.dtype), generate


@instruction
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write a vector of the array's dtype."""
    return types.none(array, types.intp, vector), _store(array, vector)


@instruction
def store_tile(typing: Any, array: Any, at: Any, tile: Any, stride: Any) -> Any:
    """Write the lines of a tile, `stride` apart."""
    return types.none(array, types.intp, tile, types.intp), _store(array, tile)


def _store(array: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        at = args[1]
        for number, line in enumerate(cgutils.unpack_tuple(builder, args[2], vector.height)):
            at = builder.add(at, args[3]) if number else at
            address = _address(context, builder, array, args[0], at, vector.lanes)
            builder.store(line, builder.bitcast(address, vector.line.as_pointer()), align=1)

    return generate


def _repeated(builder: Any, value: Any) -> Any:
    if not (HAS_NEON and isinstance(value.type, ir.FloatType)):
        return broadcast(builder, value, TILE_ROWS)
    # NEON multiplies by one lane for free. Without the fence, LLVM would fill all lanes as it
    # loads, which takes a turn on the multipliers' pipelines.
    register = builder.insert_element(ir.VectorType(value.type, 4)(ir.Undefined), value, I32(0))
    return shuffle(builder, call_float(builder, "arithmetic.fence", register), [0] * TILE_ROWS)


@instruction
def spread(typing: Any, array: Any, at: Any, stride: Any) -> Any:
    """A tile whose lines each repeat one value. The values lie `stride` apart."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lines = []
        for number in range(TILE_QUERIES):
            at = builder.add(args[1], builder.mul(args[2], args[2].type(number)))
            value = builder.load(_address(context, builder, array, args[0], at, 1))
            lines.append(_repeated(builder, value))
        return cgutils.pack_array(builder, lines)

    return Vector(array.dtype, TILE_ROWS, TILE_QUERIES)(array, types.intp, types.intp), generate


@instruction
def sample16(typing: Any, array: Any, at: Any, count: Any) -> Any:
    """16 evenly spaced values of the `count` that start at `at`."""
    vector = Vector(array.dtype, 16)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line, index = ir.Constant(vector.line, ir.Undefined), args[1].type
        for number in range(16):
            offset = builder.lshr(builder.mul(args[2], index(number)), index(4))
            address = _address(context, builder, array, args[0], builder.add(args[1], offset), 1)
            line = builder.insert_element(line, builder.load(address), I32(number))
        return cgutils.pack_array(builder, [line])

    return vector(array, types.intp, types.intp), generate


@instruction
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Ask for the cache line of a value that will be read soon."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], 1)
        address = builder.bitcast(address, cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.none(array, types.intp), generate


@helper
def prefetch_line(matrix: Any, line: int) -> None:
    """Ask for a whole line of a matrix. Of a very long one, the CPU finds the rest by itself."""
    start, length = line * matrix.shape[1], min(matrix.shape[1], _MOST_FETCHED // matrix.itemsize)
    at, last = start, start + length - 1
    while at < last:
        prefetch(matrix, at)
        at += 64 // matrix.itemsize
    prefetch(matrix, last)


def _array_at(context: Any, builder: Any, kind: Any, data: Any, count: Any) -> Any:
    array, size = context.make_array(kind)(context, builder), kind.dtype.bitwidth // 8
    data = builder.bitcast(data, array.data.type)
    populate_array(array, data, [count], [count.type(size)], size, meminfo=None)
    return array._getvalue()


@instruction
def values_of(typing: Any, raw: Any, dtype: Any) -> Any:
    """The memory of an array as a flat array of `dtype`."""
    kind = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fields = context.make_array(raw)(context, builder, args[0])
        count = builder.udiv(
            builder.mul(fields.nitems, fields.itemsize),
            fields.nitems.type(dtype.dtype.bitwidth // 8),
        )
        return _array_at(context, builder, kind, fields.data, count)

    return kind(raw, dtype), generate


@instruction
def line_of(typing: Any, matrix: Any, line: Any, length: Any) -> Any:
    """`matrix[line, :length]`, for a fraction of the code that numba's slicing makes."""
    kind = types.Array(matrix.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = builder.extract_value(
            context.make_array(matrix)(context, builder, args[0]).shape, 1
        )
        start = _address(context, builder, matrix, args[0], builder.mul(args[1], width), 1)
        return _array_at(context, builder, kind, start, args[2])

    return kind(matrix, types.intp, types.intp), generate


@instruction
def items_from(typing: Any, array: Any, start: Any) -> Any:
    """`array.ravel()[start:]`, as cheaply."""
    kind = array.copy(ndim=1)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = context.make_array(array)(context, builder, args[0]).nitems
        data = _address(context, builder, array, args[0], args[1], 1)
        return _array_at(context, builder, kind, data, builder.sub(count, args[1]))

    return kind(array, types.intp), generate


@instruction
def on_stack(typing: Any, dtype: Any, size: Any) -> Any:
    """An array of a constant size that lives until the calling function returns.

    It starts a cache line, which makes LLVM align the registers that it spills as well.
    """
    kind = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), size.literal_value)
        data.align = 64
        return _array_at(context, builder, kind, data, ir.IntType(64)(size.literal_value))

    return (kind(dtype, size), generate) if isinstance(size, types.IntegerLiteral) else None
