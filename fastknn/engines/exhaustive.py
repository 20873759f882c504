"""The engine with no filter at all: for rows that are too few to index, or that no other takes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastknn.core.collector import Collector, begin, finish
from fastknn.core.margins import Margins
from fastknn.core.source import Source
from fastknn.engines.costs import measuring_cycles
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import kernel
from fastknn.runtime.threads import TASK_WORK


@kernel
def offer_all(collector: Collector, ids: Array, n_queries: int) -> None:
    for query in range(n_queries):
        begin(collector, 0, query, 0.0)
        finish(collector, 0, query, ids, len(ids))


class Exhaustive(NamedTuple):
    """Measures each of its rows for each query."""

    ids: Array
    row_cycles: float
    width: int

    @classmethod
    def of(cls, source: Source) -> "Exhaustive":
        ids, width = np.arange(len(source.rows), dtype=np.int32), source.rows.shape[1]
        return cls(
            ids, measuring_cycles(1, source.values_a_row()) + source.metric.slow_cycles, width
        )

    @property
    def algorithm(self) -> str:
        return "brute"

    @property
    def is_scan(self) -> bool:
        return False

    def describe(self) -> str:
        return "every row"

    def renumbered(self, numbers: Array) -> "Exhaustive":
        return self._replace(ids=numbers.take(self.ids))

    def approximations(self) -> None:
        return None

    def query_cycles(self) -> float:
        return (len(self.ids) + 1) * self.row_cycles

    def largest_batch(self, k: int) -> int:
        return max(1, min(int(TASK_WORK / self.query_cycles()), 2**21 // min(self.width, 2**12)))

    def workspace(self, source: Source, n_queries: int, most_k: int) -> "ExhaustiveWorkspace":
        return ExhaustiveWorkspace(self, source.collector(Margins(), 1, most_k), n_queries)


@dataclass
class ExhaustiveWorkspace:
    engine: Exhaustive
    collector: Collector
    n_queries: int

    def search(self) -> int:
        offer_all(self.collector, self.engine.ids, self.n_queries)
        return int(self.n_queries * self.engine.query_cycles())
