"""Radius answers: sizing the logs that collectors write, and joining them into one CSR form."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastknn.core.collector import Within, group_log
from fastknn.core.topk import PADDING
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.threads import run_spans
from fastknn.search.checks import MOST_RESULTS, check_result_size

_ANY_COUNT = 2**40
_PILOT = 64


class Logs:
    """Runs `search(chosen queries, log)` with logs that are large enough, or refuses to."""

    def __init__(self, search: Callable[[Any, Within], object], radii: Array, rows: int) -> None:
        self._search, self._radii, self._each = search, radii, 64.0
        self._totals: list[int] = []
        if len(radii) >= 16 * _PILOT or len(radii) * rows > MOST_RESULTS:
            self._look_ahead(rows)

    def _look_ahead(self, rows: int) -> None:
        """Guess the size of the logs, and refuse early an answer that is surely too large.

        A few queries can have most of the neighbours, so the mean of a sample proves nothing. But
        if 8 random groups of 8 queries each have so many, more than a 32nd of all such groups do,
        short of odds of 1 in 10^12.
        """
        count = len(self._radii)
        groups = np.random.default_rng(0).integers(count, size=(8, _PILOT // 8))
        if count * rows <= MOST_RESULTS:
            groups = groups.reshape(1, -1)
        means = [self._run(group, 0).total[0] / len(group) for group in groups]
        check_result_size(int(min(means) * count / 32), "the radius")
        self._each = sorted(means)[len(means) // 2]
        if max(means) * count > MOST_RESULTS:  # Count them all, before any memory is spent.
            total = 0
            for start in range(0, count, 4096):
                total += int(self._run(slice(start, start + 4096), 0).total[0])
                check_result_size(total, "the radius")

    def _run(self, chosen: Any, size: int) -> Within:
        columns = np.empty(size), np.empty(size, np.int32), np.empty(size, np.int32)
        log = Within(
            _ANY_COUNT, *columns, np.zeros(1, np.int64), frozen(self._radii[chosen], float)
        )
        self._search(chosen, log)
        return log

    def write(self, span: slice) -> Within:
        """The log of a span of the queries. If the guess at its size was short, search twice."""
        log = self._run(span, int(2 * self._each * (span.stop - span.start)) + 2**16)
        total = int(log.total[0])
        self._totals.append(total)
        check_result_size(sum(self._totals), "the radius")
        return log if total <= len(log.rows) else self._run(span, total)


def join_logs(logs: list[Within], sort: bool, n_jobs: int | None) -> tuple[Array, Array, Array]:
    """The distances, rows and offsets of consecutive spans of queries."""
    counts = [np.bincount(log.queries[: log.total[0]], minlength=len(log.radii)) for log in logs]
    offsets, firsts = np.cumsum(np.concatenate([[0], *counts])), np.cumsum([0, *map(len, counts)])
    out = (np.empty(offsets[-1] + PADDING), np.empty(offsets[-1] + PADDING, np.int64))

    def group(span: slice) -> None:
        for part in range(span.start, span.stop):
            group_log(logs[part], offsets[firsts[part] : firsts[part + 1]].copy(), out, sort)

    run_spans(group, len(logs), 60 * offsets[-1] / max(len(logs), 1), n_jobs)
    return out[0][:-PADDING], out[1][:-PADDING], offsets


def split(values: Array, offsets: Array) -> Array:
    """An object array of each query's part of flat `values`: scikit-learn's form of the answer."""
    bounds = offsets.tolist()
    parts = map(values.__getitem__, map(slice, bounds, bounds[1:]))
    return np.fromiter(parts, object, len(bounds) - 1)
