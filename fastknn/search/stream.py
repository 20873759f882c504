"""Keeping a recall over many small batches, by learning from the queries that arrive.

Training rows cannot stand in for queries: where they have near copies, or where rows have been
removed, they are far easier. So the first queries are answered exactly, and become the sample to
calibrate on. After that some are audited against the exact search, and if the queries turn harder,
the learning starts again.

Threads that race here may lose a few queries of the sample or an audit, which does no harm.
"""

from collections.abc import Callable

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.search.batches import BatchRunner
from fastknn.search.recall import TOLERANCE, sample_size, share_missed
from fastknn.search.request import Request

_USUAL_QUERIES = 19_000  # The sample is sized as for one batch of so many.
_AUDIT_EVERY = 16
_RETRY_AFTER = 50_000  # Queries, after the exact search was found as cheap.


class QueryStream:
    """What small batches have shown, for one k and one recall."""

    def __init__(self, k: int, recall: float, with_effort: Callable[[float], BatchRunner]) -> None:
        self._with_effort = with_effort
        self.effort: float | None = None
        self.runner: BatchRunner | None = None  # None while searches are exact.
        self._size, self._allowed = sample_size(_USUAL_QUERIES, k), 1 - recall + TOLERANCE
        # Misses above the allowed share, summed over audits as in a CUSUM chart, and the sum at
        # which chance is an unlikely cause. Fewer neighbours make each audit noisier.
        self._excess, self._alarm = 0.0, 1.2 + 2 / k
        self._sample: list[Request] = []
        self._seen = 0

    def collect(self, request: Request) -> Request | None:
        """Count a batch. Return a sample to calibrate on, once one is wanted and complete."""
        count = len(request.queries)
        self._seen += count
        if self.runner is not None or self._seen <= 0 or not count:
            return None
        if self._sample and type(self._sample[0].among) is not type(request.among):
            self._sample, self._seen = [], count  # A sample has one kind of rule.
        self._sample.append(request.part(np.arange(count)))  # A copy.
        if self._seen < self._size:
            return None
        parts, self._sample, self._seen = self._sample or [request], [], 0
        queries = np.concatenate([part.queries for part in parts], dtype=np.float64)
        own = [np.full(len(p.queries), -1) if p.own is None else p.own for p in parts]
        rule = request.among
        if rule is not None:
            rule = rule.replaced(query_ranks=np.concatenate([p.among.query_ranks for p in parts]))
        return request._replace(
            queries=queries, own=np.concatenate(own), among=rule, max_distance=None
        )

    def start(self, effort: float | None) -> None:
        """Search with a newly calibrated `effort`, or exactly for a while if there is none."""
        self.effort, self.runner = effort, self._with_effort(effort) if effort else None
        self._excess, self._seen = 0.0, 0 if effort else -_RETRY_AFTER

    def choose_audits(self, count: int) -> Array:
        """Which of the last `count` queries to check. They are spread by the golden ratio, so
        that no place in a batch is favoured, whatever the size of the batches."""
        numbers = np.arange(self._seen - count, self._seen)
        return np.flatnonzero(numbers * 0.6180339887498949 % 1 < 1 / _AUDIT_EVERY)

    def audit(self, found: Array, exact: Array) -> None:
        """Compare the distances that were `found` for some queries with the `exact` ones."""
        for missed in share_missed(found, exact).tolist():
            self._excess = max(0.0, self._excess + missed - self._allowed)
        if self._excess > self._alarm:
            self.effort, self.runner, self._seen = None, None, 0
