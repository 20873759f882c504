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
def full_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """The carry and the sum of three planes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c = (builder.extract_value(plane, 0) for plane in args)
        if _HAS_TERNARY_LOGIC:  # Each overwrites an operand, so the carry is found without `a`.
            total = _ternary(builder, 0x96, a, b, c)
            carry = _ternary(builder, 0xD4, b, c, total)
        else:
            odd = builder.xor(a, b)
            total, carry = (
                builder.xor(odd, c),
                builder.or_(builder.and_(a, b), builder.and_(odd, c)),
            )
        planes = [cgutils.pack_array(builder, [line]) for line in (carry, total)]
        return context.make_tuple(builder, signature.return_type, planes)

    return types.UniTuple(_PLANE, 2)(a, b, c), generate


@instruction
def xor(typing: Any, a: Any, b: Any) -> Any:
    return lanewise(ir.IRBuilder.xor, a, b)


@instruction
def shift_up(typing: Any, plane: Any, places: Any) -> Any:
    return lanewise(ir.IRBuilder.shl, plane, places)


@instruction
def shift_down(typing: Any, plane: Any, places: Any) -> Any:
    return lanewise(ir.IRBuilder.lshr, plane, places)
