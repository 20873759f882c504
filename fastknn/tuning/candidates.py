"""Scoring every k and weighting from one search: the first k of a longer answer are the answer."""

import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer

from fastknn.estimators.backends.lookup import Chosen, Lookup
from fastknn.estimators.base import Model
from fastknn.estimators.batches import distinct_queries
from fastknn.estimators.classification import KNeighborsClassifier
from fastknn.estimators.regression import KNeighborsRegressor
from fastknn.estimators.supervised import KNeighborsPredictor
from fastknn.estimators.voting.losses import sum_misses, sum_squared_errors
from fastknn.estimators.voting.weighting import weigh
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.threads import checkpoint, run, thread_count

# Neighbours that are scored together. Fixed, so that sums do not depend on the threads.
_BLOCK = 2**16


@dataclass
class Remembered(Lookup):
    """A lookup that has searched already, and asks its `source` only for longer lines."""

    source: Lookup
    distances: Array
    rows: Array

    def part(self, chosen: Chosen) -> Self:
        source = self.source.part(chosen)
        found = self.distances[chosen], self.rows[chosen]
        return type(self)(source.backend, source.request, source, *found)

    def nearest(self, k: int) -> tuple[Array, Array]:
        if k > self.rows.shape[1]:
            return self.source.nearest(k)
        return self.distances[:, :k].copy(), self.rows[:, :k].copy()

    def within(self, radius: Any, sort: bool) -> tuple[Array, Array, Array]:
        return self.source.within(radius, sort)


class Fold(NamedTuple):
    """A model that was fitted on a split's training rows, and the rows that test it."""

    model: Any
    X: Any
    y: Any
    sample_weight: Array | None
    truth: Array  # `y` as the model stores its targets, with one column an output.
    lookup: Remembered  # Of `X`.
    largest_k: int


class _Candidate(KNeighborsPredictor):
    """What a scorer is given: a real model, which has the neighbours of the test rows at hand."""

    _fold: Fold

    def _prepare(
        self, X: Any, among: Any = None, partial: bool = False, voting: bool = False
    ) -> tuple[Model, Lookup]:
        if X is self._fold.X and among is None and not partial:
            return self._fitted(), self._fold.lookup
        return super()._prepare(X, among, partial, voting)

    def _query_traits(self, model: Model, lookup: Lookup) -> list[Array]:
        if lookup is self._fold.lookup:
            return [self._fold.truth, _importance(self._fold)]
        return super()._query_traits(model, lookup)


class _CandidateClassifier(_Candidate, KNeighborsClassifier):
    pass


class _CandidateRegressor(_Candidate, KNeighborsRegressor):
    pass


def _candidate(fold: Fold, weights: Any) -> Any:
    model: Any = _CandidateClassifier() if is_classifier(fold.model) else _CandidateRegressor()
    vars(model).update(vars(fold.model), _fold=fold, weights=weights)
    return model


def _importance(fold: Fold) -> Array:
    """Each test row's part in the score."""
    return frozen(np.ones(len(fold.truth)) if fold.sample_weight is None else fold.sample_weight)


def score_candidates(fold: Fold, sizes: Array, weightings: Sequence[Any], scoring: Any) -> Array:
    """One line of scores for each k in `sizes`, and one column for each weighting.

    A k scores NaN if the fold is too small for it.
    """
    scores = np.full((len(sizes), len(weightings)), np.nan)
    usable = sizes <= fold.largest_k
    models = [_candidate(fold, weights) for weights in weightings]
    own = ("accuracy",) if is_classifier(fold.model) else ("r2", "neg_mean_squared_error")
    score = _by_losses if scoring is None or scoring in own else _by_scorer
    scores[usable] = np.transpose(score(fold, models, sizes[usable], scoring))
    return scores


def _by_scorer(fold: Fold, models: list[Any], sizes: Array, scoring: Any) -> Array:
    scorer, scores = get_scorer(scoring), []
    for model, k in itertools.product(models, sizes.tolist()):
        model.n_neighbors = k
        score = _weighted_score(scorer, model, fold)
        if np.ndim(score) or np.asarray(score).dtype.kind not in "fiub":
            raise ValueError(f"scoring must return one number, got {score!r}")
        scores.append(score)
    return np.reshape(scores, (len(models), -1))


def _weighted_score(scorer: Any, model: Any, fold: Fold) -> Any:
    if fold.sample_weight is not None:
        try:
            return scorer(model, fold.X, fold.y, sample_weight=fold.sample_weight)
        except TypeError as error:  # No public call tells whether a scorer takes weights.
            if "sample_weight" not in str(error):
                raise
            warnings.warn("scoring takes no sample_weight: scores are unweighted", stacklevel=2)
    return scorer(model, fold.X, fold.y)


def _by_losses(fold: Fold, models: list[Any], sizes: Array, scoring: Any) -> Array:
    """Accuracy, R² or the negated mean squared error, for each of the `models` and `sizes`."""
    importance = _importance(fold)
    total = importance.sum()
    if total == 0:
        raise ValueError("sample_weight is zero for all test rows of a split")
    if fold.model.ties == "share" or getattr(fold.model, "degree", 0):
        losses = _predicted_losses(fold, models, sizes, importance)
    else:
        losses = np.array([_running_losses(fold, model, sizes, importance) for model in models])
    if is_classifier(fold.model):
        return (total - losses[..., 0]) / total
    if scoring == "neg_mean_squared_error":
        return -(losses / total).mean(axis=-1)
    return np.array([_r2(each, fold.truth, importance) for each in losses])


def _predicted_losses(fold: Fold, models: list[Any], sizes: Array, importance: Array) -> Array:
    """Summed losses by model, k and output, from a prediction for each model and k."""
    lookup, truth, classifies = fold.lookup, fold.truth, is_classifier(fold.model)
    fitted, shares = fold.model._fitted(), fold.model.ties == "share"
    if shares:
        distinct, inverse = distinct_queries(lookup, [truth, importance])
        lookup, truth = lookup.part(distinct), truth[distinct]
        importance = np.bincount(inverse, importance)
    n_losses = 1 if classifies else truth.shape[1]
    totals = np.zeros((len(models), len(sizes), n_losses))
    for chosen, distances, rows in fold.model._search(lookup, int(sizes.max())):
        queries = np.arange(len(lookup))[chosen]
        losses = np.empty((len(models), len(queries), n_losses))
        stale = np.arange(len(queries))
        for turn, at in enumerate(sizes.argsort()):
            k = int(sizes[at])
            if shares and turn:  # While the nearest rows share all places, k changes nothing.
                stale = np.flatnonzero(distances[:, k - 1] != distances[:, 0])
            if len(stale):
                width = k
                if shares:
                    width += int((distances[:, k:] == distances[:, [k - 1]])[stale].sum(1).max())
                found = queries[stale], distances[stale, :width], rows[stale, :width]
                for model, loss in zip(models, losses, strict=True):
                    estimates = model._estimates(model._weigh(fitted, lookup, found, k))
                    errors = estimates.reshape(len(stale), -1) - truth[queries[stale]]
                    loss[stale] = errors.any(axis=1, keepdims=True) if classifies else errors**2
            totals[:, at] += (losses * importance[queries, None]).sum(axis=1)
    return totals


def _running_losses(fold: Fold, model: Any, sizes: Array, importance: Array) -> Array:
    """Summed losses by k and output, where each k adds one vote to those of the last."""
    # Unless weights depend on k, the pass for the largest k scores all the smaller ones too.
    by_k = callable(model.weights) or (model.weights == "gaussian" and model.bandwidth is None)

    def losses(span: slice) -> Array:
        up_to = partial(_losses_up_to, fold, model, span, importance[span])
        return np.array([up_to(k)[-1] for k in sizes]) if by_k else up_to(sizes.max())[sizes - 1]

    length = max(1, _BLOCK // fold.largest_k)
    spans = [slice(start, start + length) for start in range(0, len(importance), length)]
    threads = 1 if callable(model.weights) else thread_count(model.n_jobs)
    return np.sum(run(losses, spans, threads), axis=0)


def _losses_up_to(fold: Fold, model: Any, span: slice, importance: Array, most: int) -> Array:
    """The summed losses of the test rows in `span`, for each k from 1 to `most`."""
    checkpoint()
    targets, truth = model._fitted().targets, fold.truth[span]
    distances, rows = fold.lookup.distances[span, :most], fold.lookup.rows[span, :most]
    by_row = targets.row_weights if targets.weighted else None
    votes = weigh(distances, rows, model.weights, model.bandwidth, by_row)
    y = frozen(targets.y.values.reshape(model.n_samples_fit_, -1))
    given = votes.rows.reshape(rows.shape), votes.weights, y, truth, importance
    if is_classifier(model):
        classes, losses = max(map(len, targets.classes)), np.zeros(most)
        scratch = np.zeros(classes), np.zeros(classes, int), np.zeros(most)
        sum_misses(*given, model.tie_break == "nearest", *scratch, losses)
        return losses[:, None]
    losses = np.zeros((most, truth.shape[1]))
    sum_squared_errors(*given, losses)
    return losses


def _r2(squared_errors: Array, truth: Array, importance: Array) -> Array:
    """As `r2_score`: undefined for one row, and 1 or 0 for a constant target."""
    if len(truth) < 2:
        return np.full(len(squared_errors), np.nan)
    offsets = truth - np.average(truth, axis=0, weights=importance)
    variation = (importance[:, None] * offsets**2).sum(axis=0)
    unexplained = 1.0 * (squared_errors > 0)
    np.divide(squared_errors, variation, out=unexplained, where=variation > 0)
    return (1 - unexplained).mean(axis=1)
