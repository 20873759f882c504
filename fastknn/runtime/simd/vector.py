"""The vector type of the kernels, and its arithmetic, on generic LLVM instructions.

A vector has some lanes of one dtype. A tile is `TILE_QUERIES` vectors that are worked on together.
Operators act lane by lane; a scalar stands for every lane, and a vector for every line of a tile.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from fastknn.runtime.jit import instruction
from fastknn.runtime.numba_internals import cgutils

# 6 x 16 sums fill 12 of AVX2's 16 registers, and leave the rest for operands.
TILE_QUERIES = 6
TILE_ROWS = 16

I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int, height: int = 1) -> None:
        self.dtype, self.lanes, self.height = dtype, lanes, height
        super().__init__(name=f"{dtype}x{lanes}x{height}")

    @property
    def line(self) -> Any:
        """The LLVM type of one line."""
        if isinstance(self.dtype, types.Float):
            element = ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType()
        else:
            element = ir.IntType(getattr(self.dtype, "bitwidth", 1))
        return ir.VectorType(element, self.lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(vector.line, vector.height))


def shuffle(builder: Any, line: Any, lanes: Any) -> Any:
    order = list(lanes)
    return builder.shuffle_vector(line, line, ir.Constant(ir.VectorType(I32, len(order)), order))


def split(builder: Any, line: Any, lanes: int) -> list[Any]:
    """Parts of so many lanes, for instructions that are narrower than a line."""
    starts = range(0, line.type.count, lanes)
    return [shuffle(builder, line, range(start, start + lanes)) for start in starts]


def join(builder: Any, parts: list[Any]) -> Any:
    """One line from its parts, whose number is a power of two."""
    if len(parts) == 1:
        return parts[0]
    low, high = join(builder, parts[: len(parts) // 2]), join(builder, parts[len(parts) // 2 :])
    order = list(range(2 * low.type.count))
    return builder.shuffle_vector(low, high, ir.Constant(ir.VectorType(I32, len(order)), order))


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
    return shuffle(builder, builder.insert_element(blank, scalar, I32(0)), [0] * lanes)


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def call_float(builder: Any, name: str, *lines: Any) -> Any:
    kind = lines[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}"
    return call_llvm(builder, f"llvm.{name}.{suffix}", kind, *lines)


def is_float(line: Any) -> bool:
    return not isinstance(line.type.element, ir.IntType)


def compare(builder: Any, sign: str, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if is_float(a) else builder.icmp_signed)(sign, a, b)


def _common(operands: Any) -> Vector:
    vectors = [operand for operand in operands if isinstance(operand, Vector)]
    return Vector(vectors[-1].dtype, vectors[-1].lanes, max(v.height for v in vectors))


def _by_line(emit: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        common = _common(signature.args)

        def line(kind: Any, value: Any, number: int) -> Any:
            if isinstance(kind, Vector):
                return builder.extract_value(value, number % kind.height)
            scalar = context.cast(builder, value, kind, common.dtype)
            return broadcast(builder, scalar, common.lanes)

        operands = list(zip(signature.args, args, strict=True))
        lines = [
            emit(builder, *(line(*operand, number) for operand in operands))
            for number in range(common.height)
        ]
        return cgutils.pack_array(builder, lines)

    return generate


def lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """The signature and code of an intrinsic that does `emit(builder, *lines)` for each line."""
    return _common(operands)(*operands), _by_line(emit)


def _define(symbol: Any, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    def result(left, right):  # type: ignore[no-untyped-def]  # numba refuses annotations here.
        if not isinstance(left, Vector):
            return None
        common = _common((left, right))
        return Vector(types.boolean, common.lanes, common.height) if gives_mask else common

    type_callable(symbol)(lambda context: result)
    lower_builtin(symbol, Vector, types.Any)(_by_line(emit))


_define(operator.add, lambda ir_, a, b: (ir_.fadd if is_float(a) else ir_.add)(a, b))
_define(operator.sub, lambda ir_, a, b: (ir_.fsub if is_float(a) else ir_.sub)(a, b))
_define(operator.mul, lambda ir_, a, b: (ir_.fmul if is_float(a) else ir_.mul)(a, b))
_define(operator.truediv, lambda ir_, a, b: ir_.fdiv(a, b))
_define(operator.and_, lambda ir_, a, b: ir_.and_(a, b))
_define(operator.or_, lambda ir_, a, b: ir_.or_(a, b))
_define(operator.lt, lambda ir_, a, b: compare(ir_, "<", a, b), gives_mask=True)
_define(operator.le, lambda ir_, a, b: compare(ir_, "<=", a, b), gives_mask=True)
_define(operator.gt, lambda ir_, a, b: compare(ir_, ">", a, b), gives_mask=True)
_define(operator.ne, lambda ir_, a, b: compare(ir_, "!=", a, b), gives_mask=True)
_define(operator.eq, lambda ir_, a, b: compare(ir_, "==", a, b), gives_mask=True)


def emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(compare(builder, ">", a, b), a, b)


def emit_minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(compare(builder, "<", a, b), a, b)


def emit_add_product(builder: Any, total: Any, a: Any, b: Any) -> Any:
    # Only float32, which filters, may be fused: float64 results must not depend on the CPU.
    if isinstance(total.type.element, ir.FloatType):
        return call_float(builder, "fmuladd", a, b, total)
    return builder.fadd(total, builder.fmul(a, b))


@instruction
def add_product(typing: Any, total: Any, a: Any, b: Any) -> Any:
    """`total + a * b`."""
    return lanewise(emit_add_product, total, a, b)


@instruction
def maximum(typing: Any, a: Any, b: Any) -> Any:
    return lanewise(emit_maximum, a, b)


@instruction
def minimum(typing: Any, a: Any, b: Any) -> Any:
    return lanewise(emit_minimum, a, b)


@instruction
def absolute(typing: Any, a: Any) -> Any:
    return lanewise(lambda builder, line: call_float(builder, "fabs", line), a)


@instruction
def rounded(typing: Any, a: Any) -> Any:
    return lanewise(lambda builder, line: call_float(builder, "rint", line), a)


@instruction
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    return lanewise(lambda builder, *lines: builder.select(*lines), mask, a, b)


@instruction
def convert(typing: Any, vector: Any, to: Any) -> Any:
    """The same values in another dtype. A true lane of a mask becomes 1."""
    source, result = vector.dtype, Vector(to.dtype, vector.lanes, vector.height)
    bits, signed = getattr(source, "bitwidth", 1), getattr(source, "signed", False)
    wider = to.dtype.bitwidth > bits
    if not isinstance(source, types.Float):
        integer = ("sext" if signed else "zext") if wider else "trunc"
        real = "sitofp" if signed else "uitofp"
        cast = real if isinstance(to.dtype, types.Float) else integer
    else:
        cast = ("fpext" if wider else "fptrunc") if isinstance(to.dtype, types.Float) else "fptosi"
    return result(vector, to), _recast(cast, result)


@instruction
def reinterpret(typing: Any, vector: Any, to: Any) -> Any:
    """The same bits as lanes of another dtype."""
    lanes = vector.lanes * vector.dtype.bitwidth // to.dtype.bitwidth
    result = Vector(to.dtype, lanes, vector.height)
    return result(vector, to), _recast("bitcast", result)


def _recast(cast: str, result: Vector) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lines = cgutils.unpack_tuple(builder, args[0], result.height)
        return cgutils.pack_array(builder, [getattr(builder, cast)(x, result.line) for x in lines])

    return generate
