"""Approximate search in k-means cells: in so many of them, or for a recall."""

from collections.abc import Callable

import numpy as np

from fastknn.kernels.jit import Array
from fastknn.search.engines.scanning import Approximation, CellEngine
from fastknn.search.recall import calibrate, sample_size
from fastknn.search.request import Request

Answer = tuple[Array, Array]
_OWN_SAMPLE_FROM = 1000  # A batch of this size is calibrated on its own queries.


class Approximator:
    """Runs `search(engine, request, k)` with short cuts."""

    def __init__(
        self,
        engine: CellEngine,
        search: Callable[[CellEngine, Request, int], Answer],
        rows: Array,
        seed: int,
    ) -> None:
        self._engine, self._search, self._rows, self._seed = engine, search, rows, seed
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
            return self._nearest(self._calibrate(request, k, recall), request, k)
        if (k, recall) not in self._for_small_batches:
            own_rows = Request(self._rows, request.n_jobs, np.arange(len(self._rows)))
            self._for_small_batches[k, recall] = self._calibrate(own_rows, k, recall)
        return self._nearest(self._for_small_batches[k, recall], request, k)

    def _calibrate(self, whole: Request, k: int, recall: float) -> Approximation:
        rng, count = np.random.default_rng(self._seed), len(whole.queries)
        sample = whole.part(rng.choice(count, sample_size(k, count), replace=False))
        return calibrate(lambda way: self._nearest(way, sample, k)[0], recall)
