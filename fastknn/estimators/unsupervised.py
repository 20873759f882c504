"""Neighbour search without targets: the plain estimator, the transformers and the graphs."""

from typing import Any, Self

import numpy as np
from sklearn import neighbors
from sklearn.utils.metaestimators import available_if

from fastknn.estimators.backends.lookup import Lookup, checked_among
from fastknn.estimators.base import AnyNeighbors, Model, NeighborsBase, can_grow
from fastknn.estimators.public import public, store_parameters
from fastknn.estimators.queries import KNeighborsMixin, RadiusNeighborsMixin, check_mode


class _Unsupervised(NeighborsBase):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a copy of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : ignored
        """
        return self._fit(X)


class _Growing(_Unsupervised):
    @available_if(can_grow)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add the rows of `X`. Exact answers equal those of one `fit` on all. `y` is ignored."""
        return self._partial_fit(X)


class _Transformer(_Unsupervised):
    mode: str

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def _check_settings(self) -> None:
        super()._check_settings()
        check_mode(self.mode)


@public
class NearestNeighbors(KNeighborsMixin, RadiusNeighborsMixin, _Growing, neighbors.NearestNeighbors):
    """Find the k nearest training rows, or those within a radius.

    Parameters
    ----------
    {n_neighbors}
    {radius}
    {search}
    {effort}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from fastknn import NearestNeighbors
    >>> distances, rows = NearestNeighbors(n_neighbors=2).fit([[0], [3], [4]]).kneighbors([[5]])
    >>> distances.tolist(), rows.tolist()
    ([[1.0, 2.0]], [[2, 1]])
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        n_clusters: int | None = None,
        n_probe: int | None = None,
        recall: float | None = None,
        random_state: Any = 0,
    ) -> None:
        store_parameters(self, locals())


@public
class KNeighborsTransformer(
    _Transformer, KNeighborsMixin, _Growing, neighbors.KNeighborsTransformer
):
    """Turn rows into the sparse graph of their k nearest training rows.

    Parameters
    ----------
    {mode}
    {n_neighbors}
    {search}
    {effort}

    Attributes
    ----------
    {attributes}
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        n_clusters: int | None = None,
        n_probe: int | None = None,
        recall: float | None = None,
        random_state: Any = 0,
    ) -> None:
        store_parameters(self, locals())

    def transform(self, X: Any) -> Any:
        """The CSR graph from `X` to the training rows, each line sorted by distance.

        A distance graph has one more neighbour a line, since a training row finds itself.
        """
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)


@public
class RadiusNeighborsTransformer(
    _Transformer, RadiusNeighborsMixin, neighbors.RadiusNeighborsTransformer
):
    """Turn rows into the sparse graph of the training rows within a radius.

    Parameters
    ----------
    {mode}
    {radius}
    {search}
    {radius_effort}

    Attributes
    ----------
    {attributes}
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        n_clusters: int | None = None,
        n_probe: int | None = None,
        recall: float | None = None,
        random_state: Any = 0,
    ) -> None:
        store_parameters(self, locals())

    def transform(self, X: Any) -> Any:
        """The CSR graph from `X` to the training rows. Distances are sorted within each line."""
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)


def _fitted_on(X: Any, n_jobs: int | None, search: dict[str, Any], **metric: Any) -> Any:
    if isinstance(X, NeighborsBase):
        _check_agrees(X, metric | search)
        return X
    if isinstance(X, AnyNeighbors):  # One of scikit-learn's, whose rows we index.
        _check_agrees(X, metric)
    return NearestNeighbors(n_jobs=n_jobs, **metric, **search).fit(X)


def _check_agrees(estimator: Any, settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if not _same(value, own := getattr(estimator, name)):
            raise ValueError(f"Got {value!r} for {name}, but the estimator has {own!r}")


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    return np.array_equal(one, other)


def _training_lookup(
    estimator: NeighborsBase, include_self: Any, mode: str, among: Any, partial: bool = False
) -> tuple[Model, Lookup]:
    """`_prepare`, with the training rows as the queries."""
    if include_self not in (True, False, "auto"):
        raise ValueError(f"include_self must be True, False or 'auto', got {include_self!r}")
    included = mode == "connectivity" if include_self == "auto" else include_self
    model = estimator._fitted()
    Q = model.backend.data if included else None
    return model, estimator._lookup(model, Q, checked_among(among, model.size), partial)


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    among: Any = None,
    partial: bool = False,
    **search: Any,
) -> Any:
    """The graph from each row of `X` to its `n_neighbors` nearest.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features), or a fitted estimator
    n_neighbors : int
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether to store ones or distances.
    metric, p, metric_params, n_jobs
        As in `NearestNeighbors`.
    include_self : bool or "auto", default=False
        Whether a row can be its own neighbour. "auto" means yes for connectivity only.
    among, partial
        As in `NearestNeighbors.kneighbors_graph`. A rule needs no query keys.
    **search
        More parameters of `NearestNeighbors`, such as `algorithm` or `n_clusters`.

    Returns
    -------
    CSR matrix of shape (n_samples, n_samples)
    """
    model = _fitted_on(X, n_jobs, search, metric=metric, p=p, metric_params=metric_params)
    prepared = _training_lookup(model, include_self, mode, among, partial)
    return model._nearest_graph(*prepared, n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    among: Any = None,
    **search: Any,
) -> Any:
    """The graph from each row of `X` to those within `radius` of it.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features), or a fitted estimator
    radius : float
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether to store ones or distances.
    metric, p, metric_params, n_jobs
        As in `NearestNeighbors`.
    include_self : bool or "auto", default=False
        Whether a row can be its own neighbour. "auto" means yes for connectivity only.
    among
        As in `NearestNeighbors.radius_neighbors`. A rule needs no query keys.
    **search
        More parameters of `NearestNeighbors`, such as `algorithm` or `n_clusters`.

    Returns
    -------
    CSR matrix of shape (n_samples, n_samples)
    """
    model = _fitted_on(X, n_jobs, search, metric=metric, p=p, metric_params=metric_params)
    return model._radius_graph(*_training_lookup(model, include_self, mode, among), radius, mode)
