"""Approximate search in k-means cells: in so many of them, or for a recall."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastknn.core.rows import to_dense
from fastknn.core.source import Source
from fastknn.engines.costs import LEAST_COUNTED_FOR_RECALL
from fastknn.engines.engine import Approximations, Searchable
from fastknn.runtime.arrays import Array
from fastknn.search.batches import BatchRunner
from fastknn.search.recall import calibrate, sample_size
from fastknn.search.request import Answer, Request
from fastknn.search.stream import QueryStream

_OWN_SAMPLE_FROM = 1000  # A batch of this size is calibrated on its own queries.


class CalibratedEffort(NamedTuple):
    """What small batches have taught an index."""

    k: int
    recall: float
    effort: float


def _short_queries(rows: Array) -> Array:
    return np.flatnonzero(rows[:, -1] < 0)


class Approximator:
    """Chooses among an engine's short cuts."""

    def __init__(
        self, engine: Searchable, shortcuts: Approximations, source: Source, seed: int
    ) -> None:
        self._shortcuts, self._source, self._seed = shortcuts, source, seed
        self._exact = BatchRunner(engine, source)
        self._by_probes: dict[int, BatchRunner] = {}
        self._streams: dict[tuple[int, float], QueryStream] = {}

    def nearest(self, request: Request, k: int) -> Answer | None:
        """By the request's `n_probe` or `recall`. None where the search should be exact."""
        if request.n_probe is not None:
            return self._probe(request, k, request.n_probe)
        assert request.recall is not None
        if request.max_distance is not None:  # Most answers are short, and would be redone.
            return None
        answer = self._for_recall(request, k, float(request.recall))
        # Calibration counts no misses in a short answer, so each must be exact.
        if answer and len(short := _short_queries(answer[1])):
            answer[0][short], answer[1][short] = self._exact.nearest(request.part(short), k)
        return answer

    def efforts(self) -> tuple[CalibratedEffort, ...]:
        streams = list(self._streams.items())
        return tuple(CalibratedEffort(*key, it.effort) for key, it in streams if it.effort)

    def resume(self, efforts: Sequence[CalibratedEffort]) -> None:
        for k, recall, effort in efforts:
            self._stream(k, recall).start(effort)

    def _stream(self, k: int, recall: float) -> QueryStream:
        if (k, recall) not in self._streams:
            self._streams[k, recall] = QueryStream(k, recall, self._with_effort)
        return self._streams[k, recall]

    def _probe(self, request: Request, k: int, n_probe: int) -> Answer:
        """Scan each query's `n_probe` nearest cells, and more if those hold under `k` rows."""
        if n_probe >= self._shortcuts.n_cells:
            return self._exact.nearest(request, k)
        if n_probe not in self._by_probes:
            self._by_probes[n_probe] = BatchRunner(
                self._shortcuts.with_probes(n_probe), self._source
            )
        distances, rows = self._by_probes[n_probe].nearest(request, k)
        if request.max_distance is None and len(short := _short_queries(rows)):
            wider = n_probe + 1 + n_probe // 2
            distances[short], rows[short] = self._probe(request.part(short), k, wider)
        return distances, rows

    def _for_recall(self, request: Request, k: int, recall: float) -> Answer | None:
        """Search with an effort that keeps `recall` on a sample of this batch or, if it is small,
        of the queries so far."""
        count = len(request.queries)
        if count >= _OWN_SAMPLE_FROM:
            chosen = np.random.default_rng(self._seed).choice(count, sample_size(count, k), False)
            effort = self._calibrate(request.part(chosen), k, recall)
            return self._with_effort(effort).nearest(request, k) if effort else None
        stream = self._stream(k, recall)
        if stream.runner is None:  # A query that is refused must not be remembered.
            request = request._replace(queries=to_dense(request.queries, np.float64))
            self._source.metric.check_rows(request.queries, request.name)
        if arrived := stream.collect(request):
            stream.start(self._calibrate(arrived, k, recall))
        if (runner := stream.runner) is None:
            return None
        answer = runner.nearest(request, k)
        if len(audited := stream.choose_audits(count)):
            exact, _ = self._exact.nearest(request.part(audited), k)
            stream.audit(answer[0][audited], exact)
        return answer

    def _with_effort(self, effort: float) -> BatchRunner:
        return BatchRunner(self._shortcuts.with_effort(effort), self._source)

    def _calibrate(self, sample: Request, k: int, recall: float) -> float | None:
        def measure(runner: BatchRunner) -> tuple[Array, float]:
            tally: list[int] = []
            distances, _ = runner.nearest(sample, k, tally)
            return distances, sum(tally) / len(distances)

        def attempt(effort: float) -> tuple[Array, float]:
            distances, cycles = measure(self._with_effort(effort))
            return distances, cycles / exact_cycles

        exact, exact_cycles = measure(self._exact)
        return (
            calibrate(attempt, exact, recall) if exact_cycles >= LEAST_COUNTED_FOR_RECALL else None
        )
