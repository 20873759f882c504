"""scikit-learn's two tree classes, answered by an `Index`."""

import copyreg
import functools
from typing import Any, ClassVar

import numpy as np
from sklearn import neighbors

from fastknn.estimators.backends import routing
from fastknn.estimators.public import public
from fastknn.estimators.warning_filters import keep_warning_filters
from fastknn.runtime.arrays import Array, frozen
from fastknn.search.checks import as_matrix, checked_rows
from fastknn.search.index import Index
from fastknn.search.options import checked_settings
from fastknn.search.radius import split

_DOC = """

    It has scikit-learn's signatures and order of results. An `Index` answers the queries, with
    whichever engine suits the rows. Kernel density, the arrays of nodes, and metrics that `Index`
    lacks come from scikit-learn's own tree, which is built on first need.

    Parameters
    ----------
    data : array-like of shape (n_samples, n_features)
        The rows. They are copied.
    leaf_size : int, default=40
        For scikit-learn's own tree only.
    metric : str or DistanceMetric, default="minkowski"
        One of `valid_metrics`.
    sample_weight : array-like of shape (n_samples,), optional
        For `kernel_density`.
    n_jobs : int, optional
        Threads, as for `Index`.
    **kwargs
        The metric's parameters, such as `p`.
    """


def _from_their_tree(name: str) -> Any:
    return property(lambda tree: getattr(tree._their_tree, name), doc=f"scikit-learn's `{name}`.")


class _Tree:
    _their_class: ClassVar[Any]

    def __init__(
        self,
        data: Any,
        leaf_size: int = 40,
        metric: Any = "minkowski",
        sample_weight: Any = None,
        *,
        n_jobs: int | None = None,
        **kwargs: Any,
    ) -> None:
        rows = as_matrix(data, "data")
        if kwargs or (leaf_size, metric) != (40, "minkowski"):
            with keep_warning_filters:  # scikit-learn refuses bad settings.
                self._their_class(rows[:1], leaf_size, metric, **kwargs)
        if not len(rows):
            raise ValueError(f"data needs at least one row, but has shape {rows.shape}")
        weights = None if sample_weight is None else np.array(sample_weight, np.float64)
        if weights is not None and weights.shape != (len(rows),):
            raise ValueError(f"sample_weight must have shape ({len(rows)},), not {weights.shape}")
        self._arguments = dict(kwargs, leaf_size=leaf_size, metric=metric, sample_weight=weights)
        metric, params = routing.effective_metric(metric, None if "p" in kwargs else 2, kwargs)
        self._rows: Any
        if routing.is_indexed(metric, params):
            settings = checked_settings("auto", None, 0)
            self._rows = routing.build_backend(rows, metric, params, settings, n_jobs)
        else:
            self._rows = checked_rows(rows, "data", n_jobs)

    @property
    def data(self) -> Array:
        """The rows, read-only, in float64."""
        return frozen(self._rows.data if isinstance(self._rows, Index) else self._rows, np.float64)

    @functools.cached_property
    def _their_tree(self) -> Any:
        return self._their_class(self.data, **self._arguments)

    get_arrays = _from_their_tree("get_arrays")
    get_n_calls = _from_their_tree("get_n_calls")
    get_tree_stats = _from_their_tree("get_tree_stats")
    idx_array = _from_their_tree("idx_array")
    kernel_density = _from_their_tree("kernel_density")
    node_bounds = _from_their_tree("node_bounds")
    node_data = _from_their_tree("node_data")
    reset_n_calls = _from_their_tree("reset_n_calls")
    sample_weight = _from_their_tree("sample_weight")
    sum_weight = _from_their_tree("sum_weight")

    def query(
        self,
        X: Any,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> Any:
        """The distances, if `return_distance`, and the rows of the `k` nearest to each row of `X`.

        `dualtree`, `breadth_first` and `sort_results` change nothing for an indexed metric: results
        are always sorted.
        """
        if not isinstance(self._rows, Index):
            options = return_distance, dualtree, breadth_first, sort_results
            return self._their_tree.query(X, k, *options)
        distances, rows = self._rows.query(X, k)
        return (distances, rows) if return_distance else rows

    def query_radius(
        self,
        X: Any,
        r: Any,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> Any:
        """The rows within `r` of each row of `X` and then, if `return_distance`, their distances.

        That is the reverse of `Index.query_radius`. `r` is one radius, or one for each query.
        `count_only` gives the numbers of such rows, and `sort_results` puts the nearest first.
        """
        if not isinstance(self._rows, Index):
            return self._their_tree.query_radius(X, r, return_distance, count_only, sort_results)
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be true")
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True")
        radius = np.ravel(r)[0] if np.shape(r) == (1,) else r
        if count_only:
            return self._rows.count_radius(X, radius)
        distances, rows, offsets = self._rows.query_radius_flat(X, radius, sort_results)
        if return_distance:
            return split(rows, offsets), split(distances, offsets)
        return split(rows, offsets)

    def two_point_correlation(self, X: Any, r: Any, dualtree: bool = False) -> Array:
        """How many pairs of a query in `X` and a row lie within each radius `r`, from the least.

        `dualtree` changes nothing.
        """
        if np.ndim(r) > 1:
            raise ValueError("r must be a 1-dimensional array")
        radii = np.sort(np.atleast_1d(r))
        return np.array([self.query_radius(X, each, count_only=True).sum() for each in radii], int)

    def __reduce__(self) -> tuple[Any, ...]:
        # scikit-learn's own would name one of its private functions.
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_their_tree"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


@public
class KDTree(_Tree, neighbors.KDTree):
    __doc__ = "Exact search under the Minkowski metrics." + _DOC
    _their_class = neighbors.KDTree


@public
class BallTree(_Tree, neighbors.BallTree):
    __doc__ = "Exact search under any true metric." + _DOC
    _their_class = neighbors.BallTree
