"""What the distributed estimators share: checking their input, and handing it to the shards."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import dask
import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastknn.distributed import tasks
from fastknn.distributed.blocks import (
    chunk_sizes,
    row_blocks,
    row_bytes,
    sized,
    sized_matrix,
    spans,
)
from fastknn.distributed.shards import Shards
from fastknn.estimators.backends import routing
from fastknn.estimators.backends.lookup import checked_among
from fastknn.estimators.backends.protocol import Backend
from fastknn.estimators.public import store_parameters
from fastknn.estimators.queries import check_k
from fastknn.estimators.voting.weighting import (
    ALL_WEIGHTLESS,
    check_weighting,
    checked_sample_weight,
)
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import check_n_jobs
from fastknn.search.checks import check_count, check_result_size
from fastknn.search.options import checked_settings


class Sharded(MultiOutputMixin, BaseEstimator):
    """Fitting and searching, which the three estimators share."""

    n_neighbors: int
    algorithm: str
    metric: Any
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
        metric: Any = "minkowski",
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
        among: Any = None,
        partial: bool = False,
    ) -> Any:
        """Find each query's nearest training rows, ordered by distance and then by row.

        Parameters
        ----------
        X : Dask array, array-like or sparse matrix of shape (n_queries, n_features), optional
            The queries. By default each training row, which is then not its own neighbour.
        n_neighbors : int, optional
            How many to find. By default the estimator's own setting.
        return_distance : bool, default=True
            Whether to return the distances too.
        among, partial
            As in `fastknn.NearestNeighbors.kneighbors`. Masks and keys are local, not Dask arrays.

        Returns
        -------
        distances, rows : arrays of shape (n_queries, n_neighbors)
            NumPy arrays for local queries, else Dask arrays: compute both in one call, and they
            share the search.
        """
        Q, k, among = self._checked(X, among, partial, n_neighbors)
        if Q is not None and not dask.is_dask_collection(Q):
            check_result_size(Q.shape[0] * k, "n_neighbors times the number of queries")
        finish = functools.partial(tasks.neighbors, partial, return_distance)
        rows = np.empty((0, k), np.int64)
        if return_distance:
            return tuple(self._shards.query(Q, k, among, finish, [np.empty((0, k)), rows]))
        return self._shards.query(Q, k, among, finish, [rows])[0]

    def _checked(
        self, X: Any, among: Any, partial: bool, n_neighbors: int | None = None
    ) -> tuple[Any, int, Any]:
        """The queries, k and `among`, as `Shards.query` takes them."""
        check_is_fitted(self)
        wanted = self.n_neighbors if n_neighbors is None else n_neighbors
        Q, k = None, check_count(wanted, "n_neighbors")
        if not partial:
            check_k(k, self.n_samples_fit_, X is None)
        if X is not None:
            Q = sized_matrix(X, self.metric == "nan_euclidean")
            named = Q if dask.is_dask_collection(X) else X
            validate_data(self, named, reset=False, skip_check_array=True)
        return Q, k, checked_among(among, self.n_samples_fit_, None if Q is None else Q.shape[0])

    def _index_builder(self) -> Callable[[Array], Backend]:
        check_count(self.n_neighbors, "n_neighbors")
        check_n_jobs(self.n_jobs)
        metric, params = routing.effective_metric(self.metric, self.p, self.metric_params)
        if metric == "precomputed":
            raise ValueError("A sharded model needs rows, so it does not take metric='precomputed'")
        settings = checked_settings(self.algorithm, self.n_clusters, self.random_state)
        routing.check_metric(settings.algorithm, metric, params)
        return functools.partial(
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
        rows = sized_matrix(X, self.metric == "nan_euclidean")
        if 0 in rows.shape:
            raise ValueError(f"X has shape {rows.shape}, but needs at least one row and one column")
        sizes = chunk_sizes(rows)
        if sample_weight is not None:
            convert = functools.partial(checked_sample_weight, n_rows=sum(sizes))
            sample_weight = sized(sample_weight, "sample_weight", convert)
        columns = [row_blocks(rows, sizes)]
        for name, values in (("y", y), ("sample_weight", sample_weight)):
            if values is not None:
                if values.shape[:1] != rows.shape[:1]:
                    raise ValueError(
                        f"{name} has shape {values.shape}, but X has {sum(sizes)} rows"
                    )
                columns.append(row_blocks(values, sizes))
        shards = [
            dask.delayed(
                functools.partial(tasks.build_shard, build, self.n_jobs, read, span), pure=False
            )(*blocks)
            for span, *blocks in zip(spans(sizes), *columns, strict=True)
        ]
        return Shards(shards, sizes, row_bytes(rows))

    def _adopt(self, X: Any, shards: Shards) -> Self:
        """Wait for `shards`, and only then become their model."""
        algorithms, voters = zip(*shards.each(tasks.engine_and_voters), strict=True)
        if not any(voters):
            raise ValueError(ALL_WEIGHTLESS)
        validate_data(self, X, skip_check_array=True)
        self._shards, self.algorithms_ = shards, list(algorithms)
        self.n_samples_fit_ = sum(shards.sizes)
        return self


class ShardedPredictor(Sharded):
    """Predicts from the weighted votes of the merged neighbours."""

    weights: Any
    bandwidth: float | None

    def _check_weights(self) -> None:
        check_weighting(self.weights, self.bandwidth, routing.is_signed(self.metric))

    def _predict(
        self, X: Any, among: Any, partial: bool, combine: tasks.Combine, examples: Sequence[Array]
    ) -> Sequence[Any]:
        Q, k, among = self._checked(X, among, partial)
        self._check_weights()
        vote = functools.partial(tasks.vote, self.weights, self.bandwidth, combine, partial)
        return self._shards.query(Q, k, among, vote, examples, voting=True)
