"""The public `Index` on rows that do not change: arguments, results and errors."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import all_distances

from fastknn import Index

X = np.random.default_rng(0).integers(0, 4, (200, 3))
DISTANCES = all_distances(X, X)


@pytest.fixture(scope="module")
def index():
    return Index(X)


def test_neighbours_are_ordered_by_distance_then_row(index):
    distances, rows = index.query(X[:20], np.int32(7))
    assert_array_equal(rows, DISTANCES[:20].argsort(kind="stable")[:, :7].astype("i8"), strict=True)
    assert_array_equal(distances, np.sort(DISTANCES[:20])[:, :7], strict=True)


def test_own_row_is_left_out_by_number():
    index = Index([[0], [1], [1], [5]])
    assert index.query(None, 1)[1].ravel().tolist() == [1, 2, 1, 1]
    assert [list(rows) for rows in index.query_radius(None, 0)[1]] == [[], [2], [1], []]


@pytest.mark.parametrize("sort", [True, False])
@pytest.mark.parametrize("radius", [1, np.inf, [0, 1, 2**0.5, 9]])
def test_radius(index, radius, sort):
    distances, rows = index.query_radius(X[:4], radius, sort)
    assert distances.shape == rows.shape == (4,)
    assert distances.dtype == rows.dtype == object
    for query, reach in enumerate(np.broadcast_to(radius, 4)):
        expected = np.flatnonzero(DISTANCES[query] <= reach)
        if sort:
            expected = expected[DISTANCES[query, expected].argsort(kind="stable")]
        assert_array_equal(rows[query], expected)
        assert_array_equal(distances[query], DISTANCES[query, expected])


@pytest.mark.parametrize("empty", [[], np.empty((0, 3))])
def test_no_queries(index, empty):
    assert [part.shape for part in index.query(empty, 2)] == [(0, 2), (0, 2)]
    assert [part.shape for part in index.query_radius(empty, 2)] == [(0,), (0,)]


def test_the_index_owns_its_rows():
    source = X.astype(np.uint8)
    index = Index(source)
    source[:] = 9
    assert_array_equal(index.data, X.astype(np.uint8), strict=True)
    assert not index.data.flags.writeable
    assert_array_equal(index.row_numbers, np.arange(len(index)))


def test_repr_and_algorithm():
    index = Index(X.astype(np.float32), metric="l1", n_clusters=4)
    assert index.algorithm_ == "kmeans"
    assert repr(index).startswith("<Index of 200 x 3 float32, manhattan: kmeans, 4 clusters")


def test_size_counts_the_rows():
    assert X.nbytes < sys.getsizeof(Index(X)) < sys.getsizeof(Index(np.vstack([X] * 9)))


def test_n_jobs_can_be_set():
    index = Index(X, n_jobs=1)
    index.n_jobs = -1
    with pytest.raises(ValueError, match="n_jobs"):
        index.n_jobs = 0
    assert index.n_jobs == -1


@pytest.mark.parametrize("kind", [np.int64, np.random.RandomState, np.random.default_rng])
def test_random_state_repeats(kind):
    def seed(random_state):
        return Index(X, random_state=random_state).__getstate__()["header"]["seed"]

    assert seed(kind(1)) == seed(kind(1)) != seed(kind(2))


def test_no_random_state_gives_the_same_answer(index):
    assert_array_equal(Index(X, random_state=None).query(X, 3), index.query(X, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "fast"}, "algorithm must be one of"),
        ({"algorithm": "brute", "n_clusters": 2}, "n_clusters needs"),
        ({"n_clusters": 0}, "n_clusters must be at least 1"),
        ({"n_jobs": 1.5}, "n_jobs must be"),
        ({"random_state": -1}, "random_state must be at least 0"),
        ({"random_state": "seed"}, "random_state must be None"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Index(X, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, 0), "k must be at least 1"),
        ((X, 2.0), "k must be an integer"),
        ((X, True), "k must be an integer"),
        ((X, 201), "only 200 rows"),
        ((None, 200), "only 199 rows"),
        ((X[:, :2], 1), "Q has 2 columns"),
        ((X[0], 1), "Q must be 2-D"),
        (([[0, np.nan, 0]], 1), "Q contains NaN"),
        ((np.broadcast_to(X[0], (10**8, 3)), 100), "too large to hold"),
        ((X, 1, 0), "n_probe must be at least 1"),
        ((X, 1, 1, 0.9), "not both"),
        ((X, 1, None, 1.5), "recall must be"),
    ],
)
def test_bad_queries(index, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        index.query(*arguments)


def test_n_probe_needs_cells():
    with pytest.raises(ValueError, match="n_probe needs"):
        Index(X, algorithm="kd_tree").query(X, 1, n_probe=1)


@pytest.mark.parametrize("radius", [-1, np.nan, [1, -1], [1, 2, 3], [[1, 2]], "1", None])
def test_bad_radius(index, radius):
    with pytest.raises((TypeError, ValueError), match="radius must be"):
        index.query_radius(X[:2], radius)
