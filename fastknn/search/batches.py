"""Running batches of queries through an engine: in spans, on threads."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from fastknn.core.collector import ANY_COUNT, COUNT, WITHIN, Collector
from fastknn.core.copy_counts import copy_counts
from fastknn.core.source import Source
from fastknn.engines.costs import NEIGHBOUR_CYCLES, TYPICAL_K
from fastknn.engines.engine import Searchable, SharesBatches
from fastknn.runtime.arrays import Array
from fastknn.runtime.spans import spans_between
from fastknn.runtime.threads import divide, run, run_spans
from fastknn.search.radius import Log, LogWriter, join_logs, new_log
from fastknn.search.repeats import FEWEST_QUERIES, answer_repeats
from fastknn.search.request import Answer, Request
from fastknn.search.workspaces import Workspaces

_MOST_KEPT_QUERIES, _MOST_KEPT_NEIGHBOURS = 128, 8192  # For more, set-up is a small part.
_MOST_LOGGED = 2**16  # Queries in one log, which is sorted without a look at Ctrl-C.
_LEAST_K = 32  # So that one workspace serves all the usual k.


class BatchRunner:
    """Answers requests in one way. Any number of threads may use it at once."""

    def __init__(self, engine: Searchable, source: Source) -> None:
        self.engine, self.source = engine, source
        self._kept = Workspaces(engine, source, _LEAST_K)  # Of few queries, from call to call.
        self._counted: tuple[Array | None, Array] | None = None  # A mask, and its `copy_counts`.

    def nearest(self, request: Request, k: int, tally: list[int] | None = None) -> Answer:
        """Distances and rows of the `k` nearest. The cycles that they took go into `tally`."""
        count = len(request.queries)
        if count == 1 and k <= _MOST_KEPT_NEIGHBOURS and tally is None:  # Nothing to divide.
            distances, rows = np.empty((1, k)), np.empty((1, k), np.int64)
            self._search(self._kept, request, k, distances, rows)
            return distances, rows
        search = partial(self._search_spans, tally=[] if tally is None else tally)
        may_repeat = count >= FEWEST_QUERIES and len(self.source.next_copy) and tally is None
        return answer_repeats(search, request, k) if may_repeat else search(request, k)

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
        work = self._query_work(TYPICAL_K)
        longest = min(self.engine.largest_batch(_LEAST_K), _MOST_LOGGED)
        return run_spans(search, len(request.queries), work, request.n_jobs, longest)

    def _log(
        self, request: Request, radii: Array, chosen: Any, size: int, copies: Array | None = None
    ) -> Log:
        """A log of `size` entries for some queries. One of none only counts."""
        log = new_log(np.ascontiguousarray(radii[chosen]), size)
        workspaces, request = self._workspaces(len(log.radii), _LEAST_K), request.part(chosen)
        lent = workspaces.borrow(len(log.radii), _LEAST_K)
        collector = lent.workspace.collector
        self.source.load(collector, request.queries, request.name)
        _restrict(collector, request)
        if copies is not None:
            collector.copy_counts = copies
        collector.goal, collector.k = WITHIN if size else COUNT, ANY_COUNT
        collector.radii, collector.distances, collector.rows, collector.owners, collector.counts = (
            log
        )
        lent.workspace.search()
        workspaces.give_back(lent, True)
        return log

    def _query_work(self, k: int) -> float:
        """By which a batch is shared. An engine's guess is for easy rows, and most are harder."""
        return 2 * (self.engine.query_cycles() + NEIGHBOUR_CYCLES * k)

    def _workspaces(self, count: int, k: int) -> Workspaces:
        """Large ones last for one call only."""
        is_small = count <= _MOST_KEPT_QUERIES and count * k <= _MOST_KEPT_NEIGHBOURS
        return self._kept if is_small else Workspaces(self.engine, self.source)

    def _search_spans(self, request: Request, k: int, tally: list[int]) -> Answer:
        count, work = len(request.queries), self._query_work(k)
        spans, threads = divide(count, work, request.n_jobs, self.engine.largest_batch(k))
        distances, rows = np.empty((count, k)), np.empty((count, k), np.int64)
        workspaces = self._workspaces(count, k)
        # `isinstance` of a protocol takes as long as a small search.
        if threads > 1 and hasattr(self.engine, SharesBatches.shared_by.__name__):
            workspaces = Workspaces(
                cast(SharesBatches, self.engine).shared_by(threads), self.source
            )
            starts = [span.start for span in spans[::threads]]  # A span for each thread at once.
            spans, threads = spans_between([*starts, count]), 1

        def search(span: slice) -> int:
            return self._search(workspaces, request.part(span), k, distances[span], rows[span])

        spans.sort(key=lambda span: span.stop - span.start)  # A workspace is for one length.
        tally.append(sum(run(search, spans, threads)))
        return distances, rows

    def _search(
        self, workspaces: Workspaces, request: Request, k: int, distances: Array, rows: Array
    ) -> int:
        workspace, _, _ = lent = workspaces.borrow(len(rows), k)
        collector = workspace.collector
        self.source.load(collector, request.queries, request.name)
        collector.k, collector.distances, collector.rows = k, distances, rows
        is_restricted = _restrict(collector, request)
        cycles = workspace.search()
        workspaces.give_back(lent, is_restricted)
        return cycles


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
