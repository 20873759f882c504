"""Estimators that grow and persist."""

import copy
import pickle
import pickletools
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from fastknn import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    NearestNeighbors,
)

rng = np.random.default_rng(0)
X, Q = rng.integers(0, 9, (200, 3)) * 1.0, rng.integers(0, 9, (30, 3)) * 1.0
# New classes arrive on the way, with longer names, before and after the known ones.
NAMES = np.array(["m", "z", "a", "kkk", "zz"])
LABELS = NAMES[(rng.uniform(size=200) * np.linspace(1, 5, 200)).astype(int)]
WEIGHTS = np.where(np.arange(200) // 50 % 2, rng.uniform(size=200), 1)
CUTS = [0, 10, 11, 12, 50, 51, 100, 150, 200]

each_search = pytest.mark.parametrize(
    ("metric", "form"),
    [("euclidean", np.asarray), ("canberra", np.asarray), ("manhattan", sparse.csr_array)],
)


@each_search
@pytest.mark.parametrize(
    ("model", "y", "method"),
    [
        (KNeighborsClassifier(class_weight="balanced"), LABELS, "predict_proba"),
        (KNeighborsClassifier(class_weight={"m": 2}), LABELS, "predict"),
        (KNeighborsClassifier(), np.stack([LABELS, LABELS[::-1]], axis=1), "predict"),
        (KNeighborsRegressor(weights="distance"), X[:, :2] ** 2, "predict"),
    ],
)
def test_partial_fit_equals_a_fresh_fit(model, y, method, metric, form):
    model = clone(model).set_params(metric=metric)
    for start, stop in pairwise(CUTS):
        weights = None if (WEIGHTS[start:stop] == 1).all() else WEIGHTS[start:stop]
        model.partial_fit(form(X[start:stop]), y[start:stop].tolist(), sample_weight=weights)
        fresh = clone(model).fit(form(X[:stop]), y[:stop], WEIGHTS[:stop])
        assert model.n_samples_fit_ == stop
        for queries in (form(Q), None):
            assert_array_equal(getattr(model, method)(queries), getattr(fresh, method)(queries))


@pytest.mark.parametrize("model", [NearestNeighbors(), KNeighborsTransformer()])
def test_partial_fit_without_targets(model):
    grown = clone(model).fit(X[:50].astype(np.uint8)).partial_fit(X[50:] + 0.5)
    fresh = clone(model).fit(np.vstack([X[:50], X[50:] + 0.5]))
    assert_array_equal(*(m.kneighbors_graph(Q, mode="distance").toarray() for m in (grown, fresh)))
    assert not hasattr(clone(model).set_params(metric="precomputed"), "partial_fit")


def test_declared_classes_get_a_column():
    model = KNeighborsClassifier(1, class_weight="balanced").partial_fit([[0]], [5], [9, 5, 1])
    assert model.predict_proba([[0]]).tolist() == [[0, 1, 0]]
    assert model.partial_fit([[3]], [7]).classes_.tolist() == [1, 5, 7, 9]
    assert model.predict([[0], [3]]).tolist() == [5, 7]


def test_frame_labels_grow_too():
    model = KNeighborsRegressor(1).fit([[0]], [0])
    model.partial_fit(pd.DataFrame([[1]], index=["one"]), [0]).partial_fit([[2]], [0])
    assert model.explain([[0], [1], [2]])["index"].tolist() == [0, "one", 2]


def test_adding_a_row_seldom_copies_the_targets():
    model, buffers = KNeighborsClassifier().fit(X, LABELS), []
    for row, label in zip(X, LABELS, strict=True):
        buffers.append(model.partial_fit([row], [label])._model.targets.y.buffer)
    assert len(set(map(id, buffers))) <= 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[np.nan, 0, 0]], ["new"]), "NaN"),
        (([[0, 0]], ["new"]), "2 features"),
        (([[0, 0, 0]], [1]), "mixes label types"),
        (([[0, 0, 0]], ["new", "new"]), "inconsistent"),
        (([[0, 0, 0]], [["new", "new"]]), "2 outputs"),
        (([[0, 0, 0]], ["new"], None, [-1]), "negative"),
        ((sparse.csr_array([[0, 0, np.inf]]), ["new"]), "inf"),
    ],
)
def test_a_rejected_change_alters_nothing(arguments, message):
    model = KNeighborsClassifier().fit(X[:100], LABELS[:100]).partial_fit(X[100:], LABELS[100:])
    expected = model.predict_proba(Q)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(*arguments)
    assert (model.n_samples_fit_, len(model.classes_)) == (200, 5)
    assert_array_equal(model.predict_proba(Q), expected)


def test_queries_see_whole_changes():
    """Each new row is the nearest so far, and its class renumbers all the others."""
    model = KNeighborsClassifier(1).fit([[1000]], [1000])

    def read():
        while model.n_samples_fit_ < 300:
            found = model.explain([[0]])
            assert found["distance"] == found["target"] == 1000 - found["row"]

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        for value in range(999, 700, -1):
            model.partial_fit([[value]], [value])
    for reader in readers:
        reader.result()


def test_changes_from_many_threads_all_arrive():
    model = KNeighborsRegressor(1).fit([[0]], [0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda value: model.partial_fit([[value]], [value]), range(1, 500)))
    assert_array_equal(model.predict(np.arange(500)[:, None]), np.arange(500))


def test_copies_grow_apart():
    first = KNeighborsRegressor(1).fit([[0]], [0]).partial_fit([[1]], [1])
    second = copy.copy(first).partial_fit([[5]], [20])
    first.partial_fit([[6]], [10])
    assert (first.predict([[5]]), second.predict([[6]])) == (10, 20)


@each_search
@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_joblib_round_trip(metric, form, mmap_mode, tmp_path):
    model = KNeighborsClassifier(metric=metric, class_weight="balanced")
    model.fit(form(X[:50]), LABELS[:50], WEIGHTS[:50]).partial_fit(form(X[50:60]), LABELS[50:60])
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode)
    assert_array_equal(loaded.predict(form(Q)), model.predict(form(Q)))
    assert type(loaded.predict(form(Q))) is np.ndarray
    grown = (m.partial_fit(form(X[60:]), LABELS[60:]) for m in (loaded, model))
    assert_array_equal(*(m.predict_proba(None) for m in grown))


@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
def test_pickles_name_only_public_classes(metric):
    frame = pd.DataFrame(X, index=LABELS)
    pickled = pickle.dumps(KNeighborsClassifier(metric=metric).fit(frame, LABELS), protocol=3)
    names = {name for code, name, _ in pickletools.genops(pickled) if code.name == "GLOBAL"}
    assert {name for name in names if not name.startswith(("numpy", "builtins"))} <= {
        "fastknn KNeighborsClassifier",
        "fastknn Index",
        "fastknn.search.index Index",
    }


def test_a_newer_pickle_is_refused():
    state = KNeighborsClassifier().__getstate__() | {"_pickle_version": 2}
    with pytest.raises(ValueError, match="format version 2"):
        KNeighborsClassifier().__setstate__(state)


@pytest.mark.filterwarnings("error")
def test_version_1_still_loads():
    """fixtures/README.md says how it was made."""
    model = pickle.loads((Path(__file__).parent / "fixtures" / "version1.pickle").read_bytes())
    query = pd.DataFrame({"x": [0]})
    assert_allclose(model.predict_proba(query), [[4 / 9, 5 / 9]])
    assert model.explain(query)["index"].tolist() == ["p", "q", "r"]
    model.partial_fit(query, ["a"], sample_weight=[9])
    assert model.predict(query) == ["a"]


@pytest.mark.filterwarnings("error")
def test_models_from_before_ties_and_degree_still_load():
    """fixtures/README.md says how they were made."""
    cases = pickle.loads((Path(__file__).parent / "fixtures" / "models.pickle").read_bytes())
    # The release that wrote them let rows of weight zero take places. Today's rule is the oracle.
    X, Q = np.split(np.random.default_rng(0).normal(size=(16, 2)), [12])
    weights = np.arange(12) % 3
    distances = np.where(weights > 0, np.abs(Q[:, None] - X).sum(axis=2), np.inf)
    rows = distances.argsort(axis=1)[:, :3]
    cases[2][2][:] = np.average(X.sum(axis=1)[rows], axis=1, weights=weights[rows])
    for model, queries, predicted in cases:
        assert_allclose(model.predict(queries), predicted)
        settings = model.get_params()
        assert (settings["ties"], settings.get("degree", 0)) == ("first", 0)
        assert settings.get("class_weight") is None
