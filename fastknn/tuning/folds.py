"""The folds on which k is chosen, each with its one search."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from fastknn.estimators.backends.lookup import Lookup
from fastknn.estimators.copies import find_copy_groups
from fastknn.estimators.left_out import WithoutCopies
from fastknn.estimators.targets import Targets
from fastknn.runtime.arrays import Array, frozen
from fastknn.search.rules import Other
from fastknn.tuning.candidates import Fold, Remembered
from fastknn.tuning.splits import Split, group_numbers


def split_fold(model: Any, X: Any, y: Any, split: Split, sizes: Array) -> Fold:
    """The fold of one split. `model` is fitted on all rows."""
    if model.metric == "precomputed":
        train_X, test_X = (model._fit_X[rows][:, split[0]] for rows in split)
    else:
        train_X, test_X = (_safe_indexing(X, rows) for rows in split)
    targets = model._fitted().targets
    weights = targets.sample_weight and targets.sample_weight.values
    train_y, test_y = (_safe_indexing(y, rows) for rows in split)
    train_w, test_w = (None if weights is None else weights[rows] for rows in split)
    fitted = clone(model).fit(train_X, train_y, train_w)
    k = _largest_that_fits(sizes, len(split[0]), model.n_samples_fit_)
    truth = _truth(targets, split[1], fitted._fitted().targets.classes)
    lookup = _remembered(fitted, fitted._prepare(test_X, voting=True)[1], k)
    return Fold(fitted, test_X, test_y, test_w, truth, lookup, k)


def leave_one_out(model: Any, X: Any, y: Any, sizes: Array, groups: Any) -> Fold:
    """The fold that predicts each row of `model` without itself, its copies and its group."""
    targets, size = model._fitted().targets, model.n_samples_fit_
    weights = targets.sample_weight and targets.sample_weight.values
    tested = np.arange(size) if weights is None else np.flatnonzero(weights)
    among, most_left_out = None, 1
    if groups is not None:
        groups = group_numbers(groups, size)
        among, most_left_out = Other(groups), int(np.bincount(groups[tested]).max())
        if most_left_out == len(tested):
            raise ValueError("Holding groups out needs at least 2 groups with weight, got 1")
    k = _largest_that_fits(sizes, len(tested) - most_left_out, size)
    fitted, training = model._prepare(None, among, voting=True)
    copies = find_copy_groups(model._nearest_voters(fitted, tested), tested, targets.y.values)
    lookup = _remembered(model, WithoutCopies.of(training, tested, copies), k)
    predictable = np.flatnonzero(~np.isnan(lookup.distances[:, 0]))
    if not len(predictable):
        raise ValueError("No row of X lies at a known distance from another")
    if len(predictable) < size:
        tested, lookup = tested[predictable], lookup.part(predictable)
        X, y = _safe_indexing(X, tested), _safe_indexing(y, tested)
        weights = None if weights is None else weights[tested]
    return Fold(model, X, y, weights, _truth(targets, tested, targets.classes), lookup, k)


def _remembered(model: Any, lookup: Lookup, k: int) -> Remembered:
    """The one search of a fold. One more neighbour shows whether the k-th distance is tied."""
    width = model._checked_k(model._fitted(), lookup, k) + (model.ties == "share")
    return Remembered(lookup.backend, lookup.request, lookup, *lookup.nearest(width))


def _truth(targets: Targets, rows: Array, classes: list[Array]) -> Array:
    """The targets of `rows`, one column an output. Labels are positions in `classes`, or -1."""
    truth = targets.y.values[rows].reshape(len(rows), -1)
    for output, (every, known) in enumerate(zip(targets.classes, classes, strict=True)):
        positions = np.full(len(every), -1)
        positions[every.searchsorted(known)] = np.arange(len(known))
        truth[:, output] = positions[truth[:, output]]
    return frozen(truth)


def _largest_that_fits(sizes: Array, n_train: int, n_samples: int) -> int:
    if sizes.min() > n_train:
        raise ValueError(
            f"n_neighbors has no candidate that fits: with n_samples = {n_samples}, "
            f"the smallest training fold has {n_train} rows"
        )
    return int(sizes[sizes <= n_train].max())
