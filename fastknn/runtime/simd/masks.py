"""Looping over the set bits of a mask: `for place in each_bit(mask)`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model

from fastknn.runtime.jit import instruction
from fastknn.runtime.numba_internals import RefType, cgutils, iternext_impl

_I64 = ir.IntType(64)


class SetBits(types.SimpleIteratorType):
    """The address of the bits that are left."""

    def __init__(self) -> None:
        super().__init__("set_bits", types.int64)


@register_model(SetBits)
class _SetBitsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: SetBits) -> None:
        super().__init__(manager, kind, _I64.as_pointer())


@instruction
def each_bit(typing: Any, mask: Any) -> Any:
    """The places of the set bits, from the lowest."""
    return SetBits()(types.int64), lambda _, ir_, __, args: cgutils.alloca_once_value(ir_, args[0])


@lower_builtin("getiter", SetBits)
def _as_iterator(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return args[0]


@lower_builtin("iternext", SetBits)
@iternext_impl(RefType.UNTRACKED)
def _next_bit(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    left = builder.load(args[0])
    result.set_valid(cgutils.is_not_null(builder, left))
    result.yield_(builder.cttz(left, ir.IntType(1)(0)))
    builder.store(builder.and_(left, builder.sub(left, _I64(1))), args[0])
