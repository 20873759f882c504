"""Sparse rows, bits, float16 and holes in an `Index`: each form gives the dense form's bits."""

import pickle
import sys

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastknn import Index
from fastknn.core.rows import widened

SPARSE_METRICS = [
    "cosine",
    "euclidean",
    "sqeuclidean",
    "manhattan",
    "inner_product",
    "jaccard",
    "hamming",
]


def scattered(count, width, filled, seed=0):
    """Signed values, with empty rows and equal rows among them."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, width)) * (rng.random((count, width)) < filled / width)
    X[::17], X[5::40] = 0, X[1]
    X[::3, -1] = 1  # Past the last whole eight, a dense sum has another order.
    return X


def assert_same_answers(index, expected, Q, expected_Q=None):
    expected_Q = Q if expected_Q is None else expected_Q
    distances, _ = answer = expected.query(expected_Q, 7)
    assert_array_equal(index.query(Q, 7), answer)
    assert_array_equal(index.query(None, 3), expected.query(None, 3))
    within = expected.query_radius_flat(expected_Q, distances[:, 3])
    assert_array_equal(np.hstack(index.query_radius_flat(Q, distances[:, 3])), np.hstack(within))


@pytest.mark.parametrize("width", [21, 2003])
@pytest.mark.parametrize("metric", SPARSE_METRICS)
def test_sparse_and_dense_rows_and_queries_give_the_same_bits(metric, width):
    X, Q = scattered(300, width, 6), scattered(30, width, 6, 1)
    dense, index = Index(X, metric), Index(sparse.csr_array(X), metric)
    assert_allclose(dense.query(Q, 7)[0], oracle.nearest(X, Q, 7, metric)[0], 1e-11, 1e-13)
    for each in (dense, index):
        assert_same_answers(each, dense, sparse.csr_array(Q), Q)
    assert_same_answers(index, dense, Q)


@pytest.mark.parametrize(
    "form", ["coo_array", "csc_matrix", "lil_matrix", "dok_array", "bsr_array"]
)
def test_any_sparse_format_is_kept_as_csr(form):
    X = np.rint(scattered(40, 900, 5) * 3).astype(np.int64)
    data = Index(getattr(sparse, form)(X)).data
    assert type(data).__name__ == f"csr{form[3:]}"
    assert_array_equal(data.toarray(), X, strict=True)


def test_untidy_csr_is_read_as_scipy_reads_it_and_left_as_it_was():
    values, columns = np.array([1.0, 0, 2, 3, -3, 4]), np.int64([5, 1, 5, 7, 7, 2**24 - 1])
    X = sparse.csr_array((values.copy(), columns.copy(), np.int64([0, 3, 5, 6])), (3, 2**24))
    index = Index(X, "manhattan")
    assert_array_equal(index.query(X, 2), [[[0, 3], [0, 3], [0, 4]], [[0, 1], [1, 0], [2, 1]]])
    assert_array_equal([X.data, X.indices], [values, columns])
    assert sys.getsizeof(index) < 100_000


@pytest.mark.parametrize("width", [21, 2003])
def test_a_sparse_index_grows_from_nothing_and_is_saved(width, tmp_path):
    X = scattered(1500, width, 6)
    index = Index(sparse.csr_matrix((0, width), dtype=np.float32), "cosine")
    for start, stop in ((0, 1), (1, 40), (40, 1200), (1200, 1201), (1201, 1500)):
        index.add(X[start:stop] if start % 2 else sparse.coo_array(X[start:stop]))
    index.remove([3, 1499])
    kept = np.delete(np.arange(1500), [3, 1499])
    distances, rows = Index(X[kept], "cosine").query(X[:9], 5)
    assert_array_equal(index.query(X[:9], 5), (distances, kept[rows]))
    index.save(tmp_path / "index")
    for each in (Index.load(tmp_path / "index"), pickle.loads(pickle.dumps(index))):
        assert_array_equal(each.query(X[:9], 5), (distances, kept[rows]))
        assert_array_equal(each.data.toarray(), X[kept])


@pytest.mark.parametrize("n_bits", [5, 64, 203])
@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_bits_in_any_form(metric, n_bits):
    X, Q = np.split(np.random.default_rng(0).random((430, n_bits)) < 0.2, [400])
    index = Index(X, metric)
    assert_array_equal(index.query(Q, 7), oracle.nearest(X, Q, 7, metric))
    assert_array_equal(pickle.loads(pickle.dumps(index)).data, X, strict=True)
    assert_same_answers(Index(1.0 * X, metric), index, 1 * Q, Q)
    assert_same_answers(Index(sparse.csr_array(X), metric), index, sparse.csr_array(Q), Q)
    packed = Index(np.packbits(X[:390], axis=1), metric, {"n_bits": n_bits})
    packed.add(
        np.packbits(X[390:], axis=1)
        | (n_bits % 8 > 0) * (np.arange(-(-n_bits // 8)) == n_bits // 8)
    )
    assert_same_answers(packed, index, np.packbits(Q, axis=1), Q)
    assert_same_answers(pickle.loads(pickle.dumps(packed)), index, np.packbits(Q, axis=1), Q)


def test_hamming_stays_right_when_other_codes_meet_bits():
    X, Q = np.random.default_rng(0).integers(0, [[[2]], [[4]]], (2, 300, 20))
    index = Index(X, "hamming")
    assert_array_equal(index.query(Q, 4), oracle.nearest(X, Q, 4, "hamming"))
    index.add(Q)
    assert_array_equal(index.query(None, 4), oracle.nearest(np.vstack([X, Q]), None, 4, "hamming"))


def test_every_float16_is_widened_as_numpy_does():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)[None]
    assert_array_equal(widened(halves), halves.astype(np.float32), strict=True)


@pytest.mark.parametrize("algorithm", ["kd_tree", "kmeans"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_float16_is_stored_as_it_is(metric, algorithm):
    X = np.random.default_rng(0).normal(size=(500, 19)).astype(np.float16)
    index = pickle.loads(pickle.dumps(Index(X, metric, algorithm=algorithm)))
    assert_array_equal(index.data, X, strict=True)
    assert_same_answers(index, Index(X.astype(float), metric), X[:20] + np.float16(0.1))


def test_a_row_that_shares_no_column_comes_last_and_lies_in_no_radius():
    index = Index([[np.nan, 7], [3, 3], [np.nan, np.nan]], "nan_euclidean")
    index.add([[4, np.nan]])
    expected = [[[2**0.5, 8**0.5, np.nan, np.nan]], [[1, 3, 0, 2]]]
    assert_array_equal(index.query([[2, np.nan]], 4), expected)
    assert index.query_radius([[2, np.nan]], np.inf)[1][0].tolist() == [1, 3]


@pytest.mark.parametrize(
    ("X", "metric", "params", "message"),
    [
        (sparse.eye_array(3), "chebyshev", None, "sparse, which chebyshev does not take"),
        (sparse.csr_array([[np.nan]]), "cosine", None, "X contains NaN"),
        (sparse.csr_array([[1j]]), "cosine", None, "real numbers"),
        ([[1, 2]], "hamming", {"n_bits": 17}, "hold 9 to 16 bits"),
        ([[1, 256]], "hamming", {"n_bits": 16}, "must hold bytes"),
        ([[np.inf, np.nan]], "nan_euclidean", None, "infinity"),
        (np.float16([[np.inf]]), "euclidean", None, "infinity"),
    ],
)
def test_bad_rows_are_refused(X, metric, params, message):
    with pytest.raises(ValueError, match=message):
        Index(X, metric, params)


def test_equal_sparse_rows_are_collapsed():
    X = sparse.csr_array(scattered(2000, 900, 5) * (np.arange(2000) % 2)[:, None])
    index = Index(X)
    assert (index._rows.snapshot.indexed[0].searcher.structure.next_copy >= 0).sum() >= 999
    assert_same_answers(index, Index(X.toarray()), X[:9])
