"""Filling the holes of a table from the nearest rows that have a value there."""

import numbers
from typing import Any, Self

import numpy as np
from sklearn import impute
from sklearn.utils.validation import FLOAT_DTYPES, check_is_fitted

from fastknn.estimators.base import PICKLE_VERSION, check_pickle_version
from fastknn.estimators.donors import Donors, find_donors
from fastknn.estimators.public import public, store_parameters
from fastknn.estimators.validation import naming_bad_column, validated
from fastknn.estimators.warning_filters import keep_warning_filters
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import check_n_jobs
from fastknn.search.index import Index


@public
class KNNImputer(impute.KNNImputer):
    """Fill each hole with the mean of its column over the nearest rows that have a value there.

    A row that shares no column with any of those gets the column's mean.

    Parameters
    ----------
    missing_values : number, NaN or None, default=NaN
        What marks a hole.
    n_neighbors : int, default=5
        How many donors a hole gets.
    weights : {"uniform", "distance"} or callable, default="uniform"
        Equal weights, 1 / d, or a function from an array of distances to weights.
    metric : "nan_euclidean" or callable, default="nan_euclidean"
        A callable takes two rows and `missing_values`. It is left to scikit-learn's full scan.
    copy : bool, default=True
        If False, `transform` fills `X` in place where it can.
    add_indicator : bool, default=False
        Whether to append a column of marks for each column that had holes in `fit`.
    keep_empty_features : bool, default=False
        Whether a column that had no values in `fit` is kept, as zeros, instead of dropped.
    n_jobs : int, optional
        Threads. By default every core that the process may use.

    Attributes
    ----------
    indicator_ : MissingIndicator or None
        What makes the columns of marks.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> KNNImputer(n_neighbors=2).fit([[0, 10], [1, 20], [9, 90]]).transform([[0, np.nan]])
    array([[ 0., 15.]])
    """

    _index: Index | None  # None under a callable metric.

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: Any = "uniform",
        metric: Any = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a copy of the rows of `X`, which will be the donors. `y` is ignored."""
        check_n_jobs(self.n_jobs)
        draft: Any = object.__new__(type(self))  # So that a failed refit changes nothing.
        draft.__dict__ = dict(vars(self))
        with keep_warning_filters, naming_bad_column(X, self._nan_marks_holes()):
            super(KNNImputer, draft).fit(X)
        draft._build_index()
        self.__dict__ = draft.__dict__
        return self

    def transform(self, X: Any) -> Array:
        """`X` with its holes filled, in float32 if it came so and otherwise in float64."""
        check_is_fitted(self)
        if self._index is None:
            return super().transform(X)
        X = validated(
            self,
            X,
            reset=False,
            dtype=FLOAT_DTYPES,
            ensure_all_finite="allow-nan" if self._nan_marks_holes() else True,
            copy=self.copy,
            force_writeable=True,
        )
        mark: Any = self.missing_values if isinstance(self.missing_values, numbers.Real) else np.nan
        holes = np.isnan(X) | np.equal(X, mark)
        marks, kept = self._transform_indicator(holes), self._valid_mask
        queries, wanted = np.where(holes, np.nan, X), holes & kept
        np.copyto(X, self._means, where=wanted)  # Stays where no donor is at a known distance.
        wanted[holes.all(axis=1)] = False
        k = int(self.n_neighbors)
        for donors in find_donors(self._index, self._shares, queries, wanted, k, self.n_jobs):
            self._fill(X, donors)
        if self.keep_empty_features:
            X[:, ~kept] = 0
        elif not kept.all():
            X = X[:, kept]
        return self._concatenate_indicator(X, marks)

    def _fill(self, X: Array, donors: Donors) -> None:
        reached = ~np.isnan(donors.distances[:, 0])
        if not reached.any():
            return
        queries, columns, distances, values = (each.compress(reached, axis=0) for each in donors)
        weights = _weights(distances, self.weights)
        totals = weights.sum(axis=1)
        if not totals.all():
            raise ValueError("weights gave all the donors of some hole a weight of zero")
        X[queries, columns] = np.einsum("ij,ij->i", weights, values) / totals

    def _nan_marks_holes(self) -> bool:
        return self.__sklearn_tags__().input_tags.allow_nan

    def _build_index(self) -> None:
        self._index = None
        if not callable(self.metric):
            holes = self._mask_fit_X
            rows = np.where(holes, np.nan, self._fit_X)
            self._index = Index(rows, self.metric, n_jobs=self.n_jobs)
            self._fit_X: Array = self._index.data
            sums = rows.sum(axis=0, dtype=np.float64, where=~holes)
            counts = len(rows) - holes.sum(axis=0)
            self._means, self._shares = sums / np.maximum(counts, 1), counts / len(rows)

    def __getstate__(self) -> dict[str, Any]:
        derived = ("_index", "_means", "_shares", "indicator_")
        state = {name: value for name, value in vars(self).items() if name not in derived}
        return {**state, "_pickle_version": PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        check_pickle_version(state.pop("_pickle_version", None))
        self.__dict__ = state
        if "_fit_X" in state:
            self._fit_indicator(self._mask_fit_X)
            self._build_index()


def _weights(distances: Array, rule: Any) -> Array:
    """Zero where a distance or a weight is NaN. Infinite weights share the whole vote."""
    with np.errstate(divide="ignore"):
        given = rule(distances) if callable(rule) else 1 / distances if rule == "distance" else None
    weights = np.ones(distances.shape) if given is None else np.asarray(given, np.float64)
    if weights.shape != distances.shape:
        raise ValueError(f"weights must return shape {distances.shape}, not {weights.shape}")
    weights = np.where(np.isnan(distances) | np.isnan(weights), 0, weights)
    infinite = np.isinf(weights)
    if infinite.any():
        return np.where(infinite.any(axis=1, keepdims=True), infinite, weights)
    return weights
