"""`among` and `partial` on the estimators, against a loop over the queries."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone

import fastknn
from fastknn import Before, KNeighborsClassifier, KNeighborsRegressor, Other, Same
from fastknn.estimators import batches
from fastknn.estimators.backends import pairwise

rng = np.random.default_rng(0)
X, Q = rng.integers(0, 3, (90, 3)) * 1.0, rng.integers(0, 3, (40, 3)) * 1.0  # Many are equal.
y, LABELS, WEIGHTS = rng.normal(size=90), rng.integers(0, 3, 90), rng.integers(0, 3, 90)
KEYS, QUERY_KEYS, MASK = rng.integers(0, 20, 90), rng.integers(0, 22, 40), rng.random(90) < 0.3
K = 4


def manhattan(a, b):
    return np.abs(a - b).sum()


def full_graph(rows):
    distances = cdist(rows, X, "cityblock")
    order = distances.argsort(axis=1, kind="stable")
    offsets = np.arange(len(rows) + 1) * len(X)
    return sparse.csr_array((np.sort(distances).ravel(), order.ravel(), offsets), distances.shape)


SEARCHES = {
    "index": ("manhattan", np.asarray),
    "sparse": ("manhattan", sparse.csr_array),
    "scan": (manhattan, np.asarray),
    "precomputed": ("precomputed", lambda rows: cdist(rows, X, "cityblock")),
    "graph": ("precomputed", full_graph),
}


@pytest.fixture(params=SEARCHES)
def search(request, monkeypatch):
    monkeypatch.setattr(pairwise, "_TILE_QUERIES", 32)
    monkeypatch.setattr(pairwise, "_TILE_DISTANCES", 1000)
    monkeypatch.setattr(batches, "BATCH_NEIGHBORS", 150)
    return SEARCHES[request.param]


def case(kind, own):
    """`among`, and the distances from the queries: infinite to the rows that are not eligible."""
    keys = (KEYS if own else QUERY_KEYS)[:, None]
    if kind in (Same, Other, Before):
        among = kind(KEYS) if own else kind(KEYS, QUERY_KEYS)
        allowed = {Same: keys == KEYS, Other: keys != KEYS, Before: keys > KEYS}[kind]
    else:
        among = {"mask": MASK, "numbers": [7, 3], "none": []}[kind]
        allowed = MASK if kind == "mask" else np.isin(np.arange(len(X)), among)
    distances = np.where(allowed, cdist(X if own else Q, X, "cityblock"), np.inf)
    if own:
        np.fill_diagonal(distances, np.inf)
    return among, distances


each_rule = pytest.mark.parametrize("kind", [Same, Other, Before, "mask", "numbers", "none"])
each_query = pytest.mark.parametrize("own", [False, True])


@each_rule
@each_query
def test_searches(search, kind, own):
    (metric, form), (among, distances) = search, case(kind, own)
    model = fastknn.NearestNeighbors(n_neighbors=K, radius=2, metric=metric).fit(form(X))
    queries, nearest = None if own else form(Q), np.sort(distances)[:, :K]
    rows = np.where(nearest < np.inf, distances.argsort(kind="stable")[:, :K], -1)
    assert_array_equal(model.kneighbors(queries, among=among, partial=True), (nearest, rows))
    graph = model.kneighbors_graph(queries, among=among, partial=True)
    assert_array_equal(graph.indices, rows[rows >= 0])
    assert_array_equal(np.diff(graph.indptr), (rows >= 0).sum(axis=1))
    assert_array_equal(model.radius_neighbors_graph(queries, among=among).toarray(), distances <= 2)
    found = model.radius_neighbors(queries, among=among)[1]
    assert list(map(len, found)) == (distances <= 2).sum(axis=1).tolist()
    if (rows < 0).any():
        with pytest.raises(ValueError, match=f"query {(rows[:, -1] < 0).argmax()} has only"):
            model.kneighbors(queries, among=among)
    else:
        assert_array_equal(model.kneighbors(queries, among=among)[1], rows)


def shares(distances, weights, ties):
    """Each row's share of each query's vote."""
    distances = np.where(weights > 0, distances, np.inf)
    places = 1.0 * (distances.argsort(kind="stable").argsort() < K)
    if ties == "share":
        tied = distances == np.sort(distances)[:, [K - 1]]
        left = (places * tied).sum(axis=1, keepdims=True)
        places = np.where(tied, left / tied.sum(axis=1, keepdims=True), places)
    votes = places * weights * (distances < np.inf)
    with np.errstate(invalid="ignore"):
        return votes / votes.sum(axis=1, keepdims=True)


@each_rule
@each_query
@pytest.mark.parametrize(("ties", "weights"), [("first", WEIGHTS), ("share", np.ones(90))])
def test_predictions_use_the_rows_that_there_are(search, kind, own, ties, weights):
    (metric, form), (among, distances) = search, case(kind, own)
    queries, expected = None if own else form(Q), shares(distances, weights, ties)
    model = KNeighborsRegressor(K, metric=metric, ties=ties).fit(form(X), y, weights)
    assert_allclose(model.predict(queries, among=among, partial=True), expected @ y)
    lines = model.explain(queries, among=among, partial=True)
    explained = sparse.coo_array((lines["share"], (lines["query"], lines["row"])), expected.shape)
    assert_allclose(explained.toarray(), np.nan_to_num(expected))
    if metric == "manhattan":
        model = KNeighborsClassifier(K, metric=metric, ties=ties).fit(form(X), LABELS, weights)
        found = model.predict_proba(queries, among=among, partial=True)
        assert_allclose(found, expected @ np.eye(3)[LABELS])


@pytest.mark.parametrize("ties", ["first", "share"])
def test_a_query_with_no_eligible_row_is_named(ties, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_NEIGHBORS", 20)
    among = Before(KEYS, np.where(np.arange(40) == 33, 0, 9))
    classifier = KNeighborsClassifier(ties=ties).fit(X, LABELS)
    regressor = KNeighborsRegressor(ties=ties).fit(X, y)
    for method in (classifier.predict, classifier.explain, regressor.predict_interval):
        with pytest.raises(ValueError, match="query 33 has no neighbors"):
            method(Q, among=among)


@pytest.mark.parametrize("chosen", [False, True])
@pytest.mark.parametrize("settings", [{"weights": "gaussian"}, {"degree": 1, "ties": "share"}])
def test_every_method_equals_a_model_of_the_eligible_rows(settings, chosen):
    targets, few = np.c_[y, y**2], KNeighborsRegressor(K, **{"weights": "uniform"} | settings)
    model = fastknn.KNeighborsRegressorCV([K], **{"weights": "uniform"} | settings)
    model = (model if chosen else clone(few)).fit(X, targets)
    among = Same(1 * MASK, np.r_[[1] * 39, 5])
    few.fit(X[MASK], targets[MASK])
    calls = {"predict": (), "predict_quantiles": ([0.2, 0.9],), "predict_range_proba": (0, 1)}
    for name, arguments in calls.items():
        found = getattr(model, name)(Q, *arguments, among=among, partial=True)
        assert_allclose(found[:-1], getattr(few, name)(Q[:-1], *arguments))
        assert np.isnan(found[-1]).all()
    assert np.isnan(model.predict_interval(Q, among=among, partial=True))[:, -1].all()


def test_radius_predictions():
    for model, targets in [
        (fastknn.RadiusNeighborsRegressor(2), y),
        (fastknn.RadiusNeighborsClassifier(2), LABELS),
    ]:
        expected = clone(model).fit(X[MASK], targets[MASK]).predict(Q)
        among = Same(MASK, np.ones(len(Q), bool))
        assert_allclose(model.fit(X, targets).predict(Q, among=among), expected)


def test_intervals_are_calibrated_under_the_rule():
    """Each site has its own offset, so a new site is far harder than a new row of a known one."""
    rng, sites = np.random.default_rng(1), np.arange(3000) // 5
    rows = rng.normal(size=(600, 2))[sites] + rng.normal(0, 0.03, (3000, 2))
    values = rng.normal(size=600)[sites] + rng.normal(0, 0.1, 3000)
    model = KNeighborsRegressor(3).fit(rows[:2000], values[:2000])
    plain = model.predict_interval(rows[2000:])
    low, high = model.predict_interval(rows[2000:], among=Other(sites[:2000], sites[2000:]))
    assert 0.85 < np.mean((low <= values[2000:]) & (values[2000:] <= high)) < 0.95
    assert np.mean((plain[0] <= values[2000:]) & (values[2000:] <= plain[1])) > 0.85
    known = model.predict_interval(rows[:2000], among=Same(sites[:2000], sites[:2000]))
    assert np.mean(high - low) > 1.1 * np.mean(known[1] - known[0])
    assert_array_equal(model.predict_interval(rows[2000:]), plain)


def test_graph_functions_and_growth():
    among, distances = case(Same, own=True)
    graph = fastknn.radius_neighbors_graph(X, 2, p=1, among=among, include_self=True)
    assert_array_equal(graph.toarray(), (distances <= 2) + np.eye(90))
    grown = KNeighborsRegressor(K).fit(X[:80], y[:80]).partial_fit(X[80:], y[80:])
    expected = fastknn.kneighbors_graph(X, K, among=among, partial=True)
    assert_array_equal(grown.kneighbors_graph(among=among, partial=True).indices, expected.indices)
    assert grown.kneighbors(Q, 92, partial=True)[1][0, -3:].tolist()[1:] == [-1, -1]


@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
@pytest.mark.parametrize(
    ("among", "message"),
    [
        (MASK[:5], "mask of length 5"),
        ([90], "row 90"),
        (Same(KEYS), "needs query_keys"),
        (Same(KEYS[1:], QUERY_KEYS), "89 row keys"),
        (Before(pd.Series(KEYS), KEYS), "90 query keys for 40"),
    ],
)
def test_bad_rules(metric, among, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsRegressor(metric=metric).fit(X, y).predict(Q, among=among)


def test_the_forecast_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "forecast_from_the_past.py"))
    naive, honest, peeking = map(float, re.findall(r"Error.*: (.*)", capsys.readouterr().out))
    assert peeking < honest < naive
