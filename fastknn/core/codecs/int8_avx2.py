"""8-bit products on AVX2, which sums them in 16 bits.

Codes are at most 90, and a query's have 90 added. The instruction sums two products, at most
2 * 180 * 90, which never saturates. So each lane of 32 bits holds two sums: of columns 0 and 1 of
every four, and of columns 2 and 3. They may wrap on the way, but after a segment each is the
product of two *halves* no longer than 181, which fits.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastknn.core.codecs.int8 import LEAST_SCALE, SEGMENT_COLUMNS, Int8
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import instruction
from fastknn.runtime.numba_internals import cgutils
from fastknn.runtime.simd.lanes import lane_max, lane_numbers, lane_sum, zeros8
from fastknn.runtime.simd.memory import load8
from fastknn.runtime.simd.vector import (
    I32,
    TILE_QUERIES,
    TILE_ROWS,
    Vector,
    absolute,
    add_product,
    call_llvm,
    join,
    maximum,
    reinterpret,
    split,
    where,
)

_PER_HALF = np.float32(1 / 176)  # Rounding 64 columns adds up to 4 to a half's length.
_BYTES, _SHORTS = ir.VectorType(ir.IntType(8), 32), ir.VectorType(ir.IntType(16), 16)


def _pairs_of(builder: Any, name: str, operand: Any, result: Any, a: Any, b: Any) -> Any:
    """One of AVX2's multiply-and-add-neighbours instructions, on both halves of 16 words."""
    halves = []
    for words in zip(split(builder, a, 8), split(builder, b, 8), strict=True):
        left, right = (builder.bitcast(half, operand) for half in words)
        halves.append(call_llvm(builder, f"llvm.x86.avx2.{name}", result, left, right))
    return join(builder, halves)


@instruction
def _byte_products(typing: Any, unsigned: Any, signed: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = builder.extract_value(args[1], 0)
        lines = cgutils.unpack_tuple(builder, args[0], unsigned.height)
        sums = [_pairs_of(builder, "pmadd.ub.sw", _BYTES, _SHORTS, line, rows) for line in lines]
        return cgutils.pack_array(builder, sums)

    return Vector(types.int16, 2 * TILE_ROWS, unsigned.height)(unsigned, signed), generate


@instruction
def _add_halves(typing: Any, sums: Any) -> Any:
    words = Vector(types.int32, TILE_ROWS, TILE_QUERIES)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ones, ints = ir.Constant(words.line, [0x00010001] * TILE_ROWS), ir.VectorType(I32, 8)
        lines = [builder.bitcast(x, words.line) for x in cgutils.unpack_tuple(builder, args[0])]
        wide = [_pairs_of(builder, "pmadd.wd", _SHORTS, ints, line, ones) for line in lines]
        return cgutils.pack_array(builder, wide)

    return words(sums), generate


class Int8Avx2(Int8):
    cycles_a_value = 1 / 52
    largest_code = query_offset = 90
    relative_error = 1 / 60

    def size(self, point: Array, origin: Array) -> Any:
        largest, square, longest = zeros8(), np.float32(0), np.float32(0)
        for first in range(0, len(point), SEGMENT_COLUMNS):
            squares = zeros8()
            for j in range(first, min(first + SEGMENT_COLUMNS, len(point)), 8):
                values = load8(point, j) - load8(origin, j)
                squares = add_product(squares, values, values)
                largest = maximum(largest, absolute(values))
            first_half = lane_sum(where((lane_numbers() & 2) == 0, squares, 0))
            second_half = lane_sum(where((lane_numbers() & 2) == 2, squares, 0))
            square += first_half + second_half
            longest = max(longest, max(first_half, second_half))
        scale = lane_max(largest) * np.float32(1 / self.largest_code)
        return square, max(max(scale, math.sqrt(longest) * _PER_HALF), LEAST_SCALE)

    def as_sums(self, words: Any) -> Any:
        return reinterpret(words, np.int16)

    def add_products(self, sums: Any, queries: Any, rows: Any) -> Any:
        return sums + _byte_products(queries, rows)

    def widen(self, sums: Any) -> Any:
        return _add_halves(sums)
