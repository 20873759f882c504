"""The two kinds of query: the k nearest rows, and the rows within a radius."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config

from fastknn.estimators.base import Model, NeighborsBase
from fastknn.estimators.pairwise import kept
from fastknn.estimators.places import kept_neighbors
from fastknn.estimators.weighting import query_numbers
from fastknn.runtime.arrays import Array
from fastknn.search.checks import check_count
from fastknn.search.index import Index
from fastknn.search.options import checked_radii
from fastknn.search.radius import split


def query_count(model: Model, Q: Any) -> int:
    return model.size if Q is None else Q.shape[0]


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
    n_probe: int | None
    recall: float | None

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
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

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Only if `return_distance`.
        rows : ndarray of shape (n_queries, n_neighbors)
        """
        model, Q = self._prepare(X)
        found = self._nearest(model, Q, self._checked_k(model, Q, n_neighbors))
        return found if return_distance else found[1]

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a sparse matrix.

        Parameters
        ----------
        X, n_neighbors
            As in `kneighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether to store ones or distances.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_)
        """
        model, Q = self._prepare(X)
        check_mode(mode)
        distances, rows = self._nearest(model, Q, self._checked_k(model, Q, n_neighbors))
        offsets = np.arange(0, rows.size + 1, rows.shape[1])
        return _graph(distances.ravel(), rows.ravel(), offsets, model.size, mode)

    def _checked_k(self, model: Model, Q: Any, n_neighbors: int | None = None) -> int:
        k = check_count(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        if k > model.size - (Q is None):
            raise ValueError(
                f"Expected n_neighbors {'<' if Q is None else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {model.size}, "
                f"n_samples = {query_count(model, Q)}"
            )
        return k

    def _nearest(self, model: Model, Q: Any, k: int) -> tuple[Array, Array]:
        if Q is None and not isinstance(model.search, Index):
            distances, rows = self._nearest(model, model.search.data, k + 1)
            return kept_neighbors(distances, rows, rows != np.arange(model.size)[:, None], k)
        return model.ask(model.search.query, Q, k, self.n_probe, self.recall)


class RadiusNeighborsMixin(NeighborsBase):
    """Queries for all rows within a radius. They are always exact."""

    radius: float

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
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

        Returns
        -------
        distances : object array with one array a query
            Only if `return_distance`.
        rows : object array with one array a query
        """
        model, Q = self._prepare(X)
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True")
        distances, rows, offsets = self._within(model, Q, radius, sort_results)
        if return_distance:
            return split(distances, offsets), split(rows, offsets)
        return split(rows, offsets)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a sparse matrix.

        Parameters
        ----------
        X, radius
            As in `radius_neighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether to store ones or distances.
        sort_results : bool, default=False
            With `mode="distance"`, order each line by distance instead of by row.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_)
        """
        model, Q = self._prepare(X)
        check_mode(mode)
        found = self._within(model, Q, radius, sort_results and mode == "distance")
        return _graph(*found, model.size, mode)

    def _within(
        self, model: Model, Q: Any, radius: Any, sort: bool, span: slice | None = None
    ) -> tuple[Array, Array, Array]:
        """Flat neighbours of the queries in `span`, or of all."""
        search, count = model.search, query_count(model, Q)
        radius = self.radius if radius is None else radius
        if span is None and (Q is not None or isinstance(search, Index)):
            return model.ask(search.query_radius_flat, Q, radius, bool(sort))
        queries, span = search.data if Q is None else Q, span or slice(0, count)
        radii = checked_radii(radius, count)[span]
        found = model.ask(search.query_radius_flat, queries[span], radii, bool(sort))
        if Q is None:
            return kept(found[1] != span.start + query_numbers(found[2]), *found)
        return found
