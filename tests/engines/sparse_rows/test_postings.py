"""The sparse engine gives the oracle's answers, with the bits that the dense form gives."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastknn import Index, Other
from fastknn.core.duplicates import link_duplicates
from fastknn.core.metrics import resolve_metric
from fastknn.core.rows import to_sparse
from fastknn.core.source import source_of
from fastknn.engines.exhaustive import measured_row_cycles
from fastknn.engines.sparse import duplicates, engine
from fastknn.engines.sparse.build import build_postings
from fastknn.engines.sparse.duplicates import find_sparse_duplicates
from fastknn.engines.sparse.overlaps import EUCLIDEAN
from fastknn.engines.sparse.postings import BLOCK
from fastknn.search.batches import BatchRunner
from fastknn.search.checks import as_rows
from fastknn.search.request import Request

METRICS = ["cosine", "euclidean", "sqeuclidean", "manhattan", "inner_product", "hamming", "jaccard"]
WIDTH, N_QUERIES = 75, 12


def pattern(rng, count):
    """Columns from common to very rare, and some empty rows."""
    shares = rng.permutation(np.geomspace(0.5, 1e-4, WIDTH))
    return rng.random((count, WIDTH)) < shares * rng.integers(0, 8, (count, 1)) / 4


def unit(X):
    return X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-9)


VALUES = {
    "ones": lambda rng, mask: 1.0 * mask,
    "counts": lambda rng, mask: 1.0 * mask * rng.geometric(0.4, mask.shape),
    "unit": lambda rng, mask: unit(mask * rng.random(mask.shape)),
    "signed": lambda rng, mask: mask * rng.normal(size=mask.shape),
    "heavy_tailed": lambda rng, mask: mask * rng.standard_cauchy(mask.shape) ** 3,
    "one_large_column": lambda rng, mask: np.c_[rng.lognormal(10, 1, len(mask)), mask[:, 1:]],
    "any_scale": lambda rng, mask: (
        mask * rng.normal(size=mask.shape) * 10.0 ** rng.uniform(-170, 100, (len(mask), 1))
    ),
}


def hashed(X):
    """The same rows in 2^24 columns. Each value keeps its lane, so sums keep their bits."""
    X, whole = sparse.csr_array(X), X.shape[1] & -8
    columns = np.where(
        X.indices < whole, X.indices + X.indices // 8 * 2**20, X.indices - whole + 2**24
    )
    return sparse.csr_array((X.data, columns, X.indptr), (X.shape[0], 2**24 + X.shape[1] % 8))


def sample(values, count, seed):
    """Rows, and queries: empty, of the rarest column, a row, its opposite, and others like them."""
    rng = np.random.default_rng(seed)
    X = VALUES[values](rng, pattern(rng, count + N_QUERIES))
    X, Q = X[N_QUERIES:], X[:N_QUERIES]
    longest = X[(X != 0).sum(axis=1).argmax()]
    Q[:4] = 0 * longest, np.eye(WIDTH)[(X != 0).sum(axis=0).argmin()], longest, -longest
    return X, Q


def sparse_index(X, metric):
    index = Index(X, metric)
    assert index.algorithm_ == "postings"
    return index


def rescaled(distances, metric):
    """Hamming's share of the columns, as it would be of the hashed ones."""
    return np.rint(distances * WIDTH) / (2**24 + WIDTH % 8) if metric == "hamming" else distances


def assert_same(index, dense, Q, metric, ks):
    for k in ks:
        (distances, rows), expected = index.query(hashed(Q), k), dense.query(Q, k)
        assert_array_equal(rows, expected[1])
        assert_array_equal(distances, rescaled(expected[0], metric))
    within = index.query_radius_flat(hashed(Q), distances[:, k // 2])
    assert_array_equal(within[1], dense.query_radius_flat(Q, expected[0][:, k // 2])[1])


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("metric", METRICS)
def test_several_blocks_give_the_dense_answer(metric, values):
    X, Q = sample(values, BLOCK + 700, METRICS.index(metric))
    index, dense = sparse_index(hashed(X), metric), Index(X, metric, algorithm="brute")
    assert_same(index, dense, Q, metric, [1, 10, 300])
    if values != "any_scale":  # The oracle does not guard against underflow.
        expected = rescaled(oracle.nearest(X, Q[:5], 10, metric)[0], metric)
        assert_allclose(index.query(hashed(Q[:5]), 10)[0], expected, 1e-10, 1e-13)


@pytest.mark.parametrize("metric", METRICS)
def test_removed_rows_and_a_query_s_own_bound_nothing(metric):
    X, Q = sample("counts", 700, 1)
    index, dense = sparse_index(hashed(X), metric), Index(X, metric, algorithm="brute")
    assert_array_equal(index.query(None, 2)[1], dense.query(None, 2)[1])
    nearest = np.unique(dense.query(Q, 6)[1])
    for each in (index, dense):
        each.remove(nearest)
    assert_same(index, dense, Q, metric, [1, 5, len(dense)])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("length", [1500, 9000], ids=["long", "too long for 16 bits"])
def test_long_documents(metric, length):
    rng = np.random.default_rng(length)
    X = (rng.random((70, 12_000)) < length / 12_000) * rng.geometric(0.5, (70, 12_000))
    X[::2, 40:] = 0
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((70, 2**24))])
    distances, _ = sparse_index(wide, metric).query(wide.tocsr()[:4], 5)
    share = X.shape[1] / wide.shape[1] if metric == "hamming" else 1
    assert_allclose(distances, oracle.nearest(X, X[:4], 5, metric)[0] * share, 1e-10, 1e-13)


def test_more_columns_than_the_first_hash_table_holds():
    X = sparse.random(3000, 2**30, 30 / 2**30, "csr", float, np.random.default_rng(0))
    index = sparse_index(X, "cosine")
    assert_array_equal(index.query(X[:50], 1)[1][:, 0], np.arange(50))
    assert index.__sizeof__() < 100 * X.nnz


def test_a_search_resumes_after_each_block(monkeypatch):
    X, Q = sample("signed", 2 * BLOCK + 1, 2)
    expected = Index(X, "cosine", algorithm="brute").query(Q, 10)
    monkeypatch.setattr(engine, "TASK_WORK", 1)
    assert_array_equal(sparse_index(hashed(X), "cosine").query(hashed(Q), 10), expected)


@pytest.mark.parametrize("metric", ["cosine", "inner_product", "jaccard"])
def test_rows_that_share_nothing_come_by_number(metric):
    count = 5 * BLOCK
    values = np.random.default_rng(0).uniform(1, 2, count)
    X = sparse.csr_array((values, np.arange(count), np.arange(count + 1)), (count, 2**20))
    index = sparse_index(X, metric)
    assert_array_equal(index.query(X[[-1]], 4)[1], [[count - 1, 0, 1, 2]])


@pytest.mark.parametrize("metric", METRICS)
def test_masks_keys_and_counts(metric):
    X, Q = sample("signed", 2000, 3)
    index, dense = sparse_index(hashed(X), metric), Index(X, metric, algorithm="brute")
    keys = np.arange(len(X)) % 7
    for among in (keys > 1, Other(keys, keys[: len(Q)])):
        assert_array_equal(
            index.query(hashed(Q), 9, among=among)[1], dense.query(Q, 9, among=among)[1]
        )
    radii = dense.query(Q, 20)[0][:, -1]
    assert_array_equal(
        index.count_radius(hashed(Q), rescaled(radii, metric)), dense.count_radius(Q, radii)
    )


def test_equal_rows_are_linked_and_others_are_not():
    X = sample("counts", 900, 4)[0]
    links = find_sparse_duplicates(to_sparse(X), np.random.default_rng(0), 1)
    assert_array_equal(links, link_duplicates(X))


def test_rows_with_equal_hashes_are_compared(monkeypatch):
    monkeypatch.setattr(duplicates, "_hashes", lambda rows, _: np.zeros(len(rows), np.uint64))
    X = np.array([[0, 0], [0, 0], [1, 0], [0, 1], [0, 2], [0, 2], [1, 2.0]])
    links = find_sparse_duplicates(to_sparse(X), np.random.default_rng(0), 1)
    assert_array_equal(links, [1, -1, -1, -1, 5, -1, -1])


@pytest.mark.parametrize("values", ["ones", "counts", "signed", "any_scale"])
@pytest.mark.parametrize("metric", METRICS)
def test_long_queries_among_short_rows(metric, values):
    """One long row makes the sums too coarse. The edge of each radius is a row's own distance."""
    rng, width = np.random.default_rng(0), 40_000
    Q = VALUES[values](rng, rng.random((4, width)) < [[0.9], [0.5], [0.3], [0.01]])
    X = sparse.csr_array(
        sparse.random(3000, width, 6 / width, "csr", float, np.random.default_rng(0))
    )
    X.data = VALUES[values](rng, np.ones((X.nnz, 1), bool)).ravel()
    X = sparse.vstack([X, sparse.csr_array(Q[:1])], format="csr")
    index, Q = sparse_index(X, metric), sparse.csr_array(Q)
    distances, rows = index.query(Q, len(index))  # Nothing can be ruled out.
    assert_array_equal(index.query(Q, 7), (distances[:, :7], rows[:, :7]))
    radii = distances[:, 40:41]
    assert_array_equal(index.count_radius(Q, radii[:, 0]), (distances <= radii).sum(axis=1))


def test_a_long_query_measures_few_short_rows():
    X = sparse.random(20_000, 30_000, 2e-4, "csr", float, np.random.default_rng(0))
    long = np.random.default_rng(0).random((1, 30_000))
    X = as_rows(sparse.vstack([X, sparse.csr_array(long)]), "X")
    source = source_of(X, resolve_metric("euclidean", None, X.width))
    runner = BatchRunner(engine.SparseEngine(build_postings(X, EUCLIDEAN, 1), 1), source)
    cycles = []
    runner.nearest(Request(long, 1), 5, cycles)
    assert cycles[0] < len(X) / 2 * measured_row_cycles(source)
