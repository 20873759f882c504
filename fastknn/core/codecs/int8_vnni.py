"""8-bit products on AVX-512 VNNI, where one instruction does a word of a whole block."""

from typing import Any

from llvmlite import ir

from fastknn.core.codecs.int8 import Int8
from fastknn.runtime.jit import instruction
from fastknn.runtime.simd.vector import I32, TILE_ROWS, call_llvm, lanewise

_WORDS = ir.VectorType(I32, TILE_ROWS)


@instruction
def _vpdpbusd(typing: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    def emit(builder: Any, *lines: Any) -> Any:
        words = (builder.bitcast(line, _WORDS) for line in lines)
        return call_llvm(builder, "llvm.x86.avx512.vpdpbusd.512", _WORDS, *words)

    return sums(sums, unsigned, signed), lanewise(emit, sums, unsigned, signed)[1]


class Int8Vnni(Int8):
    cycles_a_value = 1 / 90
    query_offset = 127

    def add_products(self, sums: Any, queries: Any, rows: Any) -> Any:
        return _vpdpbusd(sums, queries, rows)
