"""The collector: what every engine searches for.

An engine calls `begin`, prunes with the `reach` of the query's line, and `offer`s the rows that it
cannot rule out, until it calls `finish`. The collector measures those rows exactly, and keeps
either the k nearest or all within a radius.
"""

import math
from typing import NamedTuple

import numpy as np

from fastknn.kernels.jit import Array, call_at, helper, kernel, variants
from fastknn.kernels.memory import item, put
from fastknn.kernels.space import Margins
from fastknn.kernels.topk import Lists, append, clear, full, keep_nearest, sort_first


class Source(NamedTuple):
    """The training rows, and how to measure them. Optional arrays are empty when not in use."""

    raw: Array  # The bytes of each row.
    measure: int  # From `distance.measurer`.
    params: Array
    first_copy: Array  # Where equal rows share an engine's id: the lowest row of each id,
    next_copy: Array  # and each row's next higher copy, or -1.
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


def _no_limit(goal: Nearest, query: int) -> float:
    return np.inf


def _radius(goal: Within, query: int) -> float:
    return goal.radii[query]


def _trim(goal: Nearest, lists: Lists, line: int, query: int) -> None:
    keep_nearest(lists, line, goal.k)


def _log(goal: Within, lists: Lists, line: int, query: int) -> None:
    state, at = lists.states[line], goal.total[0]
    if at + state.count <= len(goal.rows):
        for entry in range(state.count):
            goal.distances[at + entry] = lists.distances[line, entry]
            goal.rows[at + entry] = lists.rows[line, entry]
            goal.queries[at + entry] = query
    goal.total[0] += state.count
    state.count = 0


def _report(goal: Nearest, lists: Lists, line: int, query: int) -> None:
    start, state = line * lists.rows.shape[1], lists.states[line]
    if state.count != goal.k or state.limit == np.inf:
        keep_nearest(lists, line, goal.k)
    for place in range(goal.k):
        put(goal.distances, query * goal.k + place, item(lists.distances, start + place))
        put(goal.rows, query * goal.k + place, item(lists.rows, start + place))
    if state.count < goal.k:
        put(goal.rows, (query + 1) * goal.k - 1, -1)


_first_limit = variants({Nearest: _no_limit, Within: _radius})
_settle = variants({Nearest: _trim, Within: _log})
_deliver = variants({Nearest: _report, Within: _log})


@helper
def _reach(margins: Margins, limit: float, slack: float) -> float:
    length = math.sqrt(limit) if margins.squared else limit
    return margins.growth * (margins.stretch * length + slack)


@helper
def begin(collector: Collector, line: int, query: int, length: float) -> None:
    """Start a query, whose point has the given length, on a line of the lists."""
    margins, state = collector.margins, collector.lists.states[line]
    clear(collector.lists, line, _first_limit(collector.goal, query))
    state.slack = margins.slack + margins.rounding * length
    state.reach = _reach(margins, state.limit, state.slack)


@helper
def offer(collector: Collector, line: int, query: int, ids: Array, count: int) -> None:
    """Measure the first `count` of `ids`, which it may overwrite, and update the line's `reach`."""
    source, lists, goal = collector.source, collector.lists, collector.goal
    state, copied = lists.states[line], len(source.first_copy) > 0
    own = collector.own[query] if len(collector.own) else -1
    if copied:
        for at in range(count):
            put(ids, at, item(source.first_copy, item(ids, at)))
    measured = collector.measured
    call_at(
        source.measure, (source.raw, source.params, collector.queries, query, ids, count, measured)
    )
    at, row, room = -1, -1, 0
    while True:  # Each round fills the line, or ends the offer: one place to settle from.
        while not full(lists, line):
            if row < 0:
                at += 1
                if at == count:
                    break
                row, room = item(ids, at), goal.k
            if row != own and (not len(source.alive) or source.alive[row]):
                # Later copies have higher rows, so they fail if this one does.
                room = room - 1 if append(lists, line, item(measured, at), row) else 0
            row = item(source.next_copy, row) if copied and room else -1
        # Sorting costs about k, so a long list waits until enough has been added.
        stale = state.count > goal.k + goal.k // 16 or (
            state.count >= goal.k and state.limit == np.inf
        )
        if at < count or stale:
            _settle(goal, lists, line, query)
            state.reach = _reach(collector.margins, state.limit, state.slack)
        if at == count:
            break


@helper
def finish(collector: Collector, line: int, query: int) -> None:
    """Deliver the answer of a query."""
    _deliver(collector.goal, collector.lists, line, query)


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
        finish(collector, 0, query)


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
        sort_first(distances, rows, start, stop, stop - start, 1.0 if by_distance else 0.0)
        start = stop
