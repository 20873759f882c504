"""The 8-bit tile: the products of `tile.py`, four columns to a lane. It needs AVX2.

A point is scaled, and rounded to whole numbers of at most `LARGEST_CODE`. The instruction takes one
unsigned operand, so queries are stored with `LARGEST_CODE` added, and a row's sums start from
minus what that adds. It sums two products into 16 bits, at most 2 * 180 * 90, which never
saturates. So each lane of 32 bits holds two sums: of columns 0 and 1 of every four, and of
columns 2 and 3. They may wrap on the way, but after a segment each is the product of two *halves*
no longer than 181, which fits.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, instruction
from fastknn.runtime.simd.lanes import lane_max, lane_numbers, lane_sum, zero_tile, zeros8, zeros16
from fastknn.runtime.simd.memory import load8, load16, spread, store
from fastknn.runtime.simd.vector import (
    I32,
    TILE_QUERIES,
    TILE_ROWS,
    Vector,
    absolute,
    add_product,
    call_llvm,
    convert,
    maximum,
    reinterpret,
    rounded,
    shuffle,
    where,
)

LARGEST_CODE = 90
SEGMENT_WORDS = 32  # A word is four codes, in the bits of a float32.
_PER_CODE = np.float32(1 / LARGEST_CODE)
_PER_HALF = np.float32(1 / 176)  # Rounding 64 columns adds up to 4 to a half's length.
_LEAST_STEP = np.float32(2**-60)  # Values whose squares underflow then round to zero.
_OFFSET_WORD = LARGEST_CODE * 0x01010101


def _pairs_of(builder: Any, name: str, operand: Any, result: Any, a: Any, b: Any) -> Any:
    """One of AVX2's multiply-and-add-neighbours instructions, on both halves of 16 words."""
    halves = []
    for lanes in (range(8), range(8, 16)):
        left, right = (builder.bitcast(shuffle(builder, x, lanes), operand) for x in (a, b))
        halves.append(call_llvm(builder, f"llvm.x86.avx2.{name}", result, left, right))
    order = list(range(2 * result.count))
    return builder.shuffle_vector(*halves, ir.Constant(ir.VectorType(I32, len(order)), order))


_BYTES, _SHORTS = ir.VectorType(ir.IntType(8), 32), ir.VectorType(ir.IntType(16), 16)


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


@helper
def code_at(codes: Array, line: int, segment: int) -> int:
    """Codes have the shape (segment, line, word), so that a tile reads them at a fixed stride."""
    return (segment * codes.shape[1] + line) * SEGMENT_WORDS


@helper
def byte_segment(
    codes: Array, first: int, panel: Array, starts: Array, block: int, part: int
) -> Any:
    """`byte_tile` over one segment of the columns."""
    words, at = panel.shape[1], code_at(codes, first, part)
    start = load16(starts, (block * starts.shape[1] + part) * TILE_ROWS)
    sums = reinterpret(zero_tile(), np.int16) + reinterpret(start, np.int16)
    for word in range(min(SEGMENT_WORDS, words - part * SEGMENT_WORDS)):
        rows = load16(panel, (block * words + part * SEGMENT_WORDS + word) * TILE_ROWS)
        sums = sums + _byte_products(spread(codes, at + word, SEGMENT_WORDS), rows)
    return _add_halves(sums)


@helper
def byte_tile(codes: Array, first: int, panel: Array, starts: Array, block: int) -> Any:
    """The products of six queries' codes, from `first`, with the codes of a block."""
    sums = reinterpret(zero_tile(), np.int32)
    for part in range(len(codes)):
        sums = sums + byte_segment(codes, first, panel, starts, block, part)
    return sums


@helper
def fill_starts(panel: Array, starts: Array, block: int) -> None:
    """Write what each sum of a block starts from."""
    offsets, words = reinterpret(zeros16(), np.int32) + _OFFSET_WORD, panel.shape[1]
    for part in range(starts.shape[1]):
        sums = reinterpret(zeros16(), np.int16)
        for word in range(part * SEGMENT_WORDS, min((part + 1) * SEGMENT_WORDS, words)):
            sums = sums - _byte_products(offsets, load16(panel, (block * words + word) * TILE_ROWS))
        store(starts, (block * starts.shape[1] + part) * TILE_ROWS, reinterpret(sums, np.float32))


@helper
def finest_step(point: Any, origin: Any) -> tuple[Any, Any]:
    """The squared length of a point less an origin, and the least step that its codes can have.

    Each argument is an array and a flat offset into it.
    """
    (points, at), (origins, start) = point, origin
    width, largest, square, longest = origins.shape[1], zeros8(), np.float32(0), np.float32(0)
    for first in range(0, width, 4 * SEGMENT_WORDS):
        squares = zeros8()
        for j in range(first, min(first + 4 * SEGMENT_WORDS, width), 8):
            values = load8(points, at + j) - load8(origins, start + j)
            squares = add_product(squares, values, values)
            largest = maximum(largest, absolute(values))
        first_half = lane_sum(where((lane_numbers() & 2) == 0, squares, 0))
        second_half = lane_sum(where((lane_numbers() & 2) == 2, squares, 0))
        square += first_half + second_half
        longest = max(longest, max(first_half, second_half))
    step = max(lane_max(largest) * _PER_CODE, math.sqrt(longest) * _PER_HALF)
    return square, max(step, _LEAST_STEP)


@helper
def quantise(point: Any, origin: Any, step: Any, to: Any) -> Any:
    """Write the codes of a point less an origin, and return the squared length that they lose.

    `to` is the codes, a line of them, and what to add to each.
    """
    (points, at), (origins, start), (codes, line, offset) = point, origin, to
    factor, losses = np.float32(1) / step, zeros8()
    for j in range(0, origins.shape[1], 8):
        values = (load8(points, at + j) - load8(origins, start + j)) * factor
        whole = rounded(values)
        losses = add_product(losses, values - whole, values - whole)
        small = convert(convert(whole, np.int32) + offset, np.int8)
        word = code_at(codes, line, j // (4 * SEGMENT_WORDS)) + j // 4 % SEGMENT_WORDS
        store(codes, word, reinterpret(small, np.float32))
    return lane_sum(losses) * step * step
