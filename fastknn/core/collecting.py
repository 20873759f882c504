"""Behind the collector's `offer` and `finish`: measuring rows, and keeping or logging them."""

from typing import Any

import numpy as np

from fastknn.core.collector import DEPOSIT, FINISH, NEAREST, Collector, first_eligible, selects_rows
from fastknn.core.copy_counts import copies_from
from fastknn.core.margins import prune_radius_for
from fastknn.core.topk import NO_ROW, append, keep_nearest, takes_all
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, subroutine, wide_kernel
from fastknn.runtime.simd.memory import item, items_from, on_stack, put

_MEASURED_AT_ONCE = 256


@helper
def _has_exceptions(collector: Collector) -> bool:
    return len(collector.own) > 0 or selects_rows(collector)


@subroutine
def _eligible_from(collector: Collector, query: int, row: int) -> int:
    return first_eligible(collector, query, row)


@helper
def _next_eligible(collector: Collector, query: int, row: int) -> Any:
    copy = np.int64(item(collector.next_copy, row) if len(collector.next_copy) else -1)
    return _eligible_from(collector, query, copy) if _has_exceptions(collector) else copy


@helper
def _log(collector: Collector, query: int, distance: float, row: int) -> None:
    at, alive = collector.total, collector.alive
    if len(collector.copy_counts) and row >= 0:
        own = item(collector.own, query) if len(collector.own) else -1
        left_out = own if own >= 0 and (not len(alive) or alive[own]) else -1
        at, row = at + copies_from(collector.copy_counts, row, left_out), -1
    while row >= 0:
        if at < len(collector.owners):
            put(collector.distances, at, distance)
            put(collector.rows, at, row)
            put(collector.owners, at, query)
        at, row = at + 1, _next_eligible(collector, query, row)
    put(collector.counts, query, item(collector.counts, query) + at - collector.total)
    collector.total = at


@helper
def _sink(rows: Array, first: int, size: int, row: int) -> None:
    """Put `row` in the place of the least, in a binary heap that starts at `first`."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += (child + 1 < size) & (item(rows, first + child + 1) < item(rows, first + child))
        if row < item(rows, first + child):
            break
        put(rows, first + place, item(rows, first + child))
        place = child
    put(rows, first + place, row)


@helper
def _report_with_copies(collector: Collector, query: int, at: int, stop: int) -> int:
    """Report the sorted entries at:stop and their copies, up to k in all, and return how many.

    Rows at one distance are a heap, in which each gives way to its next copy.
    """
    distances, rows = collector.lists.distances, collector.lists.rows
    k, count = collector.k, 0
    while at < stop and count < k:
        distance, first = item(distances, at), at
        while at < stop and item(distances, at) == distance:
            at += 1
        size = at - first
        while size and count < k:
            put(collector.distances, query * k + count, distance)
            put(collector.rows, query * k + count, item(rows, first))
            copy, count = _next_eligible(collector, query, item(rows, first)), count + 1
            size -= copy < 0
            _sink(rows, first, size, item(rows, first + size) if copy < 0 else copy)
    return count


@helper
def _report(collector: Collector, line: int, query: int) -> None:
    lists, k, distances, rows = collector.lists, collector.k, collector.distances, collector.rows
    keep_nearest(lists, line, k, True)
    start, count = line * lists.rows.shape[1], lists.states[line].count
    if len(collector.next_copy):
        count = _report_with_copies(collector, query, start, start + count)
    else:
        for place in range(count):
            put(distances, query * k + place, item(lists.distances, start + place))
            put(rows, query * k + place, item(lists.rows, start + place))
    for place in range(count, k):
        put(distances, query * k + place, np.inf)
        put(rows, query * k + place, -1)


@helper
def _list_all(collector: Collector, line: int, query: int, ids: Array, count: int) -> None:
    """Measure rows straight into a line that takes them all."""
    lists, state = collector.lists, collector.lists.states[line]
    end = line * lists.rows.shape[1] + state.count
    collector.measure(collector, query, ids, 0, count, items_from(lists.distances, end))
    for at in range(count):
        put(lists.rows, end + at, item(ids, at))
    state.count += count


@helper
def _sift(collector: Collector, line: int, query: int, ids: Array, count: int) -> None:
    """Measure rows, and keep or log the eligible ones within the limit."""
    lists, state = collector.lists, collector.lists.states[line]
    measured, rows = on_stack(np.float64, _MEASURED_AT_ONCE), on_stack(np.int64, _MEASURED_AT_ONCE)
    for start in range(0, count, _MEASURED_AT_ONCE):
        size = min(_MEASURED_AT_ONCE, count - start)
        collector.measure(collector, query, ids, start, start + size, measured)
        for at in range(size):
            row = np.int64(item(ids, start + at))
            if _has_exceptions(collector) and item(measured, at) <= state.limit:
                row = first_eligible(collector, query, row)
            put(rows, at, row)
        if collector.goal == NEAREST:
            append(lists, line, collector.k, measured, rows, size)
            continue
        for at in range(size):
            if item(measured, at) <= state.limit:
                _log(collector, query, item(measured, at), item(rows, at))


@wide_kernel
def collect_rows(
    collector: Collector, line: int, query: int, ids: Array, count: int, step: int
) -> None:
    lists, k, state = collector.lists, collector.k, collector.lists.states[line]
    is_plain = collector.goal == NEAREST and not _has_exceptions(collector)
    if count and is_plain and takes_all(lists, line, count):
        _list_all(collector, line, query, ids, count)
    else:
        _sift(collector, line, query, ids, count)
    if collector.goal != NEAREST or step == DEPOSIT:
        return
    if step == FINISH:
        _report(collector, line, query)
    # Selecting costs about k, so a long list waits until enough has been added.
    elif state.count > k + k // 8 or (state.count >= k and state.last_row == NO_ROW):
        keep_nearest(lists, line, k, False)
    radius = prune_radius_for(collector.margins, state.limit, state.slack)
    state.prune_radius = min(state.prune_radius, radius)
