"""Moving the lanes of a vector: sorting them, and packing the chosen ones."""

from typing import Any

from llvmlite import ir
from numba import types

from fastknn.runtime.cpu import LEVEL
from fastknn.runtime.jit import helper, instruction
from fastknn.runtime.numba_internals import cgutils
from fastknn.runtime.simd.lanes import bit_count, to_front
from fastknn.runtime.simd.memory import load8, load16, store
from fastknn.runtime.simd.vector import I32, Vector, call_llvm, emit_maximum, emit_minimum, shuffle


def _exchange(builder: Any, line: Any, flip: int) -> Any:
    """Pair each lane with the one whose number differs in the bits `flip`. The less goes first."""
    lanes = range(line.type.count)
    other = shuffle(builder, line, [at ^ flip for at in lanes])
    picks = [at if at < at ^ flip else at + len(lanes) for at in lanes]
    return builder.shuffle_vector(
        emit_minimum(builder, line, other),
        emit_maximum(builder, line, other),
        ir.Constant(ir.VectorType(I32, len(lanes)), picks),
    )


def _sort_bitonic(builder: Any, line: Any, length: int) -> Any:
    """Sort each run of so many lanes, which must rise and then fall, or the reverse."""
    while length := length // 2:
        line = _exchange(builder, line, length)
    return line


def _sorter(vector: Any, step: int) -> Any:
    """Batcher's bitonic network. A `step` of -1 reverses the order."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line, length = builder.extract_value(args[0], 0), 1
        while length < vector.lanes:
            line = _sort_bitonic(builder, _exchange(builder, line, 2 * length - 1), length)
            length *= 2
        return cgutils.pack_array(builder, [shuffle(builder, line, range(length)[::step])])

    return vector(vector), generate


@instruction
def ascending(typing: Any, vector: Any) -> Any:
    return _sorter(vector, 1)


@instruction
def descending(typing: Any, vector: Any) -> Any:
    return _sorter(vector, -1)


@instruction
def least_of_both(typing: Any, left: Any, right: Any) -> Any:
    """The lower half of the lanes of two ascending vectors, ascending."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rising, other = (builder.extract_value(vector, 0) for vector in args)
        lower = emit_minimum(builder, rising, shuffle(builder, other, range(left.lanes)[::-1]))
        return cgutils.pack_array(builder, [_sort_bitonic(builder, lower, left.lanes)])

    return left(left, right), generate


@instruction
def _compress(typing: Any, vector: Any, chosen: Any) -> Any:
    """AVX-512's `to_front`, of 16 lanes. The others become zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(I32, 16)
        line = builder.bitcast(builder.extract_value(args[0], 0), words)
        mask = builder.bitcast(
            builder.trunc(args[1], ir.IntType(16)), Vector(types.boolean, 16).line
        )
        name = "llvm.x86.avx512.mask.compress.v16i32"
        packed = call_llvm(builder, name, words, line, ir.Constant(words, None), mask)
        return cgutils.pack_array(builder, [builder.bitcast(packed, vector.line)])

    return vector(vector, types.int64), generate


if "avx512f" in LEVEL.features:

    @helper
    def copy_chosen(source: Any, start: int, chosen: int, target: Any, at: int) -> None:
        """Copy those of 16 values whose bits are `chosen`, and spoil up to 16 places from `at`.

        Only a `wide_kernel` may call it.
        """
        store(target, at, _compress(load16(source, start), chosen))

else:

    @helper
    def copy_chosen(source: Any, start: int, chosen: int, target: Any, at: int) -> None:
        low, high = chosen & 0xFF, chosen >> 8
        store(target, at, to_front(load8(source, start), low))
        store(target, at + bit_count(low), to_front(load8(source, start + 8), high))
