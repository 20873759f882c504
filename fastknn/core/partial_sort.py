"""Sorting entries by (distance, row), or only so far that some places are right."""

from typing import Any

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, subroutine
from fastknn.runtime.simd.lanes import (
    lane_numbers16,
    lane_sum,
    zeros16,
)
from fastknn.runtime.simd.memory import item, load16, on_stack, put, store
from fastknn.runtime.simd.vector import convert, minimum, reinterpret, where

PADDING = 16  # Spare entries that a list needs at its end, since sorting reads whole vectors.
_FEW = 32
_ROW_RANGE = 2**53  # A row, a rank and a place fit in one key.
_SIZE_BITS = 2**63 - 1  # Of a float64: all but its sign.


@helper
def comes_before(distance: Any, row: Any, other_distance: float, other_row: int) -> Any:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@subroutine
def sort_between(
    distances: Array, rows: Array, start: int, stop: int, first: int, end: int, by_distance: bool
) -> None:
    """Arrange entries start:stop so that places first:end hold what they would if all were sorted
    by (distance, row), or by row alone, with the smaller entries before them.

    A quicksort that skips the parts outside those places, and partitions without branches.
    """
    stack, depth, seed = on_stack(np.int64, 64), 0, stop
    while True:
        while stop - start > _FEW and start < end and first < stop:
            seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
            chosen = start + (seed * (stop - start) >> 31)
            pivot, pivot_row = item(distances, chosen), item(rows, chosen)
            put(distances, chosen, item(distances, start))
            put(rows, chosen, item(rows, start))
            middle, bar = start, pivot if by_distance else 0.0
            for at in range(start + 1, stop):
                distance, row = item(distances, at), item(rows, at)
                # Entries equal to the pivot go to alternate sides.
                less = comes_before(
                    distance if by_distance else 0.0, row, bar, pivot_row + (at & 1)
                )
                put(distances, at, item(distances, middle + 1))
                put(rows, at, item(rows, middle + 1))
                put(distances, middle + 1, distance)
                put(rows, middle + 1, row)
                middle += less
            put(distances, start, item(distances, middle))
            put(rows, start, item(rows, middle))
            put(distances, middle, pivot)
            put(rows, middle, pivot_row)
            if middle - start < stop - middle:  # The shorter side first keeps the stack shallow.
                stack[depth], stack[depth + 1], stop = middle + 1, stop, middle
            else:
                stack[depth], stack[depth + 1], start = start, middle, middle + 1
            depth += 2
        if start < end and first < stop:
            _sort_few(distances, rows, start, stop - start, by_distance)
        if not depth:
            return
        depth -= 2
        start, stop = stack[depth], stack[depth + 1]


@helper
def _rank(keys: Array, count: int, ranks: Array) -> bool:
    """Count the smaller keys for each of the first `count`. Return whether any two are equal."""
    total = 0.0
    for at in range(0, count, 16):
        # Floats make LLVM add under a mask, where integers would take a further instruction.
        some, smaller = load16(keys, at), zeros16()
        for other in range(count):
            smaller = where(some > item(keys, other), smaller + 1, smaller)
        store(ranks, at, convert(smaller, np.int32))
        total += lane_sum(where(lane_numbers16() < count - at, smaller, 0))
    return 2 * total < count * (count - 1)


@helper
def _sort_few(distances: Array, rows: Array, start: int, count: int, by_distance: bool) -> None:
    """Sort up to `_FEW` entries: each goes to its rank, which takes no branches."""
    old_distances, old_rows = on_stack(np.float64, _FEW), on_stack(np.int64, _FEW)
    keys, ranks = on_stack(np.int64, _FEW), on_stack(np.int32, _FEW)
    for at in range(0, _FEW, 16):  # Up to `count`, LLVM would make this a call of memcpy.
        if at >= count:
            break
        store(old_distances, at, load16(distances, start + at))
        store(old_rows, at, load16(rows, start + at))
        # As integers, stray values past the end cannot be slow. Negative ones run backwards.
        key = reinterpret(load16(old_distances, at), np.int64) & -np.int64(by_distance)
        store(keys, at, where(key < 0, (key & _SIZE_BITS) * -1, key))
    if _rank(keys, count, ranks):  # Ties go by row, and then by the old place.
        for at in range(0, count, 16):
            row = minimum(load16(old_rows, at), _ROW_RANGE - 1)
            key = convert(load16(ranks, at), np.int64) * _ROW_RANGE + row
            store(keys, at, key * _FEW + lane_numbers16() + at)
        _rank(keys, count, ranks)
    for entry in range(count):
        put(distances, start + item(ranks, entry), item(old_distances, entry))
        put(rows, start + item(ranks, entry), item(old_rows, entry))
