"""Weights, votes, ranges and explanations, against naive sums over naive neighbours."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris
from sklearn.utils.class_weight import compute_sample_weight

from fastknn import (
    Index,
    KNeighborsClassifier,
    KNeighborsRegressor,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)
from fastknn.estimators import batches
from fastknn.estimators.voting.weighting import GAUSSIAN_SHARE

rng = np.random.default_rng(0)
X, Q = rng.normal(size=(300, 3)), rng.normal(size=(40, 3))
LABELS = rng.choice(4, 300, p=[0.6, 0.2, 0.1, 0.1])
VALUES = rng.integers(0, 20, (300, 2)).astype(float)
ROW_WEIGHTS = rng.uniform(size=300)
K = 7
ALL = np.sqrt(((Q[:, None] - X) ** 2).sum(axis=2))
ROWS = ALL.argsort(axis=1, kind="stable")[:, :K]
NEAR = np.take_along_axis(ALL, ROWS, 1)

each_weighting = pytest.mark.parametrize(
    ("settings", "closeness"),
    [
        ({}, np.ones_like(NEAR)),
        ({"weights": "distance"}, 1 / NEAR),
        ({"weights": "gaussian", "bandwidth": 0.5}, np.exp(-2 * NEAR**2)),
        ({"weights": "gaussian"}, np.exp(-((NEAR / NEAR[:, -1:] / GAUSSIAN_SHARE) ** 2) / 2)),
        ({"weights": lambda d: 1 / (1 + d)}, 1 / (1 + NEAR)),
    ],
)


@each_weighting
@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 3, 2: 0.5}])
def test_classifier_votes(settings, closeness, class_weight):
    model = KNeighborsClassifier(K, class_weight=class_weight, **settings)
    model.fit(X, LABELS, ROW_WEIGHTS)
    weights = closeness * (ROW_WEIGHTS * compute_sample_weight(class_weight, LABELS))[ROWS]
    tally = np.stack([(weights * (LABELS[ROWS] == c)).sum(axis=1) for c in range(4)], axis=1)
    assert_allclose(model.predict_proba(Q), tally / tally.sum(axis=1, keepdims=True))
    assert_array_equal(model.predict(Q), tally.argmax(axis=1))
    assert_array_equal(model.kneighbors(Q)[1], ROWS)


@each_weighting
@pytest.mark.parametrize("y", [VALUES[:, 0], VALUES[:, :1], VALUES])
@pytest.mark.parametrize("row_weights", [None, ROW_WEIGHTS])
def test_regressor_summaries(settings, closeness, y, row_weights):
    model = KNeighborsRegressor(K, **settings).fit(X, y, row_weights)
    weights = closeness * (1 if row_weights is None else row_weights[ROWS])
    levels = [0, 0.3, 0.5, 1]
    mean, std = model.predict(Q, return_std=True)
    inside, quantiles = model.predict_range_proba(Q, 5, 12), model.predict_quantiles(Q, levels)
    assert mean.shape == std.shape == inside.shape == (len(Q), *y.shape[1:])
    assert_array_equal(model.predict(Q), mean)
    assert_array_equal(model.predict_quantiles(Q, 0.5), quantiles[:, 2])
    for at, (values, w) in enumerate(zip(y[ROWS], weights, strict=True)):
        assert_allclose(mean[at], np.average(values, 0, w))
        assert_allclose(std[at] ** 2, np.average((values - mean[at]) ** 2, 0, w))
        assert_allclose(inside[at], np.average((values >= 5) & (values <= 12), 0, w))
        expected = np.quantile(values[w > 0], levels, 0, method="inverted_cdf", weights=w[w > 0])
        assert_array_equal(quantiles[at], expected, strict=True)


def test_known_results():
    digits, labels = load_digits(return_X_y=True)
    model = KNeighborsClassifier(10).fit(digits[:-360], labels[:-360])
    assert (model.predict(digits[-360:]) != labels[-360:]).sum() == 18
    model = KNeighborsClassifier(3).fit([[1.5, 1.4], [1.6, 1.5], [0.1, 0.2], [0, 0.1]], [*"AABB"])
    assert model.predict([[1.2, 1.0], [0.1, 0.3]]).tolist() == ["A", "B"]


@pytest.mark.parametrize("settings", [{}, {"n_clusters": 750, "n_probe": 1}])
def test_repeated_iris(settings):
    iris, labels = (np.concatenate([part] * 100) for part in load_iris(return_X_y=True))
    model = KNeighborsClassifier(8, **settings).fit(iris[::2], labels[::2])
    assert model.score(iris[1:150:2], labels[1:150:2]) == 0.96


@pytest.mark.parametrize(("tie_break", "winner"), [("lowest", "a"), ("nearest", "b")])
def test_tied_votes(tie_break, winner):
    model = KNeighborsClassifier(2, tie_break=tie_break).fit([[0], [10]], ["b", "a"])
    assert model.predict([[1]]) == [winner]


def test_the_nearest_breaks_a_tie_only_among_the_tied_and_the_weighted():
    rows = np.arange(6)[:, None]
    model = KNeighborsClassifier(6, tie_break="nearest").fit(rows, [*"acbaab"], [0, 1, 1, 1, 1, 1])
    assert model.predict([[0]]) == ["b"]


def test_gaussian_weights_never_all_underflow():
    model = KNeighborsRegressor(2, weights="gaussian", bandwidth=5)
    assert model.fit([[0], [1]], [10, 20]).predict([[300]]) == pytest.approx(20, abs=1e-3)
    assert model.fit([[0], [1]], [10, 20], [1, 0]).predict([[1e9]]) == 10
    model.set_params(bandwidth=1e-300).fit([[0], [1]], [10, 20])
    assert model.predict([[300], [0.5]]).tolist() == [20, 15]


@pytest.mark.parametrize("weights", ["distance", "gaussian"])
@pytest.mark.parametrize(("unit", "weight"), [(1e-100, 1e308), (1e100, 1e-320)])
def test_weights_work_in_any_units(weights, unit, weight):
    model = KNeighborsRegressor(K, weights=weights)
    expected = model.fit(X, VALUES).predict(Q)
    assert_allclose(model.fit(X * unit, VALUES, np.full(300, weight)).predict(Q * unit), expected)


@pytest.mark.parametrize("weights", ["distance", "gaussian", lambda d: np.where(d == 0, np.inf, 1)])
def test_exact_matches_share_the_vote(weights):
    k = 2 if weights == "gaussian" else 3
    model = KNeighborsRegressor(k, weights=weights).fit([[0], [0], [1]], [10, 20, 90])
    assert model.predict([[0]]) == 15
    model.set_params(n_neighbors=3).fit([[0], [0], [1]], [10, 20, 90], [0, 0, 1])
    assert model.predict([[0]]) == 90


def test_sample_weights_multiply_votes():
    model = KNeighborsClassifier(3).fit([[0], [1], [2]], [0, 0, 1], sample_weight=[1, 1, 5])
    assert_allclose(model.predict_proba([[0]]), [[2 / 7, 5 / 7]])


def test_several_outputs_vote_apart():
    y = np.stack([LABELS, VALUES[:, 0]], axis=1).astype(int).astype(str)
    model = KNeighborsClassifier(K, weights="distance").fit(X, y)
    for output in range(2):
        single = KNeighborsClassifier(K, weights="distance").fit(X, y[:, output])
        assert_array_equal(model.predict(Q)[:, output], single.predict(Q))
        assert_array_equal(model.predict_proba(Q)[output], single.predict_proba(Q))


def test_radius_regressor_without_neighbours():
    model = RadiusNeighborsRegressor(1).fit([[0], [1]], [10, 20])
    with pytest.warns(UserWarning, match="no neighbors"):
        assert_array_equal(model.predict([[9], [0]]), [np.nan, 15])


@pytest.mark.parametrize("queries", [Q, None])
@pytest.mark.parametrize(
    ("model", "y", "method", "arguments"),
    [
        (KNeighborsClassifier(K, weights="gaussian"), LABELS.astype(str), "predict", ()),
        (KNeighborsClassifier(K, metric="canberra"), LABELS, "predict_proba", ()),
        (KNeighborsRegressor(K), VALUES, "predict_quantiles", ([0.1, 0.9],)),
        (KNeighborsRegressor(K, weights="distance"), VALUES, "predict_interval", ()),
        (RadiusNeighborsClassifier(0.5, outlier_label=2), LABELS, "predict_proba", ()),
        (RadiusNeighborsRegressor(3, weights="distance"), VALUES, "predict", ()),
    ],
)
def test_batches_change_nothing(model, y, method, arguments, queries, monkeypatch):
    expected = getattr(model.fit(X, y), method)(queries, *arguments)
    monkeypatch.setattr(batches, "BATCH_NEIGHBORS", 100)
    assert_array_equal(getattr(model.fit(X, y), method)(queries, *arguments), expected)


def test_each_query_can_have_its_own_range(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_NEIGHBORS", 100)
    high, model = np.arange(len(Q)), KNeighborsRegressor(K).fit(X, VALUES[:, 0])
    expected = (VALUES[ROWS, 0] <= high[:, None]).mean(axis=1)
    assert_allclose(model.predict_range_proba(Q, -np.inf, high), expected)


def test_threads_change_nothing():
    many = np.random.default_rng(1).normal(size=(8000, 3))
    found = []
    for n_jobs in (1, 3):
        classifier = KNeighborsClassifier(K, weights="gaussian", n_jobs=n_jobs).fit(X, LABELS)
        regressor = KNeighborsRegressor(30, weights="distance", n_jobs=n_jobs).fit(X, VALUES)
        parts = classifier.predict(many), classifier.predict_proba(many)
        found.append(np.column_stack([*parts, *regressor.predict(many, return_std=True)]))
    assert_array_equal(*found)


def test_predict_holds_no_matrix_of_classes():
    model = KNeighborsClassifier(1).fit(X, np.arange(300))
    model.partial_fit(X[:1], [0], classes=np.arange(200_000)).predict(Q)
    tracemalloc.start()
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * 200_000


@pytest.mark.parametrize("settings", [{"n_neighbors": 1}, {}, {"weights": "gaussian"}])
@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_new_rows(settings, coverage):
    rng = np.random.default_rng(2)
    rows = rng.uniform(size=(5000, 2))
    y = rng.normal(size=(5000, 2)) * [1, 100] * (0.1 + rows[:, :1])
    model = KNeighborsRegressor(**settings).fit(rows[:2500], y[:2500])
    low, high = model.predict_interval(rows[2500:], coverage)
    assert_allclose(((low <= y[2500:]) & (y[2500:] <= high)).mean(axis=0), coverage, atol=0.04)
    if model.n_neighbors > 1:
        noisy = rows[2500:, 0] > 0.5
        assert (high - low)[noisy].mean() > 1.5 * (high - low)[~noisy].mean()


def test_intervals_follow_the_model():
    model = KNeighborsRegressor(3).fit(X[:200], VALUES[:200])
    model.predict_interval(Q)
    model.partial_fit(X[200:], VALUES[200:])
    for k in (3, 9):
        fresh = KNeighborsRegressor(k).fit(X, VALUES).predict_interval(Q)
        assert_array_equal(model.set_params(n_neighbors=k).predict_interval(Q), fresh)


def test_intervals_with_constant_targets():
    assert_array_equal(KNeighborsRegressor().fit(X, np.ones(300)).predict_interval(Q), 1)


@pytest.mark.parametrize("y", [LABELS.astype(str), VALUES[:, 0], VALUES])
def test_explain(y):
    kind = KNeighborsClassifier if y.dtype.kind == "U" else KNeighborsRegressor
    frame = pd.DataFrame(X, index=[f"r{row}" for row in range(300)])
    table = pd.DataFrame(kind(K, weights="distance").fit(frame, y).explain(Q))
    assert list(table) == ["query", "row", "index", "distance", "share", "target"]
    assert_array_equal(table["query"], np.arange(len(Q)).repeat(K))
    assert_array_equal(table["row"], ROWS.ravel())
    assert_array_equal(table["index"], frame.index[ROWS.ravel()])
    assert_allclose(table["distance"], NEAR.ravel())
    assert_allclose(table["share"], (1 / NEAR / (1 / NEAR).sum(axis=1, keepdims=True)).ravel())
    assert_array_equal(table["target"].tolist(), y[ROWS.ravel()])
    assert_array_equal(kind(K).fit(X, y).explain(Q)["index"], ROWS.ravel())


@pytest.mark.parametrize("effort", [{"n_probe": 2}, {"recall": 0.8}])
def test_effort_reaches_the_index(effort, monkeypatch):
    calls, query = [], Index.nearest

    def spy(self, request, k):
        calls.append({"n_probe": request.n_probe, "recall": request.recall})
        return query(self, request, k)

    monkeypatch.setattr(Index, "nearest", spy)
    model = KNeighborsClassifier(**effort).fit(X, LABELS)
    model.predict(Q), model.kneighbors_graph()
    assert calls == [{"n_probe": None, "recall": None} | effort] * 2
    assert model.algorithm_ == "kmeans" or "recall" in effort


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.predict_range_proba(Q, 2, 1), "low must not be above high"),
        (lambda m: m.predict_range_proba(Q, np.nan, 1), "NaN"),
        (lambda m: m.predict_range_proba(Q, [0, 1, 2], 5), "broadcast"),
        (lambda m: m.predict_quantiles(Q, [50]), "from 0 to 1"),
        (lambda m: m.predict_interval(Q, 90), "coverage must be"),
        (lambda m: m.predict_interval(Q, 0.9999), "needs more than the 300 rows"),
        (lambda m: m.set_params(weights=np.negative).predict(Q), "negative weight"),
        (lambda m: m.set_params(weights=np.sum).predict(Q), "one weight a distance"),
        (lambda m: m.set_params(weights=np.zeros_like).predict(Q), "zero weights"),
        (lambda m: m.fit(X, VALUES, np.arange(300) == 0).predict(None), "no neighbors that vote"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call(KNeighborsRegressor().fit(X, VALUES))
