"""Approximate search in k-means cells: in so many of them, or for a recall."""

from collections.abc import Callable

import numpy as np

from fastknn.kernels.jit import Array
from fastknn.search.engines.scanning import Approximation, CellEngine
from fastknn.search.recall import calibrate, sample_size
from fastknn.search.request import Request

Answer = tuple[Array, Array]
Search = Callable[[CellEngine, Request, int], Answer]
_MOST_COPIES = 64  # Of a row that are near it but not equal.
_OWN_SAMPLE_FROM = 1000  # A batch of this size is calibrated on its own queries.


class Approximator:
    """Runs `search` with short cuts. `search_distinct` reports only the lowest of equal rows."""

    def __init__(
        self, engine: CellEngine, search: Search, search_distinct: Search, rows: Array, seed: int
    ) -> None:
        self._engine, self._search, self._search_distinct = engine, search, search_distinct
        self._rows, self._seed = rows, seed
        self._for_small_batches: dict[tuple[int, float], Approximation] = {}

    def _nearest(self, way: Approximation, request: Request, k: int) -> Answer:
        return self._search(self._engine.approximate(way), request, k)

    def probe(self, request: Request, k: int, n_probe: int) -> Answer:
        """Scan each query's `n_probe` nearest cells, and more if those hold under `k` rows."""
        if n_probe >= len(self._engine.cells.panel.origins):
            return self._search(self._engine, request, k)
        distances, rows = self._nearest(Approximation(n_probe=n_probe), request, k)
        short = np.flatnonzero(rows[:, -1] < 0)
        if len(short):
            wider = n_probe + 1 + n_probe // 2
            distances[short], rows[short] = self.probe(request.part(short), k, wider)
        return distances, rows

    def recall(self, request: Request, k: int, recall: float) -> Answer:
        """Keep `recall` on a sample of the batch or, if that is small, of the training rows."""
        if len(request.queries) >= _OWN_SAMPLE_FROM:
            sample = request.part(self._draw(len(request.queries), sample_size(k)))
            way = self._calibrate(self._search, sample, k, recall)
            return self._nearest(way, request, k)
        if (k, recall) not in self._for_small_batches:
            self._for_small_batches[k, recall] = self._calibrate_on_rows(k, recall, request.n_jobs)
        return self._nearest(self._for_small_batches[k, recall], request, k)

    def _draw(self, count: int, size: int) -> Array:
        return np.random.default_rng(self._seed).choice(count, size, replace=False)

    def _calibrate(self, search: Search, sample: Request, k: int, recall: float) -> Approximation:
        return calibrate(lambda way: search(self._engine.approximate(way), sample, k)[0], recall)

    def _calibrate_on_rows(self, k: int, recall: float, n_jobs: int | None) -> Approximation:
        """Rows stand for unseen queries once they are hidden, with their copies and near copies:
        any search would find those."""
        distinct = np.unique(self._engine.cells.panel.ids)
        if len(distinct) < 4 * sample_size(k):
            return Approximation()
        queries = self._rows[distinct[self._draw(len(distinct), sample_size(k))]]
        distances, rows = self._search_distinct(
            self._engine, Request(queries, n_jobs), _MOST_COPIES
        )
        alive = np.ones(len(self._rows), bool)
        alive[rows[distances <= distances[:, -1:] / 4]] = False
        if alive[distinct].sum() < k:
            return Approximation()
        return self._calibrate(
            self._search_distinct, Request(queries, n_jobs, None, alive), k, recall
        )
