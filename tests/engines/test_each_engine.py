"""One exact search on each engine. It compiles little, so `.ci/arm` can afford to emulate it."""

import numpy as np
import oracle
import pytest
from forced import INT8_CODECS, searcher
from scipy import sparse

from fastknn import Index
from fastknn.search.request import Request

FILTER = "8-bit filter" if INT8_CODECS else "float32 filter"


def normal(width):
    return np.random.default_rng(width).normal(size=(2040, width))


def assert_exact(index, X, Q, metric="euclidean"):
    oracle.assert_nearest(index.query(Q, 10), X, Q, metric)


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree"])
def test_trees(algorithm):
    Q, X = np.split(normal(5), [40])
    index = Index(X, algorithm=algorithm)
    assert_exact(index, X, Q)
    oracle.assert_nearest(index.query(Q, 50), X, Q)  # More than one vector of nearest rows.


@pytest.mark.parametrize(("algorithm", "width"), [("kmeans", 45), ("brute", 45), ("brute", 300)])
def test_scans(algorithm, width):
    Q, X = np.split(normal(width), [40])
    index = Index(X, algorithm=algorithm)
    assert FILTER in repr(index)
    assert_exact(index, X, Q)


@pytest.mark.parametrize("engine", ["prefix", "prefix and floats"])
def test_cells_with_a_prefix(engine):
    Q, X = np.split(normal(70) * 0.9 ** np.arange(70), [40])
    oracle.assert_nearest(searcher(engine, X).nearest(Request(Q, 1), 10), X, Q)


def test_by_length():
    Q, X = np.split(normal(45), [40])
    index = Index(X, "inner_product")
    assert index.algorithm_ == "by_length"
    assert FILTER in repr(index)
    assert_exact(index, X, Q, "inner_product")


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])  # Sums of products, and of minima.
def test_postings(metric):
    rows = normal(600)
    rows *= np.random.default_rng(0).random(rows.shape) < 1 / np.arange(1, 601)
    wide = sparse.csr_array(rows)
    wide.resize(len(rows), 10**6)
    index = Index(wide[40:], metric)
    assert index.algorithm_ == "postings"
    oracle.assert_nearest(index.query(wide[:40], 10), rows[40:], rows[:40], metric)


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_bit_planes(metric):
    Q, X = np.split(normal(200) > 0.5, [40])
    index = Index(X, metric)
    assert index.algorithm_ == "bit_planes"
    assert_exact(index, X, Q, metric)


def test_holes():
    Q, X = np.split(np.where(normal(12) > 1.3, np.nan, normal(12)), [40])
    index = Index(X, "nan_euclidean")
    assert index.algorithm_ == "holes"
    assert_exact(index, X, Q, "nan_euclidean")
