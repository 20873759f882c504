"""Running batches of queries through an engine: spans, threads and workspaces."""

from typing import Any

import numpy as np

from fastknn.core.collector import ANY_COUNT, WITHIN
from fastknn.core.source import Source
from fastknn.engines.costs import TYPICAL_K
from fastknn.engines.engine import Searchable, Workspace
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import run_spans
from fastknn.search.radius import Log, LogWriter, join_logs, new_log
from fastknn.search.request import Answer, Request

_MOST_KEPT_QUERIES, _MOST_KEPT_K = 8, 1024
_LEAST_K = 32  # So that one workspace serves all the usual k.
_NEIGHBOUR_CYCLES = 100
_NO_OWN, _ALL_ALIVE = np.empty(0, np.int64), np.empty(0, bool)


class BatchRunner:
    """Answers requests in one way. Any number of threads may use it at once."""

    def __init__(self, engine: Searchable, source: Source) -> None:
        self.engine, self._source = engine, source
        # For a few queries, making a workspace costs more than searching does, so it is kept, with
        # its number of queries and its largest k. Taking one out is atomic, and needs no lock.
        self._idle: list[tuple[Workspace, int, int]] = []

    def nearest(self, request: Request, k: int, tally: list[int] | None = None) -> Answer:
        """Distances and rows of the `k` nearest. The cycles that they took go into `tally`."""
        count = len(request.queries)
        distances, rows = np.empty((count, k)), np.empty((count, k), np.int64)
        if count == 1:  # Nothing to divide.
            cycles = [self._search(request, k, distances, rows)]
        else:
            cycles = run_spans(
                lambda span: self._search(request.part(span), k, distances[span], rows[span]),
                count,
                self.engine.query_cycles() + _NEIGHBOUR_CYCLES * k,
                request.n_jobs,
                self.engine.largest_batch(k),
            )
        if tally is not None:
            tally += cycles
        return distances, rows

    def within(self, request: Request, radii: Array, sort: bool) -> tuple[Array, Array, Array]:
        """Distances, rows and each query's offset: by (distance, row) if `sort`, else by row."""

        def search(chosen: Any, size: int) -> Log:
            log = new_log(np.ascontiguousarray(radii[chosen]), size)
            self._search(request.part(chosen), ANY_COUNT, log.distances, log.rows, log)
            return log

        writer = LogWriter(search, len(radii), len(self._source.rows))
        work = self.engine.query_cycles() + _NEIGHBOUR_CYCLES * TYPICAL_K
        logs = run_spans(
            writer.write, len(radii), work, request.n_jobs, self.engine.largest_batch(_LEAST_K)
        )
        return join_logs(logs, sort, request.n_jobs)

    def _search(
        self, request: Request, k: int, distances: Array, rows: Array, log: Log | None = None
    ) -> int:
        workspace, count, most_k = kept = self._workspace(len(request.queries), 1 if log else k)
        collector, own, alive = workspace.collector, request.own, request.alive
        self._source.load(collector, request.queries, request.name)
        collector.k = k
        collector.distances, collector.rows = distances, rows
        collector.own = _NO_OWN if own is None else np.ascontiguousarray(own, np.int64)
        collector.alive = _ALL_ALIVE if alive is None else alive
        if log is not None:
            collector.goal, collector.radii = WITHIN, log.radii
            collector.owners, collector.counts = log.owners, log.counts
        cycles = workspace.search()
        if log is None and count <= _MOST_KEPT_QUERIES and most_k <= _MOST_KEPT_K:
            self._idle.append(kept)
        return cycles

    def _workspace(self, n_queries: int, k: int) -> tuple[Workspace, int, int]:
        if n_queries > _MOST_KEPT_QUERIES:
            return self.engine.workspace(self._source, n_queries, k), n_queries, k
        try:
            kept = self._idle.pop()
            if kept[1] == n_queries and kept[2] >= k:
                return kept
        except IndexError:
            pass
        most_k = max(k, _LEAST_K)
        return self.engine.workspace(self._source, n_queries, most_k), n_queries, most_k
