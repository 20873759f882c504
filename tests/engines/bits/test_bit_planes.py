"""Hamming and Jaccard on bit planes, against all distances."""

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastknn import Index
from fastknn.engines.bits import engine
from fastknn.engines.bits.scan import shared_bits_needed
from fastknn.runtime.jit import kernel

METRICS = ["hamming", "jaccard"]


def _families(rng, n, d):
    return (rng.random((7, d)) < 0.5)[rng.integers(7, size=n)] ^ (rng.random((n, d)) < 0.02)


BITS = {
    "even": lambda rng, n, d: rng.random((n, d)) < 0.5,
    "sparse": lambda rng, n, d: rng.random((n, d)) < 2 / d,
    "nearly full": lambda rng, n, d: rng.random((n, d)) < 0.98,
    "all sizes": lambda rng, n, d: rng.random((n, d)) < rng.uniform(-0.1, 1.1, (n, 1)),
    "skewed columns": lambda rng, n, d: rng.random((n, d)) < rng.random(d) ** 4,
    "families": _families,
    "one-hot": lambda rng, n, d: rng.integers(d, size=(n, 1)) == np.arange(d),
    "copies": lambda rng, n, d: (rng.random((n // 3 + 1, d)) < 0.3)[
        rng.integers(n // 3 + 1, size=n)
    ],
    "empty": lambda rng, n, d: np.zeros((n, d), bool),
}


def assert_exact(index, table, Q, k, radius):
    """`table` holds all distances, with NaN for the rows that may not be reported."""
    order = np.argsort(table, axis=1, kind="stable")
    distances, rows = index.query(Q, k)
    np.testing.assert_array_equal(rows, order[:, :k])
    np.testing.assert_array_equal(distances, np.take_along_axis(table, rows, axis=1))
    for line, found in zip(table, index.query_radius(Q, radius, sort=False)[1], strict=True):
        np.testing.assert_array_equal(found, np.flatnonzero(line <= radius))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", BITS)
@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    n=st.sampled_from([1, 2, 70, 511, 512, 513, 1500, 4000]),
    d=st.sampled_from([1, 5, 16, 63, 64, 65, 256, 300, 1100]),
    k=st.sampled_from([1, 2, 10, 100, 600]),
    seed=st.integers(0, 99),
)
def test_answers_are_the_oracles(metric, kind, n, d, k, seed):
    rng = np.random.default_rng(seed)
    X, Q = np.split(BITS[kind](rng, n + 5, d), [n])
    Q = np.vstack([Q, X[:1], ~X[:1], np.zeros((1, d), bool), np.ones((1, d), bool)])
    index, table = Index(X, metric), oracle.all_distances(X, Q, metric)
    assert index.algorithm_ == "bit_planes"
    assert_exact(index, table, Q, min(k, n), np.sort(table[0])[min(k, n) - 1])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["sparse", "families", "copies"])
def test_own_rows_and_removed_rows_are_left_out(metric, kind):
    rng = np.random.default_rng(0)
    X = BITS[kind](rng, 1200, 40)
    index, table = Index(X, metric), oracle.all_distances(X, X, metric)
    assert_exact(index, np.where(np.eye(len(X)), np.nan, table), None, 7, 0.1)
    index.remove(removed := np.unique(index.query(X[:9], 12)[1]))
    table[:, removed] = np.nan
    assert_exact(index, table[:9], X[:9], 7, 0.1)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n_bits", [8128, 8129, 70_001])  # Offsets of 16 bits reach the first.
def test_wide_packed_rows_after_saving(metric, n_bits, tmp_path):
    X = BITS["all sizes"](np.random.default_rng(0), 60, n_bits)
    Index(np.packbits(X, axis=1), metric, {"n_bits": X.shape[1]}).save(tmp_path / "bits")
    table = oracle.all_distances(X, X[:4], metric)
    assert_exact(Index.load(tmp_path / "bits"), table, np.packbits(X[:4], axis=1), 3, 0.4)


def test_a_search_resumes_wherever_it_stopped(monkeypatch):
    monkeypatch.setattr(engine, "TASK_WORK", 1)
    X, Q = np.split(BITS["even"](np.random.default_rng(0), 3011, 600), [3000])
    assert_exact(Index(X, "hamming"), oracle.all_distances(X, Q, "hamming"), Q, 5, 0.45)


@kernel
def needed_for(is_jaccard, n_bits, sizes, limit, ties_lose):
    return shared_bits_needed(is_jaccard, n_bits, sizes, limit, ties_lose)


@pytest.mark.parametrize("is_jaccard", [False, True])
@pytest.mark.parametrize("n_bits", [7, 100, 2048, 100_003])
def test_the_bits_needed_are_exact_at_a_distance_and_on_both_sides(is_jaccard, n_bits):
    rng = np.random.default_rng(0)
    for sizes in rng.integers(1, n_bits + 1, 100):
        shared = np.arange(sizes // 2 + 1)
        distances = (sizes - 2 * shared) / (sizes - shared if is_jaccard else n_bits)
        at = rng.choice(distances)
        for limit in (np.nextafter(at, 0), at, np.nextafter(at, 2)):
            assert needed_for(is_jaccard, n_bits, sizes, limit, False) == (distances > limit).sum()
            assert needed_for(is_jaccard, n_bits, sizes, limit, True) == (distances >= limit).sum()
