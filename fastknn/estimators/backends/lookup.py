"""The queries of one call, bound to the backend that answers them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastknn.estimators.backends.protocol import Backend
from fastknn.runtime.arrays import Array
from fastknn.search.request import Request

Chosen = slice | Array  # Some of the queries, by their positions in ascending order.


@dataclass
class Lookup:
    """Finds the neighbours of some queries. A subclass may find them in another way."""

    backend: Backend
    request: Request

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

    def part(self, chosen: Chosen) -> Self:
        """The same lookup for some of the queries."""
        request = self.request
        if request.queries is not None:
            return replace(self, request=request.part(chosen))
        own = np.arange(len(self)) if request.own is None else request.own
        return replace(self, request=request._replace(own=own[chosen]))

    def nearest(self, k: int) -> tuple[Array, Array]:
        """Distances and rows of the `k` nearest. Places that no row can fill have distance NaN."""
        size = len(self.backend)
        if k < size or k == size - self.leaves_out:
            return self.backend.nearest(self.request, k)
        own = self.request.own
        eligible = np.full(len(self), size) - (self.leaves_out if own is None else own >= 0)
        distances, rows = np.full((len(self), k), np.nan), np.zeros((len(self), k), np.int64)
        for count in np.unique(eligible[eligible > 0]).tolist():
            chosen = np.flatnonzero(eligible == count)
            found = self.backend.nearest(self.part(chosen).request, count)
            distances[chosen, :count], rows[chosen, :count] = found
        return distances, rows

    def nearest_to(self, chosen: Chosen, k: int) -> tuple[Array, Array]:
        """`nearest` for some of the queries."""
        return self.part(chosen).nearest(k)

    def within(self, radius: Any, sort: bool) -> tuple[Array, Array, Array]:
        """As `Backend.within`."""
        return self.backend.within(self.request, radius, bool(sort))
