"""The distributed estimators."""

import functools
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from fastknn.distributed import tasks
from fastknn.distributed.base import Sharded, ShardedPredictor
from fastknn.distributed.blocks import (
    sized,
)
from fastknn.estimators.accuracy import AccuracyMixin
from fastknn.estimators.classification import TIE_BREAKS
from fastknn.estimators.labels import as_targets
from fastknn.estimators.public import store_parameters
from fastknn.estimators.targets import with_class_weights
from fastknn.estimators.voting.weighting import (
    check_option,
)
from fastknn.runtime.arrays import Array


class NearestNeighbors(Sharded):
    """Find exact neighbours among rows that are spread over a Dask cluster.

    Parameters
    ----------
    n_neighbors, algorithm, metric, p, metric_params, n_clusters, random_state
        As in `fastknn.NearestNeighbors`, for each shard. The metric cannot be "precomputed".
    n_jobs : int, optional
        The threads of each task. Dask's worker processes make the default one.

    Attributes
    ----------
    algorithms_ : list of str
        The engine of each shard.
    n_features_in_, n_samples_fit_ : int
        The shape of the training rows.

    Examples
    --------
    >>> import dask.array as da
    >>> model = NearestNeighbors(2).fit(da.from_array([[0], [1], [5], [6]], chunks=2))
    >>> model.kneighbors([[2]])
    (array([[1., 2.]]), array([[1, 0]]))
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index each chunk of rows where it lies, and wait until all are ready.

        Parameters
        ----------
        X : Dask array of shape (n_samples, n_features)
        y : ignored
        """
        return self._adopt(X, self._shard(X))


class KNeighborsClassifier(AccuracyMixin, ClassifierMixin, ShardedPredictor):
    """Classify by a vote among the k nearest of rows that are spread over a Dask cluster.

    Parameters
    ----------
    weights, bandwidth, class_weight, tie_break
        As in `fastknn.KNeighborsClassifier`.
    n_neighbors, algorithm, metric, p, metric_params, n_jobs, n_clusters, random_state
        As in `fastknn.distributed.NearestNeighbors`, whose attributes it has too.

    Attributes
    ----------
    classes_ : ndarray, or a list with one an output
        The sorted classes of all shards.
    """

    class_weight: Any
    tie_break: str

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        bandwidth: float | None = None,
        class_weight: Any = None,
        tie_break: str = "lowest",
        n_clusters: int | None = None,
        random_state: Any = 0,
    ) -> None:
        store_parameters(self, locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index each chunk of rows where it lies, and wait until all are ready.

        Parameters
        ----------
        X : Dask array of shape (n_samples, n_features)
        y : Dask array or array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : Dask array or array-like of shape (n_samples,), optional
            Multiplies each row's vote. A row of weight zero takes none of the k places.
        """
        self._check_weights()
        self._nearest_wins()
        y = _sized_targets(y)
        shards = self._shard(
            X, tasks.read_labels, y[:, 0] if y.shape[1:] == (1,) else y, sample_weight
        )
        totals = tasks.class_totals(shards.each(tasks.class_counts), len(y))
        class_weights = with_class_weights(totals, self.class_weight, first=True).class_weights
        self._adopt(
            X, shards.updated(functools.partial(tasks.renumber, totals.classes, class_weights))
        )
        self.outputs_2d_ = len(totals.classes) > 1
        self.classes_: Any = totals.classes if self.outputs_2d_ else totals.classes[0]
        return self

    def predict(self, X: Any, *, among: Any = None) -> Any:
        """The class with the heaviest vote, of shape (n_queries,) or (n_queries, n_outputs).

        `X`, `among` and the kind of array that comes back, are as in `kneighbors`.
        """
        classes = self._each_classes()
        example = np.empty((0, len(classes)) if self.outputs_2d_ else 0, np.result_type(*classes))
        winners = functools.partial(tasks.winners, classes, self._nearest_wins())
        return self._predict(X, among, False, winners, [example])[0]

    def predict_proba(self, X: Any, *, among: Any = None, partial: bool = False) -> Any:
        """Each class's share of the vote: (n_queries, n_classes), or a list with one an output.

        `X`, `among` and the kind of array that comes back, are as in `kneighbors`. With `partial`,
        a query with no eligible row gets NaN.
        """
        counts = [len(classes) for classes in self._each_classes()]
        examples = [np.empty((0, count)) for count in counts]
        shares = self._predict(X, among, partial, functools.partial(tasks.shares, counts), examples)
        return list(shares) if self.outputs_2d_ else shares[0]

    def _each_classes(self) -> list[Array]:
        check_is_fitted(self)
        return self.classes_ if self.outputs_2d_ else [self.classes_]

    def _nearest_wins(self) -> bool:
        check_option("tie_break", self.tie_break, TIE_BREAKS)
        return self.tie_break == "nearest"


class KNeighborsRegressor(RegressorMixin, ShardedPredictor):
    """Predict the weighted mean of the k nearest of rows that are spread over a Dask cluster.

    Parameters
    ----------
    weights, bandwidth
        As in `fastknn.KNeighborsRegressor`.
    n_neighbors, algorithm, metric, p, metric_params, n_jobs, n_clusters, random_state
        As in `fastknn.distributed.NearestNeighbors`, whose attributes it has too.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        bandwidth: float | None = None,
        n_clusters: int | None = None,
        random_state: Any = 0,
    ) -> None:
        store_parameters(self, locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index each chunk of rows where it lies, and wait until all are ready.

        Parameters
        ----------
        X : Dask array of shape (n_samples, n_features)
        y : Dask array or array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : Dask array or array-like of shape (n_samples,), optional
            Multiplies each row's vote. A row of weight zero takes none of the k places.
        """
        self._check_weights()
        y = _sized_targets(y)
        self._adopt(
            X, self._shard(X, tasks.read_values, y, sample_weight).updated(tasks.with_voters)
        )
        self._outputs = y.shape[1:]
        return self

    def predict(self, X: Any, *, among: Any = None, partial: bool = False) -> Any:
        """The weighted mean of the neighbours' targets: (n_queries,) or (n_queries, n_outputs).

        `X`, `among` and the kind of array that comes back, are as in `kneighbors`. With `partial`,
        a query with no eligible row gets NaN.
        """
        check_is_fitted(self)
        return self._predict(X, among, partial, tasks.means, [np.empty((0, *self._outputs))])[0]


def _sized_targets(y: Any) -> Any:
    values = sized(y, "y", as_targets)
    as_targets(np.empty((0, *values.shape[1:]) if values.ndim else ()))  # Checks the shape.
    return values
