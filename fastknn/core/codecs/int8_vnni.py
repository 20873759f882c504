"""8-bit products on AVX-512 VNNI, where one instruction does a word of a whole block."""

from typing import Any

import numpy as np
from llvmlite import ir

from fastknn.core.codecs.codec import SLAB_BLOCKS, Panel, Tile
from fastknn.core.codecs.int8 import (
    SEGMENT_WORDS,
    SLAB_LINES,
    Int8,
    code_at,
    fill_needed,
    shortlist_products,
)
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, instruction
from fastknn.runtime.simd.lanes import any_non_negative
from fastknn.runtime.simd.memory import load16, on_stack, prefetch, spread
from fastknn.runtime.simd.vector import I32, TILE_ROWS, call_llvm, lanewise, reinterpret

_WORDS = ir.VectorType(I32, TILE_ROWS)
_AHEAD = 64  # Cache lines. The CPU's own prefetcher cannot follow two blocks that take turns.


@instruction
def _vpdpbusd(typing: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    def emit(builder: Any, *lines: Any) -> Any:
        words = (builder.bitcast(line, _WORDS) for line in lines)
        return call_llvm(builder, "llvm.x86.avx512.vpdpbusd.512", _WORDS, *words)

    return sums(sums, unsigned, signed), lanewise(emit, sums, unsigned, signed)[1]


class Int8Vnni(Int8):
    cycles_a_value = 1 / 110
    query_offset = 127

    def add_products(self, sums: Any, queries: Any, rows: Any) -> Any:
        return _vpdpbusd(sums, queries, rows)

    def filter(self, tile: Tile, first: int, start: int, stop: int) -> None:
        """Two blocks at a time: six sums are too few to hide the instruction's latency.

        Sums start short by the product that they must exceed, so one sign tells for both blocks.
        """
        needed, panel, codes = on_stack(np.int32, SLAB_LINES), tile.panel, tile.queries.codes
        unscreened = fill_needed(tile, first, start, stop, needed)
        for block in range(start, stop, 2):
            other = min(block + 1, stop - 1)
            left = _starts(panel, block, 0) - spread(needed, block - start, SLAB_BLOCKS)
            right = _starts(panel, other, 0) - spread(needed, other - start, SLAB_BLOCKS)
            left, right = _add_segment(panel, codes, first, 0, block, other, left, right)
            for segment in range(1, len(codes)):
                left = left + _starts(panel, block, segment)
                right = right + _starts(panel, other, segment)
                left, right = _add_segment(panel, codes, first, segment, block, other, left, right)
            if not (unscreened or any_non_negative(left & right)):
                continue
            if unscreened or any_non_negative(left):
                left = left + spread(needed, block - start, SLAB_BLOCKS)
                shortlist_products(tile, first, block, left)
            if other > block and (unscreened or any_non_negative(right)):
                right = right + spread(needed, other - start, SLAB_BLOCKS)
                shortlist_products(tile, first, other, right)


@helper
def _starts(panel: Panel, block: int, segment: int) -> Any:
    at = (block * panel.starts.shape[1] + segment) * TILE_ROWS
    return reinterpret(load16(panel.starts, at), np.int32)


@helper
def _add_segment(
    panel: Panel,
    codes: Array,
    first: int,
    segment: int,
    block: int,
    other: int,
    left: Any,
    right: Any,
) -> tuple[Any, Any]:
    words, count, start = panel.words, panel.words.shape[1], segment * SEGMENT_WORDS
    at = code_at(codes, first, segment) - start
    for word in range(start, min(start + SEGMENT_WORDS, count)):
        if first == 0:  # Later queries find the slab in cache.
            ahead = (block * count + 2 * word + _AHEAD) * TILE_ROWS
            prefetch(words, min(ahead, words.size - 1))
            prefetch(words, min(ahead + TILE_ROWS, words.size - 1))
        queries = spread(codes, at + word, SEGMENT_WORDS)
        left = _vpdpbusd(left, queries, load16(words, (block * count + word) * TILE_ROWS))
        right = _vpdpbusd(right, queries, load16(words, (other * count + word) * TILE_ROWS))
    return left, right
