"""Search over a fixed set of rows: batches, threads and collectors around an engine."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastknn.kernels.collector import Collector, Nearest, Source, Within, group_log, offer_all
from fastknn.kernels.distance import measurer
from fastknn.kernels.filters import Bytes
from fastknn.kernels.jit import Array, frozen
from fastknn.kernels.scan import RUN, Effort
from fastknn.kernels.space import Margins
from fastknn.kernels.topk import PADDING, new_lists
from fastknn.kernels.walk import Tree
from fastknn.search.cells import EXACT, Cells, largest_batch, search_cells
from fastknn.search.checks import check_result_size, check_values
from fastknn.search.copies import NO_COPIES
from fastknn.search.metrics import Metric
from fastknn.search.planner import build_structure
from fastknn.search.recall import CHECKED_BATCH, LADDER, SAMPLE, least_step
from fastknn.search.structure import Settings, Structure
from fastknn.search.threads import TASK_WORK, checkpoint, run_spans
from fastknn.search.tree import search_tree

_ALL_ALIVE = frozen(np.empty(0, bool))
_NONE_LEFT_OUT = frozen(np.empty(0, np.int64))
_NO_MARGINS = Margins(1.0, False, 0.0, 0.0, 1.0)
_ANY_COUNT = 2**40
_PILOT = 64  # Radius queries that size the logs of the others.


class Request(NamedTuple):
    """What both kinds of query are given."""

    queries: Array  # From `as_matrix`; their values are checked on the way.
    n_jobs: int | None
    own: Array | None = None  # For each query, a row to leave out, or -1.
    alive: Array | None = None  # For each row, whether it may be reported.

    def part(self, chosen: Any) -> "Request":
        own = None if self.own is None else self.own[chosen]
        return Request(self.queries[chosen], self.n_jobs, own, self.alive)


class Searcher:
    """Answers queries on `frozen` rows. With no structure it measures every row."""

    def __init__(self, rows: Array, metric: Metric, structure: Structure | None) -> None:
        self.rows, self.metric, self.structure = rows, metric, structure
        self._engine = None if structure is None else structure.engine
        self._steps: dict[tuple[int, float], int] = {}

    def describe(self) -> str:
        """The engine and its filters, for people."""
        if self.structure is None:
            return "every row"
        engine, parts = self.structure.engine, [self.structure.algorithm]
        if isinstance(engine, Tree):
            return f"{parts[0]} of depth {engine.depth}"
        if engine.clusters is not None:
            parts.append(f"{len(engine.clusters.radii)} clusters")
        if engine.head is not None:
            parts.append(f"head of {engine.panel.origins.shape[1]}")
        kind = "8-bit" if isinstance(engine.panel.filter, Bytes) else "float32"
        return ", ".join([*parts, f"{kind} filter"])

    @functools.cached_property
    def _source(self) -> Source:
        copies = NO_COPIES if self.structure is None else self.structure.copies
        measure = measurer(self.metric.formula, self.rows.dtype)
        raw = frozen(self.rows.view(np.uint8))
        return Source(raw, measure, self.metric.formula_params, *copies, _ALL_ALIVE)

    def _collector(self, request: Request, goal: Nearest | Within) -> Collector:
        queries, source = frozen(request.queries, np.float64), self._source
        check_values(queries, "Q")
        self.metric.check_rows(queries, "Q")
        if request.alive is not None:
            source = source._replace(alive=frozen(request.alive))
        k = goal.k if isinstance(goal, Nearest) else 28
        return Collector(
            source,
            _NO_MARGINS if self.structure is None else self.structure.space.margins,
            queries,
            _NONE_LEFT_OUT if request.own is None else frozen(request.own, np.int64),
            goal,
            new_lists(len(queries) if isinstance(self._engine, Cells) else 1, k),
            np.empty(RUN + 3 * k),
        )

    def _search(self, request: Request, goal: Nearest | Within, *approximation: Any) -> None:
        """Answer a batch on this thread."""
        collector, engine = self._collector(request, goal), self._engine
        if self.structure is None:
            ids, count = np.empty(256, np.int32), len(request.queries)
            step = max(1, TASK_WORK // (self.rows.size + 32 * len(self.rows)))
            for first in range(0, count, step):
                checkpoint()
                offer_all(collector, ids, first, min(first + step, count))
        elif isinstance(engine, Tree):
            # Points stand for neighbours only if all are eligible, and as near as they look.
            trusted = isinstance(goal, Nearest) and request.alive is None and self.metric.faithful
            needed = goal.k + (request.own is not None) if trusted else 0
            search_tree(engine, self.metric, self.structure.space, collector, needed)
        elif isinstance(engine, Cells):
            search_cells(engine, self.metric, self.structure.space, collector, *approximation)

    def _in_spans(self, answer: Callable[[slice], Any], request: Request, k: int) -> list[Any]:
        width = self.rows.shape[1]
        if isinstance(self._engine, Cells):
            work = self._engine.panel.words.size // 32 + 2000
            longest = largest_batch(self._engine, width, k)
        else:
            work = self.rows.size + len(self.rows) if self._engine is None else 250 * width + 500
            longest = max(1, min(2**16, 2**21 // width))
        return run_spans(answer, len(request.queries), work + 100 * k, request.n_jobs, longest)

    def _nearest(self, request: Request, k: int, *approximation: Any) -> tuple[Array, Array]:
        shape = (len(request.queries), k)
        distances, rows = np.empty(shape), np.empty(shape, np.int64)

        def answer(span: slice) -> None:
            goal = Nearest(k, distances[span], rows[span])
            self._search(request.part(span), goal, *approximation)

        self._in_spans(answer, request, k)
        return distances, rows

    def nearest(
        self, request: Request, k: int, n_probe: int | None = None, recall: float | None = None
    ) -> tuple[Array, Array]:
        """Distances and rows of the `k` nearest. At least `k` rows must be eligible."""
        if n_probe is not None and self.structure is not None:
            return self._clustered._probe(request, k, n_probe)
        if recall is not None and recall < 1 and self._worth_approximating(k):
            return self._nearest(request, k, self._effort(request, k, recall))
        return self._nearest(request, k)

    @functools.cached_property
    def _clustered(self) -> "Searcher":
        """This search by k-means cells, built on first need if another engine was chosen."""
        assert self.structure is not None
        if self.structure.algorithm == "kmeans":
            return Searcher(self.rows, self.metric, self.structure)
        settings = Settings("kmeans", None, self.structure.seed)
        return Searcher(
            self.rows, self.metric, build_structure(self.rows, self.metric, settings, 1)
        )

    def _probe(self, request: Request, k: int, n_probe: int) -> tuple[Array, Array]:
        assert isinstance(self._engine, Cells)
        if n_probe >= len(self._engine.panel.origins):
            return self._nearest(request, k)
        distances, rows = self._nearest(request, k, EXACT, n_probe)
        short = np.flatnonzero(rows[:, -1] < 0)
        if len(short):
            wider = n_probe + 1 + n_probe // 2
            distances[short], rows[short] = self._probe(request.part(short), k, wider)
        return distances, rows

    def _worth_approximating(self, k: int) -> bool:
        engine = self._engine
        return isinstance(engine, Cells) and engine.clusters is not None and k < len(self.rows)

    def _effort(self, request: Request, k: int, recall: float) -> Effort:
        """The effort that keeps `recall` on training rows, and on this batch if it is large."""

        def calibrate(whole: Request, start: int | None) -> int:
            assert self.structure is not None
            rng, count = np.random.default_rng(self.structure.seed), len(whole.queries)
            sample = whole.part(rng.choice(count, min(count, SAMPLE), replace=False))
            return least_step(lambda effort: self._nearest(sample, k, effort)[0], recall, start)

        if (k, recall) not in self._steps:
            own_rows = Request(self.rows, request.n_jobs, np.arange(len(self.rows)))
            self._steps[k, recall] = calibrate(own_rows, None)
        step = self._steps[k, recall]
        return LADDER[calibrate(request, step) if len(request.queries) >= CHECKED_BATCH else step]

    def _log(self, request: Request, radii: Array, size: int) -> Within:
        columns = (np.empty(size, dtype) for dtype in (np.float64, np.int32, np.int32))
        log = Within(_ANY_COUNT, *columns, np.zeros(1, np.int64), frozen(radii, np.float64))
        self._search(request, log)
        return log

    def within(self, request: Request, radii: Array, sort: bool) -> tuple[Array, Array, Array]:
        """Distances, rows and each query's offset: by (distance, row) if `sort`, else by row."""
        count, each, totals = len(request.queries), 64.0, []
        if count >= 16 * _PILOT or count * len(self.rows) > 2**30:
            pilot = slice(None, None, max(count // _PILOT, 1))
            each = self._log(request.part(pilot), radii[pilot], 0).total[0] / len(radii[pilot])
            check_result_size(int(each * count / 2), "the radius")

        def answer(span: slice) -> Within:
            size = int(1.5 * each * (span.stop - span.start)) + 2**16
            log = self._log(request.part(span), radii[span], size)
            totals.append(int(log.total[0]))
            check_result_size(sum(totals), "the radius")
            return (
                log
                if totals and log.total[0] <= size
                else self._log(request.part(span), radii[span], log.total[0])
            )

        logs = self._in_spans(answer, request, 28)
        counts = [
            np.bincount(log.queries[: log.total[0]], minlength=len(log.radii)) for log in logs
        ]
        offsets = np.cumsum(np.concatenate([[0], *counts]))
        out = (np.empty(offsets[-1] + PADDING), np.empty(offsets[-1] + PADDING, np.int64))
        firsts = np.cumsum([0, *map(len, counts)])

        def group(span: slice) -> None:
            for part in range(span.start, span.stop):
                group_log(logs[part], offsets[firsts[part] : firsts[part + 1]].copy(), out, sort)

        run_spans(group, len(logs), 60 * offsets[-1] / max(len(logs), 1), request.n_jobs)
        return out[0][:-PADDING], out[1][:-PADDING], offsets
