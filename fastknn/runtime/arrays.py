"""Arrays in the forms that kernels take."""

import ctypes
import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Scalar = TypeVar("Scalar", bound=np.generic)

Array = NDArray[Any]
# C-ordered arrays of a known dtype and number of dimensions, for the fields of records.
Array1 = np.ndarray[tuple[int], np.dtype[Scalar]]
Array2 = np.ndarray[tuple[int, int], np.dtype[Scalar]]
Array3 = np.ndarray[tuple[int, int, int], np.dtype[Scalar]]
Array4 = np.ndarray[tuple[int, int, int, int], np.dtype[Scalar]]


def frozen(array: Any, dtype: Any = None) -> Array:
    """A read-only view in C order, copied if need be. Kernels read arrays at flat offsets."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned(shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    """An empty array that starts a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spacious = np.empty(size + 64, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(spacious.data))  # Quicker than NumPy's.
    return np.ndarray(shape, dtype, spacious, -address % 64)
