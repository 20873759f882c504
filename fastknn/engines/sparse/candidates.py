"""Rows that may be near enough. They are held back, so that few of them need to be measured."""

from typing import Annotated

import numpy as np

from fastknn.core.collector import NEAREST, Collector, finish, offer
from fastknn.core.topk import PADDING, sort_between
from fastknn.engines.sparse.codes import sum_unit
from fastknn.engines.sparse.overlaps import HAMMING, gap_at, gap_error, gap_for
from fastknn.engines.sparse.postings import BLOCK, Postings, size_range
from fastknn.runtime.arrays import Array, Array1
from fastknn.runtime.jit import helper, subroutine
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.memory import item, put

# The query in flight: its size, the `rounding` of its gaps and the `excess` of its sums. No row of
# its answer has a gap over `bound`. `limit` is the gap of the collector's limit.
_STATE = np.dtype(
    [("size", "f8"), ("rounding", "f8"), ("excess", "i8"), ("bound", "f8"), ("limit", "f8")]
)
_SPARE = 24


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


def new_candidates(collector: Collector, postings: Postings, most_k: int) -> Candidates:
    size = 2 * most_k + _SPARE + PADDING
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
def hold(held: Candidates, position: int, total: int, gap: float) -> None:
    """Add an eligible row, with its sum and its least gap."""
    put(held.least_gaps, held.count, gap)
    put(held.tags, held.count, position << 16 | total & 0xFFFF)
    held.count += 1
    k = _wanted(held)
    if held.count >= 2 * k + _SPARE:
        _make_room(held, k)


@helper
def _wanted(held: Candidates) -> int:
    return held.collector.k if held.collector.goal == NEAREST else 0


@subroutine
def _best_first(held: Candidates, k: int) -> None:
    if 0 < k < held.count:
        sort_between(held.least_gaps, held.tags, 0, held.count, k - 1, k, 1.0)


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
        farthest = max(farthest, largest_gap(held, total, unit, item(postings.sizes, position)))
    state.bound = min(state.bound, farthest)
    _keep_qualified(held, 0)
    if held.count > k + (k + _SPARE) // 2:
        measure_held(held, False)


@subroutine
def measure_held(held: Candidates, is_last: bool) -> None:
    """Offer the best k, and then the others that can still beat them."""
    collector, first = held.collector, min(_wanted(held), held.count)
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
