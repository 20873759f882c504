"""From a tile to the collector, approximately: rows are kept by an estimate of their distance.

An estimate is a tile's value with no allowance for error. A row stays while its estimate is within
a margin of the k-th least, so the scan reads no refine code and no row. Only the last few
candidates are measured.
"""

import math
from typing import Annotated

import numpy as np

from fastknn.core.collector import begin, keep_eligible, selects_rows
from fastknn.core.shortlist import keep_between, kth_bound, push
from fastknn.engines.ivf.batch import Batch
from fastknn.engines.ivf.candidates import Candidates, narrow, prefetch_candidates, refine, release
from fastknn.runtime.arrays import Array, Array1
from fastknn.runtime.jit import helper
from fastknn.runtime.records import Record
from fastknn.runtime.simd.lanes import bit_count, bits, lane_numbers
from fastknn.runtime.simd.memory import item, load8, prefetch, put

# The highest estimate that can still come in, and how many have beaten the k-th lately.
ESTIMATE_STATE = np.dtype([("limit", "f8"), ("better", "i8")])


class Estimates(Record):
    """The steps of `Bounds`, but rows are only ranked until the scan ends."""

    margin: float  # As a share of what an estimate leaves unsure, which is the sum of:
    rests: Array1[np.float32]  # the squared length of the part of the query that is not read,
    blur: float  # and, for the bytes' error, this share of its squared length in the cell.
    states: Annotated[Array, ESTIMATE_STATE]

    def start(self, query: int) -> None:
        self.states[query].limit, self.states[query].better = np.inf, 0

    def look_ahead(self, batch: Batch, line: int, start: int, end: int) -> None:
        query, candidates = np.int64(item(batch.visitors.ids, line)), batch.candidates
        prefetch(self.states, query)
        prefetch_candidates(candidates, query)

    def hand_on(self, batch: Batch, line: int, start: int, end: int) -> int:
        query = np.int64(item(batch.visitors.ids, line))
        _nominate(self, batch, query, start, end, item(batch.tile.queries.terms, line))
        return 0

    def last_rows(self, batch: Batch, query: int) -> tuple[int, int]:
        candidates, collector = batch.candidates, batch.collector
        checked = release(candidates, query, batch.picks, 0)
        # The prune radius was only an estimate. The rounding of the prefixes is behind us.
        begin(collector, query, query, 0.0)
        count = refine(candidates, collector, query, batch.picks, checked)
        narrow(candidates, collector, query)  # Fewer rows give a closer k-th.
        return release(candidates, query, batch.picks, count), checked - count


@helper
def _thin(
    estimates: Estimates, candidates: Candidates, query: int, rank: int, margin: float
) -> None:
    """Drop the candidates that are over `margin` past the one at `rank`."""
    state, waiting, start = (
        estimates.states[query],
        candidates.states[query],
        query * candidates.stride,
    )
    stop, shortlist = start + waiting.count, candidates.shortlist
    state.limit = min(state.limit, kth_bound(shortlist.values, start, stop, rank) + margin)
    waiting.count = keep_between(shortlist, start, stop, -np.inf, state.limit, start) - start


@helper
def _make_room(estimates: Estimates, candidates: Candidates, query: int, room: int) -> None:
    """Drop about the worse half of a full run. Of many ties at the limit, k are enough."""
    _thin(estimates, candidates, query, room // 2, 0.0)
    values, ids, start = (
        candidates.shortlist.values,
        candidates.shortlist.ids,
        query * candidates.stride,
    )
    limit, waiting, to, ties = estimates.states[query].limit, candidates.states[query], start, 0
    for at in range(start, start + waiting.count):
        ties += item(values, at) >= limit
        put(values, to, item(values, at))
        put(ids, to, item(ids, at))
        to += item(values, at) < limit or ties <= candidates.rank
    waiting.count = min(to - start, room - 1)


@helper
def _nominate(
    estimates: Estimates, batch: Batch, query: int, start: int, end: int, square: float
) -> None:
    """Add rows that passed, estimated at their values plus `square`, and shorten the radius."""
    collector, candidates, passed = batch.collector, batch.candidates, batch.tile.passed
    state, waiting = estimates.states[query], candidates.states[query]
    margin = estimates.margin * (item(estimates.rests, query) + estimates.blur * square)
    k, room = collector.k, candidates.room - 8
    if len(collector.own) or selects_rows(collector):
        end = keep_eligible(collector, query, passed, start, end)
    if end - start > 4 * k:
        cut = kth_bound(passed.values, start, end, k) + margin
        end = keep_between(passed, start, end, -np.inf, cut, start)
    for at in range(start, end, 8):
        if waiting.count >= room:
            _make_room(estimates, candidates, query, room)
        values = load8(passed.values, at) + square
        chosen = bits((values < state.limit) & (lane_numbers() < end - at))
        to = query * candidates.stride + waiting.count
        waiting.count += push(candidates.shortlist, to, values, load8(passed.ids, at), chosen) - to
        state.better += bit_count(chosen & bits(values < state.limit - margin))
    # Selecting costs about k, so it waits until enough has changed.
    if state.better > k // 8 and waiting.count >= k:
        _thin(estimates, candidates, query, k, margin)
        state.better = 0
    collector.lists.states[query].prune_radius = math.sqrt(max(state.limit, 0.0))
