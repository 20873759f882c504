"""Predicting values, and their spread, from the k nearest rows."""

import functools
from typing import Any, Self

from scipy.sparse import issparse
from sklearn import neighbors
from sklearn.utils.metaestimators import available_if

from fastknn.estimators.base import can_grow
from fastknn.estimators.calibration import calibration_of
from fastknn.estimators.labels import real_targets
from fastknn.estimators.public import public, store_parameters
from fastknn.estimators.supervised import Batch, KNeighborsPredictor
from fastknn.estimators.targets import Targets, new_targets
from fastknn.estimators.voting import spread
from fastknn.estimators.voting.aggregation import average
from fastknn.estimators.voting.local_linear import line_votes
from fastknn.estimators.voting.weighting import Votes, check_option
from fastknn.runtime.arrays import Array


def read_values(X: Any, y: Any, sample_weight: Any, first_row: int) -> Targets:
    return new_targets(X, real_targets(y), sample_weight, [], first_row)


@public
class KNeighborsRegressor(KNeighborsPredictor, neighbors.KNeighborsRegressor):
    """Predict the weighted mean, and the spread, of the k nearest training rows' targets.

    Parameters
    ----------
    {n_neighbors}
    {weights}
    degree : {0, 1}, default=0
        0 predicts the neighbours' weighted mean. 1 fits a ridge line through them, with the same
        weights, and predicts its value at the query. That needs dense rows without NaN.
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

    degree: int = 0  # Older pickles lack it.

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
        ties: str = "first",
        degree: int = 0,
        n_clusters: int | None = None,
        n_probe: int | None = None,
        recall: float | None = None,
        random_state: Any = 0,
    ) -> None:
        store_parameters(self, locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index a copy of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's vote. A row of weight zero takes none of the k places.
        """
        self._check_degree(issparse(X))
        return self._fit(X, functools.partial(read_values, X, y, sample_weight))

    @available_if(can_grow)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. Exact answers equal those of one `fit` on all of them.

        `X`, `y` and `sample_weight` are as in `fit`.
        """
        self._check_degree(issparse(X))
        return self._partial_fit(X, functools.partial(read_values, X, y, sample_weight))

    def predict(
        self, X: Any, return_std: bool = False, *, among: Any = None, partial: bool = False
    ) -> Any:
        """The weighted mean of the neighbours' targets or, with `degree=1`, their line's value.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            The queries. None stands for each training row, left out in turn.
        return_std : bool, default=False
            Whether to return the targets' weighted standard deviation too.
        among : boolean mask, row numbers, or Same, Other or Before, optional
            Which training rows may vote, as in `kneighbors`. Where fewer than k may, those vote.
        partial : bool, default=False
            Whether a query with no eligible row gets NaN. If not, it raises a ValueError.

        Returns
        -------
        mean : ndarray of shape (n_queries,) or (n_queries, n_outputs)
        std : ndarray of the same shape
            Only if `return_std`.
        """
        if return_std:
            return tuple(self._predict(X, self._estimates_and_std, among, partial))
        return self._predict(X, lambda batch: [self._estimates(batch)], among, partial)[0]

    def predict_range_proba(
        self, X: Any, low: Any, high: Any, *, among: Any = None, partial: bool = False
    ) -> Array:
        """The weighted share of neighbours whose target lies from `low` to `high`, both included.

        Parameters
        ----------
        X, among, partial
            As in `predict`.
        low, high : float or array-like
            The ends of the range, which may be infinite. Arrays broadcast against the result.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        model, lookup = self._prepare(X, among, partial, voting=True)
        y = model.targets.y.values
        low, high = spread.checked_range(low, high, (len(lookup), *y.shape[1:]))

        def combine(batch: Batch) -> list[Array]:
            ends = low[batch.chosen], high[batch.chosen]
            return [spread.share_between(batch.votes, y, *ends, self.n_jobs)]

        return self._combine(model, lookup, combine)[0]

    def predict_quantiles(
        self, X: Any, quantiles: Any, *, among: Any = None, partial: bool = False
    ) -> Array:
        """Weighted quantiles of the neighbours' targets, by NumPy's `inverted_cdf` rule.

        Parameters
        ----------
        X, among, partial
            As in `predict`.
        quantiles : float or array-like of shape (n_quantiles,)
            Levels from 0 to 1.

        Returns
        -------
        ndarray of shape (n_queries, n_quantiles) or (n_queries, n_quantiles, n_outputs)
            A single number as `quantiles` gives no axis for them.
        """
        levels = spread.checked_levels(quantiles)

        def combine(batch: Batch) -> list[Array]:
            y = batch.model.targets.y.values
            return [spread.quantiles(batch.votes, y, levels.ravel(), self.n_jobs)]

        found = self._predict(X, combine, among, partial)[0]
        return found if levels.ndim else found[:, 0]

    def predict_interval(
        self, X: Any, coverage: float = 0.9, *, among: Any = None, partial: bool = False
    ) -> tuple[Array, Array]:
        """A range around each prediction, wider where the neighbours disagree.

        The first call calibrates the widths on the errors of sampled training rows, each
        predicted without itself and its copies, and under `among` with its own key.

        Parameters
        ----------
        X, among, partial
            As in `predict`.
        coverage : float in (0, 1), default=0.9
            The share of new rows, drawn like the training rows, that should fall in their range.

        Returns
        -------
        low, high : ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        spread.check_coverage(coverage)

        def combine(batch: Batch) -> list[Array]:
            calibration = calibration_of(self, batch.model, batch.lookup.request.among)
            estimates, std = self._estimates_and_std(batch)
            half_width = calibration.factor(coverage) * (std + calibration.floor)
            return [estimates - half_width, estimates + half_width]

        low, high = self._predict(X, combine, among, partial)
        return low, high

    def _estimates(self, batch: Batch) -> Array:
        return average(self._final_votes(batch), batch.model.targets.y.values, self.n_jobs)

    def _estimates_and_std(self, batch: Batch) -> list[Array]:
        y = batch.model.targets.y.values
        mean = average(batch.votes, y, self.n_jobs)
        std = spread.deviation(batch.votes, y, mean, self.n_jobs)
        return [self._estimates(batch) if self.degree else mean, std]

    def _final_votes(self, batch: Batch) -> Votes:
        if self.degree == 0:
            return batch.votes
        rows, queries = batch.model.rows(), batch.lookup.part(batch.chosen).points()
        self._check_degree(issparse(rows) or issparse(queries))
        return line_votes(batch.votes, rows, queries, self.n_jobs)

    def _check_degree(self, sparse: bool) -> None:
        check_option("degree", self.degree, (0, 1))
        if not self.degree:
            return
        if sparse or self.metric in ("precomputed", "nan_euclidean"):
            cause = "a sparse X" if sparse else f"metric={self.metric!r}"
            raise ValueError(f"degree=1 needs dense coordinates without NaN, so not {cause}")
        if isinstance(self.metric_params, dict) and self.metric_params.get("n_bits"):
            raise ValueError("degree=1 needs coordinates, not packed bits: use numpy.unpackbits")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.degree != 1
        return tags
