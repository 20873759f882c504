"""The check that values can be measured."""

from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import kernel

# Squares of differences of such values, summed over a million columns, still fit in float64.
LARGEST_VALUE = 1e150


@kernel
def all_measurable(values: Array) -> bool:
    """Whether a C-ordered matrix is free of NaN and of values beyond `LARGEST_VALUE`."""
    flat = values.flat
    good = True
    for at in range(values.size):
        good &= abs(flat[at]) <= LARGEST_VALUE
    return good


@kernel
def largest_angles(places: Array) -> tuple[float, float]:
    """The largest latitude and the largest longitude, whatever their signs."""
    latitude = longitude = 0.0
    for row in range(len(places)):
        latitude = max(latitude, abs(float(places[row, 0])))
        longitude = max(longitude, abs(float(places[row, 1])))
    return latitude, longitude
