"""Approximate search in k-means cells: in so many of them, or for a recall."""

from collections.abc import Callable

import numpy as np

from fastknn.kernels.jit import Array
from fastknn.kernels.norms import Sums
from fastknn.search.engines.cells import Cells
from fastknn.search.engines.engine import Engine
from fastknn.search.engines.estimating import EstimatingEngine, for_estimates
from fastknn.search.engines.scanning import CellEngine
from fastknn.search.engines.structure import Structure
from fastknn.search.metrics import Metric
from fastknn.search.recall import calibrate, sample_size
from fastknn.search.request import Request

Answer = tuple[Array, Array]
Search = Callable[[Engine, Request, int], Answer]
_LEAST_WORK = 25_000  # An exact query that takes fewer cycles has too little to save.
_MOST_COPIES = 64  # Of a row that are near it but not equal.
_OWN_SAMPLE_FROM = 1000  # A batch of this size is calibrated on its own queries.
_MANY_CALLS = 19_000  # The queries that a calibration on the training rows is sized for.


class Approximator:
    """Runs `search` with short cuts. `search_distinct` reports only the lowest of equal rows."""

    def __init__(
        self,
        rows: Array,
        metric: Metric,
        structure: Structure,
        search: Search,
        search_distinct: Search,
    ) -> None:
        assert isinstance(structure.engine, Cells)
        self._cells, self._estimates = structure.engine, for_estimates(structure.engine)
        self._rows, self._metric = rows, metric
        self._space, self._seed = structure.space, structure.seed
        self.search, self._search_distinct = search, search_distinct
        self._exact = CellEngine(self._cells, metric, self._space)
        # Engines are kept, as a search for one query is recorded for its engine.
        self._by_probes: dict[int, Engine] = {}
        self._for_small_batches: dict[tuple[int, float], Engine | None] = {}

    def probe(self, request: Request, k: int, n_probe: int) -> Answer:
        """Scan each query's `n_probe` nearest cells, and more if those hold under `k` rows."""
        if n_probe >= len(self._cells.panel.origins):
            return self.search(self._exact, request, k)
        if n_probe not in self._by_probes:
            self._by_probes[n_probe] = CellEngine(
                self._cells, self._metric, self._space, 1.0, n_probe
            )
        distances, rows = self.search(self._by_probes[n_probe], request, k)
        short = np.flatnonzero(rows[:, -1] < 0)
        if len(short):
            wider = n_probe + 1 + n_probe // 2
            distances[short], rows[short] = self.probe(request.part(short), k, wider)
        return distances, rows

    def engine_for(self, request: Request, k: int, recall: float) -> Engine | None:
        """An engine that keeps `recall` on a sample of the batch or, if that is small, of the
        training rows. None where the exact search is about as cheap."""
        count = len(request.queries)
        if count >= _OWN_SAMPLE_FROM:
            sample = request.part(self._draw(count, sample_size(count, k)))
            return self._calibrate(self.search, sample, k, recall)
        if (k, recall) not in self._for_small_batches:
            self._for_small_batches[k, recall] = self._calibrate_on_rows(k, recall, request.n_jobs)
        return self._for_small_batches[k, recall]

    def _engine(self, effort: float) -> CellEngine:
        if self._metric.is_euclidean:
            return EstimatingEngine(self._estimates, self._metric, self._space, effort)
        if isinstance(self._metric.norm, Sums):  # Walls are Euclidean, and sums are far longer.
            effort *= min(1.5 / len(self._space.centre) ** 0.5, 1)
        return CellEngine(self._cells, self._metric, self._space, effort)

    def _draw(self, count: int, size: int) -> Array:
        return np.random.default_rng(self._seed).choice(count, size, replace=False)

    def _calibrate(self, search: Search, sample: Request, k: int, recall: float) -> Engine | None:
        def run(engine: CellEngine) -> tuple[Array, float]:
            tally: list[int] = []
            distances, _ = search(engine.counting(tally), sample, k)
            return distances, sum(tally) / len(distances)

        def attempt(effort: float) -> tuple[Array, float]:
            distances, work = run(self._engine(effort))
            return distances, work / exact_work

        exact, exact_work = run(self._exact)
        effort = calibrate(attempt, exact, recall) if exact_work >= _LEAST_WORK else None
        return None if effort is None else self._engine(effort)

    def _calibrate_on_rows(self, k: int, recall: float, n_jobs: int | None) -> Engine | None:
        """Rows stand for unseen queries once they are hidden, with their copies and near copies:
        any search would find those."""
        distinct, size = np.unique(self._cells.panel.ids), sample_size(_MANY_CALLS, k)
        if len(distinct) < 4 * size:
            return None
        queries = self._rows[distinct[self._draw(len(distinct), size)]]
        distances, rows = self._search_distinct(self._exact, Request(queries, n_jobs), _MOST_COPIES)
        alive = np.ones(len(self._rows), bool)
        alive[rows[distances <= distances[:, -1:] / 4]] = False
        if alive[distinct].sum() < k:
            return None
        return self._calibrate(
            self._search_distinct, Request(queries, n_jobs, None, alive), k, recall
        )
