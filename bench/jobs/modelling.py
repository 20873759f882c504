"""Choosing k, feature scales, intervals and editing."""

import numpy as np
from scipy.optimize import differential_evolution
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold

import fastknn
from bench import oracle
from bench.jobs.search import K
from bench.timing import figures, measure, measure_call, once

GENERATIONS = 30  # Of the reference search for scales, counting its first population.


def choose_k(contender, split):
    """30 values of k, two weightings and five folds. A peer is timed on three of the values."""
    X, y, folds, weights = split.X, split.y, StratifiedKFold(5), ("uniform", "distance")

    def grid_search(ks):
        grid = {"n_neighbors": ks, "weights": weights}
        model = contender.estimator("KNeighborsClassifier")
        return GridSearchCV(model, grid, cv=folds, refit=False).fit(X, y)

    if not contender.ours:
        seconds, grid = once(lambda: grid_search([5, 15, 26]))
        model = fastknn.KNeighborsClassifierCV([5, 15, 26], weights=weights, cv=folds).fit(X, y)
        np.testing.assert_allclose(grid.best_score_, model.best_score_, atol=0.01)  # Ties differ.
        return figures([(0, seconds)], share=3 / 30)
    search = fastknn.KNeighborsClassifierCV(30, weights=weights, cv=folds)
    result, model = measure_call(lambda: search.fit(X, y))
    expected = grid_search([model.best_params_["n_neighbors"]]).best_score_
    np.testing.assert_allclose(model.best_score_, expected)
    return result


def learn_scales(contender, split):
    search = contender.estimator("FeatureScaleSearch", estimator=fastknn.KNeighborsRegressor(K))
    result, scales = measure_call(lambda: search.fit(split.X, split.y).scales_)
    model = fastknn.KNeighborsRegressor(K).fit(split.X * scales, split.y)
    return result | {"held-out R²": r2_score(split.y_true, model.predict(split.Q * scales))}


def evolve_scales(contender, split):
    """SciPy's differential evolution over a peer's tree, timed on its first population."""
    cut = len(split.X) * 4 // 5

    def error(scales):
        X = split.X * scales
        rows = contender.build(contender, X[:cut], split.metric).nearest(X[cut:], K)[1]
        return np.mean((split.y[rows].mean(axis=1) - split.y[cut:]) ** 2)

    bounds = [(0, 1)] * split.X.shape[1]
    seconds, found = once(
        lambda: differential_evolution(error, bounds, maxiter=0, polish=False, seed=0)
    )
    assert found.fun < split.y.var()
    return figures([(0, seconds)], share=1 / GENERATIONS)


def intervals(contender, split, k):
    result, (low, high) = measure(
        lambda: fastknn.KNeighborsRegressor(k).fit(split.X, split.y),
        lambda model: model.predict_interval(split.Q, coverage=0.9),
    )
    return result | {"coverage": np.mean((low <= split.y_true) & (split.y_true <= high))}


def condense(contender, split):
    X, y = split.X, split.y
    result, kept = measure_call(lambda: fastknn.condense(X, y))
    full, small = (fastknn.KNeighborsClassifier(1).fit(X[r], y[r]) for r in (slice(None), kept))
    assert small.score(X, y) > 0.99
    lost = full.score(split.Q, split.y_true) - small.score(split.Q, split.y_true)
    return result | {"share of rows kept": len(kept) / len(X), "points lost": 100 * lost}


def edit(contender, split):
    X, y = split.X, np.unique(split.y, return_inverse=True)[1]  # The peer takes only numbers.

    def kept_rows():
        if contender.ours:
            return fastknn.edit(X, y, n_neighbors=3)
        settings = {"sampling_strategy": "all", "kind_sel": "mode"}
        editor = contender.estimator("EditedNearestNeighbours", **settings)
        editor.fit_resample(X, y)
        return editor.sample_indices_

    result, kept = measure_call(kept_rows)
    for row, distances in enumerate(oracle.distances(X[:100], X)):
        distances[row] = np.inf
        agree = y[distances <= np.partition(distances, 2)[2] * (1 + 1e-6)] == y[row]
        if agree.all():  # Tie rules differ, so only unanimous neighbours are checked.
            assert row in kept
        elif not agree.any():
            assert row not in kept
    return result
