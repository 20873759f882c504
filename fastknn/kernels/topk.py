"""The one top-k: by (distance, row), amortised constant time for each row that is offered."""

from typing import NamedTuple

import numpy as np

from fastknn.kernels.jit import Array, helper, kernel, subroutine
from fastknn.kernels.lanes import lane_numbers16
from fastknn.kernels.memory import item, load16, on_stack, put, store
from fastknn.kernels.vector import convert, reinterpret, where

PADDING = 16  # Spare entries that a list needs at its end, since sorting reads whole vectors.
NO_ROW = 2**62
_LARGEST = np.finfo(np.float64).max

# A list's length, and the (distance, row) that a newcomer must beat. `reach` and `slack` belong to
# the collector.
STATE = np.dtype(
    [("count", "i8"), ("limit", "f8"), ("last_row", "i8"), ("reach", "f8"), ("slack", "f8")]
)


class Lists(NamedTuple):
    """A line for each query in flight, with the rows that may be among its nearest."""

    distances: Array
    rows: Array
    states: Array


def new_lists(lines: int, k: int) -> Lists:
    """Lists for `k` rows on each of `lines`, and on a spare last line."""
    lines += 1
    shape = (lines, 2 * k + 8 + PADDING)
    return Lists(np.zeros(shape), np.zeros(shape, np.int64), np.empty(lines, STATE))


@helper
def _before(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@subroutine
def sort_first(distances: Array, rows: Array, start: int, stop: int, k: int, weight: float) -> None:
    """Put the `k` smallest of entries start:stop first, in order of (weight * distance, row).

    A quicksort that skips what lies past `k`, and partitions without branches.
    """
    stack, depth, wanted, seed = on_stack(np.int64, 64), 0, start + k, stop
    while True:
        while stop - start > 16 and start < wanted:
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
        if start < wanted:
            _sort_few(distances, rows, start, stop - start, weight)
        if not depth:
            return
        depth -= 2
        start, stop = stack[depth], stack[depth + 1]


@helper
def _sort_few(distances: Array, rows: Array, start: int, count: int, weight: float) -> None:
    """Sort up to 16 entries.

    Each goes to the place that is its count of smaller entries, judged in float32. An insertion
    sort then mends the near ties, which are few.
    """
    old_distances, old_rows = on_stack(np.float64, 16), on_stack(np.int64, 16)
    spare = on_stack(np.int32, 16)
    store(old_distances, 0, load16(distances, start))
    store(old_rows, 0, load16(rows, start))
    if weight:
        rough = reinterpret(convert(load16(old_distances, 0), np.float32), np.int32)
    else:
        rough = convert(load16(old_rows, 0), np.int32)
    # Four low bits make the keys distinct, and lanes past the end come last.
    numbers = lane_numbers16()
    keys = (where(numbers < count, rough, 2**31 - 1) & -16) | numbers
    store(spare, 0, keys)
    places = numbers & 0
    for number in range(16):
        places = places + convert(keys > item(spare, number), np.int32)
    store(spare, 0, places)
    for number in range(count):
        put(distances, start + item(spare, number), item(old_distances, number))
        put(rows, start + item(spare, number), item(old_rows, number))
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
def append(lists: Lists, line: int, distance: float, row: int) -> bool:
    """Add a row if it beats the line's limit. The line must not be `full`."""
    state = lists.states[line]
    if not _before(distance, row, state.limit, state.last_row):
        return False
    at = line * lists.rows.shape[1] + state.count
    put(lists.distances, at, distance)
    put(lists.rows, at, row)
    state.count += 1
    return True


@helper
def full(lists: Lists, line: int) -> bool:
    return bool(lists.states[line].count == lists.rows.shape[1] - PADDING)


@helper
def keep_nearest(lists: Lists, line: int, k: int) -> None:
    """Cut a line down to its `k` nearest, in order, and tighten its limit."""
    state, start = lists.states[line], line * lists.rows.shape[1]
    sort_first(lists.distances, lists.rows, start, start + state.count, k, 1.0)
    if state.count >= k:
        last = start + k - 1
        state.count = k
        state.limit, state.last_row = item(lists.distances, last), item(lists.rows, last)


@kernel
def select_lines(distances: Array, rows: Array, lists: Lists, out: tuple[Array, Array]) -> None:
    """The nearest of each line of `distances`. With no `rows`, columns give the numbers."""
    k = out[0].shape[1]
    for line in range(distances.shape[0]):
        clear(lists, 0, np.inf)
        for column in range(distances.shape[1]):
            distance = np.float64(distances[line, column])
            # NaN sorts last as infinity, and infinity takes the place just before it.
            key = np.inf if distance != distance else min(distance, _LARGEST)
            append(lists, 0, key, rows[line, column] if rows.size else column)
            if full(lists, 0):
                keep_nearest(lists, 0, k)
        keep_nearest(lists, 0, k)
        for place in range(k):
            key = lists.distances[0, place]
            out[0][line, place] = key if key < _LARGEST else np.inf if key == _LARGEST else np.nan
            out[1][line, place] = lists.rows[0, place]
