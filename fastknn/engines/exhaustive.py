"""The engine with no filter at all: for rows that are too few to index, or that no other takes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastknn.core.collector import Collector, begin, finish, keys_for, offer
from fastknn.core.keys import NEVER
from fastknn.core.margins import Margins
from fastknn.core.source import Source
from fastknn.engines.costs import measuring_cycles
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.memory import item
from fastknn.runtime.threads import TASK_WORK

NO_STARTS = np.empty(0, np.int64)


@kernel
def offer_all(collector: Collector, ids: Array, starts: Array, n_queries: int) -> None:
    for query in range(n_queries):
        begin(collector, 0, query, 0.0)
        start, stop = 0, len(ids)
        if len(starts):
            low, high, banned = keys_for(collector, query)
            start, stop = item(starts, low), item(starts, min(high + 1, len(starts) - 1))
            if banned != NEVER:
                offer(collector, 0, query, ids, item(starts, banned))
                start = item(starts, banned + 1)
        finish(collector, 0, query, ids[start:], stop - start)


def measured_row_cycles(source: Source) -> float:
    return measuring_cycles(1, source.values_a_row()) + source.metric.slow_cycles


class Exhaustive(NamedTuple):
    """Measures each of its rows for each query, or each that has an eligible key."""

    ids: Array
    starts: Array  # Where each key's rows start, if the ids are in the order of their keys.
    cycles: float  # Of a typical query.
    width: int

    @classmethod
    def of(
        cls, source: Source, ids: Array | None = None, starts: Array = NO_STARTS, rows: float = 0
    ) -> Exhaustive:
        """Of all rows, or of `ids`. A query measures about so many `rows`, by default all."""
        ids = np.arange(len(source.rows), dtype=np.int32) if ids is None else ids
        return cls(
            ids,
            starts,
            ((rows or len(ids)) + 1) * measured_row_cycles(source),
            source.rows.shape[1],
        )

    @property
    def algorithm(self) -> str:
        return "brute"

    @property
    def is_scan(self) -> bool:
        return False

    def describe(self) -> str:
        return "every row"

    def renumbered(self, numbers: Array) -> Exhaustive:
        return self._replace(ids=numbers.take(self.ids))

    def approximations(self) -> None:
        return None

    def query_cycles(self) -> float:
        return self.cycles

    def largest_batch(self, k: int) -> int:
        return max(1, min(int(TASK_WORK / self.query_cycles()), 2**21 // min(self.width, 2**12)))

    def workspace(self, source: Source, n_queries: int, most_k: int) -> ExhaustiveWorkspace:
        return ExhaustiveWorkspace(self, source.collector(Margins(), 1, most_k), n_queries)


@dataclass
class ExhaustiveWorkspace:
    engine: Exhaustive
    collector: Collector
    n_queries: int

    def search(self) -> int:
        offer_all(self.collector, self.engine.ids, self.engine.starts, self.n_queries)
        return int(self.n_queries * self.engine.query_cycles())
