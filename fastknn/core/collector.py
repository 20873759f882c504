"""The collector: what every engine searches for.

An engine calls `begin`, prunes with the `reach` of the query's line, and `offer`s the rows that it
cannot rule out, until it calls `finish`. The collector measures those rows exactly, and keeps
either the k nearest or all within a radius.
"""

from typing import NamedTuple

import numpy as np

from fastknn.core.margins import CLAMP, Margins, prune_radius_for
from fastknn.core.topk import Lists, append, clear, full, keep_nearest, sort_between
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import call_at, helper, kernel, variants
from fastknn.runtime.simd.memory import item, prefetch, put


class Source(NamedTuple):
    """The training rows, and how to measure them. Optional arrays are empty when not in use."""

    raw: Array  # The bytes of each row.
    measure: int  # From `distance.measurer`.
    params: Array
    next_copy: Array  # Where engines hold only the lowest of equal rows: the next higher, or -1.
    alive: Array


class Nearest(NamedTuple):
    """Where the k nearest rows of each query go. If fewer were offered, the last row is -1."""

    k: int
    distances: Array
    rows: Array


class Within(NamedTuple):
    """A log of the rows within each query's radius. `total` counts on when the log is full."""

    k: int  # Larger than any count.
    distances: Array
    rows: Array
    queries: Array
    total: Array
    radii: Array


class Collector(NamedTuple):
    source: Source
    margins: Margins
    queries: Array  # In float64.
    own: Array  # For each query, a row to leave out. Optional.
    goal: Nearest | Within
    lists: Lists  # A line for each query, or one line if they are searched one at a time.
    measured: Array
    rows_for_bound: int  # Any so many points limit the answer. It is 0 if only exact distances can.


@helper
def eligible(collector: Collector, query: int, row: int) -> int:
    """The first of `row` and its later copies that the query may report, or -1."""
    alive, next_copy = collector.source.alive, collector.source.next_copy
    own = item(collector.own, query) if len(collector.own) else -1
    while row >= 0 and (row == own or (len(alive) > 0 and not alive[row])):
        row = item(next_copy, row) if len(next_copy) else -1
    return row


@helper
def _next_copy(collector: Collector, query: int, row: int) -> int:
    next_copy = collector.source.next_copy
    return eligible(collector, query, np.int64(item(next_copy, row))) if len(next_copy) else -1


def _no_limit(goal: Nearest, query: int) -> float:
    return np.inf


def _radius(goal: Within, query: int) -> float:
    return goal.radii[query]


def _trim(goal: Nearest, collector: Collector, line: int, query: int) -> None:
    keep_nearest(collector.lists, line, goal.k, False)


def _log(goal: Within, collector: Collector, line: int, query: int) -> None:
    lists, at = collector.lists, goal.total[0]
    for entry in range(lists.states[line].count):
        row = lists.rows[line, entry]
        while row >= 0:
            if at < len(goal.rows):
                goal.distances[at], goal.rows[at] = lists.distances[line, entry], row
                goal.queries[at] = query
            at, row = at + 1, _next_copy(collector, query, row)
    goal.total[0], lists.states[line].count = at, 0


@helper
def _add_copies(collector: Collector, line: int, query: int, k: int) -> int:
    """Put the nearest among a sorted line's rows and their copies on the spare line; return it."""
    lists, spare = collector.lists, len(collector.lists.states) - 1
    clear(lists, spare, np.inf)
    for entry in range(lists.states[line].count):
        distance, row = lists.distances[line, entry], lists.rows[line, entry]
        if lists.states[spare].count >= k and distance > lists.distances[line, entry - 1]:
            break
        for _ in range(k):
            if full(lists, spare):
                keep_nearest(lists, spare, k, False)
            # Later copies have higher rows, so they fail if this one does.
            if row < 0 or not append(lists, spare, distance, row):
                break
            row = _next_copy(collector, query, row)
    keep_nearest(lists, spare, k, True)
    return spare


def _report(goal: Nearest, collector: Collector, line: int, query: int) -> None:
    lists, k = collector.lists, goal.k
    keep_nearest(lists, line, k, True)
    if len(collector.source.next_copy):
        line = _add_copies(collector, line, query, k)
    start = line * lists.rows.shape[1]
    for place in range(k):
        put(goal.distances, query * k + place, item(lists.distances, start + place))
        put(goal.rows, query * k + place, item(lists.rows, start + place))
    if lists.states[line].count < k:
        put(goal.rows, (query + 1) * k - 1, -1)


def _fetch_places(goal: Nearest, query: int) -> None:
    for at in (query * goal.k, (query + 1) * goal.k - 1):
        prefetch(goal.distances, at)
        prefetch(goal.rows, at)


def _fetch_radius(goal: Within, query: int) -> None:
    prefetch(goal.radii, query)


_first_limit = variants({Nearest: _no_limit, Within: _radius})
_settle = variants({Nearest: _trim, Within: _log})
_deliver = variants({Nearest: _report, Within: _log})
_fetch_goal = variants({Nearest: _fetch_places, Within: _fetch_radius})


@helper
def expect_query(collector: Collector, query: int) -> None:
    """Start fetching what a query will soon need."""
    prefetch(collector.queries, query * collector.queries.shape[1])
    _fetch_goal(collector.goal, query)


@helper
def expect_rows(collector: Collector, rows: Array, start: int, stop: int) -> None:
    """Start fetching rows that will probably be offered."""
    raw, next_copy = collector.source.raw, collector.source.next_copy
    for at in range(start, stop):
        prefetch(raw, item(rows, at) * raw.shape[1])
        prefetch(raw, (item(rows, at) + 1) * raw.shape[1] - 1)
        if len(next_copy):
            prefetch(next_copy, item(rows, at))


@helper
def begin(collector: Collector, line: int, query: int, length: float) -> None:
    """Start a query, whose point has the given length, on a line of the lists."""
    margins, state = collector.margins, collector.lists.states[line]
    clear(collector.lists, line, _first_limit(collector.goal, query))
    state.slack = margins.slack + margins.rounding * length
    state.prune_radius = prune_radius_for(margins, state.limit, state.slack)


@helper
def tighten_bound(collector: Collector, line: int, gap: float, length: float) -> None:
    """Shorten the reach, as `needed` points show gaps of at most `gap` and are yet to be offered.

    Their true gaps exceed that by one margin at most, and a row that beats them shows at most one
    more. Points that may be clamped, judging by the query's `length`, promise nothing.
    """
    state, growth = collector.lists.states[line], collector.margins.growth
    if gap + length < CLAMP / 2:
        state.prune_radius = min(
            state.prune_radius, growth * (growth * (gap + state.slack) + state.slack)
        )


@helper
def _admit(collector: Collector, line: int, query: int, rows: Array, count: int) -> None:
    source, lists, goal, out = collector.source, collector.lists, collector.goal, collector.measured
    call_at(source.measure, (source.raw, source.params, collector.queries, query, rows, count, out))
    for at in range(count):
        row = eligible(collector, query, np.int64(item(rows, at)))
        if row >= 0 and append(lists, line, item(out, at), row) and full(lists, line):
            _settle(goal, collector, line, query)


@helper
def offer(collector: Collector, line: int, query: int, rows: Array, count: int) -> None:
    """Measure the first `count` of `rows`, keep those that qualify, and update the `reach`."""
    _admit(collector, line, query, rows, count)
    goal, state = collector.goal, collector.lists.states[line]
    # Selecting costs about k, so a long list waits until enough has been added.
    if state.count > goal.k + goal.k // 8 or (state.count >= goal.k and state.limit == np.inf):
        _settle(goal, collector, line, query)
    state.prune_radius = min(
        state.prune_radius, prune_radius_for(collector.margins, state.limit, state.slack)
    )


@helper
def finish(collector: Collector, line: int, query: int, rows: Array, count: int) -> None:
    """Make a last offer, and deliver the answer."""
    _admit(collector, line, query, rows, count)
    _deliver(collector.goal, collector, line, query)


@kernel
def offer_all(collector: Collector, ids: Array) -> None:
    """Answer the queries with no filter. `ids` is scratch space."""
    rows = len(collector.source.raw)
    for query in range(len(collector.queries)):
        begin(collector, 0, query, 0.0)
        for start in range(0, rows, len(ids)):
            count = min(len(ids), rows - start)
            for at in range(count):
                put(ids, at, start + at)
            offer(collector, 0, query, ids, count)
        finish(collector, 0, query, ids, 0)


@kernel
def group_log(log: Within, ends: Array, out: tuple[Array, Array], by_distance: bool) -> None:
    """Sort a log by query, then by (distance, row) or by row alone.

    `ends` holds where each query's rows start in the padded `out`, and is left with their ends.
    """
    distances, rows = out
    start = ends[0]
    for entry in range(log.total[0]):
        query = log.queries[entry]
        distances[ends[query]], rows[ends[query]] = log.distances[entry], log.rows[entry]
        ends[query] += 1
    for stop in ends:
        sort_between(out, (start, stop), (start, stop), 1.0 if by_distance else 0.0)
        start = stop
