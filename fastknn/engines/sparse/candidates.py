"""Rows that may be near enough. They are held back, so that few of them need to be measured."""

from typing import Annotated

import numpy as np

from fastknn.core.collector import NEAREST, Collector, finish, first_eligible, offer, selects_rows
from fastknn.core.partial_sort import PADDING, sort_between
from fastknn.core.sparse_formulas import query_row, sparse_row
from fastknn.engines.sparse.codes import sum_unit
from fastknn.engines.sparse.overlaps import (
    HAMMING,
    SQEUCLIDEAN,
    gap_at,
    gap_error,
    gap_for,
    overlap_of,
    size_of,
)
from fastknn.engines.sparse.postings import BLOCK, Postings, size_at, size_range
from fastknn.runtime.arrays import Array, Array1
from fastknn.runtime.jit import helper, subroutine
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.memory import item, prefetch, put, values_of

# The query in flight: its size, the `rounding` of its gaps and the `excess` of its sums. No row of
# its answer has a gap over `bound`. `limit` is the gap of the collector's limit.
_STATE = np.dtype(
    [("size", "f8"), ("rounding", "f8"), ("excess", "i8"), ("bound", "f8"), ("limit", "f8")]
)
_LEAST_SPARE, _MOST_SPARE = 24, 2048
# Looking up a row's columns beats measuring it, for a query with so many times its values.
_LONG_QUERY, _TIMES_LONGER = 256, 16


class Candidates(Record):
    collector: Collector
    postings: Postings
    state: Annotated[Array, _STATE]
    least_gaps: Array1[np.float64]
    tags: Array1[np.int64]  # A position, and its sum in the low 16 bits.
    ids: Array1[np.int32]  # For offers.
    count: Counter = 0
    query: Counter = 0
    measured: Counter = 0
    tried_sizes: Counter = 0  # For this query.


def new_candidates(collector: Collector, postings: Postings, most_k: int) -> Candidates:
    size = 2 * (most_k + 1) + _MOST_SPARE + PADDING
    arrays = np.zeros(size), np.zeros(size, np.int64), np.empty(size, np.int32)
    return Candidates(collector, postings, np.zeros(1, _STATE), *arrays)


@helper
def read_limit(held: Candidates) -> None:
    state, postings = held.state[0], held.postings
    state.limit = gap_for(postings.kind, held.collector.lists.states[0].limit, postings.width)
    state.bound = min(state.bound, state.limit)


@helper
def least_gap(held: Candidates, overlap: float, size: float) -> float:
    """For a row of this `size` whose overlap is at most the one given."""
    kind, state = held.postings.kind, held.state[0]
    error = gap_error(kind, overlap, size, state.size, state.rounding)
    return gap_at(kind, overlap, size, state.size) - error


@helper
def largest_gap(held: Candidates, total: int, unit: float, size: float) -> float:
    """For a row of this `size` whose sum is at least `total`."""
    kind, state = held.postings.kind, held.state[0]
    if kind == HAMMING:  # Values may differ in the shared columns too.
        return np.inf
    error = gap_error(kind, 1.0, size, state.size, state.rounding)
    return gap_at(kind, (total - state.excess) * unit, size, state.size) + error


@helper
def may_qualify(held: Candidates, gap: float, row: int) -> bool:
    """Whether a row from `row` up, with at least this gap, can be in the answer."""
    state = held.state[0]
    loses_tie = gap >= state.limit and row > held.collector.lists.states[0].last_row
    return gap <= state.bound and not loses_tie


@helper
def hold(held: Candidates, position: int, total: int, unit: float) -> None:
    """Add the row at a position, whose sum is `total`, unless it cannot be in the answer."""
    state, collector, ids = held.state[0], held.collector, held.postings.ids
    gap = least_gap(held, total * unit, size_at(held.postings, position))
    if gap > state.bound:
        return
    prefetch(ids, position)
    if gap >= state.limit or selects_rows(collector):  # Otherwise, do not wait for its number.
        row = item(ids, position)
        if not may_qualify(held, gap, row) or first_eligible(collector, held.query, row) < 0:
            return
    put(held.least_gaps, held.count, gap)
    put(held.tags, held.count, position << 16 | total & 0xFFFF)
    held.count += 1
    if held.count >= 2 * rows_wanted(collector) + _spare(held):
        _make_room(held, rows_wanted(collector))


@helper
def _spare(held: Candidates) -> int:
    """The sums of a long query bound its gaps loosely, so more rows are worth holding."""
    return min(max(held.state[0].excess, _LEAST_SPARE), _MOST_SPARE)


@helper
def rows_wanted(collector: Collector) -> int:
    """So many held rows bound the answer: one of them may be the query's own. 0 for a radius."""
    return collector.k + (len(collector.own) > 0) if collector.goal == NEAREST else 0


@subroutine
def _best_first(held: Candidates, k: int) -> None:
    if 0 < k < held.count:
        sort_between(held.least_gaps, held.tags, 0, held.count, k - 1, k, True)


@subroutine
def _keep_qualified(held: Candidates, start: int) -> None:
    """Keep those from `start` on that still may qualify, with their rows in `ids`."""
    kept = 0
    for at in range(start, held.count):
        gap, tag = item(held.least_gaps, at), item(held.tags, at)
        row = item(held.postings.ids, tag >> 16)
        put(held.least_gaps, kept, gap)
        put(held.tags, kept, tag)
        put(held.ids, kept, row)
        kept += may_qualify(held, gap, row)
    held.count = kept


@subroutine
def _make_room(held: Candidates, k: int) -> None:
    """Tighten the bound by the sums of the best `k`. If too many stay, only measuring can help."""
    state, postings, farthest = held.state[0], held.postings, -np.inf if k else np.inf
    _best_first(held, k)
    for at in range(k):
        position, total = item(held.tags, at) >> 16, np.int16(item(held.tags, at))
        unit = sum_unit(postings.kind, size_range(postings, position & -BLOCK, BLOCK)[1])
        farthest = max(farthest, largest_gap(held, total, unit, size_at(postings, position)))
    state.bound = min(state.bound, farthest)
    _keep_qualified(held, 0)
    if held.count > k + (k + _spare(held)) // 2:
        measure_held(held, False)
        if k and not held.tried_sizes and postings.kind >= SQEUCLIDEAN:
            _bound_by_like_sizes(held, k)


@helper
def _bound_by_like_sizes(held: Candidates, k: int) -> None:
    """Measure `k` rows of about the query's size, and offer none.

    Where one column dwarfs the others, the sums cannot tell near rows apart, but the sizes can.
    """
    collector, postings, state = held.collector, held.postings, held.state[0]
    held.tried_sizes = 1
    start, stop = 0, len(postings.sizes) - k
    while start < stop:
        middle = (start + stop) // 2
        if item(postings.sizes, middle + k // 2) < state.size:
            start = middle + 1
        else:
            stop = middle
    found = 0
    for position in range(start, min(start + 4 * k, len(postings.ids))):
        put(held.ids, found, item(postings.ids, position))
        found += found < k and first_eligible(collector, held.query, item(held.ids, found)) >= 0
    if found == k:
        collector.measure(collector, held.query, held.ids, 0, k, held.least_gaps)
        farthest = 0.0
        for at in range(k):
            farthest = max(farthest, item(held.least_gaps, at))
        state.bound = min(state.bound, gap_for(postings.kind, farthest, postings.width))


@helper
def _look_up_gaps(held: Candidates, values: Array) -> None:
    """Replace the gaps of short rows by nearly exact ones."""
    collector, kind, state = held.collector, held.postings.kind, held.state[0]
    query, offsets = query_row(collector, held.query), collector.row_offsets
    for at in range(held.count):
        number = item(held.postings.ids, item(held.tags, at) >> 16)
        start, stop = item(offsets, number), item(offsets, number + 1)
        if _TIMES_LONGER * (stop - start) <= query.stop - query.start:
            row = sparse_row(collector.row_columns, values, start, stop, collector.width)
            size = size_of(kind, row)
            overlap = overlap_of(kind, row, query, size * state.size, state.rounding)
            put(held.least_gaps, at, least_gap(held, overlap, size))


@subroutine
def _thin_out_for_long_query(held: Candidates) -> None:
    """Its sums rule out few rows, and measuring any one would read the whole query."""
    raw = held.collector.raw_rows
    if raw.shape[1] == 4:
        _look_up_gaps(held, values_of(raw, np.float32))
    else:
        _look_up_gaps(held, values_of(raw, np.float64))
    _keep_qualified(held, 0)


@subroutine
def measure_held(held: Candidates, is_last: bool) -> None:
    """Offer the best k, and then the others that can still beat them."""
    collector, offsets = held.collector, held.collector.query_offsets
    if item(offsets, held.query + 1) - item(offsets, held.query) >= _LONG_QUERY:
        _thin_out_for_long_query(held)
    first = min(rows_wanted(collector), held.count)
    _best_first(held, first)
    for at in range(first):
        put(held.ids, at, item(held.postings.ids, item(held.tags, at) >> 16))
    offer(collector, 0, held.query, held.ids, first)
    read_limit(held)
    _keep_qualified(held, first)
    if is_last:
        finish(collector, 0, held.query, held.ids, held.count)
    else:
        offer(collector, 0, held.query, held.ids, held.count)
    read_limit(held)
    held.measured += first + held.count
    held.count = 0
