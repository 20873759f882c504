"""Search over a fixed set of rows: exactly, or by the short cuts that a request allows."""

from typing import NamedTuple

from fastknn.core.metrics import Metric
from fastknn.core.rows import Rows
from fastknn.core.source import plain_form, source_of
from fastknn.core.space import has_space
from fastknn.engines.costs import LEAST_PRICED_FOR_RECALL
from fastknn.engines.exhaustive import Exhaustive
from fastknn.runtime.arrays import Array
from fastknn.search.approximate import Approximator, CalibratedEffort
from fastknn.search.batches import BatchRunner
from fastknn.search.planner import Settings, Structure, build_structure
from fastknn.search.request import Answer, Request
from fastknn.search.selection import Selection
from fastknn.search.self_join import exact_runner

_LEAST_SHARE_APPROXIMATED = 1 / 8  # Rarer rows are gathered, and searched exactly, as quickly.
_MOST_SELECTIONS = 2  # Each may hold another engine.


class Searcher:
    """Answers queries on stored rows, dense or sparse. With no structure it measures every row."""

    def __init__(self, rows: Rows, metric: Metric, structure: Structure | None) -> None:
        self.rows, self.metric, self.structure = rows, metric, structure
        if structure is None:
            self.source = source_of(plain_form(rows, metric), metric)
        else:
            self.source = source_of(structure.rows, metric, structure.next_copy)
        engine = structure.engine if structure else Exhaustive.of(self.source)
        self._exact = exact_runner(engine, self.source)
        # Made on first need. Threads that race make equal ones, so no lock can outlive a fork.
        self._approximator: Approximator | None = None
        self._selections: list[Selection] = []  # The last used first.
        self.later_cells: Structure | None = None  # If the engine has no short cuts of its own.

    def describe(self) -> str:
        """The engine and its filters, for people."""
        if self.structure is None:
            return "every row"
        engines = [each.engine for each in (self.structure, self.later_cells) if each]
        return "; for approximate queries, ".join(f"{e.algorithm}, {e.describe()}" for e in engines)

    def nearest(self, request: Request, k: int) -> Answer:
        """Distances and rows of the `k` nearest, padded with infinity and -1."""
        if (request.n_probe or request.recall) and (answer := self._approximately(request, k)):
            return answer
        runner, request = self._route(request)
        return runner.nearest(request, k)

    def within(self, request: Request, radii: Array, sort: bool) -> tuple[Array, Array, Array]:
        """Distances, rows and each query's offset: by (distance, row) if `sort`, else by row."""
        runner, request = self._route(request)
        return runner.within(request, radii, sort)

    def count(self, request: Request, radii: Array) -> Array:
        """How many rows lie within each query's radius."""
        runner, request = self._route(request)
        return runner.count(request, radii)

    def plain_runner(self) -> BatchRunner | None:
        """The exact search, if it takes all queries, and reports all distances as they are."""
        metric = self.metric
        return None if metric.allows_nan or metric.bit_formula else self._exact

    def _route(self, request: Request) -> tuple[BatchRunner, Request]:
        """The exact search that suits a request best, and the request to give it."""
        if not self.source.takes(request.queries):
            return Searcher(self.rows, self.metric, None)._route(request)
        if (request.alive is None and request.among is None) or self.structure is None:
            return self._exact, request
        return self._selection(self.structure, request).route(request)

    def _selection(self, structure: Structure, request: Request) -> Selection:
        kept = self._selections
        selection = next((each for each in kept if each.serves(request)), None)
        selection = selection or Selection(structure.engine, self._exact, request, structure.seed)
        self._selections = [selection, *(each for each in kept if each is not selection)][
            :_MOST_SELECTIONS
        ]
        return selection

    def _approximately(self, request: Request, k: int) -> Answer | None:
        """None where the search should be exact."""
        structure, recall = self.structure, request.recall
        if not structure or (recall and not (recall < 1 and self._repays_recall(structure, k))):
            return None
        if request.alive is not None or request.among is not None:
            eligible = self._selection(structure, request).mean_eligible(request)
            if eligible < _LEAST_SHARE_APPROXIMATED * len(self.rows):
                return None
        approximator = self.approximator(request.n_jobs)
        return approximator.nearest(request, k) if approximator else None

    def _repays_recall(self, structure: Structure, k: int) -> bool:
        engine = structure.engine
        is_slow = engine.is_scan and engine.query_cycles() > LEAST_PRICED_FOR_RECALL
        return is_slow and 8 * k < len(self.rows)

    def approximator(self, n_jobs: int | None) -> Approximator | None:
        """The engine's short cuts, or else those of k-means cells, which are then built now."""
        structure = self.later_cells or self.structure
        if self._approximator is None and structure is not None:
            shortcuts = structure.engine.approximations()
            if shortcuts is None and has_space(structure.rows, self.metric):
                settings = Settings("kmeans", None, structure.seed)
                structure = build_structure(structure.rows, self.metric, settings, n_jobs)
                self.later_cells, shortcuts = structure, structure.engine.approximations()
            if shortcuts is not None:
                source = source_of(structure.rows, self.metric, structure.next_copy)
                self._approximator = Approximator(
                    structure.engine, shortcuts, source, structure.seed
                )
        return self._approximator

    def learned(self) -> Learned:
        """What approximate queries have added, for storage."""
        return Learned(self.later_cells, self._approximator.efforts() if self._approximator else ())

    def resume(self, learned: Learned) -> None:
        self.later_cells = learned.later_cells
        if learned.efforts and (approximator := self.approximator(None)):
            approximator.resume(learned.efforts)


class Learned(NamedTuple):
    later_cells: Structure | None
    efforts: tuple[CalibratedEffort, ...]
