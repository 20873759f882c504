"""Between a PCA prefix and the collector: refine codes rule rows out, and hold the others back.

Most rows that are among the nearest when they are found do not stay so. Refine codes bound
distances from both sides, so they can shorten the prune radius by themselves, while the rows wait
as candidates to be measured.
"""

import math
from typing import Annotated

import numpy as np

from fastknn.core.collector import Collector, tighten_bound
from fastknn.core.shortlist import Shortlist, keep_between, kth_bound
from fastknn.engines.ivf.refine_codes import refine_distance
from fastknn.runtime.arrays import Array, Array1, Array2
from fastknn.runtime.jit import helper
from fastknn.runtime.records import Record
from fastknn.runtime.simd.memory import item, prefetch, prefetch_line, put

# How many rows wait, the most that any of their gaps can exceed its value, and what its checks have
# cost, in rows measured.
CANDIDATE_STATE = np.dtype([("count", "i8"), ("doubt", "f8"), ("spent", "i8")])
_FETCHED_BYTES = 2048


class Candidates(Record):
    """A run of a shortlist for each query, with a value for each row that waits."""

    row_codes: Array2[np.int8]  # Refine codes. Empty without a prefix.
    query_codes: Array2[np.int16]
    lengths: Array1[np.float32]  # Of the queries' whole points.
    shortlist: Shortlist
    stride: int  # From one run to the next.
    states: Annotated[Array, CANDIDATE_STATE]
    room: int = 0  # The most rows that wait for one query.
    rank: int = 0  # So many rows that wait bound the k-th distance.
    caution: float = 1.0  # The share of the codes' worst error that is allowed for: 1, for bounds.


@helper
def release(candidates: Candidates, query: int, ids: Array, count: int) -> int:
    """Add a query's candidates to the first `count` of `ids`, and return the new count."""
    state = candidates.states[query]
    for at in range(state.count):
        put(ids, count + at, item(candidates.shortlist.ids, query * candidates.stride + at))
    count += state.count
    state.count, state.doubt = 0, 0.0
    return count


@helper
def narrow(candidates: Candidates, collector: Collector, query: int) -> None:
    """Shorten the prune radius by the rows that wait, and drop those that are then beyond it."""
    state, shortlist = candidates.states[query], candidates.shortlist
    if state.count >= candidates.rank:
        start = query * candidates.stride
        kth = kth_bound(shortlist.values, start, start + state.count, candidates.rank)
        tighten_bound(collector, query, kth + state.doubt, item(candidates.lengths, query))
        radius = collector.lists.states[query].prune_radius
        state.count = (
            keep_between(shortlist, start, start + state.count, -np.inf, radius, start) - start
        )


@helper
def prefetch_candidates(candidates: Candidates, query: int) -> None:
    prefetch(candidates.states, query)
    prefetch(candidates.shortlist.values, query * candidates.stride)
    prefetch(candidates.shortlist.ids, query * candidates.stride)


@helper
def _lead(rows: Array) -> int:
    """How many refine codes to fetch ahead."""
    return 2 + _FETCHED_BYTES // rows.shape[1]


@helper
def prefetch_refining(candidates: Candidates, query: int, ids: Array, count: int) -> None:
    """Start fetching what `refine` reads first."""
    prefetch_candidates(candidates, query)
    prefetch_line(candidates.query_codes, query)
    for at in range(min(count, _lead(candidates.row_codes))):
        prefetch_line(candidates.row_codes, item(ids, at))


@helper
def refine(candidates: Candidates, collector: Collector, query: int, ids: Array, count: int) -> int:
    """Of the first `count` ids, leave those to be offered now, and return how many they are."""
    rows, queries, shortlist = candidates.row_codes, candidates.query_codes, candidates.shortlist
    if not len(rows):
        return count
    state, radius = candidates.states[query], collector.lists.states[query].prune_radius
    start, before, kept = query * candidates.stride, state.count, 0
    lead = min(_lead(rows), count)
    for ahead in range(count + lead):
        if ahead < count:
            prefetch_line(rows, item(ids, ahead))
        if ahead < lead:
            continue
        row = item(ids, ahead - lead)
        square, doubt = refine_distance(rows, row, queries, query)
        doubt *= candidates.caution
        if square > (radius + doubt) * (radius + doubt):
            continue
        if state.count < candidates.room:
            put(shortlist.values, start + state.count, math.sqrt(square) - doubt)
            put(shortlist.ids, start + state.count, row)
            state.count, state.doubt = state.count + 1, max(state.doubt, 2 * doubt)
        else:
            put(ids, kept, row)
            kept += 1
    if state.count > before:
        narrow(candidates, collector, query)
    # Only exact distances can thin out a full run.
    return release(candidates, query, ids, kept) if kept else 0
