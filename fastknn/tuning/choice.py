"""Estimators that choose k and the weighting by cross-validation."""

import numbers
import warnings
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    MultiOutputMixin,
    RegressorMixin,
    is_classifier,
)
from sklearn.metrics import get_scorer
from sklearn.utils import get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from fastknn.estimators.accuracy import AccuracyMixin
from fastknn.estimators.backends.routing import is_signed
from fastknn.estimators.classification import KNeighborsClassifier
from fastknn.estimators.public import public, store_parameters
from fastknn.estimators.regression import KNeighborsRegressor
from fastknn.estimators.voting.weighting import check_weighting
from fastknn.runtime.arrays import Array
from fastknn.search.checks import check_count
from fastknn.tuning.candidates import score_candidates
from fastknn.tuning.folds import leave_one_out, split_fold
from fastknn.tuning.progress import progress_bar
from fastknn.tuning.splits import SplitterMixin, draw_splits

_WEIGHTINGS = ("uniform", "distance", "gaussian")
_OWN_SETTINGS = ("n_neighbors", "weights", "cv", "scoring", "verbose")


class _Chooser(SplitterMixin, MultiOutputMixin, BaseEstimator):
    _model_class: Any  # The class of the model that is chosen.
    n_neighbors: Any
    weights: Any
    cv: Any
    scoring: Any
    metric: Any
    verbose: bool
    # Older pickles may lack these settings.
    n_probe: int | None = None
    recall: float | None = None
    ties: str = "first"

    def fit(
        self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None, **params: Any
    ) -> Self:
        """Score every candidate, and keep the first best one, fitted on all rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        groups : array-like of shape (n_samples,), optional
            Goes to the splitter. With `cv=None`, each row is predicted without its whole group.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's vote, and its part in the score.
        **params
            With metadata routing, whatever else the splitter requests.
        """
        weightings = _checked_weightings(self.weights, is_signed(self.metric))
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be one name or one callable, got {self.scoring!r}")
        get_scorer(self.scoring)
        split_params = self._split_params(groups, params)
        model = self._new_model().fit(X, y, sample_weight)
        sizes = _checked_sizes(self.n_neighbors, model.n_samples_fit_)
        X, y = indexable(X, y)
        most, count = int(sizes.max()), 1
        if self.cv is None:
            folds: Any = [leave_one_out(model, X, y, sizes, split_params.get("groups"))]
        else:
            splits, count = draw_splits(self.cv, X, y, split_params, is_classifier(self))
            folds = (split_fold(model, X, y, split, sizes) for split in splits)

        scores = []
        with progress_bar("Choosing k", count, self.verbose) as advance:
            for fold in folds:
                most = min(most, fold.largest_k)
                scores.append(score_candidates(fold, sizes, weightings, self.scoring))
                advance(1)
        results = _results(sizes[sizes <= most], weightings, np.stack(scores, -1)[sizes <= most])

        self.cv_results_, self.n_splits_ = results, len(scores)
        self.best_index_ = int(results["rank_test_score"].argmin())
        self.best_params_ = dict(results["params"][self.best_index_])
        self.best_score_ = float(results["mean_test_score"][self.best_index_])
        self.best_estimator_ = model.set_params(**self.best_params_)  # The index serves every k.
        for name in ("classes_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))
        return self

    def kneighbors(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        among: Any = None,
        partial: bool = False,
    ) -> Any:
        """Each query's nearest training rows, from `best_estimator_`."""
        return self._best().kneighbors(
            X, n_neighbors, return_distance, among=among, partial=partial
        )

    def kneighbors_graph(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        mode: str = "connectivity",
        *,
        among: Any = None,
        partial: bool = False,
    ) -> Any:
        """`kneighbors` as a sparse matrix."""
        return self._best().kneighbors_graph(X, n_neighbors, mode, among=among, partial=partial)

    def explain(self, X: Any, *, among: Any = None, partial: bool = False) -> dict[str, Array]:
        """The neighbours behind each prediction, from `best_estimator_`."""
        return self._best().explain(X, among=among, partial=partial)

    def _best(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    def _new_model(self) -> Any:
        settings = self.get_params(deep=False)
        return self._model_class(1, **{n: v for n, v in settings.items() if n not in _OWN_SETTINGS})

    def __sklearn_tags__(self) -> Any:
        return get_tags(self._new_model())


def _listed(value: Any) -> list[Any]:
    return list(value) if np.iterable(value) and not isinstance(value, str) else [value]


def _checked_sizes(n_neighbors: Any, rows: int) -> Array:
    """The candidates for k. Those past the number of `rows` will be dropped, whatever they are."""
    if isinstance(n_neighbors, numbers.Integral):
        return np.arange(min(check_count(n_neighbors, "n_neighbors"), rows)) + 1
    sizes = [min(check_count(k, "n_neighbors"), rows + 1) for k in _listed(n_neighbors)]
    if not sizes:
        raise ValueError("n_neighbors has no candidates")
    return np.array(sizes)


def _checked_weightings(weights: Any, signed: bool) -> list[Any]:
    weightings = _listed(weights)
    if signed and tuple(weightings) == _WEIGHTINGS:
        return ["uniform"]  # The others need distances from zero up.
    if not weightings:
        raise ValueError("weights has no candidates")
    for weighting in weightings:
        check_weighting(weighting, signed=signed)
    return weightings


def _results(sizes: Array, weightings: list[Any], scores: Array) -> dict[str, Any]:
    """`cv_results_`, in the order of `GridSearchCV`, from scores by k, weighting and split."""
    params = [{"n_neighbors": k, "weights": w} for k in sizes.tolist() for w in weightings]
    scores = scores.reshape(len(params), -1)
    means = scores.mean(axis=1)
    failed = np.isnan(means)
    if failed.any():
        message = (
            f"{failed.sum()} of {len(means)} candidates score NaN: a test fold is too small for "
            "the score"
        )
        if failed.all():
            raise ValueError(message)
        warnings.warn(message, stacklevel=3)
    ranks = np.full(len(means), (~failed).sum() + 1, np.int32)
    ranks[~failed] = rankdata(-means[~failed], "min")
    return {
        "param_n_neighbors": np.repeat(sizes, len(weightings)),
        "param_weights": np.fromiter((each["weights"] for each in params), object),
        "params": params,
        **{f"split{number}_test_score": line for number, line in enumerate(scores.T)},
        "mean_test_score": means,
        "std_test_score": scores.std(axis=1),
        "rank_test_score": ranks,
    }


@public
class KNeighborsClassifierCV(AccuracyMixin, ClassifierMixin, _Chooser):
    """A `KNeighborsClassifier` that chooses k and the weighting, with one search a fold.

    Parameters
    ----------
    {candidates}
    scoring : str or callable, optional
        A scikit-learn scorer. By default accuracy.
    verbose : bool, default=False
        Whether to show a progress bar.
    bandwidth, ties, class_weight, tie_break
        As for `KNeighborsClassifier`. They hold for every candidate.
    {search}
    {effort}

    Attributes
    ----------
    {choice}

    Examples
    --------
    >>> from fastknn import KNeighborsClassifierCV
    >>> model = KNeighborsClassifierCV().fit([[0], [1], [5], [6]], ["a", "a", "b", "b"])
    >>> model.best_params_
    {'n_neighbors': 1, 'weights': 'uniform'}
    """

    _model_class = KNeighborsClassifier
    class_weight: Any = None  # Older pickles lack it.

    def __init__(
        self,
        n_neighbors: Any = 30,
        weights: Any = _WEIGHTINGS,
        cv: Any = None,
        scoring: Any = None,
        *,
        verbose: bool = False,
        bandwidth: float | None = None,
        ties: str = "first",
        class_weight: Any = None,
        tie_break: str = "lowest",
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

    def predict(self, X: Any, *, among: Any = None) -> Array:
        """The class with the heaviest vote, from `best_estimator_`."""
        return self._best().predict(X, among=among)

    def predict_proba(self, X: Any, *, among: Any = None, partial: bool = False) -> Any:
        """Each class's share of the vote, from `best_estimator_`."""
        return self._best().predict_proba(X, among=among, partial=partial)


@public
class KNeighborsRegressorCV(RegressorMixin, _Chooser):
    """A `KNeighborsRegressor` that chooses k and the weighting, with one search a fold.

    Parameters
    ----------
    {candidates}
    scoring : str or callable, optional
        A scikit-learn scorer. By default R².
    verbose : bool, default=False
        Whether to show a progress bar.
    bandwidth, ties, degree
        As for `KNeighborsRegressor`. They hold for every candidate.
    {search}
    {effort}

    Attributes
    ----------
    {choice}

    Examples
    --------
    >>> from fastknn import KNeighborsRegressorCV
    >>> X, y = [[at] for at in range(20)], range(20)
    >>> KNeighborsRegressorCV(weights="uniform").fit(X, y).best_params_
    {'n_neighbors': 2, 'weights': 'uniform'}
    """

    _model_class = KNeighborsRegressor
    degree: int = 0  # Older pickles lack it.

    def __init__(
        self,
        n_neighbors: Any = 30,
        weights: Any = _WEIGHTINGS,
        cv: Any = None,
        scoring: Any = None,
        *,
        verbose: bool = False,
        bandwidth: float | None = None,
        ties: str = "first",
        degree: int = 0,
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

    def predict(
        self, X: Any, return_std: bool = False, *, among: Any = None, partial: bool = False
    ) -> Any:
        """The neighbours' weighted mean, or their line's value, from `best_estimator_`."""
        return self._best().predict(X, return_std, among=among, partial=partial)

    def predict_range_proba(
        self, X: Any, low: Any, high: Any, *, among: Any = None, partial: bool = False
    ) -> Array:
        """The weighted share of neighbours in a range of targets, from `best_estimator_`."""
        return self._best().predict_range_proba(X, low, high, among=among, partial=partial)

    def predict_quantiles(
        self, X: Any, quantiles: Any, *, among: Any = None, partial: bool = False
    ) -> Array:
        """Weighted quantiles of the neighbours' targets, from `best_estimator_`."""
        return self._best().predict_quantiles(X, quantiles, among=among, partial=partial)

    def predict_interval(
        self, X: Any, coverage: float = 0.9, *, among: Any = None, partial: bool = False
    ) -> tuple[Array, Array]:
        """A calibrated range around each prediction, from `best_estimator_`."""
        return self._best().predict_interval(X, coverage, among=among, partial=partial)
