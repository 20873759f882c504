import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastknn import kmeans


def naive_lloyd(X, centres, steps):
    for _ in range(steps):
        labels = oracle.all_distances(X, centres).argmin(axis=0)
        centres = np.array([X[labels == label].mean(axis=0) for label in range(len(centres))])
    distances = oracle.all_distances(X, centres)
    return centres, distances.argmin(axis=0), (distances.min(axis=0) ** 2).sum()


@pytest.mark.parametrize(("width", "clusters"), [(1, 3), (5, 20), (600, 60)])
def test_it_is_lloyds_iteration(width, clusters):
    X = np.random.default_rng(0).normal(size=(900, width)) + 1e6
    result = kmeans(X, clusters, init=X[:clusters], max_iter=3, tol=0)
    centres, labels, inertia = naive_lloyd(X, X[:clusters], 3)
    assert_array_equal(result.labels, labels)
    assert_allclose(result.centers, centres, rtol=1e-13)
    assert result.inertia == pytest.approx(inertia)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_threads_do_not_change_the_result(init):
    X = np.random.default_rng(1).normal(size=(30_000, 10))
    one, many = (kmeans(X, 25, init, max_iter=5, n_jobs=n_jobs) for n_jobs in (1, 3))
    for mine, other in zip(one, many, strict=True):
        assert_array_equal(mine, other)


def test_seeding_finds_small_remote_groups():
    X = np.random.default_rng(2).normal(size=(60_000, 2))
    X[:2] += 1e4
    X[2:4] -= 1e4
    result = kmeans(X, 3)
    assert sorted(np.bincount(result.labels)) == [2, 2, 59_996]
    assert result.n_iter < 5


def test_empty_clusters_take_far_rows():
    X = np.array([[0], [1], [2], [10], [20]])
    result = kmeans(X, 3, init=[[1], [1], [500]])
    assert sorted(result.centers.ravel()) == [1, 10, 20]


def test_it_goes_on_while_a_cluster_is_empty():
    X = np.array([[0], [0], [0], [0], [1], [2], [2], [1e4]])
    assert kmeans(X, 4, init=[[0], [0], [0], [1e4]]).inertia == 0


def test_fewer_distinct_rows_than_clusters():
    X = np.repeat([[0, 0], [1, 1]], 50, axis=0)
    result = kmeans(X, 5)
    assert result.inertia == 0
    assert_array_equal(result.centers[result.labels], X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_clusters": 4}, "only 3 rows"),
        ({"n_clusters": 0}, "n_clusters must be at least 1"),
        ({"init": "best"}, "init must be"),
        ({"init": [[0, 0]]}, "init must have shape"),
        ({"tol": -1}, "tol must be"),
        ({"X": [[np.nan], [0]]}, "X contains NaN"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        kmeans(**{"X": [[0], [1], [2]], "n_clusters": 2, **arguments})
