"""The short cuts of k-means cells: scanning only the nearest, or ranking rows by estimates."""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastknn.core.codecs.codec import Tile
from fastknn.core.codecs.panels import new_queries
from fastknn.core.margins import UNDERFLOW
from fastknn.core.norms import L1
from fastknn.core.source import Source
from fastknn.core.space import SPARE_ROWS
from fastknn.engines.ivf.cells import Cells, Quantiser
from fastknn.engines.ivf.estimates import ESTIMATE_STATE, Estimates
from fastknn.engines.ivf.workspace import ScanWorkspace, largest_scan_batch, scan_cycles
from fastknn.runtime.arrays import Array

# With a margin of a third of the query's squared rest, estimates lose about 2% of the neighbours,
# and with a half 0.3%, on images, descriptors and text alike.
_MARGIN_FOR_EFFORT = 1.1
_NEAR_RANK = 12


class CellApproximations:
    def __init__(self, cells: Cells, quantiser: Quantiser) -> None:
        self._cells, self._quantiser, self.n_cells = cells, quantiser, cells.n_cells

    @functools.cached_property
    def _probe_model(self) -> ProbeModel:
        return ProbeModel(np.cbrt(self._quantiser.gaps + np.float32(UNDERFLOW)))

    def with_probes(self, n_probe: int) -> Shortcut:
        return Shortcut(self._cells, partial(ProbingWorkspace, n_probe))

    def with_effort(self, effort: float) -> Shortcut:
        cells, space = self._cells, self._cells.space
        if space.metric.is_euclidean:
            workspace = partial(EstimatingWorkspace, self._probe_model, effort)
            return Shortcut(cells, workspace, _MARGIN_FOR_EFFORT * effort)
        if isinstance(space.metric.norm, L1):  # Bisectors are Euclidean, and sums are far longer.
            effort *= min(1.5 / space.width**0.5, 1)
        return Shortcut(cells, partial(ScanWorkspace, share=effort))


class Shortcut(NamedTuple):
    """Cells, searched in another kind of workspace."""

    cells: Cells
    new_workspace: Callable[[Cells, Source, int, int], ScanWorkspace]
    margin: float = 0.0  # Of its estimates.

    def query_cycles(self) -> float:
        return scan_cycles(self.cells)

    def largest_batch(self, k: int) -> int:
        # Six candidates take as much memory as one neighbour.
        return largest_scan_batch(self.cells, k + _candidate_room(k, self.margin) // 6)

    def workspace(self, source: Source, n_queries: int, most_k: int) -> ScanWorkspace:
        return self.new_workspace(self.cells, source, n_queries, most_k)


class ProbingWorkspace(ScanWorkspace):
    """Scans each query's `n_probe` nearest cells."""

    _finds_all = False

    def __init__(
        self, n_probe: int, cells: Cells, source: Source, n_queries: int, most_k: int
    ) -> None:
        super().__init__(cells, source, n_queries, most_k)
        self._n_probe = n_probe

    def _bound(self) -> None:
        squares = self._bounds_by_query
        # Such floats sort as their bits do. With the cells' numbers, no two tie.
        keys = squares.view(np.int32).astype(np.int64) << 32 | np.arange(squares.shape[1])
        last = np.partition(keys, self._n_probe - 1)[:, self._n_probe - 1, None]
        np.copyto(squares, np.nan, where=keys > last)
        super()._bound()


class ProbeModel(NamedTuple):
    """How far off a cell's rows are likely to be, in place of a bound.

    The bisector before a cell is at its centre's excess in squared distance, over twice the gap
    between the centres. But a cell with a far centre has few rows near that bisector, and where
    many cells are about as near, each holds less. So the gap gives way in part to the excess of a
    near centre, which scans a sixth to a quarter fewer rows for the same recall.
    """

    cbrt_centre_distances: Array  # Empty where the gaps are not stored.

    def judge(self, squares: Array, homes: Array, home_squares: Array) -> None:
        """Turn squared distances to the centres into likely distances to the cells."""
        excess = np.subtract(squares, home_squares[:, None], out=squares)
        rank = min(_NEAR_RANK, excess.shape[1] - 1)
        near = np.cbrt(np.partition(excess, rank)[:, rank, None] + np.float32(UNDERFLOW**2))
        known = self.cbrt_centre_distances
        gaps = known[homes] if len(known) else np.sqrt(near)
        gaps *= 2 * near
        with np.errstate(over="ignore"):
            np.divide(excess, gaps, out=excess)


def _candidate_room(k: int, margin: float) -> int:
    """The most candidates that a query keeps: several times the number that is usual."""
    return int(2 * k + (k + 20) * (2 + 16 * margin))


class EstimatingWorkspace(ScanWorkspace):
    """Ranks rows by estimates. Every allowance for error grows with the one `effort`."""

    _finds_all = False

    def __init__(
        self,
        model: ProbeModel,
        effort: float,
        cells: Cells,
        source: Source,
        n_queries: int,
        most_k: int,
    ) -> None:
        self._model, self._margin = model, _MARGIN_FOR_EFFORT * effort
        super().__init__(cells, source, n_queries, most_k, effort)

    def _new_ranking(self, n_queries: int) -> Estimates:
        # The errors of codes cancel as the root of the number of columns. At a usual margin of a
        # third, these allow for several times the error that is left: of the tile, of refine codes.
        cells = self._cells
        blur = 20 * cells.codec.relative_error / math.sqrt(self._batch.tile.queries.columns)
        self._candidates.caution = min(4 * self._margin / math.sqrt(cells.space.width), 1.0)
        rests, states = np.zeros(n_queries, np.float32), np.empty(n_queries, ESTIMATE_STATE)
        return Estimates(self._margin, rests, blur, states)

    def _tile(self, n_queries: int, room: int) -> Tile:
        cells = self._cells
        assert cells.quantiser is not None
        columns = cells.prefix.estimated if cells.prefix else cells.panel.origins.shape[1]
        queries = new_queries(cells.codec, n_queries, columns, charged=False)
        return self._new_tile(cells.quantiser.estimate_terms, queries, room)

    def _rounds(self) -> tuple[float, ...]:
        return 0.0, 0.5, 1.0

    def _room(self, rank: int) -> int:
        return _candidate_room(rank, self._margin)

    def _bound(self) -> None:
        distances = self._batch.home_distances
        self._model.judge(self._bounds_by_query, self._homes, distances)
        np.sqrt(distances, out=distances)

    def _prepare_ranking(self) -> None:
        self._candidates.rank = k = self.collector.k  # Candidates are all eligible.
        self._candidates.room = self._room(k)
        if prefix := self._cells.prefix:
            lengths = self._lengths[:-SPARE_ROWS]
            self._ranking.rests = prefix.squared_rests(lengths, self._batch.points)
