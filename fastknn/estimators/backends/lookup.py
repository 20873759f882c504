"""The queries of one call, bound to the backend that answers them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastknn.estimators.backends.protocol import Backend
from fastknn.runtime.arrays import Array
from fastknn.search.request import Request
from fastknn.search.rules import Rule, checked_mask

Chosen = slice | Array  # Some of the queries, by their positions in ascending order.


def checked_among(among: Any, n_rows: int, n_queries: int | None = None) -> Any:
    """None, a mask, or a rule with a key for each query. By default the queries are the rows."""
    if not isinstance(among, Rule):
        return None if among is None else checked_mask(among, n_rows)
    if n_queries is None:
        return among.checked(n_rows, n_rows, np.arange(n_rows))
    return among.checked(n_rows, n_queries, None)


@dataclass
class Lookup:
    """Finds the neighbours of some queries. A subclass may find them in another way."""

    backend: Backend
    request: Request  # Its `among` comes from `checked_among`.

    def __len__(self) -> int:
        queries, own = self.request.queries, self.request.own
        if queries is not None:
            return queries.shape[0]
        return len(self.backend if own is None else own)

    @property
    def leaves_out(self) -> bool:
        """Whether the queries are training rows, none of which is its own neighbour."""
        return self.request.queries is None or self.request.own is not None

    def points(self) -> Any:
        """The queries as a matrix."""
        queries, own = self.request.queries, self.request.own
        if queries is not None:
            return queries
        return self.backend.data if own is None else self.backend.data[own]

    def keys(self) -> list[Array]:
        """What `among` makes of each query, and of the row that it leaves out."""
        among, own = self.request.among, self.request.own
        if among is None:
            return []
        is_rule = isinstance(among, Rule)
        keys = [among.query_ranks] if is_rule else []
        if self.leaves_out:
            of_rows = among.row_ranks if is_rule else among
            keys.append(of_rows if own is None else of_rows[own])
        return keys

    def part(self, chosen: Chosen) -> Self:
        """The same lookup for some of the queries."""
        request = self.request
        if request.queries is None and request.own is None:
            request = request._replace(own=np.arange(len(self)))
        return replace(self, request=request.part(chosen))

    def nearest(self, k: int) -> tuple[Array, Array]:
        """Distances and rows of the `k` nearest. Places that no row can fill hold NaN and -1."""
        if self.request.among is None and k < len(self.backend):
            return self.backend.nearest(self.request, k)
        distances, rows = self.backend.nearest(self.request._replace(partial=True), k)
        distances[rows < 0] = np.nan
        return distances, rows

    def nearest_to(self, chosen: Chosen, k: int) -> tuple[Array, Array]:
        """`nearest` for some of the queries."""
        return self.part(chosen).nearest(k)

    def within(self, radius: Any, sort: bool) -> tuple[Array, Array, Array]:
        """As `Backend.within`."""
        return self.backend.within(self.request, radius, bool(sort))
