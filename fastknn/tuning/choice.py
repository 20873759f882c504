"""The estimators that choose their own k and weighting."""

from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin

from fastknn.estimators.accuracy import AccuracyMixin
from fastknn.estimators.classification import KNeighborsClassifier
from fastknn.estimators.public import public, store_parameters
from fastknn.estimators.regression import KNeighborsRegressor
from fastknn.tuning.chooser import WEIGHTINGS, Chooser, by_best


@public
class KNeighborsClassifierCV(AccuracyMixin, ClassifierMixin, Chooser):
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
        weights: Any = WEIGHTINGS,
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

    predict = by_best(KNeighborsClassifier.predict)
    predict_proba = by_best(KNeighborsClassifier.predict_proba)


@public
class KNeighborsRegressorCV(RegressorMixin, Chooser):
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
        weights: Any = WEIGHTINGS,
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

    predict = by_best(KNeighborsRegressor.predict)
    predict_range_proba = by_best(KNeighborsRegressor.predict_range_proba)
    predict_quantiles = by_best(KNeighborsRegressor.predict_quantiles)
    predict_interval = by_best(KNeighborsRegressor.predict_interval)
