"""Records: named, typed fields that Python and kernels share.

    class Shortlist(Record):
        values: Array1[np.float32]
        count: Counter = 0

A record is a C struct, and a kernel gets only its address. So a call costs the same however many
arrays the record holds, and compiles far sooner than with tuples, which numba takes apart.

| A field may be               | In a kernel                                                       |
|------------------------------|-------------------------------------------------------------------|
| `int`, `float`, `bool`       | A constant of the call                                            |
| `Counter`                    | An integer that it may change                                     |
| `Array1[dtype]` and so on    | An array. `Annotated[Array, dtype]` is one of a structured dtype  |
| Another record               | That record                                                       |
| `Callable[[...], result]`    | A callback: a kernel that is chosen at run time, and compiled once|

Kernels can also call a record's methods, and read the numbers of its class. They are compiled again
for each class, so records without fields serve to choose code at compile time. Such records can
be bound to the first arguments of a callback with `functools.partial`.
"""

import collections.abc
import ctypes
import functools
import typing
from annotationlib import (
    Format,
    ForwardRef,
    call_annotate_function,
    get_annotate_from_class_namespace,
)
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple, Self, dataclass_transform

import numba
import numpy as np
from numba import types

Counter = Annotated[int, "counter"]
EMPTY: Any = object()  # As the default of an array field: one with no entries.

_SCALARS = {int: ctypes.c_int64, float: ctypes.c_double, bool: ctypes.c_bool}


class RecordType(types.Type):
    """What numba knows a record's class by."""

    def __init__(self, record_class: type[Record]) -> None:
        self.record_class = record_class
        super().__init__(name=f"{record_class.__module__}.{record_class.__qualname__}")


class ChoiceType(RecordType):
    """The same for a class without fields, of which nothing exists at run time."""


class Field(NamedTuple):
    annotation: Any
    slot: str  # Its name in the struct.
    dtype: Any = None  # These two are for arrays.
    ndim: int = 0

    @property
    def is_callback(self) -> bool:
        return typing.get_origin(self.annotation) is collections.abc.Callable


def _array_form(annotation: Any) -> tuple[Any, int] | None:
    """The dtype and the number of dimensions, if `annotation` stands for an array."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is np.ndarray:
        return np.dtype(typing.get_args(args[1])[0]), len(typing.get_args(args[0]))
    return (args[1], 1) if origin is Annotated and annotation != Counter else None


def numba_type(annotation: Any, owner: type[Record]) -> Any:
    """The type, or for a callback the signature, that an annotation in `owner` stands for."""
    if form := _array_form(annotation):
        return types.Array(numba.from_dtype(form[0]), form[1], "C")
    if typing.get_origin(annotation) is collections.abc.Callable:
        parameters, result = typing.get_args(annotation)
        return numba_type(result, owner)(*(numba_type(each, owner) for each in parameters))
    plain = {int: types.int64, Counter: types.int64, float: types.float64, bool: types.boolean}
    if annotation is None or annotation in plain:
        return plain.get(annotation, types.none)
    record_class = owner if isinstance(annotation, ForwardRef) else annotation
    return (RecordType if record_class._fields else ChoiceType)(record_class)


@functools.cache
def _callback_address(owner: Any, name: str, kernel: Any, choices: tuple[type, ...]) -> int:
    """The cache also keeps the kernel alive, without which its address would be void."""
    declared = numba_type(owner._layout[name].annotation, owner)
    return kernel.address(declared.return_type(*map(ChoiceType, choices), *declared.args))


class _ByAddress:
    """A field that is a record or a callback. Python reads it from the instance's dictionary."""

    def __init__(self, name: str, field: Field) -> None:
        self._name, self._slot, self._is_callback = name, field.slot, field.is_callback
        self._class = field.annotation

    def __set__(self, record: Record, value: Any) -> None:
        if self._is_callback:
            is_bound = type(value) is functools.partial
            kernel, choices = (value.func, value.args) if is_bound else (value, ())
            address = _callback_address(type(record), self._name, kernel, tuple(map(type, choices)))
        elif type(value) is self._class:
            address = ctypes.addressof(value)
        else:
            raise TypeError(f"{self._name} must be a {self._class.__name__}, not {value!r}")
        record.__dict__[self._name] = value
        setattr(record, self._slot, address)


def _annotations_in(namespace: dict[str, Any]) -> dict[str, Any]:
    """Of a class that is yet to be made. Where they name that class, they hold a `ForwardRef`."""
    annotate = get_annotate_from_class_namespace(namespace)
    return call_annotate_function(annotate, Format.FORWARDREF) if annotate else {}


_Struct: Any = ctypes.Structure


class _RecordClass(type(_Struct)):  # type: ignore[misc]
    def __new__(cls, name: str, bases: Any, namespace: dict[str, Any]) -> Any:
        layout, slots, defaults = {}, [], {}
        for key, annotation in _annotations_in(namespace).items():
            if typing.get_origin(annotation) is ClassVar:
                continue
            if form := _array_form(annotation):
                field, kind = Field(annotation, key, *form), ctypes.py_object
            elif scalar := _SCALARS.get(int if annotation == Counter else annotation):
                field, kind = Field(annotation, key), scalar  # type: ignore[assignment]
            else:
                field, kind = Field(annotation, f"_{key}_address"), ctypes.c_void_p  # type: ignore[assignment]
            if key in namespace:
                default = namespace.pop(key)
                is_empty = default is EMPTY
                defaults[key] = np.empty((0,) * field.ndim, field.dtype) if is_empty else default
            if field.slot != key:
                namespace[key] = _ByAddress(key, field)
            layout[key] = field
            slots.append((field.slot, kind))
        namespace.update(_fields_=slots, _fields=tuple(layout), _layout=layout, _defaults=defaults)
        return super().__new__(cls, name, bases, namespace)

    def __init__(cls, *args: Any) -> None:
        super().__init__(*args)  # ctypes lays the class out here.
        blank = _Struct.__new__(cls)
        _Struct.__init__(blank, **cls._defaults)
        cls._blank = bytes(blank)  # It points to `_defaults`, which the class keeps.


@dataclass_transform()
class Record(_Struct, metaclass=_RecordClass):
    """The base of records. Only a class without fields can have subclasses.

    Arrays are checked when a record is made. One that is assigned later is checked only under
    NUMBA_BOUNDSCHECK, so that a workspace is cheap to reuse.
    """

    _fields: ClassVar[tuple[str, ...]]
    _layout: ClassVar[dict[str, Field]]
    _defaults: ClassVar[dict[str, Any]]
    _blank: ClassVar[bytes]

    def __new__(cls, *args: Any, **named: Any) -> Self:
        return cls.from_buffer_copy(cls._blank)  # Quicker than setting each default.

    def __init__(self, *args: Any, **named: Any) -> None:
        if args:
            named = dict(zip(self._fields, args, strict=False)) | named
        if len(self._defaults | named) != len(self._layout):
            raise TypeError(f"{type(self).__name__} takes {self._fields}, not {tuple(named)}")
        for name, value in named.items():
            _, _, dtype, ndim = self._layout[name]
            if ndim:
                _check_array(name, value, dtype, ndim)
            setattr(self, name, value)

    if numba.config.BOUNDSCHECK:

        def __setattr__(self, name: str, value: Any) -> None:
            if (field := self._layout.get(name)) and field.ndim:
                _check_array(name, value, field.dtype, field.ndim)
            super().__setattr__(name, value)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self))})"

    def reset(self, like: Self | None = None) -> None:
        """Give each field that has a default that value again, or the one that it has in `like`."""
        for name, default in self._defaults.items():
            setattr(self, name, default if like is None else getattr(like, name))

    def _replace(self, **changes: Any) -> Self:
        return type(self)(*self, **changes)


def _check_array(name: str, array: Any, dtype: Any, ndim: int) -> None:
    if not (array.dtype == dtype and array.ndim == ndim and array.flags.c_contiguous):
        raise TypeError(f"{name} must be a C-ordered array of {dtype}, in {ndim} dimensions")
