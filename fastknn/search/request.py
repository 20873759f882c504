"""A batch of queries, and which rows may answer them."""

from typing import Any, NamedTuple

from fastknn.runtime.arrays import Array


class Request(NamedTuple):
    """What both kinds of query are given."""

    queries: Array  # From `as_matrix`; their values are checked on the way.
    n_jobs: int | None
    own: Array | None = None  # For each query, a row to leave out, or -1.
    alive: Array | None = None  # For each row, whether it may be reported.

    def part(self, chosen: Any) -> "Request":
        own = None if self.own is None else self.own[chosen]
        return Request(self.queries[chosen], self.n_jobs, own, self.alive)
