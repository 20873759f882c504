"""Searching cells: bound them for each query, then scan."""

import copy

import numpy as np

from fastknn.core.codecs.codec import Int8
from fastknn.core.codecs.float32 import least_columns
from fastknn.core.collector import Collector
from fastknn.core.metrics import Metric
from fastknn.core.norms import ROUNDING, LInf
from fastknn.core.shortlist import SPARE, new_shortlist
from fastknn.core.space import Space, embed, lengths_of, padded
from fastknn.core.tables import distance_table
from fastknn.engines.ivf.batch import PICKS, RUN, Batch, Scratch
from fastknn.engines.ivf.cells import Cells, Clusters, new_encoded
from fastknn.engines.ivf.pca_prefix import new_prefixes
from fastknn.engines.ivf.ranking import Bounds, Ranking
from fastknn.engines.ivf.refine import CANDIDATE_STATE, Candidates
from fastknn.engines.ivf.refine_codes import TAIL_BYTES, write_refine_codes
from fastknn.engines.ivf.scan import bound_cells, scan_cells
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS
from fastknn.runtime.steps import Do
from fastknn.runtime.threads import TASK_WORK

_ROUNDS = (0.0, 0.1)  # Shares of the reach; a last round takes all cells that are left.
_SCRATCH_BYTES = 2**26


class CellEngine:
    """Exact, unless it keeps to cells within a `share` of the reach, or the `n_probe` nearest."""

    together = True
    _tally: list[int] | None = None

    def __init__(
        self,
        cells: Cells,
        metric: Metric,
        space: Space,
        share: float = 1.0,
        n_probe: int | None = None,
    ) -> None:
        self.cells, self._metric, self._space, self._n_probe = cells, metric, space, n_probe
        self.work: float = cells.panel.words.size / 16 + 4000
        early = () if cells.clusters is None else _ROUNDS
        self._rounds = frozen(np.array([*early, 1.0]) * share)

    def counting(self, tally: list[int]) -> "CellEngine":
        """The same engine, but adding the cycles that each batch took, roughly, to `tally`."""
        other = copy.copy(self)
        other._tally = tally
        return other

    def describe(self) -> str:
        panel, clusters, head, _ = self.cells
        parts = [] if clusters is None else [f"{len(clusters.radii)} clusters"]
        if head is not None:
            parts.append(f"head of {panel.origins.shape[1]}")
        kind = "8-bit" if isinstance(panel.filter, Int8) else "float32"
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

    def _bound(self, clusters: Clusters, table: Array, homes: Array, spans: Array, do: Do) -> None:
        """As `bound_cells`."""
        width = clusters.centres.shape[1]
        if self._n_probe is not None:
            do(_keep_least, table[: len(homes), : len(clusters.radii)], self._n_probe)
        unit = width**-0.5 if isinstance(self._metric.norm, LInf) else 1.0  # They are Euclidean.
        rounding = (width + 8) * ROUNDING
        do(bound_cells, table, homes, spans, clusters.radii, clusters.gaps, rounding, unit)

    def _route(self, clusters: Clusters, batch: Batch, do: Do) -> None:
        """Fill the batch's `bounds`, `spans` and `order`."""
        bounds, count = batch.bounds, len(batch.spans)
        table, homes = distance_table(batch.heads, clusters.centres, do), np.empty(count, np.int32)
        do(least_columns, table, homes, batch.spans)
        self._bound(clusters, table, homes, batch.spans, do)
        do(np.copyto, bounds[:, :count], table[:count, : len(bounds)].T)
        if count > 1:
            do(lambda: np.copyto(batch.order, np.argsort(homes)))

    def _batch(self, queries: Array, do: Do) -> Batch:
        (panel, clusters, head, row_sketches), count = self.cells, len(queries)
        heads = points = embed(queries, self._metric, self._space, do)
        lengths = lengths_of(points, self._metric.norm, do)
        width = 0 if head is None else points.shape[1]
        sketches = np.empty((count, width + TAIL_BYTES // 2), np.int16)
        if head is not None:
            heads = new_prefixes(points, lengths, head, do)
            # A sum of products with codes up to 127 must fit in 32 bits.
            do(write_refine_codes, points, sketches, min(2**24 // width, 2**15 - 1))
        bounds = np.empty((len(panel.origins), padded(count, 8)), np.float32)
        spans, order = np.zeros(count, np.float32), np.arange(count)
        both = (row_sketches, sketches)
        batch = Batch(heads, both, lengths[:count], bounds, spans, order, self._rounds)
        if clusters is None:
            do(bounds.fill, 0)
        else:
            self._route(clusters, batch, do)
        return batch

    def _scan(
        self, way: Ranking, batch: Batch, collector: Collector, held: tuple[int, float], do: Do
    ) -> None:
        """`held` is how many rows of a query may wait, and the `caution` of `Candidates`."""
        panel, count = self.cells.panel, len(batch.lengths)
        run, caution = held[0] and held[0] + SPARE, held[1]
        shortlist = new_shortlist(PICKS + RUN + run)
        scratch = Scratch(
            new_shortlist(count + SPARE),
            np.full(batch.bounds.shape[1], np.nan, np.float32),
            new_encoded(panel, count, isinstance(way, Bounds)),
            shortlist,
            shortlist.ids[PICKS:],
            np.empty(TILE_QUERIES, np.int64),
            np.zeros(8, np.float32),
            Candidates(new_shortlist(count * run), run, caution, np.empty(count, CANDIDATE_STATE)),
            np.zeros(2, np.int64),
        )
        collector = collector._replace(measured=np.empty(len(scratch.picks)))
        budget = int(TASK_WORK / self._metric.slowness)
        do(scan_cells, way, panel, batch, collector, scratch, budget)
        if self._tally is not None:
            self._tally.append(int(scratch.progress[1]))

    def search(self, collector: Collector, do: Do) -> None:
        room = (
            2 * collector.rows_for_bound + 32 if self.cells.head and collector.rows_for_bound else 0
        )
        self._scan(Bounds(), self._batch(collector.queries, do), collector, (room, 1.0), do)


def _keep_least(table: Array, count: int) -> None:
    """Make all but the `count` least of each line NaN."""
    np.put_along_axis(table, np.argpartition(table, count - 1, axis=1)[:, count:], np.nan, axis=1)
