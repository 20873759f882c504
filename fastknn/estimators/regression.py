"""The regressors."""

import functools
import warnings
from typing import Any, Self

import numpy as np
from sklearn import neighbors
from sklearn.utils.metaestimators import available_if

from fastknn.estimators import spread
from fastknn.estimators.aggregation import average
from fastknn.estimators.base import Model, can_grow
from fastknn.estimators.copies import find_copy_groups, nearest_outside
from fastknn.estimators.labels import real_targets
from fastknn.estimators.public import public
from fastknn.estimators.queries import query_count
from fastknn.estimators.supervised import (
    BATCH_NEIGHBORS,
    KNeighborsPredictor,
    RadiusNeighborsPredictor,
)
from fastknn.estimators.targets import Targets, new_targets
from fastknn.estimators.weighting import Votes
from fastknn.runtime.arrays import Array

CALIBRATION_ROWS = 5000  # Enough to place 90% coverage within about 0.4 points.


def _read_values(X: Any, y: Any, sample_weight: Any, first_row: int) -> Targets:
    return new_targets(X, real_targets(y), sample_weight, [], first_row)


@public
class KNeighborsRegressor(KNeighborsPredictor, neighbors.KNeighborsRegressor):
    """Predict the weighted mean, and the spread, of the k nearest training rows' targets.

    Parameters
    ----------
    {n_neighbors}
    {weights}
    {search}
    {effort}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from fastknn import KNeighborsRegressor
    >>> model = KNeighborsRegressor(2).fit([[0], [1], [5]], [10, 20, 90])
    >>> model.predict([[0.4]]).tolist()
    [15.0]
    >>> model.predict_range_proba([[0.4]], 0, 12).tolist()
    [0.5]
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        bandwidth: float | None = None,
        n_clusters: int | None = None,
        n_probe: int | None = None,
        recall: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index a copy of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's vote. A row of weight zero takes none of the k places.
        """
        return self._fit(X, functools.partial(_read_values, X, y, sample_weight))

    @available_if(can_grow)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, given as to `fit`. Exact answers equal those of one `fit` on all of them."""
        return self._partial_fit(X, functools.partial(_read_values, X, y, sample_weight))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The weighted mean of the neighbours' targets.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            The queries. None stands for each training row, left out in turn.
        return_std : bool, default=False
            Whether to return their weighted standard deviation too.

        Returns
        -------
        mean : ndarray of shape (n_queries,) or (n_queries, n_outputs)
        std : ndarray of the same shape
            Only if `return_std`.
        """
        if return_std:
            return tuple(self._combine(*self._prepare(X), self._mean_and_std))
        return self._combine(*self._prepare(X), self._mean)[0]

    def predict_range_proba(self, X: Any, low: Any, high: Any) -> Array:
        """The weighted share of neighbours whose target lies from `low` to `high`, both included.

        Parameters
        ----------
        X
            As in `predict`.
        low, high : float or array-like
            The ends of the range, which may be infinite. Arrays broadcast against the result.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        model, Q = self._prepare(X)
        shape = (query_count(model, Q), *model.targets.y.values.shape[1:])
        low, high = spread.checked_range(low, high, shape)

        def combine(targets: Targets, span: slice, votes: Votes) -> list[Array]:
            return [
                spread.share_between(votes, targets.y.values, low[span], high[span], self.n_jobs)
            ]

        return self._combine(model, Q, combine)[0]

    def predict_quantiles(self, X: Any, quantiles: Any) -> Array:
        """Weighted quantiles of the neighbours' targets, by NumPy's `inverted_cdf` rule.

        Parameters
        ----------
        X
            As in `predict`.
        quantiles : float or array-like of shape (n_quantiles,)
            Levels from 0 to 1.

        Returns
        -------
        ndarray of shape (n_queries, n_quantiles) or (n_queries, n_quantiles, n_outputs)
            A single number as `quantiles` gives no axis for them.
        """
        model, Q = self._prepare(X)
        levels = spread.checked_levels(quantiles)

        def combine(targets: Targets, span: slice, votes: Votes) -> list[Array]:
            return [spread.quantiles(votes, targets.y.values, levels.ravel(), self.n_jobs)]

        found = self._combine(model, Q, combine)[0]
        return found if levels.ndim else found[:, 0]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """A range around each prediction, wider where the neighbours disagree.

        The first call calibrates the widths on the errors of sampled training rows, each
        predicted without itself and its copies.

        Parameters
        ----------
        X
            As in `predict`.
        coverage : float in (0, 1), default=0.9
            The share of new rows, drawn like the training rows, that should fall in their range.

        Returns
        -------
        low, high : ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        model, Q = self._prepare(X)
        spread.check_coverage(coverage)
        settings = (self.n_neighbors, self.weights, self.bandwidth, self.n_probe, self.recall)
        known, calibration = model.cache.get("calibration", (None, None))
        if known != settings:
            calibration = self._calibrate(model)
            model.cache["calibration"] = settings, calibration
        factor = calibration.factor(coverage)
        mean, std = self._combine(model, Q, self._mean_and_std)
        reach = factor * (std + calibration.floor)
        return mean - reach, mean + reach

    def _calibrate(self, model: Model) -> spread.Calibration:
        targets, k = model.targets, self._checked_k(model, None)
        sample = voters = np.flatnonzero(targets.row_weights(np.arange(model.size)))
        if len(sample) > CALIBRATION_ROWS:
            # A fixed seed, since exact results must not depend on `random_state`.
            sample = np.sort(np.random.default_rng(0).choice(sample, CALIBRATION_ROWS, False))
        nearest = self._leaving_one_out(model, k)
        # Too wide an interval keeps its promise, so allow for new rows that have no equals.
        groups = find_copy_groups(nearest, voters, targets.y.values, wanted=sample, off_grid=True)
        errors, stds = [], []
        for own in np.array_split(sample, min(len(sample), 1 + len(sample) * k // BATCH_NEIGHBORS)):
            distances, rows = nearest_outside(nearest, groups, own, k)
            usable = ~np.isnan(distances[:, 0])  # Others have no prediction to learn from.
            if usable.any():
                votes = self._weigh(targets, distances[usable], rows[usable])
                mean, std = self._mean_and_std(targets, slice(None), votes)
                errors.append(np.abs(targets.y.values[own[usable]] - mean))
                stds.append(std)
        if not errors:
            raise ValueError("Intervals need training rows that have neighbours with a vote")
        return spread.calibrate(np.concatenate(errors), np.concatenate(stds))

    def _mean(self, targets: Targets, span: slice, votes: Votes) -> list[Array]:
        return [average(votes, targets.y.values, self.n_jobs)]

    def _mean_and_std(self, targets: Targets, span: slice, votes: Votes) -> list[Array]:
        mean = average(votes, targets.y.values, self.n_jobs)
        return [mean, spread.deviation(votes, targets.y.values, mean, self.n_jobs)]

    def _decoded(self, targets: Targets, values: Array) -> Array:
        return values


@public
class RadiusNeighborsRegressor(RadiusNeighborsPredictor, neighbors.RadiusNeighborsRegressor):
    """Predict the weighted mean of the targets of the training rows within a radius.

    Parameters
    ----------
    {radius}
    {radius_weights}
    {search}
    {radius_effort}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from fastknn import RadiusNeighborsRegressor
    >>> RadiusNeighborsRegressor(1).fit([[0], [1], [5]], [10, 20, 90]).predict([[0.4]]).tolist()
    [15.0]
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Any = "uniform",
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
        self._keep(locals())

    def fit(self, X: Any, y: Any) -> Self:
        """Index a copy of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        """
        return self._fit(X, functools.partial(_read_values, X, y, None))

    def predict(self, X: Any) -> Array:
        """The weighted mean of the neighbours' targets: NaN, with a warning, where there are none.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            The queries. None stands for each training row, left out in turn.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        (means,) = self._combine(
            *self._prepare(X),
            lambda targets, _, votes: [average(votes, targets.y.values, self.n_jobs)],
        )
        if np.isnan(means).any():
            message = (
                "One or more samples have no neighbors within specified radius; predicting NaN."
            )
            warnings.warn(message, stacklevel=2)
        return means
