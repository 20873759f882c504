"""Choosing k and the weighting by cross-validation, for a classifier or a regressor."""

import functools
import numbers
import warnings
from collections.abc import Callable
from typing import Any, Concatenate, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, MultiOutputMixin, is_classifier
from sklearn.metrics import get_scorer
from sklearn.utils import get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from fastknn.estimators.backends.routing import is_signed
from fastknn.estimators.supervised import KNeighborsPredictor
from fastknn.estimators.voting.weighting import check_weighting
from fastknn.runtime.arrays import Array
from fastknn.search.checks import check_count
from fastknn.tuning.candidates import score_candidates
from fastknn.tuning.folds import leave_one_out, split_fold
from fastknn.tuning.progress import progress_bar
from fastknn.tuning.splits import SplitterMixin, draw_splits

WEIGHTINGS = ("uniform", "distance", "gaussian")
_OWN_SETTINGS = ("n_neighbors", "weights", "cv", "scoring", "verbose")


def by_best[**P, R](method: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Any, P], R]:
    """A method with the signature and docstring of `method`, which `best_estimator_` answers."""

    @functools.wraps(method)
    def forwarded(self: Any, *args: P.args, **kwargs: P.kwargs) -> R:
        check_is_fitted(self)
        return getattr(self.best_estimator_, method.__name__)(*args, **kwargs)

    return forwarded


class Chooser(SplitterMixin, MultiOutputMixin, BaseEstimator):
    """Subclasses declare the parameters, and the methods that the winner answers."""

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

    kneighbors = by_best(KNeighborsPredictor.kneighbors)
    kneighbors_graph = by_best(KNeighborsPredictor.kneighbors_graph)
    explain = by_best(KNeighborsPredictor.explain)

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
    if signed and tuple(weightings) == WEIGHTINGS:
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
