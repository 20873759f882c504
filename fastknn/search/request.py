"""A batch of queries, with all the settings of the call."""

from typing import Any, NamedTuple

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.search.rules import Rule

Answer = tuple[Array, Array]  # Distances and rows, with a line for each query.


class Request(NamedTuple):
    """What every kind of query is given. Settings travel here, never on a shared index."""

    queries: Any  # A matrix; or None for the indexed rows `own`, by default all of them.
    n_jobs: int | None = None
    own: Array | None = None  # For each query, a row to leave out, or -1.
    alive: Array | None = None  # For each stored row, whether it may be reported.
    n_probe: int | None = None
    recall: float | None = None
    name: str = "Q"  # What errors call the queries.
    among: Any = None  # A mask, row numbers or a `Rule`. Below `Index`, only a rule.
    max_distance: Any = None  # A number, or one for each query.
    partial: bool = False  # Whether a query may get fewer than k rows.

    def part(self, chosen: Any) -> Request:
        """The same request for some of the queries."""
        own = None if self.own is None else self.own[chosen]
        among = self.among.part(chosen) if isinstance(self.among, Rule) else self.among
        farthest = self.max_distance[chosen] if np.ndim(self.max_distance) else self.max_distance
        queries = None if self.queries is None else self.queries[chosen]
        return self._replace(queries=queries, own=own, among=among, max_distance=farthest)
