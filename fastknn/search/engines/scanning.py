"""Searching cells: bound them for each query, then scan."""

import copy
from typing import NamedTuple

import numpy as np

from fastknn.kernels.collector import Collector
from fastknn.kernels.filters import Bytes, Encoded
from fastknn.kernels.jit import Array, frozen
from fastknn.kernels.norms import ROUNDING, Maxima, Sums
from fastknn.kernels.scan import RUN, Batch, Scratch, bound_cells, scan_cells
from fastknn.kernels.shortlist import SPARE, new_shortlist
from fastknn.kernels.sketch import SKETCH_TERMS, Sketches, sketch_points
from fastknn.kernels.tile import least_columns
from fastknn.kernels.vector import TILE_QUERIES
from fastknn.search.engines.cells import Cells, Clusters, new_codes
from fastknn.search.engines.head import project, squared_lengths
from fastknn.search.engines.space import Space, embed, padded
from fastknn.search.engines.tables import SPARE_ROWS, distance_table
from fastknn.search.metrics import Metric
from fastknn.search.threads import TASK_WORK, checkpoint

_ROUNDS = (0.0, 0.1, 0.2)  # Shares of the reach; a last round takes all cells that are left.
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
        size = 24 * len(self._space.centre) + 12 * len(panel.origins) + 32 * k + 1024
        work = (panel.words.shape[1] + 8) * int(np.diff(panel.first_block).max())
        return max(1, min(_SCRATCH_BYTES // size, TASK_WORK // work))

    def scratch(self, collector: Collector) -> Scratch:
        count, shares = len(collector.queries), self._approximation[1:3]
        lines = count + SPARE_ROWS
        terms = np.zeros((2, count + 8), np.float32)
        return Scratch(
            new_shortlist(count + SPARE),
            np.full(padded(count, 8), np.nan, np.float32),
            Encoded(new_codes(self.cells.panel, lines), terms[0], terms[1], *shares),
            new_shortlist((TILE_QUERIES + 1) * RUN),
            np.empty(TILE_QUERIES, np.int64),
            np.zeros(8, np.float32),
        )

    def _route(self, clusters: Clusters, heads: Array) -> tuple[Array, Array]:
        """The `bounds` of a `Batch`, with a line for each query, and its `spans`."""
        count, width = len(heads) - SPARE_ROWS, clusters.centres.shape[1]
        bounds, n_probe = distance_table(heads, clusters.centres), self._approximation.n_probe
        homes, spans = np.empty(count, np.int32), np.empty(count, np.float32)
        least_columns(bounds, homes, spans)
        if n_probe is not None:
            beyond = np.argpartition(bounds[:count], n_probe - 1, axis=1)[:, n_probe:]
        unit = width**-0.5 if isinstance(self._metric.norm, Maxima) else 1.0  # They are Euclidean.
        rounding = (width + 8) * ROUNDING
        bound_cells(bounds, homes, spans, clusters.radii, clusters.gaps, rounding, unit)
        if n_probe is not None:
            np.put_along_axis(bounds[:count], beyond, np.nan, axis=1)
        return bounds, spans

    def run(self, collector: Collector, scratch: Scratch) -> float:
        panel, clusters, head, sketches = self.cells
        count, points = len(collector.queries), embed(collector.queries, self._metric, self._space)
        heads = project(points, head)
        if isinstance(self._metric.norm, Sums):
            lengths = np.abs(points[:count]).sum(axis=1)
        else:
            lengths = np.sqrt(squared_lengths(points[:count]))
        bounds, spans = np.zeros((len(panel.origins), len(scratch.allowed)), np.float32), lengths
        if clusters is not None:
            by_query, spans = self._route(clusters, heads.heads)
            bounds[:, :count] = by_query[:count, : len(bounds)].T
        width = sketches.codes.shape[1]
        own = Sketches(np.empty((count, width), np.int16), np.empty((count, SKETCH_TERMS)))
        if width:  # A sum of products with codes up to 127 must fit in 32 bits.
            sketch_points(points, own, min(2**24 // width, 2**15 - 1))
        batch = Batch(heads, own, lengths, bounds, spans, self._rounds)
        step, total = 0, 0
        while True:
            checkpoint()
            step, work = scan_cells(panel, sketches, batch, collector, scratch, step, TASK_WORK)
            total += work
            if not step:
                return total
