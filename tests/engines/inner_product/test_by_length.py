"""The largest inner products, against all distances."""

import numpy as np
import oracle
import pytest
from forced import HARD_DATA, INT8_CODECS, searcher
from hypothesis import given, settings
from hypothesis import strategies as st

from fastknn import Index
from fastknn.core.codecs.float32 import Products
from fastknn.core.duplicates import NO_COPIES
from fastknn.engines.inner_product import engine
from fastknn.engines.inner_product.buckets import build_buckets
from fastknn.search.planner import Structure
from fastknn.search.request import Request
from fastknn.search.searcher import Searcher

METRIC = "inner_product"
ROWS = HARD_DATA | {
    "all scales": lambda rng, n, d: rng.normal(size=(n, d)) * 10 ** rng.uniform(-320, 140, (n, 1)),
    "zero rows": lambda rng, n, d: rng.random((n, d)) * (rng.random((n, 1)) < 0.3),
    "one direction": lambda rng, n, d: rng.normal(size=d) * (1 + 1e-9 * rng.random((n, 1))),
}


def with_codec(codec, plain):
    built = engine.ProductEngine(codec, build_buckets(plain.rows, codec, 1))
    return Searcher(plain.rows, plain.metric, Structure(0, plain.rows, NO_COPIES, built))


@pytest.mark.parametrize("kind", ROWS)
@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    n=st.sampled_from([1, 15, 65, 700, 3000]),
    d=st.sampled_from([1, 3, 8, 20, 64, 150]),
    k=st.sampled_from([1, 10, 100]),
    seed=st.integers(0, 99),
)
def test_no_codec_changes_an_answer(kind, n, d, k, seed):
    X, Q = np.split(ROWS[kind](np.random.default_rng(seed), n + 9, d).astype(np.float64), [n])
    request, k = Request(np.vstack([Q, -Q, X[:1], np.zeros((1, d))]), 1), min(k, n)
    plain = searcher("none", X, METRIC)
    expected = plain.nearest(request, k)
    radii = expected[0][:, -1].copy()  # A row on the very edge tests the margin.
    for codec in [*INT8_CODECS, Products()]:
        filtered = with_codec(codec, plain)
        np.testing.assert_equal(filtered.nearest(request, k), expected)
        np.testing.assert_equal(
            filtered.within(request, radii, True), plain.within(request, radii, True)
        )


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8])
def test_answers_are_the_oracles_with_ties_copies_and_rows_left_out(dtype, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.integers(-3, 4, (400, 12))[rng.integers(400, size=1200)].astype(dtype)
    Index(X, METRIC).save(tmp_path / "products")
    index, table = Index.load(tmp_path / "products"), oracle.all_distances(X, X, METRIC)
    assert index.algorithm_ == "by_length"
    np.testing.assert_equal(index.query(None, 7), oracle.nearest(X, None, 7, METRIC))
    index.remove(removed := np.unique(index.query(X[:9], 12)[1]))
    table[:, removed] = np.nan
    np.testing.assert_equal(index.query(X[:9], 7)[1], np.argsort(table[:9], kind="stable")[:, :7])
    for line, found in zip(table, index.query_radius(X[:9], -20, sort=False)[1], strict=False):
        np.testing.assert_array_equal(found, np.flatnonzero(line <= -20))


def test_a_search_resumes_wherever_it_stopped(monkeypatch):
    monkeypatch.setattr(engine, "TASK_WORK", 1)
    X, Q = np.split(HARD_DATA["heavy tails"](np.random.default_rng(0), 3050, 20), [3000])
    oracle.assert_nearest(Index(X, METRIC).query(Q, 5), X, Q, METRIC)


def test_rows_that_bytes_cannot_tell_apart_are_filtered_in_float32():
    X = np.random.default_rng(0).normal(size=(1000, 32))
    assert ("8-bit" in repr(Index(X, METRIC))) == bool(INT8_CODECS)
    assert "float32 filter" in repr(Index(X + 1000, METRIC))
