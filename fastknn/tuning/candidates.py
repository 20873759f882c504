"""Scoring every k and weighting from one search: the first k of a longer answer are the answer."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer

from fastknn.estimators.base import Model
from fastknn.estimators.classification import KNeighborsClassifier
from fastknn.estimators.regression import KNeighborsRegressor
from fastknn.estimators.scores import sum_misses, sum_squared_errors
from fastknn.estimators.supervised import KNeighborsPredictor
from fastknn.estimators.weighting import weigh
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.threads import checkpoint, run, thread_count

# Neighbours that are scored together. Fixed, so that sums do not depend on the threads.
_BLOCK = 2**16


class Fold(NamedTuple):
    """A model that was fitted on a split's training rows, and the rows that test it."""

    model: Any
    X: Any
    y: Any
    sample_weight: Array | None
    stored_train: Array  # Targets, or class numbers that hold for all folds; one column an output.
    stored_test: Array
    n_classes: int  # Of the output with the most.
    neighbors: tuple[Array, Array]  # Distances and rows, for the largest k that the fold allows.


class _Found:
    """The neighbours of some queries, passed through an estimator in place of those queries."""

    def __init__(self, distances: Array, rows: Array) -> None:
        self.distances, self.rows, self.shape = distances, rows, rows.shape

    def __getitem__(self, part: Any) -> "_Found":
        return _Found(self.distances[part], self.rows[part])


class _Replay(KNeighborsPredictor):
    """What a scorer is given: a real model, which has the neighbours of the test rows at hand."""

    _asked: Any
    _found: _Found

    def _prepare(self, X: Any) -> tuple[Model, Any]:
        return (self._fitted(), self._found) if X is self._asked else super()._prepare(X)

    def _nearest_voters(self, model: Model, Q: Any, k: int) -> tuple[Array, Array]:
        search = self._nearest if isinstance(Q, _Found) else super()._nearest_voters
        return search(model, Q, k)

    def _nearest(self, model: Model, Q: Any, k: int) -> tuple[Array, Array]:
        if not isinstance(Q, _Found):
            return super()._nearest(model, Q, k)
        if k > Q.shape[1]:
            raise ValueError(f"a scorer can ask for at most {Q.shape[1]} neighbours, not {k}")
        return Q.distances[:, :k].copy(), Q.rows[:, :k].copy()


class _ReplayClassifier(_Replay, KNeighborsClassifier):
    pass


class _ReplayRegressor(_Replay, KNeighborsRegressor):
    pass


def score_candidates(fold: Fold, sizes: Array, weightings: Sequence[Any], scoring: Any) -> Array:
    """One line of scores for each k in `sizes`, and one column for each weighting.

    A k scores NaN if the fold is too small for it.
    """
    scores = np.full((len(sizes), len(weightings)), np.nan)
    found = _Found(*fold.neighbors)
    usable = sizes <= found.shape[1]
    own = ("accuracy",) if is_classifier(fold.model) else ("r2", "neg_mean_squared_error")
    score = _by_kernel if scoring is None or scoring in own else _by_scorer
    if usable.any():
        for column, weights in enumerate(weightings):
            scores[usable, column] = score(fold, found, sizes[usable], weights, scoring)
    return scores


def _by_scorer(fold: Fold, found: _Found, sizes: Array, weights: Any, scoring: Any) -> Array:
    model: Any = _ReplayClassifier() if is_classifier(fold.model) else _ReplayRegressor()
    model.__dict__.update(vars(fold.model), _asked=fold.X, _found=found, weights=weights)
    scorer, scores = get_scorer(scoring), []
    for k in sizes.tolist():
        model.n_neighbors = k
        score = _weighted_score(scorer, model, fold)
        if np.ndim(score) or np.asarray(score).dtype.kind not in "fiub":
            raise ValueError(f"scoring must return one number, got {score!r}")
        scores.append(score)
    return np.array(scores)


def _weighted_score(scorer: Any, model: Any, fold: Fold) -> Any:
    if fold.sample_weight is not None:
        try:
            return scorer(model, fold.X, fold.y, sample_weight=fold.sample_weight)
        except TypeError as error:  # No public call tells whether a scorer takes weights.
            if "sample_weight" not in str(error):
                raise
            warnings.warn("scoring takes no sample_weight: scores are unweighted", stacklevel=2)
    return scorer(model, fold.X, fold.y)


def _by_kernel(fold: Fold, found: _Found, sizes: Array, weights: Any, scoring: Any) -> Array:
    model, count = fold.model, found.shape[0]
    importance = frozen(np.ones(count) if fold.sample_weight is None else fold.sample_weight)
    # Unless weights depend on k, the pass for the largest k scores all the smaller ones too.
    by_k = callable(weights) or (weights == "gaussian" and model.bandwidth is None)

    def losses(span: slice) -> Array:
        def up_to(k: int) -> Array:
            return _losses(fold, found[span, :k], weights, fold.stored_test[span], importance[span])

        return np.array([up_to(k)[-1] for k in sizes]) if by_k else up_to(sizes.max())[sizes - 1]

    length = max(1, _BLOCK // found.shape[1])
    spans = [slice(start, start + length) for start in range(0, count, length)]
    threads = 1 if callable(weights) else thread_count(model.n_jobs)
    lost, total = np.sum(run(losses, spans, threads), axis=0), importance.sum()
    if total == 0:
        raise ValueError("sample_weight is zero for all test rows of a split")
    if is_classifier(model):
        return (total - lost) / total
    if scoring == "neg_mean_squared_error":
        return -(lost / total).mean(axis=1)
    return _r2(lost, fold.stored_test, importance)


def _losses(fold: Fold, found: _Found, weights: Any, truth: Array, importance: Array) -> Array:
    """The summed loss of each k, from 1 up to all of `found`."""
    checkpoint()
    model, most = fold.model, found.shape[1]
    targets = model._fitted().targets
    by_row = targets.row_weights if targets.weighted else None
    votes = weigh(found.distances, found.rows, weights, model.bandwidth, by_row)
    given = votes.rows.reshape(found.shape), votes.weights, fold.stored_train, truth, importance
    if is_classifier(model):
        classes = fold.n_classes
        lost, scratch = np.zeros(most), (np.zeros(classes), np.zeros(classes, int), np.zeros(most))
        sum_misses(*given, model.tie_break == "nearest", scratch, lost)
    else:
        lost = np.zeros((most, truth.shape[1]))
        sum_squared_errors(*given, lost)
    return lost


def _r2(squared_errors: Array, truth: Array, importance: Array) -> Array:
    """As `r2_score`: undefined for one row, and 1 or 0 for a constant target."""
    if len(truth) < 2:
        return np.full(len(squared_errors), np.nan)
    offsets = truth - np.average(truth, axis=0, weights=importance)
    variation = (importance[:, None] * offsets**2).sum(axis=0)
    unexplained = 1.0 * (squared_errors > 0)
    np.divide(squared_errors, variation, out=unexplained, where=variation > 0)
    return (1 - unexplained).mean(axis=1)
