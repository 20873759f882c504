"""What a `Searcher` asks of an engine, and the engine that has no filter at all."""

from typing import Any, Protocol

import numpy as np

from fastknn.kernels.collector import Collector, offer_all
from fastknn.kernels.jit import Array
from fastknn.search.threads import TASK_WORK, checkpoint


class Engine(Protocol):
    """A built structure, ready to search. It holds no state of any query."""

    together: bool  # Whether the queries of a batch are in flight at once, or one at a time.
    work: float  # A rough guess at the cycles that a query takes.

    def describe(self) -> str:
        """Its shape and its filters, for people."""

    def largest_batch(self, k: int) -> int:
        """The most queries to run at once."""

    def scratch(self, collector: Collector) -> Any:
        """Space for `run`, which serves that collector again when its queries are overwritten."""

    def run(self, collector: Collector, scratch: Any) -> float:
        """Answer the collector's queries, and return the work that it took, in cycles."""


class EveryRow:
    """Measures each row for each query: for the few rows that are not yet worth indexing."""

    together = False

    def __init__(self, rows: Array) -> None:
        self.work: float = rows.size + 32 * len(rows) + 100
        self._width = rows.shape[1]

    def describe(self) -> str:
        return "every row"

    def largest_batch(self, k: int) -> int:
        return max(1, min(int(TASK_WORK / self.work), 2**21 // self._width))

    def scratch(self, collector: Collector) -> Array:
        return np.empty(256, np.int32)

    def run(self, collector: Collector, scratch: Array) -> float:
        checkpoint()
        offer_all(collector, scratch)
        return self.work * len(collector.queries)
