"""The transformer that learns a metric."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from fastknn.estimators.public import public
from fastknn.estimators.validation import plain_matrix, validated
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import check_n_jobs
from fastknn.search.checks import check_count
from fastknn.search.options import seed_of
from fastknn.tuning.examples import read_examples, rows_with_weight, sample
from fastknn.tuning.metric.descent import MOST_TRAIN_ROWS, descend
from fastknn.tuning.metric.linear_map import LinearMap, leading_axes
from fastknn.tuning.progress import progress_bar

_MOST_COMPONENTS = 64  # By default.
# Axes that are found on few rows fit those far better than new ones, so such a table keeps all its
# columns, unless the matrix would be large.
_FEW_ROWS_A_COLUMN, _MOST_KEPT_COLUMNS = 2, 512
_MATRIX_RATE = 0.03


@public
class MetricLearner(TransformerMixin, BaseEstimator):
    """Learn a linear map under which near rows have like targets.

    It starts from standardised columns, and follows the gradient of a soft vote among each row's
    nearest neighbours. A fifth of the rows is held out, and decides when to stop.

    Parameters
    ----------
    kind : {"full", "diagonal"}, default="full"
        Whether to learn a matrix, or only one scale a column.
    n_components : int, optional
        The columns that a full matrix gives. By default as many as there are, up to 64. A table of
        up to 512 columns with under two rows a column keeps them all, as does a diagonal metric.
    target_type : {"auto", "classes", "values"}, default="auto"
        What `y` holds. "auto" takes floats, and integers that seldom repeat, for values.
    n_rounds : int, default=16
        The most rounds, each of one search and a few gradient steps on a sample of the rows.
    random_state : int, Generator, RandomState or None, default=0
    n_jobs : int, optional
        Threads, as for `Index`. The result does not depend on them.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Of a full metric: `transform` gives `X @ components_.T`.
    scales_ : ndarray of shape (n_features,)
        Of a diagonal metric: `transform` gives `X * scales_`.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's say in the distance: how widely it spreads the rows, as a share of all.
    n_rounds_ : int
        The rounds that were kept. 0 means that none did clearly better than the start.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from fastknn import MetricLearner
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> scales = MetricLearner("diagonal").fit(X, X[:, 0]).scales_
    >>> bool(scales[1] < scales[0] / 10)
    True
    """

    def __init__(
        self,
        kind: str = "full",
        n_components: int | None = None,
        *,
        target_type: str = "auto",
        n_rounds: int = 16,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.kind = kind
        self.n_components = n_components
        self.target_type = target_type
        self.n_rounds = n_rounds
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        groups : array-like of shape (n_samples,), optional
            Rows of a group never vote on each other, and are held out together. Copies of a row
            are found and grouped in any case.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's vote, and its part in the loss.
        """
        check_n_jobs(self.n_jobs)
        n_rounds = check_count(self.n_rounds, "n_rounds")
        rng = np.random.default_rng(seed_of(self.random_state))
        draft = copy.copy(self)  # So that a failed refit changes nothing.
        X = validated(draft, X)
        n_components = self._checked_components(*X.shape)
        examples = read_examples(y, self.target_type, len(X), groups, sample_weight)
        rows = sample(rows_with_weight(examples), MOST_TRAIN_ROWS, rng)
        X = np.asarray(X[rows], np.float64, order="C")
        scaler = StandardScaler().set_output(transform="default").fit(X)
        X = scaler.transform(X).astype(np.float32)
        examples = examples.take(rows).with_copies_grouped(X, self.n_jobs)
        train, test = examples.folds(rng)[0]

        is_full = self.kind == "full"
        start = leading_axes(X[train], examples.take(train), n_components) if is_full else None
        metric = LinearMap(np.arange(X.shape[1]), start, _MATRIX_RATE if is_full else 0)
        with progress_bar("Learning a metric", n_rounds, self.verbose) as advance:
            draft.n_rounds_ = descend(
                metric, X, examples, (train, test), n_rounds, rng, self.n_jobs, advance
            )
        # A constant column taught nothing, so it must not count if it varies in new rows.
        per_unit = X.any(axis=0) / scaler.scale_
        for name in ("components_", "scales_"):
            draft.__dict__.pop(name, None)
        if is_full:
            draft.components_ = metric.matrix.T * per_unit
            spreads = np.linalg.norm(draft.components_ * scaler.scale_, axis=0)
        else:
            draft.scales_ = metric.scales * per_unit
            spreads = draft.scales_ * scaler.scale_
        draft.feature_importances_ = spreads / (spreads.sum() or 1)
        self.__dict__ = draft.__dict__
        return self

    def transform(self, X: Any) -> Array:
        """The rows of `X` in the learned metric, in float64. Search them by Euclidean distance."""
        check_is_fitted(self)
        matrix = plain_matrix(self, X)
        if matrix is None:
            matrix = validated(self, X, dtype=np.float64, reset=False)
        X = np.ascontiguousarray(matrix, np.float64)
        if hasattr(self, "scales_"):
            return X * self.scales_
        # Not BLAS, whose rounding depends on the batch: equal rows must stay equal.
        return np.einsum("ij,kj->ik", X, np.ascontiguousarray(self.components_))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The columns' own names under a diagonal metric, and else numbered ones.

        `input_features` names the input columns, as in scikit-learn.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        if hasattr(self, "scales_"):
            return names
        return np.array([f"metriclearner{at}" for at in range(len(self.components_))], object)

    def _checked_components(self, count: int, width: int) -> int:
        if self.kind not in ("full", "diagonal"):
            raise ValueError(f"kind must be 'full' or 'diagonal', got {self.kind!r}")
        if self.n_components is None or self.kind == "diagonal":
            keeps_all = count < _FEW_ROWS_A_COLUMN * width and width <= _MOST_KEPT_COLUMNS
            return width if keeps_all else min(width, _MOST_COMPONENTS)
        if check_count(self.n_components, "n_components") > width:
            raise ValueError(f"n_components = {self.n_components}, but X has n_features = {width}")
        return self.n_components

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
