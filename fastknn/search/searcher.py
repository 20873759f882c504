"""Search over a fixed set of rows: batches, threads and collectors around an engine."""

import numpy as np

from fastknn.core.collector import Collector, Nearest, Source, Within
from fastknn.core.duplicates import NO_COPIES
from fastknn.core.formulas import measurer
from fastknn.core.margins import Margins
from fastknn.core.metrics import Metric
from fastknn.core.topk import new_lists
from fastknn.engines.engine import Engine, EveryRow
from fastknn.engines.ivf.batch import RUN
from fastknn.engines.ivf.engine import CellEngine
from fastknn.engines.tree.engine import TreeEngine
from fastknn.engines.tree.walk import Tree
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.steps import Do, Recording, do_now
from fastknn.runtime.threads import run_spans
from fastknn.search.approximate import Approximator
from fastknn.search.checks import check_values
from fastknn.search.planner import build_structure
from fastknn.search.radius import Logs, join_logs
from fastknn.search.request import Request
from fastknn.search.structure import Settings, Structure

_ALL_ALIVE = frozen(np.empty(0, bool))
_NONE_LEFT_OUT = frozen(np.empty(0, np.int64))
_NO_MARGINS = Margins(1.0, False, 0.0, 0.0, 1.0)
_RADIUS_K = 28  # Lists of this k hold a radius query's rows on their way to the log.
_LARGEST_KEPT_K, _MOST_KEPT = 1024, 4
_LEAST_APPROXIMATED = 10_000  # An index with less work than this is not worth calibrating.


class Searcher:
    """Answers queries on `frozen` rows. With no structure it measures every row."""

    def __init__(self, rows: Array, metric: Metric, structure: Structure | None) -> None:
        self.rows, self.metric, self.structure = rows, metric, structure
        self._engine: Engine
        if structure is None:
            self._engine = EveryRow(rows)
        elif isinstance(structure.engine, Tree):
            self._engine = TreeEngine(structure.engine, metric, structure.space)
        else:
            self._engine = CellEngine(structure.engine, metric, structure.space)
        # Made on first need. Threads that race make equal ones, so no lock can outlive a fork.
        self._source: Source | None = None
        self._approximator: Approximator | None = None
        self._kept: dict[tuple[Engine, int], tuple[Array, Recording, Array, Array]] = {}

    def describe(self) -> str:
        """The engine and its filters, for people."""
        shape = self._engine.describe()
        return shape if self.structure is None else f"{self.structure.algorithm}, {shape}"

    def nearest(self, request: Request, k: int) -> tuple[Array, Array]:
        """Distances and rows of the `k` nearest. At least `k` rows must be eligible."""
        n_probe, recall = request.n_probe, request.recall
        if n_probe is not None and self.structure is not None:
            return self._approximately(request.n_jobs).probe(request, k, n_probe)
        if recall is not None and recall < 1 and self._repays_approximation(k):
            return self._approximately(request.n_jobs).for_recall(
                request, k, recall
            ) or self._nearest(self._engine, request, k)
        return self._nearest(self._engine, request, k)

    def within(self, request: Request, radii: Array, sort: bool) -> tuple[Array, Array, Array]:
        """Distances, rows and each query's offset: by (distance, row) if `sort`, else by row."""
        engine = self._engine
        logs = Logs(lambda at, log: self._run(engine, request.part(at), log), radii, len(self.rows))
        longest = engine.largest_batch(_RADIUS_K)
        written = run_spans(logs.write, len(radii), engine.work + 1000, request.n_jobs, longest)
        return join_logs(written, sort, request.n_jobs)

    def _new_source(self) -> Source:
        copies = NO_COPIES if self.structure is None else self.structure.next_copy
        measure = measurer(self.metric.formula, self.rows.dtype)
        raw = frozen(self.rows.view(np.uint8))
        self._source = Source(raw, measure, self.metric.formula_params, copies, _ALL_ALIVE)
        return self._source

    def _collector(self, request: Request, goal: Nearest | Within) -> Collector:
        queries, source = frozen(request.queries, np.float64), self._source or self._new_source()
        if request.alive is not None:
            source = source._replace(alive=frozen(request.alive))
        k = goal.k if isinstance(goal, Nearest) else _RADIUS_K
        # Points stand for neighbours only if all are eligible, and as near as they look.
        trusted = isinstance(goal, Nearest) and self.metric.faithful and request.alive is None
        return Collector(
            source,
            _NO_MARGINS if self.structure is None else self.structure.space.margins,
            queries,
            _NONE_LEFT_OUT if request.own is None else frozen(request.own, np.int64),
            goal,
            new_lists(len(queries) if self._engine.together else 1, k),
            np.empty(RUN + 3 * k + 64),
            k + (request.own is not None) if trusted else 0,
        )

    def _run(
        self, engine: Engine, request: Request, goal: Nearest | Within, do: Do = do_now
    ) -> None:
        collector = self._collector(request, goal)
        do(check_values, collector.queries, request.name)
        if self.metric.lift is not None:
            do(self.metric.check_rows, collector.queries, request.name)
        engine.search(collector, do)

    def _nearest(self, engine: Engine, request: Request, k: int) -> tuple[Array, Array]:
        queries, _, own, alive, *_ = request
        count = len(queries)
        if (
            count == 1
            and request.name == "Q"
            and own is None
            and alive is None
            and k <= _LARGEST_KEPT_K
        ):
            return self._nearest_to_one(engine, queries, k)
        distances, rows = np.empty((count, k)), np.empty((count, k), np.int64)

        def answer(span: slice) -> None:
            self._run(engine, request.part(span), Nearest(k, distances[span], rows[span]))

        run_spans(answer, count, engine.work + 100 * k, request.n_jobs, engine.largest_batch(k))
        return distances, rows

    def _nearest_to_one(self, engine: Engine, query: Array, k: int) -> tuple[Array, Array]:
        # Taking a recording out is atomic, so no two threads play the same one.
        key = engine, k
        buffer, recording, distances, rows = kept = self._kept.pop(key, None) or self._record(*key)
        buffer[...] = query
        recording.play()
        answer = distances.copy(), rows.copy()
        self._kept[key] = kept
        return answer

    def _record(self, engine: Engine, k: int) -> tuple[Array, Recording, Array, Array]:
        if len(self._kept) >= _MOST_KEPT:
            self._kept.clear()
        buffer, recording = np.empty((1, self.rows.shape[1])), Recording()
        goal = Nearest(k, np.empty((1, k)), np.empty((1, k), np.int64))
        self._run(engine, Request(buffer, 1), goal, recording.add)
        return buffer, recording, goal.distances, goal.rows

    def _repays_approximation(self, k: int) -> bool:
        scans = isinstance(self._engine, CellEngine)
        return scans and self._engine.work > _LEAST_APPROXIMATED and 8 * k < len(self.rows)

    def _approximately(self, n_jobs: int | None) -> Approximator:
        """Search by k-means cells, which are built now if another engine was chosen."""
        if self._approximator is None:
            structure = self.structure
            assert structure is not None
            if structure.algorithm != "kmeans":
                settings = Settings("kmeans", None, structure.seed)
                structure = build_structure(self.rows, self.metric, settings, n_jobs)
            cells = Searcher(self.rows, self.metric, structure)
            self._approximator = Approximator(self.metric, structure, cells._nearest)
        return self._approximator
