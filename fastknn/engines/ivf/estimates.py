"""The candidates of an approximate search: rows that are kept by an estimate of their distance.

An estimate is a filter's value with no allowance for error. A row stays while its estimate is
within a margin of the k-th least, so the scan reads no sketch and no row. Only the last few
candidates are measured.
"""

import math
from typing import Any

import numpy as np

from fastknn.core.collector import Collector, eligible
from fastknn.core.shortlist import SPARE, Shortlist, keep_between, kth_bound, push
from fastknn.engines.ivf.refine import Candidates
from fastknn.runtime.jit import helper
from fastknn.runtime.simd.lanes import bit_count, bits, lane_numbers
from fastknn.runtime.simd.memory import item, load8, put


@helper
def _eligible_only(collector: Collector, query: int, found: Shortlist, start: int, end: int) -> int:
    to = start
    for at in range(start, end):
        put(found.values, to, item(found.values, at))
        put(found.ids, to, item(found.ids, at))
        to += eligible(collector, query, np.int64(item(found.ids, at))) >= 0
    return to


@helper
def _thin(waiting: Candidates, query: int, rank: int, margin: float) -> None:
    """Drop the candidates that are over `margin` past the one at `rank`."""
    state, start = waiting.states[query], query * waiting.run
    stop = start + state.count
    value = kth_bound(waiting.shortlist.values, start, stop, rank)
    state.limit = min(state.limit, value + margin)
    state.count = keep_between(waiting.shortlist, start, stop, -np.inf, state.limit, start) - start


@helper
def _make_room(waiting: Candidates, query: int, room: int, k: int) -> None:
    """Drop about the worse half of a full run. Of many ties at the limit, `k` are enough."""
    _thin(waiting, query, room // 2, 0.0)
    state, (values, ids), start = waiting.states[query], waiting.shortlist, query * waiting.run
    to, ties = start, 0
    for at in range(start, start + state.count):
        ties += item(values, at) >= state.limit
        put(values, to, item(values, at))
        put(ids, to, item(ids, at))
        to += item(values, at) < state.limit or ties <= k
    state.count = min(to - start, room - 1)


@helper
def nominate(
    waiting: Candidates, collector: Collector, query: tuple[int, float], found: Any, square: float
) -> None:
    """Add a run of rows, whose estimates are their values plus `square`, and shorten the reach.

    `query` is a number and its margin. `found` is a shortlist, and the start and end of the run.
    """
    (number, margin), (shortlist, start, end), k = query, found, collector.goal.k
    state, room = waiting.states[number], waiting.run - SPARE - 8
    if len(collector.own) or len(collector.source.alive):
        end = _eligible_only(collector, number, shortlist, start, end)
    if end - start > 4 * k:
        cut = kth_bound(shortlist.values, start, end, k) + margin
        end = keep_between(shortlist, start, end, -np.inf, cut, start)
    for at in range(start, end, 8):
        if state.count >= room:
            _make_room(waiting, number, room, k)
        values = load8(shortlist.values, at) + square
        chosen = bits((values < state.limit) & (lane_numbers() < end - at))
        to = number * waiting.run + state.count
        state.count += push(waiting.shortlist, to, values, load8(shortlist.ids, at), chosen) - to
        state.better += bit_count(chosen & bits(values < state.limit - margin))
    # Selecting costs about k, so it waits until enough has changed.
    if state.better > k // 8 and state.count >= k:
        _thin(waiting, number, k, margin)
        state.better = 0
    collector.lists.states[number].prune_radius = math.sqrt(max(state.limit, 0.0))
