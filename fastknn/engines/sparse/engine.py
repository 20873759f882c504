"""The sparse engine: running its searches."""

from typing import NamedTuple

import numpy as np

from fastknn.core.margins import Margins
from fastknn.core.source import Source
from fastknn.engines.costs import measuring_cycles
from fastknn.engines.sparse.candidates import new_candidates
from fastknn.engines.sparse.postings import Postings, lowest_in_strips
from fastknn.engines.sparse.scan import Scan, scan_postings
from fastknn.engines.sparse.sums import new_sums, new_terms
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import TASK_WORK, checkpoint

ALGORITHM = "postings"
_LARGEST_BATCH = 1024  # Queries share no work, and short batches keep the threads level.


class SparseEngine(NamedTuple):
    postings: Postings
    typical_cycles: float  # Of a query that is like a row.

    @property
    def algorithm(self) -> str:
        return ALGORITHM

    @property
    def is_scan(self) -> bool:
        return False

    def describe(self) -> str:
        used, dense = np.count_nonzero(self.postings.starts), len(self.postings.dense)
        return f"{used - dense} listed and {dense} dense columns"

    def renumbered(self, numbers: Array) -> SparseEngine:
        ids = numbers.take(self.postings.ids)
        postings = self.postings._replace(ids=ids, lowest_ids=lowest_in_strips(ids))
        return self._replace(postings=postings)

    def approximations(self) -> None:
        return None

    def query_cycles(self) -> float:
        return self.typical_cycles

    def largest_batch(self, k: int) -> int:
        return _LARGEST_BATCH

    def workspace(self, source: Source, n_queries: int, most_k: int) -> SparseWorkspace:
        return SparseWorkspace(self.postings, source, n_queries, most_k)


class SparseWorkspace:
    def __init__(self, postings: Postings, source: Source, n_queries: int, most_k: int) -> None:
        self.collector = source.collector(Margins(), 1, most_k)
        self._held = new_candidates(self.collector, postings, most_k)
        self._scan = Scan(
            held=self._held,
            terms=new_terms(0),
            sums=new_sums(),
            n_queries=n_queries,
            measuring_cycles=int(measuring_cycles(1, source.values_a_row())),
            budget=TASK_WORK,
        )

    def search(self) -> int:
        scan, n_values = self._scan, len(self.collector.query_columns)
        if len(scan.terms.listed) < n_values:  # Enough for any one query.
            scan.terms = new_terms(2 * int(np.diff(self.collector.query_offsets).max()))
        scan.block = scan.cycles = self._held.query = 0
        while scan_postings(scan):
            checkpoint()
        return scan.cycles
