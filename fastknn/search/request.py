"""A batch of queries, with all the settings of the call."""

from typing import Any, NamedTuple

from fastknn.runtime.arrays import Array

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

    def part(self, chosen: Any) -> "Request":
        """The same request for some of the queries."""
        own = None if self.own is None else self.own[chosen]
        return self._replace(queries=self.queries[chosen], own=own)
