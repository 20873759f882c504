"""The check that values can be measured."""

from fastknn.kernels.jit import Array, kernel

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
