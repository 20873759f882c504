"""The collector: what every engine searches for.

An engine calls `begin`, prunes with the query's `prune_radius`, and `offer`s the rows that it
cannot rule out, until it calls `finish`. The collector measures those rows exactly, and keeps the
eligible ones that meet its goal. The goal, the metric and the rows' dtype are run-time values here,
so they add no compiled variants of an engine.
"""

from collections.abc import Callable

import numpy as np

from fastknn.core.keys import ANY, GREATEST, LANDING, LEAST, KeyFilter, key_filter, may_pass
from fastknn.core.margins import CLAMP, Margins, prune_radius_for
from fastknn.core.shortlist import Shortlist
from fastknn.core.topk import Lists, clear
from fastknn.runtime.arrays import Array, Array1, Array2
from fastknn.runtime.jit import helper, subroutine
from fastknn.runtime.records import EMPTY, Counter, Record
from fastknn.runtime.simd.memory import item, on_stack, prefetch, prefetch_line, put

# The goals: the k nearest rows, all within a radius, or only how many those are.
NEAREST, WITHIN, COUNT = range(3)
ANY_COUNT = 2**40  # The k of a radius query.
_FETCHED_BYTES = 2048
OFFER, DEPOSIT, FINISH = range(3)  # The calls that reach `collect_rows`.


class Collector(Record):
    """One batch of queries, and where its answers go. Optional arrays are empty when not in use."""

    raw_rows: Array2[np.uint8]  # The bytes of each indexed row, or of each sparse value.
    row_offsets: Array1[np.int64]  # Of sparse rows.
    row_columns: Array1[np.int32]
    wide_row: Array1[np.float32]  # Scratch space for a row of float16.
    width: int
    metric_params: Array1[np.float64]
    # Writes the distances from a query to the rows at start:stop of some ids.
    measure: Callable[[Collector, int, Array1[np.int32], int, int, Array1[np.float64]], None]
    # Where engines hold only the lowest of equal rows: the next, or -1; and optional skips.
    next_copy: Array1[np.int32]
    copy_skips: Array2[np.int32]
    collect: Callable[[Collector, int, int, Array1[np.int32], int, int], None]
    margins: Margins
    is_tight: bool  # Whether a row is as near as its point looks, as well as no nearer.
    lists: Lists  # A line for each query, or one line if they are searched one at a time.

    # What has a default belongs to one call. First the queries, in the form of the rows.
    queries: Array2[np.float64] = EMPTY
    query_offsets: Array1[np.int64] = EMPTY
    query_columns: Array1[np.int32] = EMPTY
    query_values: Array1[np.float64] = EMPTY
    query_words: Array2[np.uint64] = EMPTY

    own: Array1[np.int64] = EMPTY  # For each query, a row to leave out. Optional.
    alive: Array1[np.bool_] = EMPTY  # For each row, whether it may be reported. Optional.
    row_keys: Array1[np.int32] = EMPTY  # Optional, as is a key for each query,
    query_keys: Array1[np.int32] = EMPTY
    relation: int = ANY  # and how the two must relate.
    goal: int = NEAREST
    k: int = 1
    radii: Array1[np.float64] = EMPTY  # For each query, the largest distance to report. Optional.

    # NEAREST writes a line for each query, padded with infinity and -1. WITHIN logs rows in any
    # order, on one line, with the query that each belongs to; and counts on when that is full.
    distances: Array2[np.float64] = EMPTY
    rows: Array2[np.int64] = EMPTY
    owners: Array1[np.int32] = EMPTY
    counts: Array1[np.int64] = EMPTY  # By query.
    copy_counts: Array2[np.int32] = EMPTY  # Optional, for COUNT without keys.
    total: Counter = 0


@helper
def begin(collector: Collector, line: int, query: int, length: float) -> None:
    """Start a query, whose point has the given length, on a line of the lists."""
    margins, state = collector.margins, collector.lists.states[line]
    clear(collector.lists, line, item(collector.radii, query) if len(collector.radii) else np.inf)
    state.slack = margins.slack + margins.rounding * length
    state.prune_radius = prune_radius_for(margins, state.limit, state.slack)


@helper
def offer(collector: Collector, line: int, query: int, ids: Array, count: int) -> None:
    """Measure the first `count` rows, keep those that qualify, and update the `prune_radius`."""
    collector.collect(collector, line, query, ids, count, OFFER)


@helper
def deposit(collector: Collector, line: int, query: int, ids: Array, count: int) -> None:
    """An `offer` that spends no time on the `prune_radius`."""
    collector.collect(collector, line, query, ids, count, DEPOSIT)


@helper
def finish(collector: Collector, line: int, query: int, ids: Array, count: int) -> None:
    """Make a last `offer`, and deliver the answer."""
    collector.collect(collector, line, query, ids, count, FINISH)


@helper
def can_restart(collector: Collector, query: int) -> bool:
    """Whether nothing is delivered yet, so that the query may `begin` again."""
    return collector.goal == NEAREST or item(collector.counts, query) == 0


def forget(collector: Collector, queries: Array) -> None:
    """Take back what some queries have delivered, so that they may `begin` again.

    A log that was full stays incomplete, which its `counts` will show.
    """
    if collector.goal == NEAREST:
        return
    kept = np.flatnonzero(np.isin(collector.owners[: collector.total], queries, invert=True))
    for entries in (collector.distances[0], collector.rows[0], collector.owners):
        entries[: len(kept)] = entries[kept]
    collector.total, collector.counts[queries] = len(kept), 0


@helper
def is_too_far(collector: Collector, line: int, query: int, row: int) -> bool:
    """Whether a row is past the query's limit, so that a perfect filter would drop it."""
    ids, distance = on_stack(np.int32, 1), on_stack(np.float64, 1)
    put(ids, 0, row)
    collector.measure(collector, query, ids, 0, 1, distance)
    return bool(item(distance, 0) > collector.lists.states[line].limit)


@helper
def rows_for_bound(collector: Collector) -> int:
    """Once this many rows pass a filter, the farthest of them bounds the k-th distance.

    It is 0 where filtered distances give no upper bound. If the collector `selects_rows`, only
    the eligible ones count.
    """
    if collector.goal == NEAREST and collector.is_tight:
        return collector.k + (len(collector.own) > 0)
    return 0


@helper
def tighten_bound(collector: Collector, line: int, gap: float, length: float) -> None:
    """Shorten the prune radius, as `rows_for_bound` points show gaps of at most `gap`.

    They must still be offered. Their true gaps exceed that by one margin at most, and a row that
    beats them shows at most one more. Points that may be clamped, judging by the query's `length`,
    bound nothing.
    """
    state, growth = collector.lists.states[line], collector.margins.growth
    if gap + length < CLAMP / 2:
        radius = growth * (growth * (gap + state.slack) + state.slack)
        state.prune_radius = min(state.prune_radius, radius)


@helper
def selects_rows(collector: Collector) -> bool:
    """Whether more rows may be ineligible than a query's own."""
    return len(collector.alive) > 0 or collector.relation != ANY


@helper
def keys_for(collector: Collector, query: int) -> KeyFilter:
    relation = collector.relation
    return key_filter(
        relation, 0 if relation == ANY else np.int64(item(collector.query_keys, query))
    )


@helper
def first_eligible(collector: Collector, query: int, row: int) -> int:
    """The first of `row` and its later copies that the query may report, or -1."""
    alive, next_copy, row_keys = collector.alive, collector.next_copy, collector.row_keys
    own = item(collector.own, query) if len(collector.own) else -1
    while row >= 0:
        eligible = row != own and (not len(alive) or alive[row])
        if eligible and collector.relation != ANY:
            eligible = may_pass(
                keys_for(collector, query), item(row_keys, row), item(row_keys, row)
            )
        if eligible:
            break
        row = _past_ineligible(collector, query, row) if len(next_copy) else -1
    return row


@subroutine
def _past_ineligible(collector: Collector, query: int, row: int) -> int:
    """The next copy of an ineligible row that is worth a look."""
    skips = collector.copy_skips
    if len(skips) and not may_pass(
        keys_for(collector, query), item(skips, 4 * row + LEAST), item(skips, 4 * row + GREATEST)
    ):
        return item(skips, 4 * row + LANDING)
    return item(collector.next_copy, row)


@subroutine
def keep_eligible(collector: Collector, query: int, found: Shortlist, start: int, stop: int) -> int:
    """Drop the entries of start:stop that stand for no eligible row, and return the new stop."""
    values, ids, to = found.values, found.ids, start
    for at in range(start, stop):
        put(values, to, item(values, at))
        put(ids, to, item(ids, at))
        to += first_eligible(collector, query, np.int64(item(ids, at))) >= 0
    return to


@helper
def prefetch_query(collector: Collector, query: int) -> None:
    """Start fetching what a query will soon need."""
    if len(collector.queries):
        prefetch_line(collector.queries, query)
    if collector.goal == NEAREST:
        for at in (query * collector.k, (query + 1) * collector.k - 1):
            prefetch(collector.distances, at)
            prefetch(collector.rows, at)
    else:
        prefetch(collector.radii, query)
        prefetch(collector.counts, query)


@helper
def prefetch_rows(collector: Collector, ids: Array, count: int) -> None:
    """Start fetching rows that will probably be offered."""
    raw, next_copy = collector.raw_rows, collector.next_copy
    for at in range(count):
        prefetch_line(raw, item(ids, at))
        if len(next_copy):
            prefetch(next_copy, item(ids, at))


@helper
def prefetch_offer(collector: Collector, line: int, query: int, ids: Array, count: int) -> None:
    """Start fetching what an `offer` of dense rows will read first."""
    lists, start = collector.lists, line * collector.lists.rows.shape[1]
    for at in range(start, start + min(collector.k + 8, 24), 8):
        prefetch(lists.distances, at)
        prefetch(lists.rows, at)
    prefetch_line(collector.queries, query)
    prefetch_rows(collector, ids, min(count, 1 + _FETCHED_BYTES // collector.raw_rows.shape[1]))
