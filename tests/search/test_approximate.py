"""`n_probe` and `recall`."""

import pickle
import sys

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastknn import Index


def classes(rng, labels, width=96):
    """Each class has a few strong directions of its own, and some noise in all."""
    shapes = np.random.default_rng(0).normal(size=(8, 13, width))
    rows = 0.3 * rng.normal(size=(len(labels), width)) + 2 * shapes[labels, 0]
    for label in np.unique(labels):
        rows[labels == label] += rng.normal(size=((labels == label).sum(), 12)) @ shapes[label, 1:]
    return rows.astype(np.float32)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    return [
        classes(rng, rng.integers(*span)) for span in [(0, 6, 20_000), (0, 6, 2000), (6, 8, 2000)]
    ]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_recall_is_kept_also_on_classes_left_out_of_training(data, metric):
    X, *batches = data
    index, missed = Index(X, metric, algorithm="kmeans"), 0
    for Q in batches:
        for k in (1, 10):
            exact = index.query(Q, k)[0]
            for recall in (0.8, 0.95, 0.99):
                found = (index.query(Q, k, recall=recall)[0] <= exact[:, -1:]).mean()
                assert found >= recall - 0.01
                missed += found < 1
    assert missed >= 6  # Otherwise this would test the exact search.


def recall_in_small_batches(index, Q, k, recall):
    batches = np.split(Q, len(Q) // 100)
    found = np.vstack([index.query(batch, k, recall=recall)[0] for batch in batches])
    return (found <= index.query(Q, k)[0][:, -1:]).mean()


@pytest.mark.parametrize(("copies", "noise"), [(1, 0), (2, 0), (3, 1e-3), (5, 0.4)])
def test_small_batches_keep_the_recall_whatever_copies_the_rows_have(copies, noise):
    rng = np.random.default_rng(3)
    X, Q = np.tile(rng.normal(size=(20_000, 72)), (copies, 1)), rng.normal(size=(2000, 72))
    index = Index(X + noise * rng.normal(size=X.shape), algorithm="kmeans")
    for k in (1, 5):
        assert 0.89 <= recall_in_small_batches(index, Q, k, 0.9) < 1


@pytest.mark.parametrize("k", [1, 10])
def test_small_batches_keep_the_recall_when_queries_move_to_an_emptied_area(k):
    rng = np.random.default_rng(3)
    X = np.repeat(rng.normal(size=(4000, 72)), 10, axis=0) + 0.2 * rng.normal(size=(40_000, 72))
    index = Index(X)
    assert recall_in_small_batches(index, X[-2000:] + 0.01, k, 0.9) >= 0.89
    index.remove(np.arange(4000))
    assert 0.89 <= recall_in_small_batches(index, X[:4000], k, 0.9) < 1


def test_a_refused_query_is_not_learned_from(data):
    X, Q, _ = data
    index = Index(X)
    with pytest.raises(ValueError, match="Q contains NaN"):
        index.query(np.full_like(Q[:1], np.nan), 10, recall=0.7)
    assert 0.69 <= recall_in_small_batches(index, Q, 10, 0.7) < 1


def test_approximate_answers_are_real_rows_and_repeat(data):
    X, Q, _ = data
    index = Index(X, algorithm="kmeans", n_jobs=2)
    distances, rows = index.query(Q, 10, recall=0.5)
    assert_allclose(distances, np.linalg.norm(X[rows].astype(float) - Q[:, None], axis=2))
    assert (np.diff(np.sort(rows), axis=1) > 0).all()
    index.query(Q[::-1] + 9, 10, recall=0.5)
    index.n_jobs = 1
    assert_array_equal(index.query(Q, 10, recall=0.5)[1], rows)


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute", "kmeans"])
def test_a_recall_of_one_is_exact(data, algorithm):
    X, Q, _ = data
    oracle.assert_nearest(Index(X, algorithm=algorithm).query(Q[:9], 5, recall=1), X, Q[:9])


def test_one_probe_scans_the_nearest_cluster_alone():
    left, right = np.linspace(0, 1, 50), np.linspace(2, 8, 50)
    index = Index(np.r_[left - 100, right][:, None], n_clusters=2)
    assert index.query([[-48.0]], 1)[1] == 50
    assert index.query([[-48.0]], 1, n_probe=1)[1] == 49
    assert index.query([[-48.0]], 1, n_probe=2)[1] == 50


@pytest.mark.parametrize(("count", "clusters"), [(10, 16), (1000, 100), (1000, None)])
def test_probing_widens_until_it_has_k_rows(count, clusters):
    X = np.random.default_rng(2).normal(size=(count, 3))
    index = Index(X, n_clusters=clusters)
    algorithm = index.algorithm_
    distances, rows = index.query(X + 0.01, 10, n_probe=1)
    assert_allclose(distances, np.take_along_axis(oracle.all_distances(X, X + 0.01), rows, axis=1))
    assert (np.diff(np.sort(rows), axis=1) > 0).all()
    assert rows.min() >= 0
    assert index.algorithm_ == algorithm


def test_manhattan_keeps_the_recall_without_estimates(data):
    X, Q, _ = data
    index, Q = Index(X, "manhattan"), Q[:1000]
    found = index.query(Q, 10, recall=0.8)[0] <= index.query(Q, 10)[0][:, -1:]
    assert 0.79 <= found.mean() < 0.95


def test_own_and_removed_rows_are_left_out(data):
    X, Q, _ = data
    index = Index(X)
    distances, rows = index.query(None, 3, recall=0.8)
    assert (rows != np.arange(len(X))[:, None]).all()
    assert 0.79 <= (distances <= index.query(None, 3)[0][:, -1:]).mean() < 1
    removed = np.unique(index.query(Q[:300], 2)[1])
    index.remove(removed)
    distances, rows = index.query(Q, 3, recall=0.8)
    assert not np.isin(rows, removed).any()
    assert 0.79 <= (distances <= index.query(Q, 3)[0][:, -1:]).mean() < 1


@pytest.mark.parametrize("effort", [{"recall": 0.7}, {"n_probe": 1}])
def test_single_queries_get_the_answers_of_a_small_batch(data, effort):
    X, Q, _ = data
    index = Index(X)
    index.query(Q[-500:], 10, **effort)  # A recall is learned from the first queries.
    together, exact = index.query(Q[:40], 10, **effort)[1], index.query(Q[:40], 10)[1]
    assert (together != exact).any()
    for query in range(40):
        assert_array_equal(index.query(Q[[query]], 10, **effort)[1][0], together[query])
        assert_array_equal(index.query(Q[[query]], 10)[1][0], exact[query])


def test_where_exact_search_is_as_cheap_it_runs():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(400, 64))[rng.integers(400, size=22_000)] * 9 + rng.normal(
        size=(22_000, 64)
    )
    index, Q = Index(X[2000:]), X[:2000]
    assert_array_equal(index.query(Q, 10, recall=0.5)[1], index.query(Q, 10)[1])


@pytest.mark.parametrize("algorithm", ["kmeans", "brute"])
def test_a_saved_index_keeps_its_calibration_and_its_later_cells(data, algorithm):
    X, Q, _ = data
    index = Index(X, algorithm=algorithm)
    size = sys.getsizeof(index)
    index.query(Q[:500], 10, recall=0.7)
    built_later = algorithm == "brute"
    assert (
        ("for approximate queries" in repr(index)) == (sys.getsizeof(index) > size) == built_later
    )
    loaded = pickle.loads(pickle.dumps(index))
    rows = loaded.query(Q[-40:], 10, recall=0.7)[1]
    assert_array_equal(rows, index.query(Q[-40:], 10, recall=0.7)[1])
    assert (rows != index.query(Q[-40:], 10)[1]).any()


def test_a_recall_holds_within_a_distance(data):
    X, Q = data[:2]
    index = Index(X, algorithm="kmeans")
    limit = np.median(index.query(Q, 1)[0])
    exact = index.query(Q, 50, max_distance=limit)[1]
    assert_array_equal(index.query(Q, 50, max_distance=limit, recall=0.9)[1], exact)
