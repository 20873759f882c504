"""The distributed estimators: they check their input, and hand the work to the shards."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import dask
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastknn.distributed import tasks
from fastknn.distributed.blocks import (
    chunk_sizes,
    row_blocks,
    sized,
    sized_matrix,
    spans,
)
from fastknn.distributed.shards import Shards
from fastknn.estimators.accuracy import AccuracyMixin
from fastknn.estimators.backends import routing
from fastknn.estimators.backends.protocol import Backend
from fastknn.estimators.classification import TIE_BREAKS
from fastknn.estimators.labels import as_targets
from fastknn.estimators.public import store_parameters
from fastknn.estimators.queries import check_k
from fastknn.estimators.targets import with_class_weights
from fastknn.estimators.voting.weighting import (
    ALL_WEIGHTLESS,
    check_option,
    check_weighting,
    checked_sample_weight,
)
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import check_n_jobs
from fastknn.search.checks import check_count, check_result_size
from fastknn.search.options import checked_settings


class _Sharded(MultiOutputMixin, BaseEstimator):
    """Fitting and searching, which the three estimators share."""

    n_neighbors: int
    algorithm: str
    metric: str
    p: float | None
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    n_clusters: int | None
    random_state: Any

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        algorithm: str = "auto",
        metric: str = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        n_clusters: int | None = None,
        random_state: Any = 0,
    ) -> None:
        store_parameters(self, locals())

    def kneighbors(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        among: None = None,
    ) -> Any:
        """Find each query's nearest training rows, ordered by distance and then by row.

        Parameters
        ----------
        X : Dask array or array-like of shape (n_queries, n_features), optional
            The queries. By default each training row, which is then not its own neighbour.
        n_neighbors : int, optional
            How many to find. By default the estimator's own setting.
        return_distance : bool, default=True
            Whether to return the distances too.
        among : None
            Sharded models refuse any other value.

        Returns
        -------
        distances, rows : arrays of shape (n_queries, n_neighbors)
            NumPy arrays for local queries, else Dask arrays: compute both in one call, and they
            share the search.
        """
        Q, k = self._checked(X, among, n_neighbors)
        if isinstance(Q, np.ndarray):
            check_result_size(len(Q) * k, "n_neighbors times the number of queries")
        rows = np.empty((0, k), np.int64)
        if return_distance:
            return tuple(
                self._shards.query(Q, k, tasks.distances_and_rows, [np.empty((0, k)), rows])
            )
        return self._shards.query(Q, k, tasks.rows_alone, [rows])[0]

    def _checked(self, X: Any, among: Any, n_neighbors: int | None = None) -> tuple[Any, int]:
        if among is not None:
            raise ValueError(
                "A sharded model does not take among: fit it on the eligible rows, or use the "
                "estimator of the same name in fastknn"
            )
        check_is_fitted(self)
        wanted = self.n_neighbors if n_neighbors is None else n_neighbors
        k = check_k(wanted, self.n_samples_fit_, X is None)
        if X is None:
            return None, k
        Q = sized_matrix(X)
        validate_data(
            self, Q if dask.is_dask_collection(X) else X, reset=False, skip_check_array=True
        )
        return Q, k

    def _index_builder(self) -> Callable[[Array], Backend]:
        check_count(self.n_neighbors, "n_neighbors")
        check_n_jobs(self.n_jobs)
        metric, params = routing.effective_metric(self.metric, self.p, self.metric_params)
        if not routing.is_indexed(metric, params):
            raise ValueError(f"metric={self.metric!r} with p={self.p} is not one that Index takes")
        settings = checked_settings(self.algorithm, self.n_clusters, self.random_state)
        routing.check_metric(settings.algorithm, metric, params)
        return partial(
            routing.build_backend,
            metric=metric,
            params=params,
            settings=settings,
            n_jobs=self.n_jobs,
        )

    def _shard(
        self,
        X: Any,
        read: tasks.ReadTargets | None = None,
        y: Any = None,
        sample_weight: Any = None,
    ) -> Shards:
        """Start to build a shard from each chunk of `X`."""
        build = self._index_builder()
        rows = sized_matrix(X)
        if not rows.size:
            raise ValueError(f"X has shape {rows.shape}, but needs at least one row and one column")
        sizes = chunk_sizes(rows)
        if sample_weight is not None:
            convert = partial(checked_sample_weight, n_rows=len(rows))
            sample_weight = sized(sample_weight, "sample_weight", convert)
        columns = [row_blocks(rows, sizes)]
        for name, values in (("y", y), ("sample_weight", sample_weight)):
            if values is not None:
                if values.shape[:1] != rows.shape[:1]:
                    raise ValueError(f"{name} has shape {values.shape}, but X has {len(rows)} rows")
                columns.append(row_blocks(values, sizes))
        shards = [
            dask.delayed(partial(tasks.build_shard, build, self.n_jobs, read, span), pure=False)(
                *blocks
            )
            for span, *blocks in zip(spans(sizes), *columns, strict=True)
        ]
        return Shards(shards, sizes, rows.shape[1] * rows.dtype.itemsize)

    def _adopt(self, X: Any, shards: Shards) -> Self:
        """Wait for `shards`, and only then become their model."""
        algorithms, voters = zip(*shards.each(tasks.engine_and_voters), strict=True)
        if not any(voters):
            raise ValueError(ALL_WEIGHTLESS)
        validate_data(self, X, skip_check_array=True)
        self._shards, self.algorithms_ = shards, list(algorithms)
        self.n_samples_fit_ = sum(shards.sizes)
        return self


class NearestNeighbors(_Sharded):
    """Find exact neighbours among rows that are spread over a Dask cluster.

    Parameters
    ----------
    n_neighbors, algorithm, metric, p, metric_params, n_clusters, random_state
        As in `fastknn.NearestNeighbors`, for each shard. The metric must be one that `Index` takes.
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


class _Predictor(_Sharded):
    weights: Any
    bandwidth: float | None

    def _check_weights(self) -> None:
        check_weighting(self.weights, self.bandwidth, routing.is_signed(self.metric))

    def _predict(
        self, X: Any, among: Any, combine: tasks.Combine, examples: Sequence[Array]
    ) -> Sequence[Any]:
        Q, k = self._checked(X, among)
        self._check_weights()
        vote = partial(tasks.vote, self.weights, self.bandwidth, combine)
        return self._shards.query(Q, k, vote, examples, voting=True)


class KNeighborsClassifier(AccuracyMixin, ClassifierMixin, _Predictor):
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
        metric: str = "minkowski",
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
        self._adopt(X, shards.updated(partial(tasks.renumber, totals.classes, class_weights)))
        self.outputs_2d_ = len(totals.classes) > 1
        self.classes_: Any = totals.classes if self.outputs_2d_ else totals.classes[0]
        return self

    def predict(self, X: Any, *, among: None = None) -> Any:
        """The class with the heaviest vote, of shape (n_queries,) or (n_queries, n_outputs).

        `X`, `among` and the kind of array that comes back, are as in `kneighbors`.
        """
        classes = self._each_classes()
        example = np.empty((0, len(classes)) if self.outputs_2d_ else 0, np.result_type(*classes))
        return self._predict(
            X, among, partial(tasks.winners, classes, self._nearest_wins()), [example]
        )[0]

    def predict_proba(self, X: Any, *, among: None = None) -> Any:
        """Each class's share of the vote: (n_queries, n_classes), or a list with one an output.

        `X`, `among` and the kind of array that comes back, are as in `kneighbors`.
        """
        counts = [len(classes) for classes in self._each_classes()]
        shares = self._predict(
            X, among, partial(tasks.shares, counts), [np.empty((0, n)) for n in counts]
        )
        return list(shares) if self.outputs_2d_ else shares[0]

    def _each_classes(self) -> list[Array]:
        check_is_fitted(self)
        return self.classes_ if self.outputs_2d_ else [self.classes_]

    def _nearest_wins(self) -> bool:
        check_option("tie_break", self.tie_break, TIE_BREAKS)
        return self.tie_break == "nearest"


class KNeighborsRegressor(RegressorMixin, _Predictor):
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
        metric: str = "minkowski",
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

    def predict(self, X: Any, *, among: None = None) -> Any:
        """The weighted mean of the neighbours' targets: (n_queries,) or (n_queries, n_outputs).

        `X`, `among` and the kind of array that comes back, are as in `kneighbors`.
        """
        check_is_fitted(self)
        return self._predict(X, among, tasks.means, [np.empty((0, *self._outputs))])[0]


def _sized_targets(y: Any) -> Any:
    values = sized(y, "y", as_targets)
    as_targets(np.empty((0, *values.shape[1:]) if values.ndim else ()))  # Checks the shape.
    return values
