"""The one top-k: by (distance, row), amortised constant time for each row that is offered."""

from typing import Annotated

import numpy as np

from fastknn.core.partial_sort import PADDING, comes_before, sort_between
from fastknn.runtime.arrays import Array, Array2
from fastknn.runtime.jit import helper
from fastknn.runtime.records import Record
from fastknn.runtime.simd.lanes import (
    bit_count,
    bits,
    highest_bit,
    lowest_bit,
)
from fastknn.runtime.simd.memory import item, load16, put, store

NO_ROW = 2**62
_SPARE = 16 + PADDING  # Entries at the end of a line, as `append` writes whole vectors.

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
    shape = (lines, 2 * most_k + _SPARE)
    return Lists(np.empty(shape), np.empty(shape, np.int64), np.empty(lines, STATE))


@helper
def clear(lists: Lists, line: int, limit: float) -> None:
    """Start a line that takes rows up to the distance `limit`."""
    state = lists.states[line]
    state.count, state.limit, state.last_row = 0, limit, NO_ROW


@helper
def takes_all(lists: Lists, line: int, count: int) -> bool:
    """Whether a line has no limit yet, and has room for so many more rows."""
    state = lists.states[line]
    return state.limit == np.inf and state.count + count <= lists.rows.shape[1] - PADDING


@helper
def resume(lists: Lists, line: int, distances: Array, rows: Array) -> None:
    """Start a cleared line from an earlier answer, which may be padded with rows of -1."""
    state, start = lists.states[line], line * lists.rows.shape[1]
    for at in range(len(rows)):
        put(lists.distances, start + at, item(distances, at))
        put(lists.rows, start + at, item(rows, at))
        state.count += item(rows, at) >= 0


@helper
def append(lists: Lists, line: int, k: int, distances: Array, rows: Array, count: int) -> None:
    """Add those of the first `count` rows that beat the line's limit. A row of -1 is none.

    Both arrays are read in sixteens.
    """
    state, start = lists.states[line], line * lists.rows.shape[1]
    for at in range(0, count, 16):
        if state.count > min(2 * k, lists.rows.shape[1] - _SPARE):
            keep_nearest(lists, line, k, False)
        some, their_rows, end = load16(distances, at), load16(rows, at), start + state.count
        beats = comes_before(some, their_rows, state.limit, state.last_row) & (their_rows > -1)
        chosen = bits(beats) & ((1 << min(count - at, 16)) - 1)
        state.count += bit_count(chosen)
        store(lists.distances, end, some)
        store(lists.rows, end, their_rows)
        while chosen & (chosen + 1):  # Unless the chosen lead, they close ranks.
            gap, last = lowest_bit(~chosen), highest_bit(chosen)
            put(lists.distances, end + gap, item(distances, at + last))
            put(lists.rows, end + gap, item(rows, at + last))
            chosen ^= (1 << gap) | (1 << last)


@helper
def keep_nearest(lists: Lists, line: int, k: int, in_order: bool) -> None:
    """Cut a line down to its `k` nearest, sorted if `in_order`, and tighten its limit."""
    state, start = lists.states[line], line * lists.rows.shape[1]
    first = start if in_order else start + k - 1
    sort_between(lists.distances, lists.rows, start, start + state.count, first, start + k, True)
    if state.count >= k:
        last = start + k - 1
        state.count = k
        state.limit, state.last_row = item(lists.distances, last), item(lists.rows, last)
