"""Classifying by a vote among the k nearest rows."""

import functools
import warnings
from typing import Any, Self

import numpy as np
from sklearn import neighbors
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.metaestimators import available_if

from fastknn.estimators.accuracy import AccuracyMixin
from fastknn.estimators.base import Model, NeighborsBase, can_grow
from fastknn.estimators.labels import decode_labels, encode_labels
from fastknn.estimators.public import public, store_parameters
from fastknn.estimators.supervised import Batch, KNeighborsPredictor
from fastknn.estimators.targets import Targets, new_targets, with_class_weights, with_classes
from fastknn.estimators.voting.aggregation import class_shares, elect
from fastknn.estimators.voting.weighting import check_option
from fastknn.runtime.arrays import Array

TIE_BREAKS = ("lowest", "nearest")


def read_labels(X: Any, y: Any, sample_weight: Any, declared: Any, first_row: int) -> Targets:
    classes, labels = encode_labels(y)
    if labels.shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected: use y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=2)
        labels = labels.ravel()
    targets = new_targets(X, labels, sample_weight, classes, first_row)
    if declared is None or not len(labels):
        return targets
    declared = [declared] if labels.ndim == 1 else declared
    if len(declared) != len(classes) or any(np.ndim(c) != 1 or not len(c) for c in declared):
        raise ValueError("classes must be a list of labels or, for several outputs, one list each")
    return with_classes(targets, [encode_labels(some)[0][0] for some in declared])


class Classifier(AccuracyMixin, NeighborsBase):
    """Turns votes into classes and their shares."""

    def _winners(
        self, batch: Batch, nearest_wins: bool = False, distances: Array | None = None
    ) -> Array:
        targets = batch.model.targets
        most = max(map(len, targets.classes))
        return elect(batch.votes, targets.y.values, most, nearest_wins, self.n_jobs, distances)

    def _shares(self, batch: Batch) -> list[Array]:
        targets = batch.model.targets
        return [
            class_shares(batch.votes, targets.y.values, len(classes), output, self.n_jobs)
            for output, classes in enumerate(targets.classes)
        ]

    def _publish(self, model: Model) -> None:
        super()._publish(model)
        self.outputs_2d_ = model.targets.y.values.ndim == 2
        self.classes_ = model.targets.classes if self.outputs_2d_ else model.targets.classes[0]


@public
class KNeighborsClassifier(Classifier, KNeighborsPredictor, neighbors.KNeighborsClassifier):
    """Classify by a vote among the k nearest training rows.

    Parameters
    ----------
    {n_neighbors}
    {weights}
    class_weight : "balanced", dict or list of dicts, optional
        Multiplies each class's votes: by the inverse of its share of the rows, or by its entry in
        the dict (1 if it has none). Several outputs take a dict each, and their weights multiply.
    tie_break : {"lowest", "nearest"}, default="lowest"
        Which of the tied classes wins: the first in `classes_`, or the nearest neighbour's.
    {search}
    {effort}

    Attributes
    ----------
    {classes}
    {attributes}

    Examples
    --------
    >>> from fastknn import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [5], [6]], ["a", "a", "b", "b"])
    >>> model.predict([[2], [4]]).tolist()
    ['a', 'b']
    """

    class_weight: Any
    tie_break: str

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        bandwidth: float | None = None,
        ties: str = "first",
        class_weight: Any = None,
        tie_break: str = "lowest",
        n_clusters: int | None = None,
        n_probe: int | None = None,
        recall: float | None = None,
        random_state: Any = 0,
    ) -> None:
        store_parameters(self, locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index a copy of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's vote. A row of weight zero takes none of the k places.
        """
        return self._fit(X, functools.partial(read_labels, X, y, sample_weight, None))

    @available_if(can_grow)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows, which may bring new classes. Exact answers equal those of one `fit` on all.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        classes : array-like, or a list with one an output, optional
            Classes to list in `classes_` even while they have no rows.
        """
        return self._partial_fit(X, functools.partial(read_labels, X, y, sample_weight, classes))

    def predict(self, X: Any, *, among: Any = None) -> Array:
        """The class with the heaviest vote.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            The queries. None stands for each training row, left out in turn.
        among : boolean mask, row numbers, or Same, Other or Before, optional
            Which training rows may vote, as in `kneighbors`. Where fewer than k may, those vote.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        return self._predict(X, self._labels, among)[0]

    def predict_proba(self, X: Any, *, among: Any = None, partial: bool = False) -> Any:
        """Each class's share of the vote, in the order of `classes_`.

        Parameters
        ----------
        X, among
            As in `predict`.
        partial : bool, default=False
            Whether a query with no eligible row gets NaN. If not, it raises a ValueError.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list with one an output
        """
        shares = self._predict(X, self._shares, among, partial)
        return shares if self.outputs_2d_ else shares[0]

    def _estimates(self, batch: Batch) -> Array:
        distances = batch.distances if self.ties == "share" else None  # Row order must not count.
        return self._winners(batch, self.tie_break == "nearest", distances)

    def _labels(self, batch: Batch) -> list[Array]:
        return [decode_labels(batch.model.targets.classes, self._estimates(batch))]

    def _check_settings(self) -> None:
        super()._check_settings()
        check_option("tie_break", self.tie_break, TIE_BREAKS)

    def _complete_targets(self, targets: Targets, first: bool) -> Targets:
        return super()._complete_targets(
            with_class_weights(targets, self.class_weight, first), first
        )
