"""The engine with no filter at all: for the few rows that are not yet worth indexing."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastknn.core.collector import Collector, begin, finish, offer
from fastknn.core.margins import Margins
from fastknn.core.source import Source
from fastknn.engines.costs import measuring_cycles
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.memory import on_stack, put
from fastknn.runtime.threads import TASK_WORK

_IDS_AT_ONCE = 256


@kernel
def offer_all(collector: Collector) -> None:
    rows, ids = len(collector.raw_rows), on_stack(np.int32, _IDS_AT_ONCE)
    for query in range(len(collector.queries)):
        begin(collector, 0, query, 0.0)
        for start in range(0, rows, _IDS_AT_ONCE):
            count = min(_IDS_AT_ONCE, rows - start)
            for at in range(count):
                put(ids, at, start + at)
            offer(collector, 0, query, ids, count)
        finish(collector, 0, query, ids, 0)


class Exhaustive(NamedTuple):
    """Measures each row for each query. Never planned or stored, it is only `Searchable`."""

    n_rows: int
    width: int

    def query_cycles(self) -> float:
        return measuring_cycles(self.n_rows + 1, self.width)

    def largest_batch(self, k: int) -> int:
        return max(1, min(int(TASK_WORK / self.query_cycles()), 2**21 // self.width))

    def workspace(self, source: Source, n_queries: int, most_k: int) -> "ExhaustiveWorkspace":
        cycles = int(n_queries * self.query_cycles())
        return ExhaustiveWorkspace(source.collector(Margins(), 1, most_k), cycles)


@dataclass
class ExhaustiveWorkspace:
    collector: Collector
    cycles: int

    def search(self) -> int:
        offer_all(self.collector)
        return self.cycles
