"""8-bit products on ARM's NEON dot product, which takes both operands signed."""

from typing import Any

from llvmlite import ir

from fastknn.core.codecs.int8 import Int8, joined_lines
from fastknn.runtime.jit import instruction
from fastknn.runtime.simd.vector import I32, TILE_ROWS, call_llvm, lanewise, shuffle

_WORDS, _BYTES = ir.VectorType(I32, 4), ir.VectorType(ir.IntType(8), 16)


@instruction
def _sdot(typing: Any, sums: Any, queries: Any, rows: Any) -> Any:
    def emit(builder: Any, *lines: Any) -> Any:
        parts = []
        for first in range(0, TILE_ROWS, 4):  # A register holds four words.
            total, *words = (shuffle(builder, line, range(first, first + 4)) for line in lines)
            codes = (builder.bitcast(word, _BYTES) for word in words)
            parts.append(
                call_llvm(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", _WORDS, total, *codes)
            )
        return joined_lines(
            builder, joined_lines(builder, *parts[:2]), joined_lines(builder, *parts[2:])
        )

    return sums(sums, queries, rows), lanewise(emit, sums, queries, rows)[1]


class Int8Neon(Int8):
    cycles_a_value = 1 / 45

    def add_products(self, sums: Any, queries: Any, rows: Any) -> Any:
        return _sdot(sums, queries, rows)
