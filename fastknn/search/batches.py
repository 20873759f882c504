"""Running batches of queries through an engine: spans, threads and workspaces."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from fastknn.core.collector import ANY_COUNT, COUNT, WITHIN, Collector
from fastknn.core.copy_counts import copy_counts
from fastknn.core.source import Source
from fastknn.engines.costs import NEIGHBOUR_CYCLES, TYPICAL_K
from fastknn.engines.engine import Searchable, SharesBatches, Workspace
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import divide, run, run_spans
from fastknn.search.radius import Log, LogWriter, join_logs, new_log
from fastknn.search.repeats import FEWEST_QUERIES, answer_repeats
from fastknn.search.request import Answer, Request

_MOST_KEPT_QUERIES, _MOST_KEPT_K = 8, 1024
_LEAST_K = 32  # So that one workspace serves all the usual k.


class _Kept(NamedTuple):
    workspace: Workspace
    n_queries: int
    most_k: int


class BatchRunner:
    """Answers requests in one way. Any number of threads may use it at once."""

    def __init__(self, engine: Searchable, source: Source) -> None:
        self.engine, self.source = engine, source
        # For a few queries, making a workspace costs more than searching does, so it is kept.
        # Taking one out is atomic, and needs no lock.
        self._idle: list[_Kept] = []
        self._counted: tuple[Array | None, Array] | None = None  # A mask, and its `copy_counts`.

    def nearest(self, request: Request, k: int, tally: list[int] | None = None) -> Answer:
        """Distances and rows of the `k` nearest. The cycles that they took go into `tally`."""
        count = len(request.queries)
        if count == 1:  # Nothing to divide.
            distances, rows = np.empty((1, k)), np.empty((1, k), np.int64)
            cycles = self._search(request, k, distances, rows)
            if tally is not None:
                tally.append(cycles)
            return distances, rows
        search = partial(self._search_spans, k=k, tally=[] if tally is None else tally)
        if count >= FEWEST_QUERIES and len(self.source.next_copy) and tally is None:
            return answer_repeats(search, request)
        return search(request)

    def within(self, request: Request, radii: Array, sort: bool) -> tuple[Array, Array, Array]:
        """Distances, rows and each query's offset: by (distance, row) if `sort`, else by row."""
        writer = LogWriter(partial(self._log, request, radii), len(radii), len(self.source.rows))
        return join_logs(self._radius_spans(writer.write, request), sort, request.n_jobs)

    def count(self, request: Request, radii: Array) -> Array:
        """How many rows lie within each query's radius."""
        table = self._copy_counts(request)
        logs = self._radius_spans(lambda span: self._log(request, radii, span, 0, table), request)
        return np.concatenate([np.empty(0, np.int64), *(log.counts for log in logs)])

    def _copy_counts(self, request: Request) -> Array | None:
        """Keys differ from query to query, so under a rule each copy is still visited."""
        if request.among is not None or not len(self.source.next_copy):
            return None
        counted = self._counted
        if counted is None or counted[0] is not request.alive:
            table = copy_counts(self.source.next_copy, request.alive)
            counted = self._counted = request.alive, table
        return counted[1]

    def _radius_spans(self, search: Callable[[slice], Log], request: Request) -> list[Log]:
        work = self.engine.query_cycles() + NEIGHBOUR_CYCLES * TYPICAL_K
        longest = self.engine.largest_batch(_LEAST_K)
        return run_spans(search, len(request.queries), work, request.n_jobs, longest)

    def _log(
        self, request: Request, radii: Array, chosen: Any, size: int, copies: Array | None = None
    ) -> Log:
        """A log of `size` entries for some queries. One of none only counts."""
        log = new_log(np.ascontiguousarray(radii[chosen]), size)
        kept, request = self._workspace(len(log.radii), _LEAST_K), request.part(chosen)
        collector = kept.workspace.collector
        self.source.load(collector, request.queries, request.name)
        _restrict(collector, request)
        if copies is not None:
            collector.copy_counts = copies
        collector.goal, collector.k = WITHIN if size else COUNT, ANY_COUNT
        collector.radii, collector.distances, collector.rows, collector.owners, collector.counts = (
            log
        )
        kept.workspace.search()
        self._keep(kept, True)
        return log

    def _search_spans(self, request: Request, k: int, tally: list[int]) -> Answer:
        engine, count = self.engine, len(request.queries)
        distances, rows = np.empty((count, k)), np.empty((count, k), np.int64)
        work = engine.query_cycles() + NEIGHBOUR_CYCLES * k
        spans, threads = divide(count, work, request.n_jobs, engine.largest_batch(k))

        def search(span: slice) -> int:
            return self._search(request.part(span), k, distances[span], rows[span])

        def search_together(span: slice) -> int:
            size, part = span.stop - span.start, request.part(span)
            workspace = cast(SharesBatches, engine).shared_workspace(self.source, size, k, threads)
            self._load(workspace.collector, part, k, distances[span], rows[span])
            return workspace.search()

        # `isinstance` of a protocol takes as long as a small search.
        if threads > 1 and hasattr(engine, SharesBatches.shared_workspace.__name__):
            starts = [span.start for span in spans[::threads]]  # A span for each thread at once.
            cycles = run(search_together, list(map(slice, starts, [*starts[1:], count])), 1)
        else:
            cycles = run(search, spans, threads)
        tally.append(sum(cycles))
        return distances, rows

    def _search(self, request: Request, k: int, distances: Array, rows: Array) -> int:
        kept = self._workspace(len(rows), k)
        is_restricted = self._load(kept.workspace.collector, request, k, distances, rows)
        cycles = kept.workspace.search()
        self._keep(kept, is_restricted)
        return cycles

    def _load(
        self, collector: Collector, request: Request, k: int, distances: Array, rows: Array
    ) -> bool:
        """Give the collector its call, and return whether some rows may not answer it."""
        self.source.load(collector, request.queries, request.name)
        collector.k, collector.distances, collector.rows = k, distances, rows
        return _restrict(collector, request)

    def _workspace(self, count: int, k: int) -> _Kept:
        try:
            kept = self._idle.pop() if count <= _MOST_KEPT_QUERIES else None
        except IndexError:
            kept = None
        if kept and kept.n_queries == count and kept.most_k >= k:
            return kept
        most_k = k if count > _MOST_KEPT_QUERIES else max(k, _LEAST_K)
        return _Kept(self.engine.workspace(self.source, count, most_k), count, most_k)

    def _keep(self, kept: _Kept, is_changed: bool) -> None:
        """Keep a small workspace, ready for plain queries."""
        workspace, count, most_k = kept
        if count <= _MOST_KEPT_QUERIES and most_k <= _MOST_KEPT_K:
            if is_changed:
                workspace.collector.reset()
            self._idle.append(kept)


def _restrict(collector: Collector, request: Request) -> bool:
    """Tell the collector which rows may not answer, and return whether there are any."""
    if request.own is request.alive is request.among is request.max_distance is None:
        return False
    if request.own is not None:
        collector.own = np.ascontiguousarray(request.own, np.int64)
    if request.alive is not None:
        collector.alive = np.ascontiguousarray(request.alive)
    if (rule := request.among) is not None:
        collector.relation, collector.row_keys = rule.relation, np.ascontiguousarray(rule.row_ranks)
        collector.query_keys = np.ascontiguousarray(rule.query_ranks)
    if request.max_distance is not None:
        collector.radii = np.ascontiguousarray(request.max_distance)
    return True
