"""`KNNImputer`. scikit-learn's own tests of it run in `test_sklearn_checks.py`."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import impute

from fastknn import KNNImputer
from fastknn.estimators import donors


def holed(shares, count=400, width=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, width))
    return np.where(rng.random(X.shape) < shares, np.nan, X)


def naive(X, Q, k):
    filled = Q.copy()
    for query, column in zip(*np.nonzero(np.isnan(Q)), strict=True):
        squares = (X - Q[query]) ** 2
        shared = (~np.isnan(squares)).sum(axis=1)
        usable = np.flatnonzero((shared > 0) & ~np.isnan(X[:, column]))
        order = np.argsort(np.nansum(squares[usable], axis=1) / shared[usable], kind="stable")
        filled[query, column] = np.nanmean(X[usable[order[:k]] if len(usable) else ..., column])
    return filled


def holes_by_region():
    """The rows that are near a hole all have it too."""
    X = holed(0.05)
    X[X[:, 0] > 0, 1] = np.nan
    return X


TABLES = {
    "few holes": holed(0.1),
    "mostly holes": holed(0.8),
    "rare columns": holed([0, 0.1, 0.5, 0.9, 0.99, 0.1]),
    "holes by region": holes_by_region(),
    "ties": np.round(holed(0.2, width=4)),
    "wide": holed(0.3, 90, 70),
    "fewer rows than k": holed(0.2, 3),
}


@pytest.mark.parametrize("k", [1, 5, 40])
@pytest.mark.parametrize("name", TABLES)
def test_each_hole_gets_its_nearest_donors(name, k, monkeypatch):
    monkeypatch.setattr(donors, "BATCH_NEIGHBORS", 5000)
    X = TABLES[name]
    Q = np.vstack([X[:150], X[:20, ::-1], np.full(X.shape[1], np.nan)])
    assert_allclose(KNNImputer(n_neighbors=k).fit(X).transform(Q), naive(X, Q, k), atol=1e-12)


@pytest.mark.parametrize(
    "settings",
    [
        {"weights": "distance"},
        {"weights": lambda distances: np.exp(-distances)},
        {"add_indicator": True},
        {"keep_empty_features": True, "missing_values": -9},
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_are_scikit_learns(settings, dtype):
    X = holed([0.1, 0.3, 1, 0, 0.95, 0.1], 200).astype(dtype)
    X = np.nan_to_num(X, nan=settings.get("missing_values", np.nan))
    found = KNNImputer(**settings).fit_transform(X)
    assert found.dtype == dtype
    expected = impute.KNNImputer(**settings).fit_transform(X.astype(np.float64))
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("mark", [None, pd.NA, "?"])
def test_a_mark_that_is_no_number_matches_nothing(mark):
    assert_array_equal(KNNImputer(missing_values=mark).fit_transform(np.eye(3)), np.eye(3))


def test_filling_in_place_does_not_feed_later_holes():
    X = TABLES["rare columns"].copy()
    expected, model = KNNImputer().fit_transform(X), KNNImputer(copy=False, n_jobs=2)
    assert model.fit_transform(X) is X
    assert_array_equal(X, expected)
    assert_array_equal(model.transform(TABLES["rare columns"].copy()), expected)


def test_frames_pickles_and_failed_refits():
    frame = pd.DataFrame(TABLES["few holes"], columns=list("abcdef")).astype("Float64")
    model = KNNImputer(add_indicator=True).set_output(transform="pandas").fit(frame)
    expected, stored = model.transform(frame), pickle.dumps(model)
    assert isinstance(model, impute.KNNImputer)
    assert expected.columns[-1] == "missingindicator_f"
    assert b"sklearn." not in stored
    pd.testing.assert_frame_equal(pickle.loads(stored).transform(frame), expected)
    with pytest.raises(ValueError, match="'text'"):
        model.fit(frame.assign(text="x"))
    pd.testing.assert_frame_equal(model.transform(frame), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_jobs": 0}, "n_jobs"),
        ({"weights": np.zeros_like}, "weight of zero"),
        ({"weights": np.ravel}, "shape"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        KNNImputer(**settings).fit_transform(TABLES["few holes"])


def test_memory_does_not_grow_with_the_neighbours_of_all_holes(monkeypatch):
    monkeypatch.setattr(donors, "BATCH_NEIGHBORS", 2**14)
    X = holed(0.3, 3000)
    model = KNNImputer(n_neighbors=50).fit(X)
    model.transform(X[:50])
    tracemalloc.start()
    model.transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6
