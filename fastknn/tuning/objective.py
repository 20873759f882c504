"""What the scale search minimises: an estimator's error on fixed, sampled splits."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GroupKFold, LeaveOneOut
from sklearn.preprocessing import StandardScaler

from fastknn.estimators.copies import find_copy_groups, nearest_others_in
from fastknn.estimators.labels import encode_labels
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import checkpoint, run
from fastknn.search.index import Index
from fastknn.tuning.progress import Advance
from fastknn.tuning.splits import draw_splits, group_numbers

# Training rows and test rows. Without test rows, each training row is predicted from the others.
Fold = tuple[Array, Array | None]


def sampled_splits(
    estimator: Any,
    cv: Any,
    X: Array,
    y: Array,
    split_params: dict[str, Any],
    most_train: int,
    most_test: int,
    rng: np.random.Generator,
    n_jobs: int | None = None,
) -> list[Fold]:
    """The folds of `cv`, with `most_train` training rows each and `most_test` test rows in all."""

    def sample(rows: Array, most: int) -> Array:
        return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))

    if cv is None and split_params.get("groups") is not None:
        groups: Any = group_numbers(split_params["groups"], len(X))
        if not groups.any():
            raise ValueError("Holding groups out needs at least 2 groups, got 1")
        cv, split_params = GroupKFold(min(5, int(groups.max()) + 1)), {"groups": groups}
    leaves_one_out = (cv is None or type(cv) is LeaveOneOut) and hasattr(estimator, "kneighbors")
    if cv is None or leaves_one_out:
        all_at_once = leaves_one_out and len(X) <= min(most_train, most_test)
        tested = np.arange(len(X)) if all_at_once else rng.permutation(len(X))[:most_test]
        groups = _copy_groups(estimator, X, y, np.sort(tested), n_jobs) if cv is None else None
        if groups is None:
            if all_at_once:
                return [(tested, None)]
            groups = np.arange(len(X))
        else:  # Copies go to the same fold, so that the training folds stay large.
            tested = tested[np.argsort(rng.permutation(len(X))[groups[tested]], kind="stable")]
        tests = np.array_split(tested, min(len(tested), -(-5 * len(tested) // len(X))))
        trains = (np.flatnonzero(~np.isin(groups, groups[test])) for test in tests)
        return [
            (sample(train, most_train), test) for train, test in zip(trains, tests, strict=True)
        ]
    splits, count = draw_splits(cv, X, y, split_params, is_classifier(estimator))
    share = max(1, most_test // count)
    return [(sample(train, most_train), sample(test, share)) for train, test in splits]


def _copy_groups(
    estimator: Any, X: Array, y: Array, tested: Array, n_jobs: int | None
) -> Array | None:
    """The copies of the `tested` rows, found in standard units since no scales are known yet."""
    index = Index(StandardScaler().fit_transform(X), n_jobs=n_jobs)
    targets = encode_labels(y)[1] if is_classifier(estimator) else y.astype(np.float64)
    return find_copy_groups(nearest_others_in(index), np.arange(len(X)), targets, wanted=tested)


class Objective:
    """Gives each line of scales its mean error over `folds`, and keeps the `history` of them."""

    def __init__(
        self, estimator: Any, X: Array, y: Array, folds: list[Fold], threads: int, advance: Advance
    ) -> None:
        self.history: list[float] = []
        self._X, self._y, self._folds, self._threads = X, y, folds, threads
        self._advance = advance
        self._estimator, self._classifies = estimator, is_classifier(estimator)
        self._takes_threads = "n_jobs" in estimator.get_params(deep=False)

    def __call__(self, candidates: Array) -> Array:
        # Threads take whole candidates; those that are left over go to the estimator.
        inner = max(1, self._threads // len(candidates))
        errors = run(lambda scales: self._error(scales, inner), list(candidates), self._threads)
        self.history += errors
        self._advance(len(errors), error=min(self.history))
        return np.array(errors)

    def _error(self, scales: Array, threads: int) -> float:
        model = clone(self._estimator)
        if self._takes_threads:
            model.n_jobs = threads
        errors = []
        for train, test in self._folds:
            checkpoint()
            model.fit(self._X.take(train, axis=0) * scales, self._y[train])
            found = model.predict(None if test is None else self._X.take(test, axis=0) * scales)
            truth = self._y[train if test is None else test].reshape(len(found), -1)
            found = np.reshape(found, truth.shape)
            if self._classifies:
                errors.append((found != truth).any(axis=1).mean())
            else:
                errors.append(np.square(np.subtract(found, truth, dtype=np.float64)).mean())
        error = float(np.mean(errors))
        return np.inf if np.isnan(error) else error  # A radius regressor may find no neighbours.
