"""The distributed estimators against the local ones, on a cluster of two processes."""

import os
import pickle
import re
import tracemalloc
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import fastknn
from fastknn import distributed as spread
from fastknn.distributed import shards

random = np.random.default_rng(0)
X = random.integers(0, 4, (600, 3)) / 3  # Many ties, which only the row number breaks.
Q = random.integers(0, 7, (50, 3)) / 6
LABELS = np.sort(random.choice(["ant", "bee", "cat", "dog"], 600))[::-1]  # Shards lack classes.
VALUES = random.normal(size=600)
WEIGHTS = random.uniform(0.1, 2, 600)
# Empty shards, shards smaller than k, and more shards than one merge takes.
UNEVEN = ((0, 2, 1, 0, 297, 3, 4, 5, 1, 2, 85, 200, 0), 3)


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def search(client):
    return spread.NearestNeighbors(7).fit(da.from_array(X, UNEVEN))


def assert_identical(found, expected):
    if isinstance(expected, np.ndarray):
        found, expected = [found], [expected]
    for declared, computed, wanted in zip(found, dask.compute(*found), expected, strict=True):
        assert (declared.shape, declared.dtype) == (wanted.shape, wanted.dtype)
        assert_array_equal(computed, wanted, strict=True)


@pytest.mark.parametrize("k", [1, 7, 600])
def test_numpy_queries(search, k):
    found = search.kneighbors(Q, k)
    assert all(type(part) is np.ndarray for part in found)
    assert_identical(found, fastknn.Index(X).query(Q, k))


@pytest.mark.parametrize("chunks", [50, ((0, 20, 0, 30), 3), (17, 2)])
def test_dask_queries(search, chunks):
    rows = search.kneighbors(da.from_array(Q, chunks), return_distance=False)
    assert isinstance(rows, da.Array)
    assert_identical(rows, fastknn.Index(X).query(Q, 7)[1])


def test_long_chunks_of_queries_are_cut(search, monkeypatch):
    monkeypatch.setattr(shards, "BLOCK_NEIGHBORS", 7 * 20)
    found = search.kneighbors(da.from_array(Q))
    assert found[0].chunks[0] == (16, 17, 17)
    assert_identical(found, fastknn.Index(X).query(Q, 7))


def test_each_row_but_itself(search, monkeypatch):
    monkeypatch.setattr(shards, "BLOCK_NEIGHBORS", 7 * 150)
    assert_identical(search.kneighbors(), fastknn.Index(X).query(None, 7))


@pytest.mark.parametrize("empty", [Q[:0], da.from_array(Q)[:0]])
def test_no_queries(search, empty):
    assert_identical(search.kneighbors(empty), fastknn.Index(X).query([], 7))


@pytest.mark.parametrize(
    "options",
    [
        {"p": 1, "algorithm": "kd_tree"},
        {"p": 3, "metric_params": {"w": [1, 2, 3]}},
        {"metric": "cosine", "n_clusters": 4},
    ],
)
def test_metrics_and_engines(options):
    rows = np.random.default_rng(1).normal(size=(900, 3)).astype(np.float32)
    model = spread.NearestNeighbors(**options).fit(da.from_array(rows, (400, 3)))
    assert_identical(
        model.kneighbors(Q), fastknn.NearestNeighbors(**options).fit(rows).kneighbors(Q)
    )


@pytest.mark.parametrize(
    ("y", "sample_weight", "options"),
    [
        (LABELS, None, {"n_neighbors": 4}),
        (LABELS.astype(object), None, {"n_neighbors": 4, "tie_break": "nearest"}),
        (LABELS, WEIGHTS, {"weights": "distance", "class_weight": "balanced"}),
        (np.c_[VALUES > 0, VALUES.round()].astype(int), None, {"class_weight": [{0: 2}, {1: 3}]}),
    ],
)
def test_classifier(y, sample_weight, options):
    local = fastknn.KNeighborsClassifier(**options).fit(X, y, sample_weight)
    model = spread.KNeighborsClassifier(**options)
    model.fit(da.from_array(X, UNEVEN), da.from_array(y, 250), sample_weight)
    assert_identical(model.classes_, local.classes_)
    for queries in (Q, da.from_array(Q, (30, 3))):
        assert_identical(model.predict(queries), local.predict(Q))
        assert_identical(model.predict_proba(queries), local.predict_proba(Q))


@pytest.mark.parametrize("y", [VALUES, VALUES[:, None], np.c_[VALUES, WEIGHTS]])
@pytest.mark.parametrize("weights", ["gaussian", lambda distances: 1 / (1 + distances)])
def test_regressor(y, weights):
    local = fastknn.KNeighborsRegressor(9, weights=weights).fit(X, y, WEIGHTS)
    model = clone(spread.KNeighborsRegressor(9, weights=weights))
    model.fit(da.from_array(X, (250, 2)), y, da.from_array(WEIGHTS, 77))
    assert_identical(model.predict(Q), local.predict(Q))
    assert model.predict(Q[:0]).shape == (0, *y.shape[1:])
    assert model.score(da.from_array(Q), y[:50]) == local.score(Q, y[:50])


def test_chunks_of_unknown_size():
    keep, rows = da.from_array(LABELS != "cat", 50), da.from_array(X, (50, 2))
    rows, y = rows[keep], da.from_array(VALUES, 50)[keep]
    model = spread.KNeighborsRegressor().fit(rows, y)
    local = fastknn.KNeighborsRegressor().fit(rows.compute(), y.compute())
    assert_identical(model.predict(rows), local.predict(rows.compute()))
    assert np.isnan(rows.shape[0])


def spoiled(values, value=np.nan):
    values = values.copy()
    values[-2] = value
    return values


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("NearestNeighbors", [spoiled(X)]),
        ("NearestNeighbors", [spoiled(X, np.inf)]),
        ("KNeighborsRegressor", [X, spoiled(VALUES)]),
        ("KNeighborsRegressor", [X, VALUES, spoiled(WEIGHTS, -1)]),
        ("KNeighborsClassifier", [X, spoiled(VALUES.round(), 0.5)]),
    ],
)
def test_a_bad_value_in_one_shard_gets_the_local_error(name, arguments):
    with pytest.raises(ValueError, match=r"X|y|sample_weight") as local:
        getattr(fastknn, name)().fit(*arguments)
    model = getattr(spread, name)()
    with pytest.raises(ValueError, match=re.escape(str(local.value))):
        model.fit(*(da.from_array(values, 200) for values in arguments))
    with pytest.raises(NotFittedError):
        model.kneighbors(Q)


@pytest.mark.parametrize(
    ("options", "rows", "y", "message"),
    [
        ({}, da.from_array(X[:, 0]), LABELS, "X must be 2-D"),
        ({}, da.from_array(X)[:0], LABELS[:0], "at least one row"),
        ({}, da.from_array(X), LABELS[1:], "y has shape"),
        ({}, da.from_array(X), da.zeros((600, 2, 2)), "y must be 1-D"),
        ({}, da.from_array(X), None, "requires y"),
        ({}, dask.delayed(X), LABELS, "must be a Dask array"),
        ({}, da.from_delayed(dask.delayed(X[1:]), X.shape, float), LABELS, "declares 600"),
        ({"metric": "precomputed"}, X, LABELS, "does not take metric=.precomputed"),
        ({"n_neighbors": 0}, X, LABELS, "n_neighbors"),
        ({"weights": "heavy"}, X, LABELS, "weights must be"),
        ({"tie_break": "coin"}, X, LABELS, "tie_break must be"),
    ],
)
def test_bad_fits(options, rows, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        spread.KNeighborsClassifier(**options).fit(rows, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spoiled(Q),), "contains NaN"),
        ((da.from_array(Q[:, :2]),), "X has 2 features"),
        ((Q, 601), "n_samples_fit = 600"),
        ((None, 600), "n_samples_fit = 600"),
    ],
)
def test_bad_queries(search, arguments, message):
    with pytest.raises(ValueError, match=message):
        search.kneighbors(*arguments)


def test_reordered_frame_columns_raise():
    frame = pd.DataFrame(X, columns=list("abc"))
    with pytest.raises(ValueError, match="feature names"):
        spread.NearestNeighbors().fit(frame).kneighbors(frame[list("cba")])


def test_a_fitted_model_refuses_to_be_pickled(search):
    with pytest.raises(TypeError, match="lives on its cluster"):
        pickle.dumps(search)


def test_rows_stay_on_the_workers_and_are_indexed_once(client):
    def count_builds(dask_worker):
        from fastknn.search import index, storage

        builds, build = [], index.build_structure
        dask_worker.builds = builds
        index.build_structure = storage.build_structure = lambda *a: builds.append(1) or build(*a)

    def total_builds():
        return sum(client.run(lambda dask_worker: len(dask_worker.builds)).values())

    client.run(count_builds)
    rows = da.random.default_rng(0).random((400_000, 3), chunks=(100_000, 3))
    tracemalloc.start()
    try:
        model = spread.KNeighborsClassifier().fit(rows, rows[:, 0] > 0.5)
        first = model.predict(Q[:5])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < rows.nbytes / 4
    assert total_builds() == 4
    assert_array_equal(model.predict(Q[:5]), first)
    assert total_builds() == 4
    held = client.nbytes(summary=False)
    assert min(held[shard.key] for shard in model._shards.persisted) > rows.nbytes / 4


def test_the_documented_recipe_sends_a_model_to_each_worker_once(client, tmp_path):
    class Counted(fastknn.KNeighborsRegressor):
        def __setstate__(self, state):
            super().__setstate__(state)
            with open(tmp_path / str(os.getpid()), "a") as arrivals:
                arrivals.write("x")

    page = (Path(__file__).parents[1] / "docs" / "distributed.md").read_text()
    (recipe,) = (c for c in re.findall(r"```python\n(.*?)```", page, re.S) if "WorkerPlugin" in c)
    local = Counted().fit(X, VALUES)
    names = {"client": client, "local": local, "queries": da.from_array(Q, (5, 3))}
    exec(recipe, names)
    for _ in range(2):
        assert_identical(names["predictions"], local.predict(Q))
    pids = client.run(os.getpid).values()
    assert [(tmp_path / str(pid)).read_text() for pid in pids] == ["x", "x"]


def test_a_worker_killed_during_a_query(client, tmp_path):
    def die_once(distances):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").write_text(get_worker().address)
            os._exit(1)
        return 1 / (1 + distances)

    model = spread.KNeighborsClassifier(weights=die_once).fit(da.from_array(X, (50, 3)), LABELS)
    holders = client.who_has()
    holders = {at for shard in model._shards.persisted for at in holders[shard.key]}
    found = model.predict_proba(da.from_array(Q, (10, 3))).compute()
    assert (tmp_path / "died").read_text() in holders
    local = fastknn.KNeighborsClassifier(weights=die_once).fit(X, LABELS)
    assert_identical(found, local.predict_proba(Q))
    assert_identical(model.kneighbors(Q), local.kneighbors(Q))


@pytest.mark.parametrize("voters", [slice(None, None, 3), slice(300, 303)])
def test_weightless_rows_take_no_places(voters):
    weights = np.zeros(600)
    weights[voters] = WEIGHTS[voters]
    for name, y, options in [
        ("KNeighborsRegressor", VALUES, {"weights": "gaussian"}),
        ("KNeighborsClassifier", LABELS, {"class_weight": {"ant": 0}}),
        ("KNeighborsClassifier", LABELS, {"class_weight": "balanced"}),
    ]:
        local = getattr(fastknn, name)(**options).fit(X, y, weights)
        model = getattr(spread, name)(**options).fit(da.from_array(X, UNEVEN), y, weights)
        for queries in (Q, None):
            assert_identical(model.predict(queries), local.predict(queries))
        assert_identical(model.kneighbors(Q), local.kneighbors(Q))
    with pytest.raises(ValueError, match="all weights at zero"):
        model.fit(da.from_array(X), y, 0 * weights)


@pytest.mark.parametrize("value", [np.nan, "text"])
def test_an_error_names_the_bad_column(value):
    with pytest.raises(ValueError, match="column 'town'"):
        spread.NearestNeighbors(1).fit(pd.DataFrame({"age": [1], "town": [value]}))


@pytest.mark.parametrize("metric", ["inner_product", "hamming", "jaccard", "nan_euclidean"])
def test_metrics_without_a_norm(metric):
    rows = np.where(X == 0, np.nan, X) if metric == "nan_euclidean" else X
    model = spread.NearestNeighbors(metric=metric).fit(da.from_array(rows, UNEVEN))
    assert_identical(
        model.kneighbors(rows[:20], 590), fastknn.Index(rows, metric).query(rows[:20], 590)
    )


@pytest.mark.parametrize("chunks", [7, 50])
def test_queries_with_too_few_eligible_rows(chunks):
    keys = np.r_[np.zeros(30), np.ones(10), np.full(10, 2)].astype(int)
    among = fastknn.Same((np.arange(600) % 250 == 0).astype(int), keys)
    queries = da.from_array(Q, (chunks, 3))
    model = spread.KNeighborsRegressor(weights="distance").fit(
        da.from_array(X, UNEVEN), VALUES, WEIGHTS
    )
    local = fastknn.KNeighborsRegressor(weights="distance").fit(X, VALUES, WEIGHTS)
    for method in ("kneighbors", "predict"):
        expected = getattr(local, method)(Q, among=among, partial=True)
        assert_identical(getattr(model, method)(queries, among=among, partial=True), expected)
    with pytest.raises(ValueError, match="query 30 has only 3 eligible rows"):
        model.kneighbors(queries, among=among)[1][:35].compute()
    with pytest.raises(ValueError, match="query 40 has no neighbors that vote"):
        model.predict(queries, among=among)[:42].compute()


def test_sparse_chunks():
    rows, queries = (da.from_array(a, (170, 3)).map_blocks(sparse.csr_array) for a in (X, Q))
    model = spread.KNeighborsClassifier().fit(rows, LABELS)
    local = fastknn.KNeighborsClassifier().fit(X, LABELS)
    assert_identical(model.predict_proba(queries), local.predict_proba(Q))
    assert_identical(model.kneighbors(), local.kneighbors())


def test_products_are_no_weights():
    with pytest.raises(ValueError, match="from zero up"):
        spread.KNeighborsRegressor(weights="distance", metric="inner_product").fit(X, VALUES)
