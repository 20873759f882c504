"""The classifiers' `score`."""

from typing import Any

import numpy as np

from fastknn.estimators.labels import encode_labels, merge_classes
from fastknn.estimators.voting.weighting import checked_sample_weight


class AccuracyMixin:
    """Scores all labels that `fit` takes, of which `accuracy_score` refuses some."""

    predict: Any

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted correctly, in every output.

        Parameters
        ----------
        X
            As in `predict`.
        y : array-like of shape (n_queries,) or (n_queries, n_outputs)
        sample_weight : array-like of shape (n_queries,), optional
        """
        predicted = np.asarray(self.predict(X))
        classes, labels = encode_labels(y)
        if len(labels) != len(predicted) or labels.size != predicted.size:
            raise ValueError(
                f"y has shape {labels.shape}, inconsistent with the predictions' {predicted.shape}"
            )
        labels, predicted = (values.reshape(len(labels), -1) for values in (labels, predicted))
        correct = np.ones(len(labels), bool)
        for output, known in enumerate(classes):
            merge_classes(predicted[:1, output], known[:1])  # Refuses text against numbers.
            correct &= known[labels[:, output]] == predicted[:, output]
        weights = checked_sample_weight(1 if sample_weight is None else sample_weight, len(labels))
        if not weights.any():
            raise ValueError("sample_weight is zero for all rows")
        return float(np.average(correct, weights=weights))
