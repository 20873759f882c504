"""Approximate search in k-means cells: in so many of them, or for a recall."""

from collections.abc import Callable

import numpy as np

from fastknn.kernels.jit import Array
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
_MOST_COPIES = 64  # Of a row that are near it but not equal.
_OWN_SAMPLE_FROM = 1000  # A batch of this size is calibrated on its own queries.
_MANY_CALLS = 30_000  # The queries that a calibration on the training rows is sized for.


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
        self._rows, self._metric, self._space, self._seed = (
            rows,
            metric,
            structure.space,
            structure.seed,
        )
        self._search, self._search_distinct = search, search_distinct
        self._exact = CellEngine(self._cells, metric, self._space)
        # Engines are kept, as a search for one query is recorded for its engine.
        self._by_probes: dict[int, Engine] = {}
        self._for_small_batches: dict[tuple[int, float], Engine] = {}

    def probe(self, request: Request, k: int, n_probe: int) -> Answer:
        """Scan each query's `n_probe` nearest cells, and more if those hold under `k` rows."""
        if n_probe >= len(self._cells.panel.origins):
            return self._search(self._exact, request, k)
        if n_probe not in self._by_probes:
            self._by_probes[n_probe] = CellEngine(
                self._cells, self._metric, self._space, 1.0, n_probe
            )
        distances, rows = self._search(self._by_probes[n_probe], request, k)
        short = np.flatnonzero(rows[:, -1] < 0)
        if len(short):
            wider = n_probe + 1 + n_probe // 2
            distances[short], rows[short] = self.probe(request.part(short), k, wider)
        return distances, rows

    def recall(self, request: Request, k: int, recall: float) -> Answer:
        """Keep `recall` on a sample of the batch or, if that is small, of the training rows."""
        count = len(request.queries)
        if count >= _OWN_SAMPLE_FROM:
            sample = request.part(self._draw(count, sample_size(count, k)))
            return self._search(self._calibrate(self._search, sample, k, recall), request, k)
        if (k, recall) not in self._for_small_batches:
            self._for_small_batches[k, recall] = self._calibrate_on_rows(k, recall, request.n_jobs)
        return self._search(self._for_small_batches[k, recall], request, k)

    def _engine(self, effort: float) -> Engine:
        if self._metric.is_euclidean:
            return EstimatingEngine(self._estimates, self._metric, self._space, effort)
        return CellEngine(self._cells, self._metric, self._space, effort)

    def _draw(self, count: int, size: int) -> Array:
        return np.random.default_rng(self._seed).choice(count, size, replace=False)

    def _calibrate(self, search: Search, sample: Request, k: int, recall: float) -> Engine:
        exact = search(self._exact, sample, k)[0]
        effort = calibrate(lambda each: search(self._engine(each), sample, k)[0], exact, recall)
        return self._exact if effort is None else self._engine(effort)

    def _calibrate_on_rows(self, k: int, recall: float, n_jobs: int | None) -> Engine:
        """Rows stand for unseen queries once they are hidden, with their copies and near copies:
        any search would find those."""
        distinct, size = np.unique(self._cells.panel.ids), sample_size(_MANY_CALLS, k)
        if len(distinct) < 4 * size:
            return self._exact
        queries = self._rows[distinct[self._draw(len(distinct), size)]]
        distances, rows = self._search_distinct(self._exact, Request(queries, n_jobs), _MOST_COPIES)
        alive = np.ones(len(self._rows), bool)
        alive[rows[distances <= distances[:, -1:] / 4]] = False
        if alive[distinct].sum() < k:
            return self._exact
        return self._calibrate(
            self._search_distinct, Request(queries, n_jobs, None, alive), k, recall
        )
