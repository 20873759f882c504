"""8-bit products on ARM's NEON dot product, which takes both operands signed."""

from typing import Any

from llvmlite import ir

from fastknn.core.codecs.codec import Panel
from fastknn.core.codecs.int8 import SEGMENT_WORDS, Int8, code_at
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import instruction
from fastknn.runtime.simd.lanes import zero_tile
from fastknn.runtime.simd.memory import load16, spread
from fastknn.runtime.simd.vector import I32, TILE_ROWS, call_llvm, join, lanewise, shuffle, split

_WORDS, _BYTES = ir.VectorType(I32, 4), ir.VectorType(ir.IntType(8), 16)
_SDOT = "llvm.aarch64.neon.sdot.v4i32.v16i8"


@instruction
def _sdot(typing: Any, sums: Any, queries: Any, rows: Any) -> Any:
    def emit(builder: Any, totals: Any, query: Any, block: Any) -> Any:
        # A query's line repeats one word. Written so, the instruction reads it from one lane.
        word = shuffle(builder, builder.bitcast(query, totals.type), [0] * 4)
        parts = []
        for total, four in zip(split(builder, totals, 4), split(builder, block, 4), strict=True):
            codes = (builder.bitcast(words, _BYTES) for words in (four, word))
            parts.append(call_llvm(builder, _SDOT, _WORDS, total, *codes))
        return join(builder, parts)

    return sums(sums, queries, rows), lanewise(emit, sums, queries, rows)[1]


class Int8Neon(Int8):
    cycles_a_value = 1 / 52  # Four times the float32 tile, by `bench/arm_model.py`.

    def add_products(self, sums: Any, queries: Any, rows: Any) -> Any:
        return _sdot(sums, queries, rows)

    def products(self, panel: Panel, codes: Array, first: int, block: int) -> Any:
        """One set of sums runs through all segments: it fills 24 registers, so a second spills."""
        sums, count = self.as_sums(zero_tile()), panel.words.shape[1]
        for segment in range(len(codes)):
            at, start = code_at(codes, first, segment), segment * SEGMENT_WORDS
            for word in range(min(SEGMENT_WORDS, count - start)):
                rows = load16(panel.words, (block * count + start + word) * TILE_ROWS)
                sums = _sdot(sums, spread(codes, at + word, SEGMENT_WORDS), rows)
        return sums
