"""Searching among some rows: by the index's own engine, by gathering them, or by indexing them.

Each set-up is made once the queries so far would have repaid it, and is kept for the next ones.
"""

import functools
import math
from dataclasses import replace

import numpy as np

from fastknn.core.duplicates import NO_COPIES
from fastknn.core.keys import ANY, NEVER, SAME, RowKeys
from fastknn.core.rows import take
from fastknn.core.source import Source
from fastknn.engines.costs import BOUND_CYCLES, COSTS, SKIP_CYCLES, TYPICAL_K, building_cycles
from fastknn.engines.engine import Engine, PrunesByKeys, SplitsByKeys
from fastknn.engines.exhaustive import NO_STARTS, Exhaustive, measured_row_cycles
from fastknn.runtime.arrays import Array
from fastknn.search.batches import BatchRunner
from fastknn.search.planner import Settings, build_engine
from fastknn.search.request import Request
from fastknn.search.rules import Same


class Selection:
    """One mask and one set of row keys, either of which may be absent, on one engine."""

    def __init__(self, engine: Engine, plain: BatchRunner, request: Request, seed: int) -> None:
        self._alive, self._rule, self._seed = request.alive, request.among, seed
        self._source, self._engine, self._filtering = plain.source, engine, plain
        self._size = len(self._source.rows)
        self._n_alive = self._size if self._alive is None else int(np.count_nonzero(self._alive))
        self._queries = 0  # So far.
        self._indexed: BatchRunner | None = None

    def serves(self, request: Request) -> bool:
        """Whether a request selects by the same rows' keys and the same mask."""
        ours, theirs = self._rule, request.among
        if type(ours) is not type(theirs) or not _equal(self._alive, request.alive):
            return False
        return ours is None or (
            ours.n_ranks == theirs.n_ranks and _equal(ours.row_ranks, theirs.row_ranks)
        )

    def mean_eligible(self, request: Request) -> float:
        if self._rule is None:
            return self._n_alive
        return float(self._keys.eligible_counts(request.among.query_ranks).sum()) / max(
            len(request.queries), 1
        )

    def route(self, request: Request) -> tuple[BatchRunner, Request]:
        """The cheapest way to answer, and the request to give it."""
        self._queries += len(request.queries)
        size, eligible = self._size, max(self.mean_eligible(request), 1)
        whole = self._engine.query_cycles()
        # An engine looks farther for rarer rows.
        filtering = whole * (1 + math.log2(size / eligible) / 3)
        gathering = eligible * measured_row_cycles(self._source)
        indexed = min(whole, COSTS.scan_queries + whole * eligible / size)
        if isinstance(self._rule, Same) and len(self._source.next_copy):
            # Skips pass few copies of mixed keys, and a group's engine measures each of its own.
            filtering += TYPICAL_K * min(self._copies, TYPICAL_K * size / eligible) * SKIP_CYCLES
            indexed += gathering * self._copies / size
        if self._indexed is None and self._n_alive and 2 * eligible <= size:
            rows = self._n_alive if self._rule else eligible
            saving = min(filtering, gathering) - indexed
            if self._queries * saving > building_cycles(rows, self._source.values_a_row()):
                self._indexed = self._index(request.n_jobs)
        if self._indexed is not None:
            return self._indexed, request._replace(alive=None)
        if gathering < filtering:
            return BatchRunner(
                Exhaustive.of(self._source, *self._gathered, eligible), self._every_copy
            ), request
        if self._queries * (size - eligible) * SKIP_CYCLES > size * BOUND_CYCLES:
            return self._pruning, request
        return self._filtering, request

    @functools.cached_property
    def _keys(self) -> RowKeys:
        if self._rule is None:
            assert self._alive is not None
            return RowKeys.of(self._alive.astype(np.int32) - 1, 1, ANY)
        keys = self._rule.row_ranks
        keys = keys if self._alive is None else np.where(self._alive, keys, np.int32(NEVER))
        return RowKeys.of(keys, self._rule.n_ranks, self._rule.relation)

    @functools.cached_property
    def _every_copy(self) -> Source:
        return replace(self._source, next_copy=NO_COPIES)

    @functools.cached_property
    def _gathered(self) -> tuple[Array, Array]:
        """The ids of the rows that some query may report, and where each key's start."""
        return (
            (self._alive_ids(), NO_STARTS)
            if self._rule is None
            else (self._keys.order(), self._keys.starts)
        )

    @functools.cached_property
    def _pruning(self) -> BatchRunner:
        engine, source = self._engine, self._source
        if len(source.next_copy):
            source = source.with_skips(self._keys.copy_skips(source.next_copy))
        if isinstance(engine, PrunesByKeys):
            return BatchRunner(engine.pruned_by(*self._keys.bounds(source.next_copy)), source)
        return BatchRunner(engine, source)

    @functools.cached_property
    def _copies(self) -> float:
        """How many rows each of the engine's stands for."""
        return self._size / (self._size - np.count_nonzero(self._source.next_copy >= 0))

    def _alive_ids(self) -> Array:
        assert self._alive is not None
        return np.flatnonzero(self._alive).astype(np.int32)

    def _index(self, n_jobs: int | None) -> BatchRunner | None:
        """An engine of the eligible rows alone: those of the mask, or those of each group."""
        source = self._source
        if self._rule is not None:
            if self._rule.relation != SAME or not isinstance(self._engine, SplitsByKeys):
                return None
            grouped = self._engine.by_group(source.rows, self._keys, n_jobs)
            return BatchRunner(grouped, self._every_copy)
        ids = self._alive_ids()
        settings = Settings("auto", None, self._seed)
        links, engine = build_engine(take(source.rows, ids), source.metric, settings, n_jobs)
        next_copy = np.full(self._size if len(links) else 0, -1, np.int32)
        if len(links):
            next_copy[ids] = np.where(links < 0, -1, ids[links])
        return BatchRunner(engine.renumbered(ids), replace(source, next_copy=next_copy))


def _equal(ours: Array | None, theirs: Array | None) -> bool:
    """These arrays are our own copies, which never change."""
    return ours is theirs or (
        ours is not None and theirs is not None and np.array_equal(ours, theirs)
    )
