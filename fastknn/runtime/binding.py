"""Binding a kernel to a workspace's buffers."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

_entries: dict[tuple[Any, ...], Any] = {}


def bind(kernel: Any, *args: Any) -> Callable[[], Any]:
    """`functools.partial` for C-ordered arrays, scalars and records.

    It checks their types once. numba does so in each call, which takes longer than a small search.
    """
    key = (kernel, *[(a.dtype, a.ndim) if type(a) is np.ndarray else type(a) for a in args])
    if key not in _entries:
        writable = (np.empty((0,) * a.ndim, a.dtype) if type(a) is np.ndarray else a for a in args)
        _entries[key] = kernel.compile(tuple(map(numba.typeof, writable)))
    return functools.partial(_entries[key], *args)
