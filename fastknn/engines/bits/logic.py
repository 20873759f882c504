"""Bitwise instructions on planes. A *plane* is 512 bits: one for each row of a block."""

from typing import Any

from llvmlite import ir
from numba import types

from fastknn.runtime.cpu import LEVEL
from fastknn.runtime.jit import instruction
from fastknn.runtime.numba_internals import cgutils
from fastknn.runtime.simd.vector import I32, Vector, broadcast, call_llvm, lanewise

PLANE_WORDS = 8
BLOCK_ROWS = 64 * PLANE_WORDS

_PLANE = Vector(types.int64, PLANE_WORDS)
_HAS_TERNARY_LOGIC = "avx512f" in LEVEL.features  # So only wide kernels may use these.


def _ternary(builder: Any, truth_table: int, *lines: Any) -> Any:
    """LLVM would share `a ^ b` between a sum and its carry, and so need a third instruction."""
    return call_llvm(
        builder, "llvm.x86.avx512.pternlog.q.512", _PLANE.line, *lines, I32(truth_table)
    )


@instruction
def filled(typing: Any, word: Any) -> Any:
    """The plane that repeats a word."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [broadcast(builder, args[0], PLANE_WORDS)])

    return _PLANE(types.int64), generate


@instruction
def parity(typing: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, c: Any) -> Any:
        if _HAS_TERNARY_LOGIC:
            return _ternary(builder, 0x96, a, b, c)
        return builder.xor(builder.xor(a, b), c)

    return lanewise(emit, a, b, c)


@instruction
def majority(typing: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, c: Any) -> Any:
        if _HAS_TERNARY_LOGIC:
            return _ternary(builder, 0xE8, a, b, c)
        return builder.or_(builder.and_(a, b), builder.and_(builder.xor(a, b), c))

    return lanewise(emit, a, b, c)


@instruction
def xor(typing: Any, a: Any, b: Any) -> Any:
    return lanewise(ir.IRBuilder.xor, a, b)


@instruction
def shift_up(typing: Any, plane: Any, places: Any) -> Any:
    return lanewise(ir.IRBuilder.shl, plane, places)


@instruction
def shift_down(typing: Any, plane: Any, places: Any) -> Any:
    return lanewise(ir.IRBuilder.lshr, plane, places)
