"""Each engine and filter against the oracle."""

import numpy as np
import oracle
import pytest
from forced import ENGINES, HARD_DATA, searcher
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastknn import Index
from fastknn.search.request import Request


def assert_same(answer, expected):
    for got, wanted in zip(answer, expected, strict=True):
        assert_array_equal(got, wanted, strict=True)


def check_engines(X, Q, k, metric="euclidean", **params):
    """Measuring every row gives the oracle's answer, and each engine the very same bits."""
    request, plain = Request(Q, 2), searcher("none", X, metric, **params)
    expected = plain.nearest(request, k)
    oracle.assert_nearest(expected, X, Q, metric, **params)
    radii = expected[0][:, -1].copy()
    within = plain.within(request, radii, True)
    assert_array_equal(within[1][within[2][:-1, None] + np.arange(k)], expected[1])
    for engine in ENGINES:
        search = searcher(engine, X, metric, **params)
        assert_same(search.nearest(request, k), expected)
        assert_same(search.within(request, radii, True), within)


@pytest.mark.parametrize("width", [3, 20, 150])
@pytest.mark.parametrize("kind", HARD_DATA)
def test_hard_data(kind, width):
    data = HARD_DATA[kind](np.random.default_rng(width), 1260, width)
    check_engines(data[60:], data[:80], 5)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    kind=st.sampled_from(list(HARD_DATA)),
    metric=st.sampled_from(["euclidean", "euclidean", "manhattan", "chebyshev"]),
    count=st.sampled_from([1, 2, 7, 16, 17, 65, 130, 700]),
    width=st.sampled_from([1, 2, 5, 8, 17, 33, 129, 300]),
    k=st.sampled_from([1, 2, 13, 17, 100, 1000]),
    seed=st.integers(0, 1000),
)
def test_odd_shapes(kind, metric, count, width, k, seed):
    data = HARD_DATA[kind](np.random.default_rng(seed), count + 7, width)
    check_engines(data[7:], data[:9], min(k, count), metric)


def _metrics(width):
    rng = np.random.default_rng(0)
    weights, factor = rng.integers(0, 4, width) + np.eye(width)[0], rng.normal(size=(width, width))
    yield from ((name, {}) for name in ("sqeuclidean", "manhattan", "chebyshev"))
    yield from ((name, {}) for name in ("cosine", "correlation"))
    yield from (("minkowski", {"p": p}) for p in (1.5, 3, 7))
    yield from (("minkowski", {"p": p, "w": weights}) for p in (1, 2, 2.5, np.inf))
    yield "seuclidean", {"V": np.logspace(-3, 3, width)}
    yield "mahalanobis", {"VI": factor @ factor.T + np.eye(width)}


@pytest.mark.parametrize("kind", ["normal", "ties", "sparse", "huge", "outliers", "near ties"])
@pytest.mark.parametrize("width", [4, 21])
def test_metrics(width, kind):
    data = HARD_DATA[kind](np.random.default_rng(1), 520, width)
    for metric, params in _metrics(width):
        check_engines(data[20:], data[:30], 6, metric, **params)


@pytest.mark.parametrize("spread", [1, 1e-3, 1e-9])
@pytest.mark.parametrize("middle", [(0, 0), (0, np.pi), (np.pi / 2, 1)])
def test_haversine_also_at_the_date_line_the_pole_and_the_antipode(middle, spread):
    places = np.random.default_rng(0).uniform(-1.5, 1.5, (900, 2)) * spread + middle
    places[:, 0] = np.pi / 2 - np.abs(np.pi / 2 - places[:, 0])
    places[:, 1] -= 2 * np.pi * (places[:, 1] > np.pi)
    check_engines(places[40:], np.vstack([places[:50], [[-0.3, -2]]]), 7, "haversine")
    antipodes = Request(places[:20] * [-1, 1] - [0, np.pi], 1)
    expected = searcher("none", places, "haversine").nearest(antipodes, 7)
    assert_same(searcher("kd_tree", places, "haversine").nearest(antipodes, 7), expected)


@pytest.mark.parametrize("engine", ENGINES)
def test_ties_go_to_the_lowest_row_among_the_eligible(engine):
    rng = np.random.default_rng(0)
    X, alive = rng.integers(0, 4, (500, 3)), rng.random(500) < 0.7
    search, own = searcher(engine, X), np.arange(500)
    assert_same(search.nearest(Request(X, 1), 5), oracle.nearest(X, X, 5))
    assert_same(search.nearest(Request(X, 1, own), 12), oracle.nearest(X, None, 12))
    distances, rows = oracle.nearest(X[alive], X, 12)
    assert_same(search.nearest(Request(X, 1, None, alive), 12), (distances, own[alive][rows]))
    _, rows, offsets = search.within(Request(X, 1, own), np.ones(500), False)
    inside = (oracle.all_distances(X, X) <= 1) & ~np.eye(500, dtype=bool)
    assert_same((rows, np.diff(offsets)), (inside.nonzero()[1], inside.sum(axis=1)))


@pytest.mark.parametrize("algorithm", ["auto", "kd_tree", "ball_tree", "kmeans", "brute"])
def test_batches_threads_and_seeds_change_nothing(algorithm):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(30_000, 3)) @ rng.normal(size=(3, 12)) + rng.random((30_000, 12)) / 9
    Q = X[:2500] + 0.01
    answer = Index(X, algorithm=algorithm, n_jobs=3).query(Q, 10)
    oracle.assert_nearest([part[::50] for part in answer], X, Q[::50])
    other = Index(X, algorithm=algorithm, n_jobs=1, random_state=5)
    assert_same(other.query(Q, 10), answer)
    assert_same(other.query(Q[7:8], 10), [part[7:8] for part in answer])
    oracle.assert_nearest(other.query(Q[:10], 1500), X, Q[:10])


@pytest.mark.parametrize("dtype", ["u1", "i2", ">i4", "i8", "f2", "f4", "g"])
def test_dtypes_that_hold_the_same_values_give_the_same_bits(dtype):
    rng = np.random.default_rng(3)
    X, Q = rng.integers(0, 256, (400, 19)), rng.random((20, 19)) * 255
    index = Index(np.asfortranarray(X.astype(dtype)), algorithm="brute")
    assert_same(index.query(Q, 4), Index(X.astype(float), algorithm="kd_tree").query(Q, 4))


@pytest.mark.parametrize("algorithm", ["auto", "kd_tree", "kmeans", "brute"])
def test_a_million_equal_rows_give_the_lowest(algorithm):
    X = np.ones((1_000_000, 3))
    distances, rows = Index(X, algorithm=algorithm).query(X[:50_000] + np.eye(3)[0], 5)
    assert (distances == 1).all()
    assert (rows == np.arange(5)).all()


def test_minus_zero_is_a_copy_of_zero():
    X = np.random.default_rng(5).normal(size=(3000, 16)) * (np.arange(3000) % 2)[:, None]
    search = searcher("brute", X)
    assert (search.structure.next_copy >= 0).sum() == 1499
    assert_same(search.nearest(Request(X[:1], 1), 5), oracle.nearest(X, X[:1], 5))


def test_a_radius_log_that_overflows_is_written_again():
    X = np.random.default_rng(4).random((3000, 2))
    _, rows, offsets = Index(X).query_radius_flat(X[:100], 2.0, sort=False)
    assert_same((rows, offsets), (np.tile(np.arange(3000), 100), np.arange(101) * 3000))


def test_a_radius_that_takes_in_everything_is_refused():
    with pytest.raises(ValueError, match="radius asks for more than"):
        Index(np.arange(200_000.0)[:, None]).query_radius(None, np.inf)


@pytest.mark.parametrize("crowded", [slice(1), slice(None, None, 4000)])
def test_a_few_queries_with_very_many_neighbours_are_answered(crowded):
    rng = np.random.default_rng(0)
    X, Q = rng.random((400_000, 2)) + 1, np.full((256_000, 2), 9.0)
    X[::2], Q[crowded] = 0, 0
    counts = np.diff(Index(X).query_radius_flat(Q, 0.001, sort=False)[2])
    assert_array_equal(counts, np.where(Q[:, 0] == 0, 200_000, 0))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_singular_inverse_covariance(dtype):
    rng = np.random.default_rng(0)
    factor, X = rng.normal(size=(5, 30)).astype(dtype), rng.normal(size=(700, 30))
    params = {"VI": factor.T @ factor}
    expected = searcher("none", X, "mahalanobis", **params).nearest(Request(X[:30] + 1, 1), 4)
    truth = oracle.nearest(X @ factor.T, (X[:30] + 1) @ factor.T, 4)
    np.testing.assert_allclose(expected[0], truth[0], 1e-3 if dtype == "f4" else 1e-9)
    for engine in ENGINES:
        search = searcher(engine, X, "mahalanobis", **params)
        assert_same(search.nearest(Request(X[:30] + 1, 1), 4), expected)
