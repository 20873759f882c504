"""The classifier and the regressor whose voters are the rows within a radius."""

import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from sklearn import neighbors

from fastknn.estimators.backends.lookup import Lookup
from fastknn.estimators.backends.routing import is_signed
from fastknn.estimators.base import Model
from fastknn.estimators.batches import radius_batches
from fastknn.estimators.classification import Classifier, read_labels
from fastknn.estimators.labels import decode_labels
from fastknn.estimators.public import public, store_parameters
from fastknn.estimators.queries import RadiusNeighborsMixin
from fastknn.estimators.regression import read_values
from fastknn.estimators.supervised import Batch, Predictor
from fastknn.estimators.targets import Targets
from fastknn.estimators.voting.aggregation import average
from fastknn.estimators.voting.weighting import check_weighting, weigh
from fastknn.runtime.arrays import Array
from fastknn.search.options import checked_radii


class RadiusNeighborsPredictor(Predictor, RadiusNeighborsMixin):
    """Predicts from the weighted votes of the rows within a radius."""

    def _check_settings(self) -> None:
        super()._check_settings()
        if not (callable(self.weights) or self.weights in ("uniform", "distance", None)):
            raise ValueError(
                f"weights must be 'uniform', 'distance' or a callable, got {self.weights!r}"
            )
        check_weighting(self.weights, signed=is_signed(self.metric))

    def _batches(self, model: Model, lookup: Lookup) -> Iterator[Batch]:
        radii = checked_radii(self.radius, len(lookup), is_signed(self.metric))
        for span, distances, rows, offsets in radius_batches(lookup, radii, False):
            votes = weigh(distances, rows, self.weights, offsets=offsets, n_jobs=self.n_jobs)
            yield Batch(model, lookup, span, distances, votes)


@public
class RadiusNeighborsClassifier(
    Classifier, RadiusNeighborsPredictor, neighbors.RadiusNeighborsClassifier
):
    """Classify by a vote among the training rows within a radius.

    Parameters
    ----------
    {radius}
    {radius_weights}
    outlier_label : label, list with one an output, or "most_frequent", optional
        The class of queries with no neighbours. By default they raise a ValueError.
    {search}
    {radius_effort}

    Attributes
    ----------
    {classes}
    outlier_label_ : list with one label an output, or None
        What `outlier_label` stands for.
    {attributes}

    Examples
    --------
    >>> from fastknn import RadiusNeighborsClassifier
    >>> model = RadiusNeighborsClassifier(2, outlier_label=0).fit([[0], [1], [6]], [0, 1, 1])
    >>> model.predict([[5], [20]]).tolist()
    [1, 0]
    """

    outlier_label: Any

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        outlier_label: Any = None,
        n_clusters: int | None = None,
        n_probe: int | None = None,
        recall: float | None = None,
        random_state: Any = 0,
    ) -> None:
        store_parameters(self, locals())

    def fit(self, X: Any, y: Any) -> Self:
        """Index a copy of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        """
        return self._fit(X, functools.partial(read_labels, X, y, None, None))

    def predict(self, X: Any, *, among: Any = None) -> Array:
        """The class with the heaviest vote, or the outlier label.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            The queries. None stands for each training row, left out in turn.
        among : boolean mask, row numbers, or Same, Other or Before, optional
            Which training rows may vote, as in `radius_neighbors`.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        model, lookup = self._prepare(X, among)
        winners, outliers = self._combine(
            model, lookup, lambda batch: [self._winners(batch), batch.votes.is_empty]
        )
        labels = decode_labels(model.targets.classes, winners)
        if self._outlier_classes(model.targets, outliers):
            labels[outliers] = self.outlier_label_
        return labels

    def predict_proba(self, X: Any, *, among: Any = None) -> Any:
        """Each class's share of the vote, in the order of `classes_`.

        Parameters
        ----------
        X, among
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list with one an output
        """
        model, lookup = self._prepare(X, among)
        *shares, outliers = self._combine(
            model, lookup, lambda batch: [*self._shares(batch), batch.votes.is_empty]
        )
        for output, is_label in enumerate(self._outlier_classes(model.targets, outliers)):
            shares[output][outliers] = is_label
        return shares if self.outputs_2d_ else shares[0]

    def _outlier_classes(self, targets: Targets, outliers: Array) -> Sequence[Array]:
        """For each output, which class is the outlier label. Empty if there are no outliers."""
        if not outliers.any():
            return []
        if self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for test samples {np.flatnonzero(outliers)!r}. Use a larger "
                "radius, or set outlier_label."
            )
        found = []
        for classes, label in zip(targets.classes, self.outlier_label_, strict=True):
            found.append(classes == label)
            if not found[-1].any():
                warnings.warn(
                    f"Outlier label {label} is not in training classes, so outliers have "
                    "probability 0 for every class.",
                    stacklevel=3,
                )
        return found

    def _complete_targets(self, targets: Targets, first: bool) -> Targets:
        label, classes = self.outlier_label, targets.classes
        self.outlier_label_: Any = None
        if isinstance(label, str) and label == "most_frequent":
            pairs = zip(classes, targets.counts, strict=True)
            self.outlier_label_ = [known[counts.argmax()] for known, counts in pairs]
        elif label is not None:
            labels: list[Any] = [label] * len(classes) if np.isscalar(label) else list(label)
            if len(labels) != len(classes):
                raise ValueError(f"outlier_label needs {len(classes)} labels, got {label!r}")
            for known, one in zip(classes, labels, strict=True):
                if np.ndim(one) or np.append(known, one).dtype != known.dtype:
                    raise TypeError(f"outlier_label {one!r} is not a label like {known[0]!r}")
            self.outlier_label_ = labels
        return targets


@public
class RadiusNeighborsRegressor(RadiusNeighborsPredictor, neighbors.RadiusNeighborsRegressor):
    """Predict the weighted mean of the targets of the training rows within a radius.

    Parameters
    ----------
    {radius}
    {radius_weights}
    {search}
    {radius_effort}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from fastknn import RadiusNeighborsRegressor
    >>> RadiusNeighborsRegressor(1).fit([[0], [1], [5]], [10, 20, 90]).predict([[0.4]]).tolist()
    [15.0]
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Any = "uniform",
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

    def fit(self, X: Any, y: Any) -> Self:
        """Index a copy of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        """
        return self._fit(X, functools.partial(read_values, X, y, None))

    def predict(self, X: Any, *, among: Any = None) -> Array:
        """The weighted mean of the neighbours' targets: NaN, with a warning, where there are none.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            The queries. None stands for each training row, left out in turn.
        among : boolean mask, row numbers, or Same, Other or Before, optional
            Which training rows may vote, as in `radius_neighbors`.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        (means,) = self._predict(
            X,
            lambda batch: [average(batch.votes, batch.model.targets.y.values, self.n_jobs)],
            among,
        )
        if np.isnan(means).any():
            message = (
                "One or more samples have no neighbors within specified radius; predicting NaN."
            )
            warnings.warn(message, stacklevel=2)
        return means
