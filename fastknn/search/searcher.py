"""Search over a fixed set of rows: exactly, or by the short cuts that a request allows."""

from fastknn.core.duplicates import NO_COPIES
from fastknn.core.metrics import Metric
from fastknn.core.source import Source
from fastknn.engines.exhaustive import Exhaustive
from fastknn.runtime.arrays import Array
from fastknn.search.approximate import Approximator
from fastknn.search.batches import BatchRunner
from fastknn.search.planner import Settings, Structure, build_structure
from fastknn.search.request import Answer, Request

_LEAST_APPROXIMATED = 10_000  # A query of fewer cycles is not worth calibrating for.


class Searcher:
    """Answers queries on C-ordered rows. With no structure it measures every row."""

    def __init__(self, rows: Array, metric: Metric, structure: Structure | None) -> None:
        self.rows, self.metric, self.structure = rows, metric, structure
        self._source = Source(rows, metric, structure.next_copy if structure else NO_COPIES)
        self._exact = BatchRunner(
            structure.engine if structure else Exhaustive(*rows.shape), self._source
        )
        # Made on first need. Threads that race make equal ones, so no lock can outlive a fork.
        self._approximator: Approximator | None = None
        self.later_cells: Structure | None = None  # If the engine has no short cuts of its own.

    def describe(self) -> str:
        """The engine and its filters, for people."""
        if self.structure is None:
            return "every row"
        engines = [each.engine for each in (self.structure, self.later_cells) if each]
        return "; for approximate queries, ".join(f"{e.algorithm}, {e.describe()}" for e in engines)

    def nearest(self, request: Request, k: int) -> Answer:
        """Distances and rows of the `k` nearest. At least `k` rows must be eligible."""
        n_probe, recall, structure = request.n_probe, request.recall, self.structure
        if n_probe is not None and structure is not None:
            return self._approximately(structure, request.n_jobs).probe(request, k, n_probe)
        if recall is not None and recall < 1 and structure and self._repays_recall(structure, k):
            approximator = self._approximately(structure, request.n_jobs)
            return approximator.for_recall(request, k, recall) or self._exact.nearest(request, k)
        return self._exact.nearest(request, k)

    def within(self, request: Request, radii: Array, sort: bool) -> tuple[Array, Array, Array]:
        """Distances, rows and each query's offset: by (distance, row) if `sort`, else by row."""
        return self._exact.within(request, radii, sort)

    def _repays_recall(self, structure: Structure, k: int) -> bool:
        engine = structure.engine
        return (
            engine.is_scan
            and engine.query_cycles() > _LEAST_APPROXIMATED
            and 8 * k < len(self.rows)
        )

    def _approximately(self, structure: Structure, n_jobs: int | None) -> Approximator:
        """Search by k-means cells, which are built now if another engine was chosen."""
        if self._approximator is None:
            shortcuts = structure.engine.approximations()
            if shortcuts is None:
                settings = Settings("kmeans", None, structure.seed)
                structure = self.later_cells = build_structure(
                    self.rows, self.metric, settings, n_jobs
                )
                shortcuts = structure.engine.approximations()
            assert shortcuts is not None
            source = Source(self.rows, self.metric, structure.next_copy)
            self._approximator = Approximator(structure.engine, shortcuts, source, structure.seed)
        return self._approximator
