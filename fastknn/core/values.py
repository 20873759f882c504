"""The check that values can be measured."""

import numpy as np

from fastknn.core.rows import to_dense, widened
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import kernel, wide_kernel
from fastknn.runtime.simd.memory import item

# Squares of differences of such values, summed over a million columns, still fit in float64.
LARGEST_VALUE = 1e150


@wide_kernel
def all_measurable(values: Array, allow_nan: bool) -> bool:
    """Whether a C-ordered matrix is free of values beyond `LARGEST_VALUE`, and of NaN."""
    good, largest = True, values.dtype.type(min(LARGEST_VALUE, np.finfo(values.dtype).max))
    for at in range(values.size):
        size = abs(item(values, at))
        good &= (size <= largest) | (allow_nan & (size != size))
    return good


def check_values(matrix: Array, name: str, allow_nan: bool = False) -> None:
    """Raise unless distances can be measured on the values of a matrix."""
    if matrix.dtype.kind != "f":
        return
    if matrix.dtype != np.float64 or not matrix.flags.c_contiguous:
        matrix = widened(matrix) if matrix.itemsize <= 4 else to_dense(matrix, np.float64)
    if all_measurable(matrix, allow_nan):
        return
    if not allow_nan and np.isnan(matrix).any():
        raise ValueError(f"Input {name} contains NaN")
    raise ValueError(f"Input {name} contains infinity or a value too large: over {LARGEST_VALUE}")


@kernel
def largest_angles(places: Array) -> tuple[float, float]:
    """The largest latitude and the largest longitude, whatever their signs."""
    latitude = longitude = 0.0
    for row in range(len(places)):
        latitude = max(latitude, abs(float(places[row, 0])))
        longitude = max(longitude, abs(float(places[row, 1])))
    return latitude, longitude
