"""Slots for the columns of sparse rows, so that columns without values take little room."""

from typing import Any

import numpy as np

from fastknn.core.rows import SparseRows
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.memory import item, put
from fastknn.runtime.threads import checkpoint, run_spans

_FREE = -1
_FIRST_SLOTS = 2**17


@helper
def slot_of(table: Array, column: int) -> Any:
    """Where a column is in the hash table, or the free slot where it would go.

    If the table is empty, each column is its own slot.
    """
    if not len(table):
        return np.int64(column)
    slot = (column * 0x9E3779B1 & 0xFFFFFFFF) * len(table) >> 32
    while item(table, slot) != column and item(table, slot) != _FREE:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def enter_columns(columns: Array, table: Array, entered: Array, count: int) -> int:
    """Add new columns to the table, and to the `count` that are `entered`: -1 if that fills up."""
    for at in range(len(columns)):
        slot = slot_of(table, item(columns, at))
        if item(table, slot) == _FREE:
            if count == len(entered):
                return -1
            put(table, slot, item(columns, at))
            put(entered, count, item(columns, at))
            count += 1
    return count


def _distinct(pieces: list[Array], slots: int) -> tuple[Array, Array]:
    """A table of so many `slots` or more, at most half full; and its columns as they came."""
    table, entered, count = np.full(slots, _FREE, np.int32), np.empty(slots // 2, np.int32), 0
    for columns in pieces:
        checkpoint()
        count = enter_columns(frozen(columns), table, entered, count)
        if count < 0:
            return _distinct(pieces, 2 * slots)
    return table, entered[:count]


def column_table(rows: SparseRows, n_jobs: int | None) -> Array:
    """The table for `slot_of`."""
    if rows.width <= rows.size:  # Then each column can have a slot, whether it is used or not.
        return np.empty(0, np.int32)
    columns = rows.columns[rows.stored]
    slots = min(_FIRST_SLOTS, 1 << (2 * min(rows.width, rows.size)).bit_length())
    pieces = run_spans(lambda span: _distinct([columns[span]], slots)[1], len(columns), 5, n_jobs)
    return _distinct(pieces, slots)[0]
