"""`ties="share"` and `degree=1`, against a naive float64 oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut

from fastknn import (
    Index,
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
)
from fastknn.estimators import batches
from fastknn.estimators.voting.local_linear import RIDGE

rng = np.random.default_rng(0)
X, Q = rng.integers(4, size=(120, 3)) * 1.0, rng.integers(9, size=(40, 3)) / 2
Y, LABELS = X @ [1, 2, 3] + rng.normal(size=120), rng.integers(3, size=120)
ROW_WEIGHTS = rng.integers(3, size=120) * 1.0


def shared_weights(queries, k, weights, row_weights):
    """Each training row's share of each query's vote."""
    lines = []
    for number, query in enumerate(X if queries is None else queries):
        d = np.where(row_weights > 0, np.linalg.norm(X - query, axis=1), np.inf)
        if queries is None:
            d[number] = np.inf
        last = np.sort(d[np.isfinite(d)])[:k][-1]
        share = min(1, (k - (d < last).sum()) / (d == last).sum())
        w = ((d < last) + (d == last) * share) * row_weights
        if weights == "distance":
            w *= d == 0 if d.min() == 0 else 1 / d
        if weights == "gaussian" and last > 0:
            w *= np.exp(-0.5 * (d / (0.35 * last)) ** 2)
        lines.append(w / w.sum())
    return np.array(lines)


def line_value(rows, y, w, query):
    penalty = RIDGE * (w @ w) * (w @ (rows - query) ** 2).mean()
    if penalty == 0:
        return w @ y
    centred = rows - w @ rows
    gram = centred.T * w @ centred + penalty * np.eye(len(query))
    return w @ y + (query - w @ rows) @ np.linalg.solve(gram, centred.T * w @ (y - w @ y))


def explained_weights(model, queries, n_rows):
    found = model.explain(queries)
    assert (np.diff(found["query"]) >= 0).all()
    weights = np.zeros((found["query"][-1] + 1, n_rows))
    weights[found["query"], found["row"]] = found["share"]
    return weights


@pytest.mark.parametrize("queries", [Q, None], ids=["new", "left out"])
@pytest.mark.parametrize("k", [1, 6, 119])
@pytest.mark.parametrize("weights", ["uniform", "distance", "gaussian"])
@pytest.mark.parametrize("weighted", [False, True])
def test_tied_rows_share_the_last_places(queries, k, weights, weighted, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_NEIGHBORS", 2000)
    row_weights = ROW_WEIGHTS if weighted else None
    w = shared_weights(queries, k, weights, ROW_WEIGHTS if weighted else np.ones(len(X)))
    settings = {"n_neighbors": k, "weights": weights, "ties": "share"}
    classifier = KNeighborsClassifier(**settings).fit(X, LABELS, row_weights)
    assert_allclose(classifier.predict_proba(queries), w @ np.eye(3)[LABELS])
    model = KNeighborsRegressor(**settings).fit(X, Y, row_weights)
    mean, std = model.predict(queries, return_std=True)
    assert_allclose(mean, w @ Y)
    assert_allclose(std**2, (w * (Y - mean[:, None]) ** 2).sum(axis=1), atol=1e-12)
    highs = np.linspace(0, 18, len(w))
    inside = highs[:, None] >= Y
    assert_allclose(model.predict_range_proba(queries, -np.inf, highs), (w * inside).sum(axis=1))
    quantiles = [np.quantile(Y, 0.4321, weights=line, method="inverted_cdf") for line in w]
    assert_array_equal(model.predict_quantiles(queries, 0.4321), quantiles)
    assert_allclose(explained_weights(model, queries, len(X)), w)
    lines = [line_value(X, Y, *each) for each in zip(w, X if queries is None else Q, strict=True)]
    assert_allclose(model.set_params(degree=1).predict(queries), lines)


@pytest.mark.parametrize("form", [np.asarray, csr_matrix])
@pytest.mark.parametrize("tie_break", ["lowest", "nearest"])
def test_shared_ties_ignore_the_order_of_the_rows(form, tie_break):
    model = KNeighborsClassifier(4, ties="share", tie_break=tie_break, metric="manhattan")
    forwards = model.fit(form(X), LABELS).predict(form(Q)), model.predict(None)
    assert_array_equal(model.fit(form(X[::-1]), LABELS[::-1]).predict(form(Q)), forwards[0])
    assert_array_equal(model.predict(None)[::-1], forwards[1])


def test_equal_queries_with_thousands_of_ties_are_searched_once(monkeypatch):
    rows, searched, nearest = np.arange(9000)[:, None] % 3, [], Index.nearest

    def spy(self, request, k):
        searched.append(len(request.queries))
        return nearest(self, request, k)

    monkeypatch.setattr(Index, "nearest", spy)
    model = KNeighborsRegressor(ties="share").fit(rows, np.arange(9000))
    assert_allclose(model.predict(rows), 4498.5 + rows[:, 0])
    assert max(searched) == 3


@pytest.mark.parametrize(("k", "width"), [(1, 3), (4, 30), (20, 5)])
@pytest.mark.parametrize("collinear", [False, True])
def test_a_line_is_a_ridge_fit_with_signed_shares(k, width, collinear):
    rng = np.random.default_rng(1)
    rows, queries, y = rng.normal(size=(60, width)), rng.normal(size=(9, width)), Y.reshape(60, 2)
    rows = rows[:, :1] * np.ones(width) if collinear else rows
    model = KNeighborsRegressor(k, weights="distance").fit(rows, y)
    w, median = explained_weights(model, queries, 60), model.predict_quantiles(queries, 0.5)
    expected = [line_value(rows, y, *each) for each in zip(w, queries, strict=True)]
    assert_allclose(model.set_params(degree=1).predict(queries), expected)
    assert_allclose(explained_weights(model, queries, 60) @ y, expected)
    assert_array_equal(model.predict_quantiles(queries, 0.5), median)
    assert_array_equal(model.predict(queries[:1]), model.predict(queries)[:1])
    for unit in (1e-100, 1e100):
        assert_allclose(model.fit(rows * unit, y).predict(queries * unit), expected)


@pytest.mark.parametrize("settings", [{"degree": 1}, {"ties": "share"}])
def test_intervals_keep_their_coverage(settings):
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(6000, 3)).round(1 if "degree" in settings else 0)
    y = rows @ [1, 2, 3] + rng.normal(size=6000) / 5
    model = KNeighborsRegressor(10).fit(rows[:3000], y[:3000])
    model.predict_interval(rows[:1])  # This calibration must not serve the new settings.
    low, high = model.set_params(**settings).predict_interval(rows[3000:])
    assert np.mean((low <= y[3000:]) & (y[3000:] <= high)) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize(
    ("chooser", "settings", "scoring"),
    [
        (KNeighborsClassifierCV, {"ties": "share", "tie_break": "nearest"}, None),
        (KNeighborsClassifierCV, {"ties": "share", "class_weight": "balanced"}, "f1_macro"),
        (KNeighborsClassifierCV, {"class_weight": {0: 0, 1: 3}}, None),
        (KNeighborsRegressorCV, {"ties": "share"}, None),
        (KNeighborsRegressorCV, {"degree": 1}, None),
        (KNeighborsRegressorCV, {"degree": 1, "ties": "share"}, "neg_mean_absolute_error"),
    ],
)
def test_choosers_agree_with_grid_search(chooser, settings, scoring):
    classifies = chooser is KNeighborsClassifierCV
    plain, y = (KNeighborsClassifier, LABELS) if classifies else (KNeighborsRegressor, Y)
    grid = {"n_neighbors": [7, 1, 2, 4], "weights": ["uniform", "distance", "gaussian"]}
    ours = chooser(**grid, cv=KFold(3), scoring=scoring, **settings).fit(X, y)
    theirs = GridSearchCV(plain(**settings), grid, cv=KFold(3), scoring=scoring).fit(X, y)
    assert_allclose(*(model.cv_results_["mean_test_score"] for model in (ours, theirs)))


@pytest.mark.parametrize("scoring", ["neg_mean_squared_error", "neg_mean_absolute_error"])
def test_leaving_one_out_agrees_with_grid_search(scoring):
    settings, grid = {"ties": "share", "degree": 1}, {"n_neighbors": [1, 5], "weights": ["uniform"]}
    rows, y = X[:40, :2], LABELS[:40] * 1.0
    ours = KNeighborsRegressorCV(**grid, scoring=scoring, **settings).fit(rows, y)
    theirs = GridSearchCV(KNeighborsRegressor(**settings), grid, cv=LeaveOneOut(), scoring=scoring)
    assert_allclose(*(m.cv_results_["mean_test_score"] for m in (ours, theirs.fit(rows, y))))


@pytest.mark.parametrize(
    ("settings", "rows", "message"),
    [
        ({"ties": "all"}, X, "ties must be 'first' or 'share'"),
        ({"degree": 2}, X, "degree must be 0 or 1"),
        ({"degree": 1}, csr_matrix(X), "not a sparse X"),
        ({"degree": 1, "metric": "precomputed"}, X @ X.T, "not metric='precomputed'"),
    ],
)
def test_bad_settings_are_named(settings, rows, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsRegressor(**settings).fit(rows, Y)
