"""Adding and removing rows.

A change only appends to the tail or marks rows as removed. Everything is built again once half of
the rows have changed, or once that repays itself, as `rebuilds.py` judges.
"""

import os
import threading
import weakref
from dataclasses import replace

import numpy as np

from fastknn.core.rows import Rows, SparseRows, to_dense, to_sparse, values_in
from fastknn.runtime.arrays import Array, frozen
from fastknn.search.checks import MOST_ROWS, checked_rows
from fastknn.search.planner import Settings, build_structure
from fastknn.search.rebuilds import Waste, next_replan
from fastknn.search.request import Request
from fastknn.search.searcher import Searcher
from fastknn.search.snapshot import Part, Snapshot, Tail, live_numbers, live_rows

_LEAST_TAIL_BYTES = 2**16


def _whole_part(searcher: Searcher, numbers: range | Array) -> Part:
    count = len(numbers)
    if not count or numbers[-1] - numbers[0] == count - 1:
        first = int(numbers[0]) if count else 0
        numbers = range(first, first + count)
    return Part(searcher, numbers, None, count)


def _settled(main: Part, end: int, replan_at: int) -> Snapshot:
    rows = main.searcher.rows
    tail = Tail.empty(rows, 0, rows.dtype, end)
    plain = main.searcher.plain_runner() if main.size == end else None
    return Snapshot((main,), tail, end, main.size, replan_at, True, plain)


def _dtype_holding(stored: np.dtype, rows: Array) -> np.dtype:
    """`stored` if it holds every value of `rows`, else a dtype that holds both."""
    if rows.dtype == stored:
        return stored
    with np.errstate(all="ignore"):
        fits = np.array_equal(rows.astype(stored), rows)
    return stored if fits else np.promote_types(stored, rows.dtype)


class GrowingRows:
    """The current `snapshot` of an index. Writers take turns to replace it, as their last step."""

    def __init__(
        self, searcher: Searcher, numbers: range | Array, end: int, settings: Settings
    ) -> None:
        self.metric, self.settings, self.width = searcher.metric, settings, searcher.rows.shape[1]
        self.snapshot = _settled(
            _whole_part(searcher, numbers), end, next_replan(end, len(numbers))
        )
        self._waste = Waste(searcher.source.values_a_row())
        self._lock = threading.Lock()
        _instances.add(self)

    def branch(self) -> GrowingRows:
        """An independent copy, in constant time: all that the two share is never written again.

        The copy takes over the spare room of the tail, so a chain of copies that each add a row
        costs no more than one index that adds them all.
        """
        twin = object.__new__(GrowingRows)
        with self._lock:
            vars(twin).update(vars(self), _lock=threading.Lock(), _waste=replace(self._waste))
            tail = self.snapshot.tail
            full = tail._replace(buffer=tail.buffer[: self.snapshot.end - tail.first])
            self.snapshot = self.snapshot._replace(tail=full)
        _instances.add(twin)
        return twin

    @property
    def algorithm(self) -> str:
        """The engine of the main part."""
        structure = self.snapshot.indexed[0].searcher.structure
        if structure is not None:
            return structure.engine.algorithm
        return "brute" if self.settings.algorithm == "auto" else self.settings.algorithm

    def add(self, matrix: Rows, n_jobs: int | None) -> Array:
        """Append rows from `as_rows`, and return their numbers."""
        count = len(matrix)
        with self._lock:
            indexed, tail, end, size, replan_at, _, _ = self.snapshot
            if not count:
                return np.arange(0)
            if size + count > MOST_ROWS:
                raise ValueError(f"an index holds at most {MOST_ROWS} rows")
            buffer, first, _ = tail
            start, stop = end - first, end - first + count
            if type(matrix) is not type(buffer):
                matrix = (
                    to_sparse(matrix)
                    if type(buffer) is SparseRows
                    else to_dense(matrix, matrix.dtype)
                )
            if stop > len(buffer) or matrix.dtype != buffer.dtype:
                matrix = checked_rows(matrix, "X", n_jobs, False, self.metric)
                buffer, _, _ = tail = self._with_room(tail, start, matrix)
            # No snapshot reads this far, so rows that fail the checks leave no trace.
            buffer[start:stop] = matrix
            self.metric.check_rows(buffer[start:stop], "X")
            snapshot = Snapshot(indexed, tail, end + count, size + count, replan_at, False)
            self.snapshot = snapshot if end + count < replan_at else self._replan(snapshot, n_jobs)
        return np.arange(end, end + count)

    def _with_room(self, tail: Tail, filled: int, rows: Rows) -> Tail:
        dtype = _dtype_holding(tail.buffer.dtype, values_in(rows))
        if filled + len(rows) <= len(tail.buffer) and dtype == tail.buffer.dtype:
            return tail
        capacity = max(2 * filled + len(rows), _LEAST_TAIL_BYTES // (self.width * dtype.itemsize))
        larger = Tail.empty(tail.buffer, capacity, dtype, tail.first)
        larger.buffer[:filled] = tail.buffer[:filled]
        return larger._replace(removed=tail.removed)

    def remove(self, numbers: Array, n_jobs: int | None) -> None:
        """Take out the rows with the distinct `numbers`."""
        if len(numbers):
            with self._lock:
                snapshot = self.snapshot.without(numbers)
                due = snapshot.end >= snapshot.replan_at or not snapshot.size
                self.snapshot = self._replan(snapshot, n_jobs) if due else snapshot

    def settle(self, n_jobs: int | None) -> Snapshot:
        """The live rows as one indexed part."""
        snapshot = self.snapshot
        if snapshot.settled:
            return snapshot
        with self._lock:
            if not self.snapshot.settled:
                self.snapshot = self._rebuild(self.snapshot, n_jobs)
            return self.snapshot

    def built_for(self, request: Request, k: int) -> Snapshot:
        """The snapshot for a request, after any building that has come due."""
        snapshot, n_jobs = self.snapshot, request.n_jobs
        if snapshot.settled:
            return snapshot
        approximate = request.n_probe is not None or request.recall is not None
        self._waste.count(snapshot, len(request.queries), k)
        if not (
            self._waste.repays_rebuild(snapshot, approximate)
            or self._waste.repays_indexing_tail(snapshot)
        ):
            return snapshot
        with self._lock:
            snapshot = self.snapshot
            if self._waste.repays_rebuild(snapshot, approximate):
                snapshot = self._rebuild(snapshot, n_jobs)
            elif self._waste.repays_indexing_tail(snapshot):
                snapshot = self._index_tail(snapshot, n_jobs)
            self.snapshot = snapshot
            return snapshot

    def _build(
        self, parts: list[Part], dtype: np.dtype, settings: Settings, n_jobs: int | None
    ) -> Part:
        rows = live_rows(parts, dtype)
        structure = build_structure(rows, self.metric, settings, n_jobs) if len(rows) else None
        self._waste.on_tail = 0.0
        return _whole_part(Searcher(rows, self.metric, structure), frozen(live_numbers(parts)))

    def _index_tail(self, snapshot: Snapshot, n_jobs: int | None) -> Snapshot:
        main, *rest = snapshot.parts()
        dtype = snapshot.tail.buffer.dtype
        second = self._build(rest, dtype, self.settings._replace(n_clusters=None), n_jobs)
        tail = Tail.empty(snapshot.tail.buffer, 0, dtype, snapshot.end)
        return snapshot._replace(indexed=(main, second), tail=tail)

    def _rebuild(self, snapshot: Snapshot, n_jobs: int | None) -> Snapshot:
        """Build with the engine that runs now: reading an index must not change `algorithm_`."""
        settings = self.settings._replace(algorithm=self.algorithm)
        return self._merge(snapshot, settings, snapshot.replan_at, n_jobs)

    def _replan(self, snapshot: Snapshot, n_jobs: int | None) -> Snapshot:
        return self._merge(
            snapshot, self.settings, next_replan(snapshot.end, snapshot.size), n_jobs
        )

    def _merge(
        self, snapshot: Snapshot, settings: Settings, replan_at: int, n_jobs: int | None
    ) -> Snapshot:
        main = self._build(snapshot.parts(), snapshot.tail.buffer.dtype, settings, n_jobs)
        self._waste = Waste(main.searcher.source.values_a_row())
        return _settled(main, snapshot.end, replan_at)


_instances: weakref.WeakSet[GrowingRows] = weakref.WeakSet()


def _renew_locks() -> None:
    for rows in _instances:
        rows._lock = threading.Lock()


if hasattr(os, "register_at_fork"):  # A child inherits a held lock without the thread that held it.
    os.register_at_fork(after_in_child=_renew_locks)
