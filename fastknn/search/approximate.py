"""Approximate search in k-means cells: in so many of them, or for a recall."""

from collections.abc import Callable

import numpy as np

from fastknn.core.metrics import Metric
from fastknn.core.norms import L1
from fastknn.engines.engine import Engine
from fastknn.engines.ivf.approximate import EstimatingEngine, for_estimates
from fastknn.engines.ivf.cells import Cells
from fastknn.engines.ivf.engine import CellEngine
from fastknn.runtime.arrays import Array, frozen
from fastknn.search.checks import check_values
from fastknn.search.recall import calibrate, sample_size
from fastknn.search.request import Request
from fastknn.search.stream import QueryStream
from fastknn.search.structure import Structure

Answer = tuple[Array, Array]
Search = Callable[[Engine, Request, int], Answer]
_LEAST_WORK = 25_000  # An exact query that takes fewer cycles has too little to save.
_OWN_SAMPLE_FROM = 1000  # A batch of this size is calibrated on its own queries.


class Approximator:
    """Runs `search` with short cuts."""

    def __init__(
        self,
        metric: Metric,
        structure: Structure,
        search: Search,
    ) -> None:
        assert isinstance(structure.engine, Cells)
        self._cells, self._estimates = structure.engine, for_estimates(structure.engine)
        self._metric = metric
        self._space, self._seed = structure.space, structure.seed
        self.search = search
        self._exact = CellEngine(self._cells, metric, self._space)
        # Engines are kept, as a search for one query is recorded for its engine.
        self._by_probes: dict[int, Engine] = {}
        self._streams: dict[tuple[int, float], QueryStream] = {}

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

    def for_recall(self, request: Request, k: int, recall: float) -> Answer | None:
        """Search with an effort that keeps `recall` on a sample of this batch or, if it is small,
        of the queries so far. None where the search should be exact."""
        count = len(request.queries)
        if count >= _OWN_SAMPLE_FROM:
            sample = request.part(self._draw(count, sample_size(count, k)))
            engine = self._calibrate(sample, k, recall)
            return self.search(engine, request, k) if engine else None
        check_values(frozen(request.queries, np.float64), request.name)  # Before any is remembered.
        self._metric.check_rows(frozen(request.queries, np.float64), request.name)
        stream = self._streams.get((k, recall)) or self._streams.setdefault(
            (k, recall), QueryStream(k, recall)
        )
        if arrived := stream.collect(request):
            stream.start(self._calibrate(arrived, k, recall))
        if (engine := stream.engine) is None:
            return None
        answer = self.search(engine, request, k)
        if len(audited := stream.choose_audits(count)):
            exact, _ = self.search(self._exact, request.part(audited), k)
            stream.audit(answer[0][audited], exact)
        return answer

    def _engine(self, effort: float) -> CellEngine:
        if self._metric.is_euclidean:
            return EstimatingEngine(self._estimates, self._metric, self._space, effort)
        if isinstance(self._metric.norm, L1):  # Walls are Euclidean, and sums are far longer.
            effort *= min(1.5 / len(self._space.centre) ** 0.5, 1)
        return CellEngine(self._cells, self._metric, self._space, effort)

    def _draw(self, count: int, size: int) -> Array:
        return np.random.default_rng(self._seed).choice(count, size, replace=False)

    def _calibrate(self, sample: Request, k: int, recall: float) -> Engine | None:
        def run(engine: CellEngine) -> tuple[Array, float]:
            tally: list[int] = []
            distances, _ = self.search(engine.counting(tally), sample, k)
            return distances, sum(tally) / len(distances)

        def attempt(effort: float) -> tuple[Array, float]:
            distances, work = run(self._engine(effort))
            return distances, work / exact_work

        exact, exact_work = run(self._exact)
        effort = calibrate(attempt, exact, recall) if exact_work >= _LEAST_WORK else None
        return None if effort is None else self._engine(effort)
