"""8-bit products on AVX-512 VNNI, where one instruction does a word of a whole block."""

from typing import Any

import numpy as np
from llvmlite import ir

from fastknn.core.codecs.codec import Tile
from fastknn.core.codecs.int8 import (
    SEGMENT_WORDS,
    SLAB_LINES,
    Int8,
    code_at,
    fill_needed,
    shortlist_products,
)
from fastknn.runtime.jit import instruction
from fastknn.runtime.simd.lanes import any_lane, zero_tile
from fastknn.runtime.simd.memory import load16, on_stack, prefetch, spread
from fastknn.runtime.simd.vector import I32, TILE_ROWS, call_llvm, lanewise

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
        """Two blocks at a time: six sums are too few to hide the instruction's latency."""
        needed, panel, codes = on_stack(np.int32, SLAB_LINES), tile.panel, tile.queries.codes
        words, starts, count = panel.words, panel.starts, panel.words.shape[1]
        unscreened, last = fill_needed(tile, first, start, stop, needed), words.size - 1
        for block in range(start, stop, 2):
            other = min(block + 1, stop - 1)
            left = right = self.as_sums(zero_tile())
            for segment in range(len(codes)):
                left = left + self.as_sums(
                    load16(starts, (block * starts.shape[1] + segment) * TILE_ROWS)
                )
                right = right + self.as_sums(
                    load16(starts, (other * starts.shape[1] + segment) * TILE_ROWS)
                )
                at = code_at(codes, first, segment) - segment * SEGMENT_WORDS
                for word in range(
                    segment * SEGMENT_WORDS, min((segment + 1) * SEGMENT_WORDS, count)
                ):
                    if first == 0:  # Later queries find the slab in cache.
                        ahead = (block * count + 2 * word + _AHEAD) * TILE_ROWS
                        prefetch(words, min(ahead, last))
                        prefetch(words, min(ahead + TILE_ROWS, last))
                    queries = spread(codes, at + word, SEGMENT_WORDS)
                    left = _vpdpbusd(
                        left, queries, load16(words, (block * count + word) * TILE_ROWS)
                    )
                    right = _vpdpbusd(
                        right, queries, load16(words, (other * count + word) * TILE_ROWS)
                    )
            if unscreened or any_lane(left > spread(needed, (block - start) * 8, 1)):
                shortlist_products(tile, first, block, left)
            if other > block and (
                unscreened or any_lane(right > spread(needed, (other - start) * 8, 1))
            ):
                shortlist_products(tile, first, other, right)
