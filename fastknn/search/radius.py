"""Radius answers: sizing the logs that collectors write, and joining them into one CSR form."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastknn.core.partial_sort import PADDING, sort_between
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.memory import item, on_stack, put
from fastknn.runtime.threads import run_spans
from fastknn.search.checks import MOST_RESULTS, check_result_size

_GROUPS, _GROUP_SIZE = 8, 8
_FEWEST_SAMPLED = 1024  # For fewer queries, looking ahead costs more than a wrong guess.
_FEWEST_FOR_RADIX = 200
_COUNTED_AT_ONCE = 4096


class Log(NamedTuple):
    """The rows within the radii of some queries, as a `Collector` writes them."""

    radii: Array
    distances: Array
    rows: Array
    owners: Array
    counts: Array

    @property
    def total(self) -> int:
        return int(self.counts.sum())


def new_log(radii: Array, size: int) -> Log:
    entries = np.empty((1, size)), np.empty((1, size), np.int64), np.empty(size, np.int32)
    return Log(radii, *entries, np.zeros(len(radii), np.int64))


class LogWriter:
    """Runs `search(chosen queries, size)` with logs that are large enough, or refuses to."""

    def __init__(self, search: Callable[[Any, int], Log], queries: int, rows: int) -> None:
        self._search, self._each = search, 64.0
        self._totals: list[int] = []
        if queries * rows > MOST_RESULTS:
            self._look_ahead(queries)
        elif queries >= _FEWEST_SAMPLED:
            self._each = float(search(slice(None, None, queries // 64), 0).counts.mean())

    def _look_ahead(self, queries: int) -> None:
        """Guess the size of the logs, and refuse early an answer that is surely too large.

        A few queries can have most of the neighbours, so the mean of a sample proves nothing. But
        if 8 random groups of queries each have so many, more than a 32nd of all such groups do,
        short of odds of 1 in 10^12.
        """
        sample = np.random.default_rng(0).integers(queries, size=_GROUPS * _GROUP_SIZE)
        means = np.sort(self._search(sample, 0).counts.reshape(_GROUPS, -1).mean(axis=1))
        check_result_size(int(means[0] * queries / 32), "the radius")
        self._each = means[_GROUPS // 2]
        if means[-1] * queries > MOST_RESULTS:  # Count them all, before any memory is spent.
            total = 0
            for start in range(0, queries, _COUNTED_AT_ONCE):
                total += self._search(slice(start, start + _COUNTED_AT_ONCE), 0).total
                check_result_size(total, "the radius")

    def write(self, span: slice) -> Log:
        """The log of a span of the queries. If the guess at its size was short, search twice."""
        log = self._search(span, int(2 * self._each * (span.stop - span.start)) + 2**16)
        self._totals.append(total := log.total)
        check_result_size(sum(self._totals), "the radius")
        return log if total <= len(log.owners) else self._search(span, total)


@helper
def _sort_by_row(
    distances: Array, rows: Array, start: int, count: int, spare: Array, spare_rows: Array
) -> None:
    """A radix sort, two bytes of the row at a time: there and back."""
    places, highest = on_stack(np.int64, 256), 0
    for at in range(start, start + count):
        highest |= item(rows, at)
    shift, source, target = 0, (distances, rows, start), (spare, spare_rows, 0 * start)
    while shift % 16 or highest >> shift:
        (values, ids, first), (sorted_values, sorted_ids, place) = source, target
        for digit in range(256):
            put(places, digit, 0)
        for at in range(first, first + count):
            digit = item(ids, at) >> shift & 255
            put(places, digit, item(places, digit) + 1)
        for digit in range(256):
            size = item(places, digit)
            put(places, digit, place)
            place += size
        for at in range(first, first + count):
            digit = item(ids, at) >> shift & 255
            put(sorted_values, item(places, digit), item(values, at))
            put(sorted_ids, item(places, digit), item(ids, at))
            put(places, digit, item(places, digit) + 1)
        shift, source, target = shift + 8, target, source


@kernel
def group_log(
    logged_distances: Array,
    logged_rows: Array,
    owners: Array,
    ends: Array,
    distances: Array,
    rows: Array,
    by_distance: bool,
) -> None:
    """Sort a log by query, then by (distance, row) or by row alone.

    `ends` holds where each query's entries start in the padded output, and is left with their ends.
    """
    start = item(ends, 0)
    for entry in range(len(owners)):
        at = item(ends, item(owners, entry))
        put(distances, at, item(logged_distances, entry))
        put(rows, at, item(logged_rows, entry))
        put(ends, item(owners, entry), at + 1)
    for query in range(len(ends)):
        stop = item(ends, query)
        if by_distance or stop - start < _FEWEST_FOR_RADIX:
            sort_between(distances, rows, start, stop, start, stop, by_distance)
        else:  # The log is free by now.
            _sort_by_row(distances, rows, start, stop - start, logged_distances, logged_rows)
        start = stop


def join_logs(logs: list[Log], sort: bool, n_jobs: int | None) -> tuple[Array, Array, Array]:
    """The distances, rows and offsets of consecutive spans of queries."""
    offsets = np.cumsum(np.concatenate([[0], *(log.counts for log in logs)]))
    firsts = np.cumsum([0, *(len(log.counts) for log in logs)])
    distances, rows = np.empty(offsets[-1] + PADDING), np.empty(offsets[-1] + PADDING, np.int64)

    def group(span: slice) -> None:
        for log, first in zip(logs[span], firsts[span], strict=False):
            starts, owners = (
                offsets[first : first + len(log.counts)].copy(),
                log.owners[: log.total],
            )
            group_log(log.distances[0], log.rows[0], owners, starts, distances, rows, sort)

    run_spans(group, len(logs), 60 * offsets[-1] / max(len(logs), 1), n_jobs)
    return distances[:-PADDING], rows[:-PADDING], offsets


def split(values: Array, offsets: Array) -> Array:
    """An object array of each query's part of flat `values`: scikit-learn's form of the answer."""
    bounds = offsets.tolist()
    parts = map(values.__getitem__, map(slice, bounds, bounds[1:], strict=False))
    return np.fromiter(parts, object, len(bounds) - 1)
