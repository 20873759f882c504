"""How compiled code reads a record. Importing this teaches it to numba."""

import functools
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import (
    NativeValue,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

from fastknn.runtime.numba_internals import (
    call_address,
    cgutils,
    define_attributes,
    helper_call,
    lower_constant,
    method_type,
    populate_array,
)
from fastknn.runtime.records import ChoiceType, Counter, Record, RecordType, numba_type

_WORD, _POINTER = ir.IntType(64), cgutils.voidptr_t
# Where an ndarray keeps its data and its shape: NumPy's C API, which extensions compile in.
_DATA, _SHAPE = object.__basicsize__, object.__basicsize__ + 16


@typeof_impl.register(Record)
def _type_of_record(record: Record, context: Any) -> Any:
    return numba_type(type(record), type(record))


@register_model(RecordType)
class _AddressModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: RecordType) -> None:
        super().__init__(manager, kind, _POINTER)


@register_model(ChoiceType)
class _EmptyModel(models.StructModel):
    def __init__(self, manager: Any, kind: ChoiceType) -> None:
        super().__init__(manager, kind, [])


@unbox(RecordType)
def _unbox_record(kind: RecordType, record: Any, c: Any) -> Any:
    view = c.pyapi.alloca_buffer()
    failed = cgutils.is_not_null(c.builder, c.pyapi.get_buffer(record, view))
    address = c.builder.load(c.builder.bitcast(view, _POINTER.as_pointer()))
    c.pyapi.release_buffer(view)  # The caller keeps the record alive.
    return NativeValue(address, is_error=failed)


@unbox(ChoiceType)
def _unbox_choice(kind: ChoiceType, record: Any, c: Any) -> Any:
    return NativeValue(c.context.get_constant_null(kind))


@lower_constant(ChoiceType)
def _constant_choice(context: Any, builder: Any, kind: ChoiceType, record: Record) -> Any:
    return context.get_constant_null(kind)


def _offset(owner: RecordType, name: str) -> int:
    return getattr(owner.record_class, owner.record_class._layout[name].slot).offset


def _place(builder: Any, base: Any, offset: int, kind: Any) -> Any:
    return builder.bitcast(builder.gep(base, [_WORD(offset)]), kind.as_pointer())


def _constant_at(builder: Any, base: Any, offset: int, kind: Any) -> Any:
    """A load that LLVM may move out of loops, as nothing changes the value during a call."""
    value = builder.load(_place(builder, base, offset, kind))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def _array_in(context: Any, builder: Any, ndarray: Any, kind: Any) -> Any:
    array, size = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    lengths = _constant_at(builder, ndarray, _SHAPE, _POINTER)
    shape = [_constant_at(builder, lengths, 8 * axis, _WORD) for axis in range(kind.ndim)]
    strides = [_WORD(context.get_abi_sizeof(size))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = _constant_at(builder, ndarray, _DATA, array.data.type)
    populate_array(array, data, shape, strides, strides[-1], meminfo=None)
    return array._getvalue()


def _callback_call(owner: RecordType, name: str, declared: Any) -> tuple[Any, Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _constant_at(builder, args[0], _offset(owner, name), _WORD)
        return call_address(context, builder, address, declared, args[1:])

    return lambda _: declared.return_type(owner, *declared.args), emit


@functools.cache
def _attribute_type(owner: RecordType, name: str) -> Any:
    record_class = owner.record_class
    if field := record_class._layout.get(name):
        kind = numba_type(field.annotation, record_class)
        if field.is_callback:
            return method_type(owner, name, *_callback_call(owner, name, kind))
        return kind
    member = getattr(record_class, name, None)
    if callable(member):
        return method_type(owner, name, *helper_call(member, inline=True))
    return None if member is None else numba.typeof(member)


define_attributes(RecordType, _attribute_type)


@lower_getattr_generic(RecordType)
def _read(context: Any, builder: Any, owner: RecordType, record: Any, name: str) -> Any:
    kind, field = _attribute_type(owner, name), owner.record_class._layout.get(name)
    if field is None:
        return context.get_constant_generic(builder, kind, getattr(owner.record_class, name))
    offset, model = _offset(owner, name), context.data_model_manager[kind]
    if isinstance(kind, types.Array):
        return _array_in(context, builder, _constant_at(builder, record, offset, _POINTER), kind)
    if field.annotation == Counter:
        return builder.load(_place(builder, record, offset, _WORD))
    return model.from_data(builder, _constant_at(builder, record, offset, model.get_data_type()))


@lower_setattr_generic(RecordType)
def _write(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    owner, given = signature.args
    if owner.record_class._layout[name].annotation != Counter:
        raise TypeError(f"a kernel cannot change {owner}.{name}, which is not a Counter")
    value = context.cast(builder, args[1], given, types.int64)
    builder.store(value, _place(builder, args[0], _offset(owner, name), _WORD))
