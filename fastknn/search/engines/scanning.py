"""Searching cells: bound them for each query, then scan."""

import copy
from typing import NamedTuple

import numpy as np

from fastknn.kernels.collector import Collector
from fastknn.kernels.filters import Bytes
from fastknn.kernels.jit import Array, frozen
from fastknn.kernels.norms import ROUNDING, Maxima
from fastknn.kernels.scan import PICKS, RUN, Batch, Scratch, bound_cells, scan_cells
from fastknn.kernels.shortlist import SPARE, new_shortlist
from fastknn.kernels.sift import WAITING, Waiting
from fastknn.kernels.sketch import TAIL_BYTES, sketch_points
from fastknn.kernels.tile import least_columns
from fastknn.kernels.vector import TILE_QUERIES, TILE_ROWS
from fastknn.search.engines.cells import Cells, Clusters, new_encoded
from fastknn.search.engines.head import project
from fastknn.search.engines.space import Space, embed, lengths_of, padded
from fastknn.search.engines.tables import distance_table
from fastknn.search.metrics import Metric
from fastknn.search.steps import Do
from fastknn.search.threads import TASK_WORK

_ROUNDS = (0.0, 0.1)  # Shares of the reach; a last round takes all cells that are left.
_SCRATCH_BYTES = 2**26


class Approximation(NamedTuple):
    """Where a scan departs from the exact one."""

    cells: float = 1.0  # The share of the reach within which cells are scanned.
    charge: float = 0.0  # As in `Encoded`.
    rest: float = 0.0
    n_probe: int | None = None


class CellEngine:
    together = True

    def __init__(self, cells: Cells, metric: Metric, space: Space) -> None:
        self.cells, self._metric, self._space = cells, metric, space
        self.work: float = cells.panel.words.size / 16 + 4000
        self._set(Approximation())

    def _set(self, approximation: Approximation) -> None:
        early = () if self.cells.clusters is None else _ROUNDS
        last = approximation.cells
        self._rounds = frozen([*(share for share in early if share < 0.8 * last), last])
        self._approximation = approximation

    def approximate(self, approximation: Approximation) -> "CellEngine":
        """An engine on the same cells that takes the given short cuts."""
        other = copy.copy(self)
        other._set(approximation)
        return other

    def describe(self) -> str:
        panel, clusters, head, _ = self.cells
        parts = [] if clusters is None else [f"{len(clusters.radii)} clusters"]
        if head is not None:
            parts.append(f"head of {panel.origins.shape[1]}")
        kind = "8-bit" if isinstance(panel.filter, Bytes) else "float32"
        return ", ".join([*parts, f"{kind} filter"])

    def largest_batch(self, k: int) -> int:
        """Bounds both the scratch space and the work on one cell, which is not interrupted."""
        panel = self.cells.panel
        size = 24 * len(self._space.centre) + 12 * len(panel.origins) + 48 * k + 1536
        blocks = int(np.diff(panel.first_block).max())
        # A filter in another norm than the metric's may let every row through.
        measured = 2 * k + 16 if self._metric.faithful else blocks * TILE_ROWS
        work = (panel.words.shape[1] + 8) * blocks + measured * self._metric.slow_work
        return max(1, min(_SCRATCH_BYTES // size, TASK_WORK // work))

    def _route(self, clusters: Clusters, batch: Batch, do: Do) -> None:
        """Fill the batch's `bounds`, `spans` and `order`."""
        heads, bounds, spans = batch.heads.heads, batch.bounds, batch.spans
        count, width = len(spans), clusters.centres.shape[1]
        table, homes = distance_table(heads, clusters.centres, do), np.empty(count, np.int32)
        do(least_columns, table, homes, spans)
        by_query = table[:count, : len(bounds)]
        if self._approximation.n_probe is not None:
            do(_keep_least, by_query, self._approximation.n_probe)
        unit = width**-0.5 if isinstance(self._metric.norm, Maxima) else 1.0  # They are Euclidean.
        rounding = (width + 8) * ROUNDING
        do(bound_cells, table, homes, spans, clusters.radii, clusters.gaps, rounding, unit)
        do(np.copyto, bounds[:, :count], by_query.T)
        if count > 1:
            do(lambda: np.copyto(batch.order, np.argsort(homes)))

    def search(self, collector: Collector, do: Do) -> None:
        (panel, clusters, head, sketches), count = self.cells, len(collector.queries)
        points = embed(collector.queries, self._metric, self._space, do)
        heads, lengths = project(points, head, do), lengths_of(points, self._metric.norm, do)
        bounds = np.empty((len(panel.origins), padded(count, 8)), np.float32)
        width = 0 if head is None else points.shape[1]
        own = np.empty((count, width + TAIL_BYTES // 2), np.int16)
        if width:  # A sum of products with codes up to 127 must fit in 32 bits.
            do(sketch_points, points, own, min(2**24 // width, 2**15 - 1))
        spans, order = np.zeros(count, np.float32), np.arange(count)
        batch = Batch(heads, own, lengths[:count], bounds, spans, order, self._rounds)
        if clusters is None:
            do(bounds.fill, 0)
        else:
            self._route(clusters, batch, do)
        waiting = 2 * collector.needed + 32 + SPARE if width and collector.needed else 0
        shortlist = new_shortlist(PICKS + RUN + waiting)
        scratch = Scratch(
            new_shortlist(count + SPARE),
            np.full(bounds.shape[1], np.nan, np.float32),
            new_encoded(panel, count, *self._approximation[1:3]),
            shortlist,
            shortlist.ids[PICKS:],
            np.empty(TILE_QUERIES, np.int64),
            np.zeros(8, np.float32),
            Waiting(new_shortlist(count * waiting), waiting, np.empty(count, WAITING)),
            np.zeros(1, np.int64),
        )
        budget = int(TASK_WORK / self._metric.slowness)
        do(scan_cells, panel, sketches, batch, collector, scratch, budget)


def _keep_least(table: Array, count: int) -> None:
    """Make all but the `count` least of each line NaN."""
    np.put_along_axis(table, np.argpartition(table, count - 1, axis=1)[:, count:], np.nan, axis=1)
