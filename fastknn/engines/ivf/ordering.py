"""Ordering rows by cell, and within a cell by their distance from its centre."""

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.memory import item, items_from, on_stack, put, values_of
from fastknn.runtime.sorting import sort_by_keys
from fastknn.runtime.spans import run_by_offsets

_DIGITS = 256
_ROW_CYCLES = 25


@helper
def _sort_by_digit(source: Array, count: int, shift: int, target: Array) -> None:
    """One stable pass of a radix sort."""
    places, place = on_stack(np.int32, _DIGITS), 0
    for digit in range(_DIGITS):
        put(places, digit, 0)
    for at in range(count):
        digit = item(source, at) >> shift & _DIGITS - 1
        put(places, digit, item(places, digit) + 1)
    for digit in range(_DIGITS):
        place += item(places, digit)
        put(places, digit, place - item(places, digit))
    for at in range(count):
        digit = item(source, at) >> shift & _DIGITS - 1
        put(target, item(places, digit), item(source, at))
        put(places, digit, item(places, digit) + 1)


@kernel
def sort_cells(order: Array, starts: Array, squares: Array, entries: Array) -> None:
    """Sort each cell's rows by the leading 16 bits of their `squares`, which are enough.

    `entries` is scratch space, for twice the largest cell.
    """
    keys = values_of(squares, np.int32)
    for cell in range(len(starts) - 1):
        start, count = item(starts, cell), item(starts, cell + 1) - item(starts, cell)
        for at in range(count):
            row = np.int64(item(order, start + at))
            put(entries, at, np.int64(item(keys, row)) >> 15 << 32 | row)
        _sort_by_digit(entries, count, 32, items_from(entries, count))
        _sort_by_digit(items_from(entries, count), count, 40, entries)
        for at in range(count):
            put(order, start + at, item(entries, at))


def order_rows(
    labels: Array, n_cells: int, squares: Array, n_jobs: int | None
) -> tuple[Array, Array]:
    """The order by label and then by float32 `squares`, and where each cell starts in it."""
    order, starts = sort_by_keys(labels, n_cells, n_jobs)

    def sort(span: slice) -> None:
        own = starts[span.start : span.stop + 1]
        sort_cells(order, own, squares, np.empty(2 * np.diff(own).max() + 1, np.int64))

    run_by_offsets(sort, starts, _ROW_CYCLES, n_jobs)
    return order, starts
