"""What a `Searcher` asks of an engine, and the engine that has no filter at all."""

from typing import Protocol

import numpy as np

from fastknn.core.collector import Collector, offer_all
from fastknn.runtime.arrays import Array
from fastknn.runtime.steps import Do
from fastknn.runtime.threads import TASK_WORK


class Engine(Protocol):
    """A built structure, ready to search. It holds no state of any query."""

    together: bool  # Whether the queries of a batch are in flight at once, or one at a time.
    work: float  # A rough guess at the cycles that a query takes.

    def describe(self) -> str:
        """Its shape and its filters, for people."""

    def largest_batch(self, k: int) -> int:
        """The most queries to search for at once."""

    def search(self, collector: Collector, do: Do) -> None:
        """Answer the collector's queries. All that depends on their values goes through `do`."""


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

    def search(self, collector: Collector, do: Do) -> None:
        do(offer_all, collector, np.empty(256, np.int32))
