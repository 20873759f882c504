"""One search of cells: embed the queries, route them, and scan."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastknn.cluster.assignment import least_columns
from fastknn.core.codecs.codec import EncodedQueries, RowTerms, Tile
from fastknn.core.codecs.float32 import L2Gaps
from fastknn.core.codecs.panels import encode_queries, filter_slab, new_queries
from fastknn.core.collector import rows_for_bound
from fastknn.core.shortlist import SPARE, new_shortlist
from fastknn.core.source import Source
from fastknn.core.space import empty_points, new_points, point_lengths
from fastknn.core.tables import fill_table, new_table
from fastknn.engines.costs import COSTS
from fastknn.engines.ivf.batch import NO_KEYS, PICKS, RUN, Batch, block_cycles
from fastknn.engines.ivf.candidates import CANDIDATE_STATE, Candidates
from fastknn.engines.ivf.cells import Cells, Quantiser
from fastknn.engines.ivf.fallback import limits_on_checks, scan_to_the_end
from fastknn.engines.ivf.origins import NO_ORIGINS
from fastknn.engines.ivf.ranking import Bounds
from fastknn.engines.ivf.refine_codes import (
    largest_query_code,
    new_refine_codes,
    write_refine_codes,
)
from fastknn.engines.ivf.routing import bound_by_quantiser, list_by_cell
from fastknn.engines.ivf.scan import scan_cells
from fastknn.runtime.arrays import Array, padded
from fastknn.runtime.binding import bind
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS
from fastknn.runtime.threads import TASK_WORK

_EARLY_ROUNDS = (
    0.0,
    0.1,
)  # Shares of the prune radius. A last round takes all cells that are left.
_LEAST_SCRATCH, _MOST_SCRATCH = 2**22, 2**26  # Bytes.
# A batch shares each read of the cells. If they are small, its own space had better stay in cache.
_SCRATCH_A_SCANNED_BYTE = 16


def largest_scan_batch(cells: Cells, k: int) -> int:
    """Bounds both the scratch space and the work on one cell, which is not interrupted."""
    panel, metric = cells.panel, cells.space.metric
    size = 24 * cells.space.width + 12 * cells.n_cells + 48 * k + 1536
    blocks = int(np.diff(panel.first_block).max())
    # A filter in another norm than the metric's may let every row through.
    measured = 2 * k + 16 if metric.is_tight else blocks * TILE_ROWS
    work = (panel.words.shape[1] + 8) * blocks + measured * metric.slow_cycles
    scanned = panel.words.nbytes + cells.refine_codes.nbytes
    scratch = min(max(_SCRATCH_A_SCANNED_BYTE * scanned, _LEAST_SCRATCH), _MOST_SCRATCH)
    return max(1, min(scratch // size, TASK_WORK // work))


def scan_cycles(cells: Cells) -> float:
    """A rough guess for one query, as if bounds ruled out a third of the rows."""
    values = cells.panel.ids.size * cells.panel.origins.shape[1]
    return COSTS.scan_queries + 2 / 3 * values * cells.codec.cycles_a_value


class ScanWorkspace:
    """Exact, unless it keeps to cells within a `share` of the prune radius."""

    _finds_all = True  # Whether it is exact at a share of 1.

    def __init__(
        self,
        cells: Cells,
        source: Source,
        n_queries: int,
        most_k: int,
        share: float = 1.0,
        cell_keys: Array = NO_KEYS,
    ) -> None:
        self._cells, space, prefix = cells, cells.space, cells.prefix
        self._source, self._is_exact = source, self._finds_all and share == 1
        self.collector = source.collector(cells.margins, n_queries, most_k)
        tile = self._tile(n_queries, self._room(most_k + 1))
        self._points = empty_points(n_queries, space.width)
        self._lengths = np.empty(len(self._points), np.float32)
        tiled = new_points(n_queries, tile.queries.columns) if prefix else self._points
        stride = self._room(most_k + 1) and self._room(most_k + 1) + SPARE
        self._candidates = Candidates(
            row_codes=cells.refine_codes,
            query_codes=new_refine_codes(n_queries if prefix else 0, space.width, np.int16),
            lengths=self._lengths,
            shortlist=new_shortlist(n_queries * stride),
            stride=stride,
            states=np.empty(n_queries, CANDIDATE_STATE),
        )
        self._batch = Batch(
            collector=self.collector,
            candidates=self._candidates,
            tile=tile,
            encode=partial(encode_queries, cells.codec),
            filter=partial(filter_slab, cells.codec),
            is_euclidean=cells.codec.is_euclidean,
            tile_cycles=block_cycles(cells.codec, tile.queries.columns),
            budget=int(TASK_WORK / space.metric.slowness),
            points=tiled,
            origins=NO_ORIGINS,
            cell_bounds=np.empty((cells.n_cells, padded(n_queries, 8)), np.float32),
            home_distances=np.zeros(n_queries, np.float32),
            order=np.arange(n_queries),
            rounds=share * np.array(self._rounds()),
            allowed=np.full(padded(n_queries, 8), np.nan, np.float32),
            visitors=new_shortlist(n_queries + SPARE),
            cell_keys=cell_keys,
            picks=tile.passed.ids[PICKS:],
        )
        self._k = 0  # That the batch's limits on checks are for.
        self._ranking = self._new_ranking(n_queries)
        self._scan = bind(scan_cells, self._ranking, self._batch)
        self._encoding = self._encoding_steps(n_queries)
        if cells.quantiser is not None:
            self._bind_routing(cells.quantiser, n_queries)

    def _encoding_steps(self, n_queries: int) -> list[Callable[[], None]]:
        """From whole points to their lengths, prefixes and refine codes."""
        space, prefix, points = self._cells.space, self._cells.prefix, self._points
        steps = [bind(point_lengths, space.metric.norm, points, 0, points.shape[1], self._lengths)]
        if prefix is not None:
            prefixes = self._batch.points[: padded(n_queries, TILE_QUERIES)]
            codes, largest = self._candidates.query_codes, largest_query_code(space.width)
            steps.append(prefix.projector(points, self._lengths, prefixes))
            steps.append(bind(write_refine_codes, points, codes, largest))
        return steps

    def _bind_routing(self, quantiser: Quantiser, n_queries: int) -> None:
        batch, norm = self._batch, self._cells.space.metric.norm
        self._table = table = new_table(batch.points, quantiser.centres)
        self._homes = homes = np.empty(n_queries, np.int32)
        ends, distances = np.empty(table.shape[1], np.int32), batch.home_distances
        self._fill_table = bind(fill_table, L2Gaps(), batch.points, quantiser.centres, table)
        self._find_homes = bind(least_columns, table, homes, distances)
        self._bound_cells = bound_by_quantiser(quantiser, norm, table, homes, distances)
        self._list_by_cell = bind(list_by_cell, table, homes, batch.cell_bounds, batch.order, ends)

    @property
    def _bounds_by_query(self) -> Array:
        return self._table[: len(self._homes), : self._cells.n_cells]

    def search(self) -> int:
        batch = self._batch
        self._embed()
        self._route()
        self._prepare_ranking()
        if self._is_exact and self.collector.k != self._k:
            self._k = self.collector.k
            batch.patience, batch.break_even = limits_on_checks(self._cells, self._k)
        batch.done = batch.work = batch.checked = batch.spent = batch.given_up = 0
        return self._finish()

    def _finish(self) -> int:
        return scan_to_the_end(self._scan, self._batch, self._cells, self._source)

    def _embed(self) -> None:
        self._cells.space.embed_into(self.collector.queries, self._points)
        for step in self._encoding:
            step()

    def _route(self) -> None:
        if self._cells.quantiser is None:
            self._batch.cell_bounds.fill(0)
            return
        self._fill_table()
        self._find_homes()
        self._bound()
        self._list_by_cell()

    def _new_tile(self, terms: RowTerms, queries: EncodedQueries, room: int) -> Tile:
        limits, ends = np.zeros(8, np.float32), np.empty(TILE_QUERIES, np.int64)
        passed = new_shortlist(PICKS + RUN + room + SPARE)
        return Tile(self._cells.panel, terms, queries, limits, passed, ends)

    # What an approximate search does in another way.

    def _tile(self, n_queries: int, room: int) -> Tile:
        cells = self._cells
        queries = new_queries(cells.codec, n_queries, cells.panel.origins.shape[1])
        return self._new_tile(cells.bound_terms, queries, room)

    def _new_ranking(self, n_queries: int) -> Any:
        return Bounds()

    def _rounds(self) -> tuple[float, ...]:
        return (*_EARLY_ROUNDS, 1.0) if self._cells.quantiser else (1.0,)

    def _room(self, rank: int) -> int:
        """The most candidates that a query keeps, where `rank` of them bound its k-th distance."""
        return 2 * rank + 32 if self._cells.prefix and rank else 0

    def _bound(self) -> None:
        self._bound_cells()

    def _prepare_ranking(self) -> None:
        if self._cells.prefix is not None:
            self._candidates.rank = rank = rows_for_bound(self.collector)
            self._candidates.room = self._room(rank)
