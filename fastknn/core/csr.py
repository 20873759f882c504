"""Kernels on the arrays of sparse rows. Row i is stored at `offsets[i]:offsets[i + 1]`."""

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.memory import item, put


@kernel
def is_canonical(offsets: Array, columns: Array, width: int) -> bool:
    """Whether the rows lie in order within `columns`, and each one's ascend within the `width`."""
    first, end = item(offsets, 0), item(offsets, len(offsets) - 1)
    good = 0 <= first <= end <= len(columns)
    for row in range(len(offsets) - 1):
        good &= item(offsets, row) <= item(offsets, row + 1)
    if not good or first == end:
        return good
    # Columns may fall only where a row begins. Counting the falls needs no loop for each row.
    falls, least, most = 0, item(columns, first), item(columns, first)
    for at in range(first + 1, end):
        falls += item(columns, at - 1) >= item(columns, at)
        least, most = min(least, item(columns, at)), max(most, item(columns, at))
    for row in range(1, len(offsets) - 1):
        at = item(offsets, row)
        if first < at < item(offsets, row + 1):
            falls -= item(columns, at - 1) >= item(columns, at)
    return falls == 0 and least >= 0 and most < width


@kernel
def gather_runs(source: Array, starts: Array, offsets: Array, out: Array) -> None:
    """Fill each row of `out` from its start in `source`."""
    for row in range(len(starts)):
        shift = item(starts, row) - item(offsets, row)
        for at in range(item(offsets, row), item(offsets, row + 1)):
            put(out, at, item(source, at + shift))


@kernel
def set_bits(offsets: Array, columns: Array, octets: Array) -> None:
    """Set the bit of each stored column, in the order of `numpy.packbits`."""
    for row in range(len(octets)):
        for at in range(item(offsets, row), item(offsets, row + 1)):
            place = row * octets.shape[1] + (item(columns, at) >> 3)
            put(octets, place, item(octets, place) | np.uint8(128 >> (item(columns, at) & 7)))
