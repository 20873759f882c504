"""Searching cells approximately: rows are ranked by estimates, and only the best are measured."""

import math

import numpy as np

from fastknn.core.codecs.codec import Int8
from fastknn.core.collector import Collector
from fastknn.core.margins import UNDERFLOW
from fastknn.core.metrics import Metric
from fastknn.core.space import Space
from fastknn.engines.ivf.cells import Cells, Clusters
from fastknn.engines.ivf.engine import CellEngine
from fastknn.engines.ivf.pca_prefix import squared_rests
from fastknn.engines.ivf.ranking import Estimates
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.simd.vector import TILE_ROWS
from fastknn.runtime.steps import Do

# With a margin of a third of the query's squared rest, estimates lose about 2% of the neighbours,
# and with a half 0.3%, on images, descriptors and text alike.
_MARGIN_FOR_EFFORT = 1.1
_NEAR_RANK = 12


def for_estimates(cells: Cells) -> Cells:
    """A view of k-means cells whose filters give estimates, and whose gaps are cube roots."""
    panel, clusters, head, sketches = cells
    assert clusters is not None
    shared = np.column_stack([panel.shared[:, 0], clusters.estimates.min(axis=1)])
    panel = panel._replace(squares=clusters.estimates, shared=frozen(shared))
    if head is not None:
        panel = panel._replace(origins=frozen(panel.origins[:, : head.estimated]))
        head = head._replace(axes=head.axes[: head.estimated // TILE_ROWS])
    clusters = clusters._replace(gaps=np.cbrt(clusters.gaps + np.float32(UNDERFLOW)))
    return Cells(panel, clusters, head, sketches)


class EstimatingEngine(CellEngine):
    """Takes cells `for_estimates`. Every allowance for error grows with the one `effort`."""

    def __init__(self, cells: Cells, metric: Metric, space: Space, effort: float) -> None:
        super().__init__(cells, metric, space, effort)
        self._margin, self._rounds = _MARGIN_FOR_EFFORT * effort, frozen([0, effort / 2, effort])

    def _bound(self, clusters: Clusters, table: Array, homes: Array, spans: Array, do: Do) -> None:
        """In place of a bound, how far off a cell is likely to be.

        The wall before a cell is at its centre's excess in squared distance, over twice the gap
        between the centres. But a cell with a far centre has few rows near that wall, and where
        many cells are about as near, each holds less. So the gap gives way in part to the excess of
        a near centre, which scans a sixth to a quarter fewer rows for the same recall.
        """
        excess = table[: len(homes), : len(clusters.radii)]
        rank = min(_NEAR_RANK, len(clusters.radii) - 1)

        def judge() -> None:
            np.subtract(excess, spans[:, None], excess)
            near = np.cbrt(np.partition(excess, rank)[:, rank, None] + np.float32(UNDERFLOW**2))
            gaps = clusters.gaps[homes] if len(clusters.gaps) else np.sqrt(near)
            gaps *= 2 * near
            with np.errstate(over="ignore"):
                np.divide(excess, gaps, excess)
            np.sqrt(spans, spans)

        do(judge)

    def _room(self, k: int) -> int:
        """The most candidates that a query keeps: several times the number that is usual."""
        return int(2 * k + (k + 20) * (2 + 16 * self._margin))

    def largest_batch(self, k: int) -> int:
        return super().largest_batch(
            k + self._room(k) // 6
        )  # Six candidates are as large as one k.

    def search(self, collector: Collector, do: Do) -> None:
        (panel, _, head, _), k = self.cells, collector.goal.k
        batch = self._batch(collector.queries, do)
        rests = np.zeros(len(batch.lengths), np.float32)
        if head is not None:
            rests = squared_rests(batch.lengths, batch.heads, head, do)
        # The errors of codes cancel as the root of the number of columns. At a usual margin of a
        # third, these allow for several times the error that is left: of the bytes, of a sketch.
        blur = (
            1 / (3 * math.sqrt(panel.origins.shape[1])) if isinstance(panel.filter, Int8) else 0.0
        )
        caution = min(4 * self._margin / math.sqrt(len(self._space.centre)), 1.0)
        # Candidates are all eligible, and their heads' rounding is behind them.
        collector = collector._replace(
            rows_for_bound=k, margins=collector.margins._replace(rounding=0.0)
        )
        way = Estimates(self._margin, rests, blur)
        self._scan(way, batch, collector, (self._room(k), caution), do)
