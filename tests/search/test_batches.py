"""Dividing a batch: threads that share one order, spans that share a workspace, equal queries."""

import tracemalloc

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastknn import Before, Index, Other, Same
from fastknn.core.source import Source
from fastknn.search import batches

GROUPS = np.arange(3000) % 7
LIMITS = {
    "plain": lambda count: {},
    "mask": lambda count: {"among": GROUPS > 2},
    "Same": lambda count: {"among": Same(GROUPS, np.arange(count) % 7)},
    "Other": lambda count: {"among": Other(GROUPS, np.arange(count) % 7)},
    "Before": lambda count: {"among": Before(GROUPS, np.arange(count) % 7), "partial": True},
    "max_distance": lambda count: {"max_distance": np.linspace(0, 0.3, count)},
}


def in_small_batches(index, Q, k, limits):
    """Batches too small to be divided, ordered, or searched for equal queries."""
    answers = []
    for start in range(0, len(Q), 100):
        span, own = slice(start, start + 100), dict(limits)
        if isinstance(rule := own.get("among"), Same | Other | Before):
            own["among"] = type(rule)(GROUPS, (np.arange(len(Q)) % 7)[span])
        if "max_distance" in own:
            own["max_distance"] = own["max_distance"][span]
        answers.append(index.query(Q[span], k, **own))
    return [np.vstack(parts) for parts in zip(*answers, strict=True)]


@pytest.fixture
def eager_threads(monkeypatch):
    monkeypatch.setattr("fastknn.runtime.threads._LEAST_WORK", 1000)


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize(("metric", "width"), [("euclidean", 3), ("haversine", 2), ("cosine", 4)])
def test_threads_that_share_a_tree_search(eager_threads, metric, width, limit):
    Q, X = np.split(np.random.default_rng(width).random((4501, width)), [1501])
    limits = LIMITS[limit](len(Q))
    expected = in_small_batches(Index(X, metric, algorithm="kd_tree", n_jobs=1), Q, 6, limits)
    for n_jobs in (2, 7):
        index = Index(X, metric, algorithm="kd_tree", n_jobs=n_jobs)
        assert_array_equal(index.query(Q, 6, **limits), expected)
    if limit == "plain":
        oracle.assert_nearest([part[::30] for part in expected], X, Q[::30], metric)


def test_threads_share_the_queries_that_need_a_fine_tree(eager_threads):
    X = np.random.default_rng(0).random((12_000, 2))
    X[:5000] += 1e9
    index, Q = Index(X, n_jobs=3), X[::4] + 1e-4
    oracle.assert_nearest([part[::40] for part in index.query(Q, 5)], X, Q[::40])
    assert index._rows.snapshot.plain.source.fallback.structure is not None


@pytest.mark.parametrize(
    ("engine", "metric", "form"),
    [
        ("kd_tree", "euclidean", lambda X: X),
        ("kmeans", "euclidean", lambda X: X),
        ("brute", "manhattan", lambda X: X),
        ("by_length", "inner_product", lambda X: X),
        ("bit_planes", "jaccard", lambda X: X > 0.5),
        ("holes", "nan_euclidean", lambda X: np.where(X > 0.9, np.nan, X)),
        ("postings", "cosine", lambda X: sparse.csr_array(X @ sparse.eye_array(24, 10**6))),
    ],
)
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_spans_reuse_a_workspace(eager_threads, monkeypatch, engine, metric, form, n_jobs):
    rows = np.random.default_rng(0).random((3613, 24))
    if engine == "postings":
        rows = sparse.csr_array(rows * (rows > 0.7))
    Q, X = form(rows[3000:]), form(rows[:3000])
    algorithm = engine if metric in ("euclidean", "manhattan") else "auto"
    index = Index(X, metric, algorithm=algorithm, n_jobs=n_jobs)
    assert index.algorithm_ == engine
    calls = [{}, {"among": GROUPS > 0}, {"max_distance": index.query(Q, 3)[0][:, -1]}]
    expected = [index.query(Q, 5, **call) for call in calls]

    made, collector, divide = [], Source.collector, batches.divide
    monkeypatch.setattr(Source, "collector", lambda *args: made.append(0) or collector(*args))
    monkeypatch.setattr(batches, "divide", lambda *args: divide(*args[:3], 20))
    for call, answer in zip(calls, expected, strict=True):
        assert_array_equal(index.query(Q, 5, **call), answer)
    assert len(made) <= len(calls) * 4 * n_jobs  # Of 31 spans or more a call.


@pytest.mark.parametrize("dtype", ["f8", ">f8", "f4", "f2", "i2", "?", np.longdouble])
@pytest.mark.parametrize("algorithm", ["kd_tree", "kmeans"])
def test_equal_queries_are_searched_once(monkeypatch, algorithm, dtype):
    rng = np.random.default_rng(0)
    X = rng.integers(-3, 4, (3000, 3)) * 1.0
    Q = np.asfortranarray(
        (rng.integers(-3, 4, (2000, 3)) * rng.choice([-1.0, 1], (2000, 3))), dtype
    )
    index, searched, load = Index(X, algorithm=algorithm, n_jobs=1), [], Source.load
    monkeypatch.setattr(Source, "load", lambda *args: searched.append(len(args[2])) or load(*args))
    oracle.assert_nearest(index.query(Q, 12), X, Q.astype(float))
    distinct = len(np.unique(Q.astype(float) + 0.0, axis=0))
    assert sum(searched) == (len(Q) if Q.itemsize > 8 else distinct)


@pytest.mark.parametrize("algorithm", ["kd_tree", "kmeans"])
@pytest.mark.parametrize("k", [1, 12, 1999])
def test_equal_rows_are_searched_once_and_each_leaves_itself_out(monkeypatch, algorithm, k):
    X = np.random.default_rng(0).integers(-3, 4, (2000, 3)) * 1.0
    index, searched, load = Index(X, algorithm=algorithm, n_jobs=1), [], Source.load
    monkeypatch.setattr(Source, "load", lambda *args: searched.append(len(args[2])) or load(*args))
    table = oracle.all_distances(X, X)
    np.fill_diagonal(table, np.inf)
    distances, rows = index.query(None, k)
    assert_array_equal(rows, np.argsort(table, kind="stable")[:, :k])
    assert_array_equal(distances, np.sort(table)[:, :k])
    assert sum(searched) == len(np.unique(X, axis=0))


@pytest.mark.parametrize("limit", LIMITS)
def test_equal_queries_keep_their_own_limits(limit):
    Q, X = np.split(np.random.default_rng(0).integers(8, size=(4500, 3)) / 10, [1500])
    index, limits = Index(X), LIMITS[limit](len(Q))
    assert_array_equal(index.query(Q, 6, **limits), in_small_batches(index, Q, 6, limits))


def test_equal_queries_are_still_checked():
    X = np.random.default_rng(0).integers(4, size=(3000, 2)) * 1.0
    with pytest.raises(ValueError, match="Q contains NaN"):
        Index(X).query(np.vstack([X, [np.nan, 0]]), 3)


def test_a_batch_without_repeats_is_not_copied_whole():
    rng = np.random.default_rng(0)
    index = Index(rng.normal(size=(100, 200)).repeat(4, axis=0), algorithm="brute", n_jobs=1)
    Q = np.asfortranarray(rng.standard_normal((40_000, 200), np.float32))
    index.query(Q[:2000], 1)
    tracemalloc.start()
    try:
        index.query(Q, 1)
        assert tracemalloc.get_traced_memory()[1] < Q.nbytes / 2
    finally:
        tracemalloc.stop()
