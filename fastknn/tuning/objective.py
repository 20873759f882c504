"""What the scale search minimises: an estimator's error on fixed, sampled splits."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import LeaveOneOut
from tqdm.auto import tqdm

from fastknn.kernels.jit import Array
from fastknn.search.threads import checkpoint, run
from fastknn.tuning.splits import draw_splits

# Training rows and test rows. Without test rows, each training row is predicted from the others.
Fold = tuple[Array, Array | None]


def sampled_splits(
    estimator: Any,
    cv: Any,
    X: Array,
    y: Array,
    groups: Any,
    most_train: int,
    most_test: int,
    rng: np.random.Generator,
) -> list[Fold]:
    """The folds of `cv`, with `most_train` training rows each and `most_test` test rows in all."""

    def sample(rows: Array, most: int) -> Array:
        return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))

    if cv is None and groups is not None:
        raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold()")
    if (cv is None or type(cv) is LeaveOneOut) and hasattr(estimator, "kneighbors"):
        if len(X) <= min(most_train, most_test):
            return [(np.arange(len(X)), None)]
        cv = None
    if cv is None:
        tested = rng.permutation(len(X))[:most_test]
        tests = np.array_split(tested, min(len(tested), -(-5 * len(tested) // len(X))))
        return [(sample(np.delete(np.arange(len(X)), test), most_train), test) for test in tests]
    splits, count = draw_splits(cv, X, y, groups, is_classifier(estimator))
    share = max(1, most_test // count)
    return [(sample(train, most_train), sample(test, share)) for train, test in splits]


class Objective:
    """Gives each line of scales its mean error over `folds`, and keeps the `history` of them."""

    def __init__(
        self, estimator: Any, X: Array, y: Array, folds: list[Fold], threads: int, bar: tqdm
    ) -> None:
        self.history: list[float] = []
        self._X, self._y, self._folds, self._threads, self._bar = X, y, folds, threads, bar
        self._estimator, self._classifies = estimator, is_classifier(estimator)
        self._takes_threads = "n_jobs" in estimator.get_params(deep=False)

    def __call__(self, candidates: Array) -> Array:
        # Threads take whole candidates; those that are left over go to the estimator.
        inner = max(1, self._threads // len(candidates))
        errors = run(lambda scales: self._error(scales, inner), list(candidates), self._threads)
        self.history += errors
        self._bar.set_postfix(error=min(self.history), refresh=False)
        self._bar.update(len(errors))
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
