"""The automatic classifier and regressor."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from fastknn.estimators.accuracy import AccuracyMixin
from fastknn.estimators.calibration import calibrate_on, left_out_answers, remembered
from fastknn.estimators.labels import encode_labels, real_targets
from fastknn.estimators.public import public, store_parameters
from fastknn.estimators.targets import Targets, new_targets, with_class_weights
from fastknn.estimators.voting import spread
from fastknn.runtime.arrays import Array
from fastknn.tuning.auto.base import AutoBase
from fastknn.tuning.auto.blend import Blend

_SETTINGS = """\
n_splits : int from 1 to 5, optional
    How many fifths of the rows are held out in turn, each with metrics of its own. By default
    one for a table of 10,000 rows or more, and more for smaller ones.
n_rounds : int, default=16
    The most rounds of learning a metric, as for `MetricLearner`.
random_state : int, Generator, RandomState or None, default=0
n_jobs : int, optional
    Threads, as for `Index`. The result does not depend on them.
verbose : bool, default=False
    Whether to show a progress bar."""
_ATTRIBUTES = """\
feature_importances_ : ndarray of shape (n_features,)
    Each column's say in the distance: how widely it spreads the rows, as a share of all.
held_out_score_ : float
    `score` on the held-out rows. They also guided the choices, which flatters it a little.
members_ : list of dict
    The kNN models of the blend: each `voter` has the chosen settings, and a `weight`.
kinds_ : list of str
    How each column is read: as a "number", "date" or "category".
n_features_in_, feature_names_in_
    As in scikit-learn."""


def _documented(kind: Any) -> Any:
    kind.__doc__ = public(kind).__doc__.replace("{settings}", _SETTINGS)
    kind.__doc__ = kind.__doc__.replace("{fitted}", _ATTRIBUTES)
    return kind


@_documented
class AutoKNeighborsClassifier(AccuracyMixin, ClassifierMixin, AutoBase):
    """Classify the rows of a raw table by a vote of their neighbours, in learned metrics.

    Parameters
    ----------
    class_weight : "balanced" or dict, optional
        Multiplies the weight of each class's rows, as for `KNeighborsClassifier`.
    {settings}

    Attributes
    ----------
    classes_ : ndarray
        The sorted class labels.
    {fitted}

    Examples
    --------
    >>> from fastknn import AutoKNeighborsClassifier
    >>> X = [["red", 1.0], ["red", None], ["blue", 2.0], ["blue", 1.5]] * 5
    >>> AutoKNeighborsClassifier().fit(X, list("aabb") * 5).predict([["red", 1.1]]).tolist()
    ['a']
    """

    class_weight: Any

    def __init__(
        self,
        *,
        class_weight: Any = None,
        n_splits: int | None = None,
        n_rounds: int = 16,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def predict(self, X: Any, *, among: Any = None) -> Array:
        """The class with the heaviest vote, for each row of a table `X` like the training one.

        `among` says which training rows may vote, as for `KNeighborsClassifier`.
        """
        winners = self.predict_proba(X, among=among).argmax(axis=1)
        return self.classes_[winners]

    def predict_proba(self, X: Any, *, among: Any = None, partial: bool = False) -> Array:
        """Each class's share of the vote, in the order of `classes_`.

        `X` is as in `predict`, and `among` and `partial` are as for `KNeighborsClassifier`.
        """
        shares = self._answers(X, among, partial)
        return shares / shares.sum(axis=1, keepdims=True)  # So that none rounds to more than 1.

    def _read_targets(self, X: Any, y: Array, sample_weight: Any) -> Targets:
        (self.classes_,), labels = encode_labels(y)
        targets = new_targets(X, labels, sample_weight, [self.classes_], 0)
        return with_class_weights(targets, self.class_weight, True)

    def _learn_from_held_out(self, blend: Blend) -> None:
        is_right = blend.answers.argmax(axis=1) == blend.tested.y
        self.held_out_score_ = float(np.average(is_right, weights=blend.tested.weights))


@_documented
class AutoKNeighborsRegressor(RegressorMixin, AutoBase):
    """Predict values for the rows of a raw table from their neighbours, in learned metrics.

    Parameters
    ----------
    {settings}

    Attributes
    ----------
    {fitted}

    Examples
    --------
    >>> from fastknn import AutoKNeighborsRegressor
    >>> X = [["flat" if area % 2 else "house", area / 2] for area in range(100)]
    >>> y = [area + (0 if kind == "flat" else 50) for kind, area in X]
    >>> AutoKNeighborsRegressor().fit(X, y).predict([["house", 20]]).round(-1).tolist()
    [70.0]
    """

    def __init__(
        self,
        *,
        n_splits: int | None = None,
        n_rounds: int = 16,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def predict(self, X: Any, *, among: Any = None, partial: bool = False) -> Array:
        """The neighbours' value, for each row of a table `X` like the training one.

        `among` and `partial` are as for `KNeighborsRegressor`.
        """
        return self._answers(X, among, partial)[:, 0]

    def predict_interval(
        self, X: Any, coverage: float = 0.9, *, among: Any = None, partial: bool = False
    ) -> tuple[Array, Array]:
        """A range around each prediction, wider where the neighbours disagree.

        Parameters
        ----------
        X, among, partial
            As in `predict`.
        coverage : float in (0, 1), default=0.9
            The share of new rows that should fall in their range. The held-out rows calibrate it.

        Returns
        -------
        low, high : ndarray of shape (n_queries,)
        """
        spread.check_coverage(coverage)
        value, deviation = self._answers(X, among, partial, with_std=True).T
        calibration = spread.Calibration(*self._calibration)
        if among is not None:
            holder = self.members_[0]["voter"]._fitted()  # Its cache is never pickled.
            among = self._for_voters(among, len(value))
            calibration = remembered(holder, [], among, self._calibrate_under)
        reach = calibration.factor(coverage) * (deviation + calibration.floor)
        return value - reach, value + reach

    def _calibrate_under(self, among: Any) -> spread.Calibration:
        """Predict the held-out rows again under a rule, by the members that have not seen them."""
        answers = [np.zeros((2, len(rows))) for rows in self._tests]
        for member in self.members_:
            voter, fold = member["voter"], member["fold"]
            found = left_out_answers(voter, voter._fitted(), among, self._groups, self._tests[fold])
            answers[fold] += len(self._tests) * member["weight"] * np.array(found)
        return calibrate_on(self._y[np.concatenate(self._tests)], *np.hstack(answers))

    def _read_targets(self, X: Any, y: Array, sample_weight: Any) -> Targets:
        return new_targets(X, real_targets(y), sample_weight, [], 0)

    def _learn_from_held_out(self, blend: Blend) -> None:
        (value, deviation), (y, weights, _) = blend.answers.T, blend.tested
        self._tests, self._groups = blend.tests, blend.groups
        self._calibration = tuple(spread.calibrate(np.abs(y - value), deviation))
        self.held_out_score_ = r2_score(y, value, sample_weight=weights) if len(y) > 1 else np.nan
