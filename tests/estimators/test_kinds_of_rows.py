"""Sparse rows, bits, products and holes, through the estimators."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.metrics.pairwise import nan_euclidean_distances

import fastknn
from fastknn import KNeighborsClassifier, KNeighborsRegressor, KNeighborsRegressorCV

rng = np.random.default_rng(0)
ROWS = rng.integers(1, 9, (230, 300)) * (rng.random((230, 300)) < 0.03) * 1.0
BITS, y = ROWS[:, :100] > 0, rng.normal(size=200)
HOLES = np.where(rng.random((230, 8)) < 0.1, np.nan, rng.normal(size=(230, 8)))


def products(Q, X):
    return -Q @ X.T


# Each kind has its settings, its rows, and the distances between them.
KINDS = {
    **{
        f"sparse {name}": ({"metric": name}, sparse.csr_array(ROWS), cdist(ROWS, ROWS, name))
        for name in ("cosine", "euclidean", "cityblock", "hamming")
    },
    "sparse jaccard": (
        {"metric": "jaccard"},
        sparse.csr_matrix(BITS),
        cdist(BITS, BITS, "jaccard"),
    ),
    "sparse products": ({"metric": "inner_product"}, sparse.csr_array(ROWS), products(ROWS, ROWS)),
    "products": ({"metric": "inner_product"}, ROWS, products(ROWS, ROWS)),
    "booleans": ({"metric": "hamming"}, BITS, cdist(BITS, BITS, "hamming")),
    "packed": (
        {"metric": "hamming", "metric_params": {"n_bits": 100}},
        np.packbits(BITS, axis=1),
        cdist(BITS, BITS, "hamming"),
    ),
    "halves": ({}, ROWS.astype(np.float16), cdist(ROWS, ROWS)),
    "holes": ({"metric": "nan_euclidean"}, HOLES, nan_euclidean_distances(HOLES)),
}
each_kind = pytest.mark.parametrize(("settings", "rows", "distances"), KINDS.values(), ids=KINDS)


def other_form(rows):
    return rows.toarray() if sparse.issparse(rows) else sparse.coo_array(rows * np.float32(1))


@each_kind
def test_they_are_indexed_and_grow_and_pickle(settings, rows, distances):
    model = KNeighborsRegressor(**settings).fit(rows[:150], y[:150])
    model.partial_fit(rows[150:180], y[150:180]).partial_fit(other_form(rows[180:200]), y[180:])
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert isinstance(each._model.backend, fastknn.Index)
        for queries in (rows[200:], other_form(rows[200:])):
            found, nearest = each.kneighbors(queries)
            assert_allclose(found, np.sort(distances[200:, :200])[:, :5])
            assert_allclose(found, np.take_along_axis(distances[200:], nearest, 1))
            assert_allclose(each.predict(queries), y[nearest].mean(axis=1))


@each_kind
def test_tuning_ties_and_intervals(settings, rows, distances):
    model = KNeighborsRegressorCV(8, ties="share", **settings).fit(rows[:200], y)
    assert model.best_score_ == pytest.approx(model.score(None, y))
    low, high = model.predict_interval(rows[200:])
    assert_allclose((low + high) / 2, model.predict(rows[200:]))
    backwards = clone(model.best_estimator_).fit(rows[:200][::-1], y[::-1])
    assert_allclose(backwards.predict(rows[200:]), model.predict(rows[200:]))


@each_kind
def test_a_line_is_right_or_refused(settings, rows, distances):
    model = KNeighborsRegressor(degree=1, **settings)
    if sparse.issparse(rows) or rows is HOLES or "metric_params" in settings:
        with pytest.raises(ValueError, match="degree=1 needs"):
            model.fit(rows[:200], y)
    else:
        expected = clone(model).fit(rows[:200].astype(float), y).predict(rows[200:].astype(float))
        assert_allclose(model.fit(rows[:200], y).predict(rows[200:]), expected)


@pytest.mark.parametrize("kind", ["sparse cosine", "booleans", "holes"])
def test_older_pickles_held_rows_without_an_index(kind):
    settings, rows, _ = KINDS[kind]
    model, loaded = KNeighborsRegressor(**settings).fit(rows[:200], y), KNeighborsRegressor()
    state = model.__getstate__() | {"_rows": rows[:200]}
    del state["_sparse"]
    loaded.__setstate__(state)
    assert isinstance(loaded._model.backend, fastknn.Index)
    assert_array_equal(loaded.predict(rows[200:]), model.predict(rows[200:]))


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(weights="distance"),
        KNeighborsRegressor(weights="gaussian"),
        fastknn.LocalOutlierFactor(),
        fastknn.RadiusNeighborsRegressor(weights="distance"),
        KNeighborsRegressorCV(weights=["uniform", "distance"]),
    ],
)
def test_products_are_no_weights(model):
    with pytest.raises(ValueError, match="needs distances from zero up"):
        clone(model).set_params(metric="inner_product").fit(ROWS[:200], y > 0)


def test_a_negative_radius_is_a_least_product():
    model = fastknn.RadiusNeighborsRegressor(-5, metric="inner_product").fit(ROWS[:200], y)
    inside = ROWS[200:] @ ROWS[:200].T >= 5
    assert_allclose(model.predict(ROWS[200:]), inside @ y / inside.sum(axis=1))
    with pytest.raises(ValueError, match="0 or more"):
        model.set_params(metric="cosine").fit(ROWS[:200], y)


@pytest.mark.parametrize("kind", ["sparse cosine", "products", "sparse jaccard", "holes"])
def test_copies_are_left_out(kind):
    settings, rows, _ = KINDS[kind]
    twice = np.arange(400) // 2
    assert KNeighborsRegressorCV(3, **settings).fit(rows[twice], y[twice]).best_score_ < 0.1


def test_bad_sparse_input():
    rows = sparse.csr_array(ROWS)
    model = fastknn.NearestNeighbors().fit(rows)
    for bad, message in [(rows * np.nan, "NaN"), (rows[:, :9], "9 features"), (rows[:0], "0 samp")]:
        with pytest.raises(ValueError, match=message):
            model.kneighbors(bad)
    with pytest.raises(ValueError, match="not valid for sparse input"):
        fastknn.NearestNeighbors(metric="chebyshev").fit(rows)
    with pytest.warns(UserWarning, match="cannot use kd_tree"):
        model.set_params(algorithm="kd_tree").fit(rows)
    assert pickle.loads(pickle.dumps(model)).kneighbors(rows[:1])[1][0, 0] == 0


@each_kind
def test_editing_and_condensing(settings, rows, distances):
    labels = np.arange(230) % 3
    assert len(fastknn.edit(rows, labels, **settings)) < 230
    if settings.get("metric") == "inner_product":
        with pytest.raises(ValueError, match="nearest to itself"):
            fastknn.condense(rows, labels, **settings)
        return
    kept = fastknn.condense(rows, labels, **settings)
    model = KNeighborsClassifier(1, **settings).fit(rows[kept], labels[kept])
    assert ((model.predict(rows) == labels) | (model.kneighbors(rows)[0][:, 0] == 0)).all()
