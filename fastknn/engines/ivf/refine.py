"""Between a head and the collector: sketches rule rows out, and hold the others back.

Most rows that are among the nearest when they are found do not stay so. Sketches bound distances
from both sides, so they can shorten the reach by themselves, and rows wait to be measured.
"""

import math
from typing import NamedTuple

import numpy as np

from fastknn.core.collector import Collector, tighten_bound
from fastknn.core.shortlist import SPARE, Shortlist, keep_between, kth_bound
from fastknn.engines.ivf.refine_codes import fetch_refine_code, refine_distance
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper
from fastknn.runtime.simd.memory import item, put

# How many rows wait, and the most that any of their gaps can exceed its value. Where they wait by
# their estimates: the highest that can still come in, and how many have beaten the k-th lately.
CANDIDATE_STATE = np.dtype([("count", "i8"), ("doubt", "f8"), ("limit", "f8"), ("better", "i8")])
_AHEAD = 4


class Candidates(NamedTuple):
    """A run of a shortlist for each query, with a lower bound on each row's gap."""

    shortlist: Shortlist
    run: int  # 0 where rows are not held back.
    caution: float  # The share of the sketches' worst error that is allowed for: 1, for bounds.
    states: Array


@helper
def clear_candidates(waiting: Candidates, query: int) -> None:
    state = waiting.states[query]
    state.count, state.doubt, state.limit, state.better = 0, 0.0, np.inf, 0


@helper
def release(waiting: Candidates, query: int, ids: Array, count: int) -> int:
    """Add a query's waiting rows to the first `count` of `ids`, and return the new count."""
    state = waiting.states[query]
    for at in range(state.count):
        put(ids, count + at, item(waiting.shortlist.ids, query * waiting.run + at))
    count += state.count
    state.count, state.doubt = 0, 0.0
    return count


@helper
def narrow(waiting: Candidates, collector: Collector, query: tuple[int, float]) -> None:
    """Shorten the reach by the rows that wait, and drop those that are then beyond it."""
    (number, length), state = query, waiting.states[query[0]]
    if state.count >= collector.rows_for_bound:
        start, stop = number * waiting.run, number * waiting.run + state.count
        kth = kth_bound(waiting.shortlist.values, start, stop, collector.rows_for_bound)
        tighten_bound(collector, number, kth + state.doubt, length)
        reach = collector.lists.states[number].prune_radius
        state.count = keep_between(waiting.shortlist, start, stop, -np.inf, reach, start) - start


@helper
def refine(
    sketches: tuple[Array, Array],
    waiting: Candidates,
    collector: Collector,
    query: tuple[int, float],
    ids: Array,
    count: int,
) -> int:
    """Of the first `count` ids, leave those to be offered now, and return how many they are.

    `sketches` are the rows' and the queries'. `query` is a number and its point's length.
    """
    (rows, queries), number, kept = sketches, query[0], 0
    state, reach = waiting.states[number], collector.lists.states[number].prune_radius
    start, before = number * waiting.run, state.count
    for ahead in range(count + _AHEAD):
        if ahead < count:
            fetch_refine_code(rows, item(ids, ahead))
        if ahead < _AHEAD:
            continue
        row = item(ids, ahead - _AHEAD)
        square, doubt = refine_distance(rows, row, queries, number)
        doubt *= waiting.caution
        if square > (reach + doubt) * (reach + doubt):
            continue
        if state.count < waiting.run - SPARE:
            put(waiting.shortlist.values, start + state.count, math.sqrt(square) - doubt)
            put(waiting.shortlist.ids, start + state.count, row)
            state.count, state.doubt = state.count + 1, max(state.doubt, 2 * doubt)
        else:
            put(ids, kept, row)
            kept += 1
    if state.count > before:
        narrow(waiting, collector, query)
    # Only exact distances can thin out a full run.
    return release(waiting, number, ids, kept) if kept else 0
