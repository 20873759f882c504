"""How many copies each row has, so that a count within a radius need not visit them all."""

import numpy as np

from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.memory import item, put

# The columns of the table. A row's highest copy names its set.
_ALIVE_FROM_HERE, _HIGHEST = range(2)


@kernel
def count_copies(next_copy: Array, alive: Array, table: Array) -> None:
    for row in range(len(next_copy) - 1, -1, -1):
        later, count, highest = item(next_copy, row), int(not len(alive) or alive[row]), row
        if later >= 0:
            count += item(table, 2 * later + _ALIVE_FROM_HERE)
            highest = item(table, 2 * later + _HIGHEST)
        put(table, 2 * row + _ALIVE_FROM_HERE, count)
        put(table, 2 * row + _HIGHEST, highest)


def copy_counts(next_copy: Array, alive: Array | None) -> Array:
    """The table for `copies_from`."""
    table = np.empty((len(next_copy), 2), np.int32)
    count_copies(frozen(next_copy), frozen([] if alive is None else alive, bool), table)
    return table


@helper
def copies_from(table: Array, row: int, left_out: int) -> int:
    """How many of a row and its later copies are alive, but for one that is `left_out`, or -1."""
    is_among_them = left_out > row and (
        item(table, 2 * left_out + _HIGHEST) == item(table, 2 * row + _HIGHEST)
    )
    return item(table, 2 * row + _ALIVE_FROM_HERE) - is_among_them
