"""Rows of weight zero, and rows at no known distance, have no vote."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import PredefinedSplit

from fastknn import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
    KNeighborsTransformer,
)

rng = np.random.default_rng(0)
X, Q = rng.normal(size=(200, 3)), rng.normal(size=(30, 3))
VALUES, LABELS = X[:, 0] + rng.normal(size=200), rng.integers(0, 3, 200)
WEIGHTS = rng.uniform(size=200) * (rng.uniform(size=200) < 0.5)
KEPT = np.flatnonzero(WEIGHTS)


def falling(distances):
    return 2 - distances / distances[:, -1:]


each_search = pytest.mark.parametrize(
    ("metric", "form"),
    [("euclidean", np.asarray), ("canberra", np.asarray), ("cityblock", sparse.csr_array)],
)
each_weighting = pytest.mark.parametrize("weights", ["uniform", "distance", "gaussian", falling])


@each_search
@each_weighting
def test_a_weightless_row_is_as_good_as_absent(metric, form, weights):
    model, absent = (KNeighborsRegressor(metric=metric, weights=weights) for _ in range(2))
    model.fit(form(X), VALUES, WEIGHTS)
    absent.fit(form(X[KEPT]), VALUES[KEPT], WEIGHTS[KEPT])
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_array_equal(each.predict(form(Q), True), absent.predict(form(Q), True))
        assert_array_equal(each.predict_interval(form(Q)), absent.predict_interval(form(Q)))
        assert_array_equal(each.explain(form(Q))["row"], KEPT[absent.explain(form(Q))["row"]])
    assert_array_equal(model.predict(None)[KEPT], absent.predict(None))
    assert_array_equal(model.predict(None)[WEIGHTS == 0], absent.predict(form(X[WEIGHTS == 0])))
    assert_array_equal(model.kneighbors(form(Q))[1], cdist(Q, X, metric).argsort()[:, :5])


def test_other_forms_of_query():
    expected = KNeighborsRegressor().fit(X[KEPT], VALUES[KEPT], WEIGHTS[KEPT]).predict(Q)
    model = KNeighborsRegressor().fit(X, VALUES, WEIGHTS)
    for form in (np.asarray, sparse.csr_array, np.asarray):
        assert_allclose(model.predict(form(Q)), expected)
    model.set_params(metric="precomputed").fit(cdist(X, X), VALUES, WEIGHTS)
    assert_allclose(model.predict(cdist(Q, X)), expected)
    graph = KNeighborsTransformer(n_neighbors=40).fit(X).transform
    assert_allclose(model.fit(graph(X), VALUES, WEIGHTS).predict(graph(Q)), expected)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 0}])
def test_class_weights(class_weight):
    kept = KEPT if class_weight == "balanced" else KEPT[LABELS[KEPT] > 0]
    model = KNeighborsClassifier(class_weight=class_weight).fit(X, LABELS, WEIGHTS)
    absent = KNeighborsClassifier(class_weight=class_weight)
    absent.partial_fit(X[kept], LABELS[kept], [0, 1, 2], WEIGHTS[kept])
    assert_array_equal(model.predict_proba(Q), absent.predict_proba(Q))


@each_search
def test_fewer_than_k_rows_vote(metric, form):
    rows = form([[1.0], [2], [3], [4]])
    model = KNeighborsRegressor(3, metric=metric).fit(rows, [10, 20, 30, 70], [0, 1, 0, 1])
    assert model.predict(rows[:1]) == 45
    assert model.predict(None).tolist() == [45, 70, 45, 20]
    assert model.predict_quantiles(rows[:1], [0, 1]).tolist() == [[20, 70]]
    assert model.explain(None)["row"].tolist() == [1, 3, 3, *model.explain(rows[2:3])["row"], 1]


@each_search
def test_growing(metric, form):
    model = KNeighborsClassifier(metric=metric).fit(form(X[:20]), LABELS[:20])
    weights = np.where(np.arange(200) < 30, 1, WEIGHTS)
    for stop in range(30, 201, 10):
        batch = slice(stop - 10, stop)
        model.set_params(class_weight={1: 0} if 100 < stop < 150 else None, n_jobs=1 + stop % 3)
        model.partial_fit(form(X[batch]), LABELS[batch], sample_weight=weights[batch])
        if stop % 30:
            fresh = KNeighborsClassifier(**model.get_params())
            fresh.fit(form(X[:stop]), LABELS[:stop], weights[:stop])
            assert_array_equal(model.predict_proba(None), fresh.predict_proba(None))


@pytest.mark.parametrize(
    ("chooser", "y", "scoring"),
    [
        (KNeighborsRegressorCV, VALUES, None),
        (KNeighborsClassifierCV, LABELS, None),
        (KNeighborsClassifierCV, LABELS, "f1_macro"),
    ],
)
@pytest.mark.parametrize("cut", [None, 120])
def test_choosing_k(chooser, y, scoring, cut):
    def scores(rows):
        model = chooser(8, cv=cut and [(rows < cut, rows >= cut)], scoring=scoring)
        return model.fit(X[rows], y[rows], sample_weight=WEIGHTS[rows]).cv_results_

    assert_allclose(scores(np.arange(200))["mean_test_score"], scores(KEPT)["mean_test_score"])


def test_bagging():
    iris, labels = load_iris(return_X_y=True)
    bagging = BaggingClassifier(KNeighborsClassifier(), random_state=0).fit(iris, labels)
    assert bagging.score(iris, labels) > 0.9


def test_calibrating_with_zero_weights_is_calibrating_without_those_rows():
    labels, kept, folds = X[:, 0] + X[:, 1] > 0, WEIGHTS > 0, np.arange(len(X)) % 3
    ours = CalibratedClassifierCV(KNeighborsClassifier(), cv=PredefinedSplit(folds))
    theirs = CalibratedClassifierCV(
        neighbors.KNeighborsClassifier(), cv=PredefinedSplit(folds[kept])
    )
    assert_allclose(
        ours.fit(X, labels, 1.0 * kept).predict_proba(X),
        theirs.fit(X[kept], labels[kept]).predict_proba(X),
        atol=1e-6,
    )


@each_weighting
def test_a_row_at_no_known_distance_has_no_vote(weights):
    model = KNeighborsRegressor(2, metric="nan_euclidean", weights=weights)
    model.fit([[3, 3], [np.nan, 7]], [10, 20])
    assert model.predict([[2, np.nan]]) == 10
    assert model.explain([[2, np.nan]])["row"].tolist() == [0]
    assert model.kneighbors([[2, np.nan]])[1].tolist() == [[0, 1]]
    with pytest.raises(ValueError, match="no known distance"):
        model.predict([[np.nan, np.nan]])


def test_a_row_without_values_neither_tunes_nor_calibrates():
    holed = np.vstack([X, [np.nan] * 3])
    model = KNeighborsRegressorCV(5, metric="nan_euclidean").fit(holed, [*VALUES, 100])
    whole = KNeighborsRegressorCV(5).fit(X, VALUES)
    assert model.best_score_ == pytest.approx(whole.best_score_)
    assert_allclose(model.predict_interval(Q), whole.predict_interval(Q))
