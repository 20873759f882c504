"""`LocalOutlierFactor`. scikit-learn's own tests of it run in `test_sklearn_checks.py`."""

import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors

from fastknn import LocalOutlierFactor

rng = np.random.default_rng(0)
X, Q = rng.standard_t(3, (600, 4)), rng.standard_t(3, (50, 4))


@pytest.mark.parametrize("algorithm", ["auto", "kmeans", "kd_tree", "brute"])
def test_factors_follow_the_definition(algorithm):
    distances, rows = oracle.nearest(X, None, 20)

    def density(near, found):
        return 1 / np.maximum(near, distances[found, -1]).mean(axis=1)

    def factor(near, found):
        return density(distances, rows)[found].mean(axis=1) / density(near, found)

    model = LocalOutlierFactor(algorithm=algorithm, novelty=True).fit(X)
    assert_allclose(-model.negative_outlier_factor_, factor(distances, rows))
    assert_allclose(-model.score_samples(Q), factor(*oracle.nearest(X, Q, 20)))


@pytest.mark.parametrize("settings", [{}, {"contamination": 0.1, "p": 1}, {"metric": "canberra"}])
def test_labels_are_scikit_learns(settings):
    expected = neighbors.LocalOutlierFactor(**settings).fit_predict(X)
    assert_array_equal(LocalOutlierFactor(**settings).fit_predict(X), expected)


@pytest.mark.filterwarnings("error")
def test_new_rows_are_checked_as_the_training_rows_were():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = LocalOutlierFactor(novelty=True).fit(frame)
    model.predict(frame)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("dcba")])


def test_rows_with_holes():
    holed = np.where(np.arange(X.size).reshape(X.shape) % 13, X, np.nan)
    model = LocalOutlierFactor(metric="nan_euclidean", novelty=True).fit(holed)
    assert_array_equal(model.predict([[0, np.nan, 0, 0], [90, np.nan, 90, 90]]), [1, -1])
    with pytest.raises(ValueError, match="Row 1 of X"):
        model.predict([[0] * 4, [np.nan] * 4])


def test_pickles_and_failed_refits_keep_the_model():
    model = LocalOutlierFactor(novelty=True).fit(X)
    expected, stored = model.decision_function(Q), pickle.dumps(model)
    assert b"sklearn" not in stored
    assert_array_equal(pickle.loads(stored).decision_function(Q), expected)
    with pytest.raises(ValueError, match="n_neighbors"):
        model.fit(X[:1])
    assert_array_equal(model.decision_function(Q), expected)
