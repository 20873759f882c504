"""The two kinds of query: the k nearest rows, and the rows within a radius."""

from collections.abc import Sized
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config

from fastknn.estimators.backends.filtering import kept_flat
from fastknn.estimators.backends.lookup import Lookup
from fastknn.estimators.backends.pairwise import check_graph_width
from fastknn.estimators.backends.routing import is_signed
from fastknn.estimators.base import Model, NeighborsBase
from fastknn.runtime.arrays import Array
from fastknn.search.checks import check_count
from fastknn.search.options import checked_radii
from fastknn.search.queries import check_full
from fastknn.search.radius import split


def check_k(n_neighbors: Any, n_rows: int, leaves_out: bool, queries: Sized = ()) -> int:
    """`n_neighbors` as an int, if a query has so many among `n_rows` training rows."""
    k = check_count(n_neighbors, "n_neighbors")
    if k > n_rows - leaves_out:
        raise ValueError(
            f"Expected n_neighbors {'<' if leaves_out else '<='} n_samples_fit, but "
            f"n_neighbors = {k}, n_samples_fit = {n_rows}"
            + (f", n_samples = {len(queries)}" if len(queries) else "")
        )
    return k


def check_mode(mode: Any) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(f"mode must be 'connectivity' or 'distance', got {mode!r}")


def _graph(distances: Array, rows: Array, offsets: Array, width: int, mode: str) -> Any:
    if mode == "connectivity":
        distances.fill(1)
    as_array = get_config().get("sparse_interface") == "sparray"
    container = sparse.csr_array if as_array else sparse.csr_matrix
    return container((distances, rows, offsets), shape=(len(offsets) - 1, width))


class KNeighborsMixin(NeighborsBase):
    """Queries for the k nearest rows."""

    n_neighbors: int

    def kneighbors(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        among: Any = None,
        partial: bool = False,
    ) -> Any:
        """Find each query's nearest training rows, ordered by distance and then by row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            The queries. By default each training row, which is then not its own neighbour.
        n_neighbors : int, optional
            How many to find. By default the estimator's own setting.
        return_distance : bool, default=True
            Whether to return the distances too.
        among : boolean mask, row numbers, or Same, Other or Before, optional
            Which training rows may be neighbours. Masks and row keys have one entry a training row.
        partial : bool, default=False
            Whether to pad a query that has too few eligible rows, with infinity and -1. If not, it
            raises a ValueError.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Only if `return_distance`.
        rows : ndarray of shape (n_queries, n_neighbors)
        """
        found = self._nearest(*self._prepare(X, among, partial), n_neighbors)
        return found if return_distance else found[1]

    def kneighbors_graph(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        mode: str = "connectivity",
        *,
        among: Any = None,
        partial: bool = False,
    ) -> Any:
        """`kneighbors` as a sparse matrix.

        Parameters
        ----------
        X, n_neighbors, among, partial
            As in `kneighbors`. With `partial`, a line may have fewer entries.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether to store ones or distances.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_)
        """
        return self._nearest_graph(*self._prepare(X, among, partial), n_neighbors, mode)

    def _nearest(self, model: Model, lookup: Lookup, k: int | None) -> tuple[Array, Array]:
        distances, rows = lookup.nearest(self._checked_k(model, lookup, k))
        if lookup.request.partial:
            distances[rows < 0] = np.inf
        elif lookup.request.among is not None:
            check_full(rows)
        return distances, rows

    def _nearest_graph(self, model: Model, lookup: Lookup, k: int | None, mode: str) -> Any:
        check_mode(mode)
        distances, rows = self._nearest(model, lookup, k)
        flat = distances.ravel(), rows.ravel(), np.arange(0, rows.size + 1, rows.shape[1])
        if lookup.request.partial:
            flat = kept_flat(*flat, rows.ravel() >= 0)
        return _graph(*flat, model.size, mode)

    def _checked_k(self, model: Model, lookup: Lookup, k: int | None = None) -> int:
        k = self.n_neighbors if k is None else k
        if lookup.request.partial:
            return check_count(k, "n_neighbors")
        k = check_k(k, model.size, lookup.leaves_out, lookup)
        if self.effective_metric_ == "precomputed" and sparse.issparse(graph := lookup.points()):
            check_graph_width(graph, min(k + lookup.leaves_out, len(lookup.backend)))
        return k


class RadiusNeighborsMixin(NeighborsBase):
    """Queries for all rows within a radius. They are always exact."""

    radius: float

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
        *,
        among: Any = None,
    ) -> Any:
        """Find the training rows within `radius` of each query, the boundary included.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            The queries. By default each training row, which is then not its own neighbour.
        radius : float or array-like of shape (n_queries,), optional
            By default the estimator's own setting.
        return_distance : bool, default=True
            Whether to return the distances too.
        sort_results : bool, default=False
            Order neighbours by distance instead of by row. Needs `return_distance`.
        among : boolean mask, row numbers, or Same, Other or Before, optional
            Which training rows may be neighbours. Masks and row keys have one entry a training row.

        Returns
        -------
        distances : object array with one array a query
            Only if `return_distance`.
        rows : object array with one array a query
        """
        _, lookup = self._prepare(X, among)
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True")
        distances, rows, offsets = self._within(lookup, radius, sort_results)
        if return_distance:
            return split(distances, offsets), split(rows, offsets)
        return split(rows, offsets)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
        *,
        among: Any = None,
    ) -> Any:
        """`radius_neighbors` as a sparse matrix.

        Parameters
        ----------
        X, radius, among
            As in `radius_neighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether to store ones or distances.
        sort_results : bool, default=False
            With `mode="distance"`, order each line by distance instead of by row.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_)
        """
        return self._radius_graph(*self._prepare(X, among), radius, mode, sort_results)

    def _radius_graph(
        self, model: Model, lookup: Lookup, radius: Any, mode: str, sort: bool = False
    ) -> Any:
        check_mode(mode)
        return _graph(*self._within(lookup, radius, sort and mode == "distance"), model.size, mode)

    def _within(self, lookup: Lookup, radius: Any, sort: bool) -> tuple[Array, Array, Array]:
        radius = self.radius if radius is None else radius
        return lookup.within(checked_radii(radius, len(lookup), is_signed(self.metric)), sort)
