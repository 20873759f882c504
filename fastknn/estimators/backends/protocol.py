"""All that an estimator may ask of what holds its training rows."""

from typing import Any, Protocol, Self

from fastknn.runtime.arrays import Array
from fastknn.search.request import Request


class Backend(Protocol):
    """An `Index` or a `PairwiseScan`. No call changes its answers, so threads can share it."""

    def __len__(self) -> int:
        """The number of rows that can be neighbours."""

    @property
    def algorithm_(self) -> str:
        """The engine that runs."""

    @property
    def data(self) -> Any:
        """The rows as one matrix. Read it only from a backend that has lost none."""

    def nearest(self, request: Request, k: int) -> tuple[Array, Array]:
        """Distances and rows of each query's `k` nearest, by (distance, row).

        So many exist, unless the request is `partial`: places that no row fills then have row -1.
        """

    def within(self, request: Request, radius: Any, sort: bool) -> tuple[Array, Array, Array]:
        """Flat distances and rows, and each query's offset: nearest first if `sort`."""

    def with_rows(self, X: Any, n_jobs: int | None) -> Self:
        """A backend with the rows of `X` added."""

    def without_rows(self, rows: Array, n_jobs: int | None) -> Self:
        """A backend without these rows. All others keep their numbers."""
