"""The one top-k: by (distance, row), amortised constant time for each row that is offered."""

from typing import Annotated

import numpy as np

from fastknn.runtime.arrays import Array, Array2
from fastknn.runtime.jit import helper, subroutine
from fastknn.runtime.records import Record
from fastknn.runtime.simd.lanes import lane_numbers16
from fastknn.runtime.simd.memory import item, load16, on_stack, put, store
from fastknn.runtime.simd.vector import convert, maximum, minimum, reinterpret, where

PADDING = 16  # Spare entries that a list needs at its end, since sorting reads whole vectors.
NO_ROW = 2**62
_FEW = 32

# A list's length, and the (distance, row) that a newcomer must beat. The last two belong to the
# collector.
STATE = np.dtype(
    [("count", "i8"), ("limit", "f8"), ("last_row", "i8"), ("prune_radius", "f8"), ("slack", "f8")]
)


class Lists(Record):
    """A line for each query in flight, with the rows that may be among its nearest."""

    distances: Array2[np.float64]
    rows: Array2[np.int64]
    states: Annotated[Array, STATE]


def new_lists(lines: int, most_k: int) -> Lists:
    """Lists for up to `most_k` rows on each of `lines`."""
    shape = (lines, 2 * most_k + 8 + PADDING)
    return Lists(np.empty(shape), np.empty(shape, np.int64), np.empty(lines, STATE))


@helper
def _before(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@subroutine
def sort_between(
    distances: Array, rows: Array, start: int, stop: int, first: int, end: int, weight: float
) -> None:
    """Arrange entries start:stop so that places first:end hold what they would if all were sorted
    by (weight * distance, row), with the smaller entries before them.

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
            middle, bar = start, weight * pivot
            for at in range(start + 1, stop):
                distance, row = item(distances, at), item(rows, at)
                # Entries equal to the pivot go to alternate sides.
                less = _before(weight * distance, row, bar, pivot_row + (at & 1))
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
            _sort_few(distances, rows, start, stop - start, weight)
        if not depth:
            return
        depth -= 2
        start, stop = stack[depth], stack[depth + 1]


@helper
def _sort_few(distances: Array, rows: Array, start: int, count: int, weight: float) -> None:
    """Sort up to `_FEW` entries.

    Each goes to the place that is its count of smaller keys. A key is one integer, made of the
    distance in float32, the row, and the old place. An insertion sort then mends what that blurs.
    """
    old_distances, old_rows = on_stack(np.float64, _FEW), on_stack(np.int64, _FEW)
    keys, places = on_stack(np.int64, _FEW), on_stack(np.int64, _FEW)
    for at in range(0, count, 16):
        some, their_rows = load16(distances, start + at), load16(rows, start + at)
        store(old_distances, at, some)
        store(old_rows, at, their_rows)
        some = where(lane_numbers16() < count - at, some, 0)  # Stray subnormals are slow.
        rough = convert(reinterpret(convert(some * weight, np.float32), np.int32), np.int64)
        rough = where(rough < 0, rough * -1 - (2**31 + 1), rough)  # Negative bits run backwards.
        minor = minimum(maximum(their_rows, 0), 2**26) * _FEW + lane_numbers16() + at
        store(keys, at, rough * 2**32 + minor)
    for at in range(0, count, 16):
        some_keys, smaller = load16(keys, at), lane_numbers16() & 0
        for number in range(count):
            smaller = smaller + convert(some_keys > item(keys, number), np.int64)
        store(places, at, smaller)
    for number in range(count):
        put(distances, start + item(places, number), item(old_distances, number))
        put(rows, start + item(places, number), item(old_rows, number))
    for at in range(start + 1, start + count):
        distance, row, to = item(distances, at), item(rows, at), at
        while to > start:
            other, other_row = item(distances, to - 1), item(rows, to - 1)
            if not _before(weight * distance, row, weight * other, other_row):
                break
            put(distances, to, other)
            put(rows, to, other_row)
            to -= 1
            put(distances, to, distance)
            put(rows, to, row)


@helper
def clear(lists: Lists, line: int, limit: float) -> None:
    """Start a line that takes rows up to the distance `limit`."""
    state = lists.states[line]
    state.count, state.limit, state.last_row = 0, limit, NO_ROW


@helper
def append(lists: Lists, line: int, k: int, distances: Array, rows: Array, count: int) -> None:
    """Add those of the first `count` rows that beat the line's limit. A row of -1 is none."""
    state, start, at = lists.states[line], line * lists.rows.shape[1], 0
    full = start + min(2 * k + 8, lists.rows.shape[1] - PADDING)
    while at < count:
        end, limit, last_row = start + state.count, state.limit, state.last_row
        while at < count and end < full:
            distance, row = item(distances, at), item(rows, at)
            put(lists.distances, end, distance)
            put(lists.rows, end, row)
            at, end = at + 1, end + (_before(distance, row, limit, last_row) & (row >= 0))
        state.count = end - start
        if end == full:
            keep_nearest(lists, line, k, False)


@helper
def keep_nearest(lists: Lists, line: int, k: int, in_order: bool) -> None:
    """Cut a line down to its `k` nearest, sorted if `in_order`, and tighten its limit."""
    state, start = lists.states[line], line * lists.rows.shape[1]
    first = start if in_order else start + k - 1
    sort_between(lists.distances, lists.rows, start, start + state.count, first, start + k, 1.0)
    if state.count >= k:
        last = start + k - 1
        state.count = k
        state.limit, state.last_row = item(lists.distances, last), item(lists.rows, last)
