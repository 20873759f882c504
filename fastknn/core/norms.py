"""The three norms that filters work in.

Passing one to a kernel chooses the code at compile time. A norm's *power* is what a scan
accumulates: the squared length for `L2`, and the length itself for the other two.
"""

import functools
from typing import Any

from llvmlite import ir

from fastknn.runtime.jit import instruction
from fastknn.runtime.records import Record
from fastknn.runtime.simd.lanes import fold
from fastknn.runtime.simd.vector import (
    I32,
    Vector,
    broadcast,
    call_float,
    emit_add_product,
    emit_maximum,
    lanewise,
)

ROUNDING = 2.0**-24  # The most that one float32 operation changes a value, relatively.


class Norm(Record):
    """A way to measure the length of a vector."""


class L2(Norm):
    """Euclidean length."""


class L1(Norm):
    """Manhattan length."""


class LInf(Norm):
    """Chebyshev length."""


def _combine(norm: Any) -> Any:
    return emit_maximum if norm.record_class is LInf else ir.IRBuilder.fadd


def _on_lines(emit: Any, norm: Any, *operands: Any) -> Any:
    """An intrinsic of a norm and vectors, or of a norm and scalars of one type."""
    if isinstance(operands[0], Vector):
        signature, by_line = lanewise(emit, *operands)

        def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return by_line(context, builder, signature, args[1:])

        return signature.return_type(norm, *operands), generate

    def on_scalars(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lines = [broadcast(builder, scalar, 1) for scalar in args[1:]]
        return builder.extract_element(emit(builder, *lines), I32(0))

    return operands[0](norm, *[operands[0]] * len(operands)), on_scalars


def _emit_accumulate(norm: Any, builder: Any, total: Any, gap: Any) -> Any:
    if norm.record_class is L2:
        return emit_add_product(builder, total, gap, gap)
    return _combine(norm)(builder, total, call_float(builder, "fabs", gap))


@instruction
def accumulate(typing: Any, norm: Any, total: Any, gap: Any) -> Any:
    """The power `total`, with one more coordinate `gap`."""
    return _on_lines(functools.partial(_emit_accumulate, norm), norm, total, gap)


@instruction
def accumulate_gap(typing: Any, norm: Any, total: Any, a: Any, b: Any) -> Any:
    """`accumulate` of a - b, line by line: a whole tile of gaps would not fit in registers."""

    def emit(builder: Any, total: Any, a: Any, b: Any) -> Any:
        return _emit_accumulate(norm, builder, total, builder.fsub(a, b))

    return _on_lines(emit, norm, total, a, b)


@instruction
def to_length(typing: Any, norm: Any, power: Any) -> Any:
    squared = norm.record_class is L2
    return _on_lines(lambda ir_, x: call_float(ir_, "sqrt", x) if squared else x, norm, power)


@instruction
def to_power(typing: Any, norm: Any, length: Any) -> Any:
    squared = norm.record_class is L2
    return _on_lines(lambda ir_, x: ir_.fmul(x, x) if squared else x, norm, length)


@instruction
def join_lanes(typing: Any, norm: Any, powers: Any) -> Any:
    """The power of the whole, from the powers of the parts that each lane accumulated."""
    return powers.dtype(norm, powers), lambda _, ir_, __, args: fold(_combine(norm), ir_, args[1])
