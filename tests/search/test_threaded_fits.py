"""Fits of sparse rows, bits, holes and products, divided as if they were large."""

import pickle

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastknn import Index
from fastknn.engines.sparse import build
from fastknn.runtime import threads


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(threads, "_LEAST_WORK", 1000)
    monkeypatch.setattr(build, "TASK_WORK", 100_000)


def documents(rng, count, length, width=4000):
    """Words from common to rare, unsorted and repeated, with some explicit zeros."""
    columns = (width * rng.random(count * length) ** 4).astype(np.int32)
    offsets = np.sort(np.r_[0, rng.integers(len(columns), size=count - 1), len(columns)])
    values = rng.integers(0, 9, len(columns)).astype(np.float32)
    return sparse.csr_array((values, columns, offsets), (count, width))


def holed(rng, count, width):
    X = rng.normal(size=(count, width))
    return np.where(rng.random(X.shape) < 0.1, np.nan, X)


CASES = {
    "short rows": ("postings", "cosine", lambda rng: documents(rng, 50_000, 5)),
    "rows by size": ("postings", "euclidean", lambda rng: documents(rng, 50_000, 5)),
    "long rows": ("postings", "inner_product", lambda rng: documents(rng, 2000, 200, 40_000)),
    "hashed columns": ("postings", "manhattan", lambda rng: documents(rng, 20_000, 9, 2**30)),
    "sparse bits": ("bit_planes", "jaccard", lambda rng: documents(rng, 5000, 20, 700)),
    "bits": ("bit_planes", "hamming", lambda rng: rng.random((5000, 600)) < 0.3),
    "holes": ("holes", "nan_euclidean", lambda rng: holed(rng, 50_000, 9)),
    "products": ("by_length", "inner_product", lambda rng: rng.normal(size=(40_000, 12))),
}


@pytest.mark.parametrize("case", CASES)
def test_threads_change_no_answer(case):
    algorithm, metric, make = CASES[case]
    X = make(np.random.default_rng(0))
    count, Q = X.shape[0], X[:6]
    alone, shared = (Index(X, metric, n_jobs=n_jobs) for n_jobs in (1, 7))
    assert shared.algorithm_ == algorithm
    assert_array_equal(shared.query(Q, count), alone.query(Q, count))
    assert_array_equal(shared.query(X[:200], 9), alone.query(X[:200], 9))
    # With every row asked for, no filter can rule one out.
    assert_array_equal(shared.query(Q, 9), [part[:, :9] for part in alone.query(Q, count)])
    assert_array_equal(pickle.loads(pickle.dumps(shared)).query(Q, 9), alone.query(Q, 9))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_matrix_is_mended_in_pieces_and_left_as_it_was(dtype):
    X = documents(np.random.default_rng(0), 1000, 6)
    X.indices, X.indptr = X.indices.astype(dtype), X.indptr.astype(dtype)
    columns, dense = X.indices.copy(), X.toarray()
    distances, _ = Index(X, n_jobs=7).query(X[:5], 1000)
    assert_allclose(distances, oracle.nearest(dense, dense[:5], 1000)[0])
    assert_array_equal(X.indices, columns)


@pytest.mark.parametrize(
    ("array", "value", "message"),
    [
        ("indices", -1, "outside its shape"),
        ("indices", 900, "outside its shape"),
        ("indptr", 0, "does not ascend"),
        ("indptr", 10**6, "does not ascend"),
    ],
)
def test_a_malformed_matrix_is_refused(array, value, message):
    X = sparse.csr_array(sparse.identity(900))
    getattr(X, array)[700] = value
    with pytest.raises(ValueError, match=message):
        Index(X, n_jobs=7)
