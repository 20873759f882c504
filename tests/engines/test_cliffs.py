"""Rows and queries that a filter cannot resolve move to a finer one. Work is counted, not timed."""

import numpy as np
import oracle
import pytest
from forced import CELLS, HARD_DATA, INT8_CODECS, searcher
from numpy.testing import assert_array_equal

from fastknn import Index, Other, Same
from fastknn.engines.costs import measuring_cycles
from fastknn.engines.ivf import fallback
from fastknn.engines.ivf import workspace as scans
from fastknn.engines.tree import workspace
from fastknn.search.request import Request


def timestamps(rng, count):
    X = rng.random((count, 2)) * [1e6, 1] + [1.7e9, 0]
    X[::5, 0] = 0
    return X, X[::10] + [0, 1e-3]


def two_tight_groups(rng, count):
    X = rng.random((count, 1)) + 1.7e9 * rng.integers(2, size=(count, 1))
    return X, X[::10] + 1e-4


def sentinel(rng, count):
    X = rng.random((count, 2))
    return X, X[::10] * [0, 1] - [99_999, 0]


def far_queries(rng, count):
    X = rng.random((count, 2))
    return X, X[::10] + 1e6


def cycles_and_answer(search, Q, k):
    tally = []
    answer = search._exact.nearest(Request(Q, 1), k, tally)
    return sum(tally) / len(Q), answer


@pytest.mark.parametrize("make", [timestamps, two_tight_groups, sentinel, far_queries])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_tree_does_no_more_work_on_more_rows(make, metric):
    cycles = []
    for count in (10_000, 100_000):
        X, Q = make(np.random.default_rng(0), count)
        search = searcher("kd_tree", X, metric)
        each, answer = cycles_and_answer(search, Q, 5)
        cycles.append(each)
        oracle.assert_nearest([part[:20] for part in answer], X, Q[:20], metric)
    assert cycles[1] < 4 * cycles[0]


@pytest.mark.parametrize("kind", HARD_DATA)
@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "cosine"])
def test_the_fine_tree_gives_the_same_bits(kind, metric):
    X = HARD_DATA[kind](np.random.default_rng(0), 3000, 3)
    request = Request(np.vstack([X[:100], X[:100] + 1e8 * np.abs(X).max()]), 1, np.arange(200))
    search, plain = searcher("kd_tree", X, metric), searcher("none", X, metric)
    search.source.fallback.wasted = np.inf
    distances, _ = expected = plain.nearest(request, 4)
    assert_array_equal(search.nearest(request, 4), expected)
    radii = distances[:, -1].copy()
    assert_array_equal(*(np.hstack(each.within(request, radii, True)) for each in (search, plain)))
    assert (
        search.source.fallback.structure
        or kind in ("ties", "signs", "constant")
        or metric == "cosine"
    )


@pytest.mark.parametrize("kind", ["count", "mask", "removed", "Same", "Other"])
def test_counts_and_selections_move_to_a_fine_tree_too(kind, monkeypatch):
    rng = np.random.default_rng(0)
    X, groups = rng.random((20_000, 2)), rng.integers(4, size=20_000) * 2
    X[:8000] += 1e9
    index, Q, answered = Index(X), X[:2000] + 1e-4, []
    finely = workspace.answer_finely
    monkeypatch.setattr(workspace, "answer_finely", lambda *a: (answered.extend(a[-1]), finely(*a)))
    table = oracle.all_distances(X, Q[:30])
    if kind == "count":
        assert_array_equal(index.count_radius(Q, 0.02)[:30], (table <= 0.02).sum(axis=1))
    else:
        among, is_eligible = {
            "mask": (groups > 0, groups > 0),
            "removed": (None, np.arange(len(X)) >= 10),
            "Same": (Same(groups, groups[:2000]), groups == groups[:30, None]),
            "Other": (Other(groups, groups[:2000]), groups != groups[:30, None]),
        }[kind]
        index.remove(range(10 * (kind == "removed")))
        expected = np.argsort(np.where(is_eligible, table, np.inf), kind="stable")[:, :5]
        assert_array_equal(index.query(Q, 5, among=among)[1][:30], expected)
    assert len(answered) > len(Q) / 2


def test_one_hot_rows_make_no_deep_tree():
    rng = np.random.default_rng(0)
    X = np.eye(400)[rng.integers(400, size=1600)] * rng.uniform(1, 2, (1600, 1))
    search = searcher("kd_tree", X)
    assert search.structure.engine.tree.depth < 25
    oracle.assert_nearest(search.nearest(Request(X[:20], 1), 5), X, X[:20])


def test_a_few_blurred_queries_are_answered_without_a_second_tree():
    X, Q = far_queries(np.random.default_rng(0), 20_000)
    search = searcher("kd_tree", X)
    oracle.assert_nearest(search.nearest(Request(Q[:2], 1), 3), X, Q[:2])
    assert search.source.fallback.structure is None


@pytest.mark.skipif(not INT8_CODECS, reason="Without bytes, the scan is in float32 already")
def test_a_scan_moves_to_float32_for_queries_that_all_rows_are_as_far_from():
    rng = np.random.default_rng(0)
    X = np.abs(rng.normal(size=(30_000, 64)))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    index, Q = Index(X, algorithm="kmeans"), X[:600] / 255
    fallback = index._rows.snapshot.indexed[0].searcher.source.fallback
    index.query(X[:600], 5)
    assert fallback.structure is None
    distances, rows = index.query(Q, 5)
    assert fallback.structure is not None
    oracle.assert_nearest((distances[:20], rows[:20]), X, Q[:20])
    assert_array_equal(np.vstack(index.query_radius(Q, distances[:, -1])[1]), rows)


def test_a_scan_stays_in_bytes_for_queries_with_very_many_neighbours():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 16)) @ rng.normal(size=(16, 128))
    index, Q = Index(X, algorithm="kmeans"), X[:1500] + 0.1
    distances, rows = index.query(Q, 1000)
    oracle.assert_nearest((distances[:10], rows[:10]), X, Q[:10])
    assert (index.count_radius(Q, 1.2 * distances[:, -1]) > 1000).all()
    assert index._rows.snapshot.indexed[0].searcher.source.fallback.structure is None


def far_half(rng, X):
    X[::2] += 1e9
    return X[::40] + 0.1


def nanoseconds(rng, X):
    X[::3, 0] = 1.7e18
    return X[::40] + 0.1


def sentinels(rng, X):
    X[:, :4][rng.random((len(X), 4)) < 0.2] = 3e38
    return X[::40] + 0.1


def far_in_one_column(rng, X):
    return X[::40] + 1e9 * (np.arange(X.shape[1]) == 0)


def far_in_all_columns(rng, X):
    return X[::40] - 1e7


@pytest.mark.parametrize(
    "spoil", [far_half, nanoseconds, sentinels, far_in_one_column, far_in_all_columns]
)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_cells_measure_few_rows_for_far_groups_and_far_queries(spoil, metric):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 20))
    Q = spoil(rng, X)
    search = searcher("kmeans", X, metric)
    search.nearest(Request(Q, 1), 5)
    cycles, answer = cycles_and_answer(search, Q, 5)
    oracle.assert_nearest([part[:20] for part in answer], X, Q[:20], metric)
    assert cycles < measuring_cycles(len(X), 20) / 4


@pytest.fixture
def finely_scanned(monkeypatch):
    """Scans give a query up at their first needless check. This lists those queries."""
    listed, scan = [], fallback.scan_finely
    monkeypatch.setattr(scans, "limits_on_checks", lambda cells, k: (0, 0))
    monkeypatch.setattr(fallback, "building_cycles", lambda rows, width: 0)
    monkeypatch.setattr(fallback, "scan_finely", lambda *a: (listed.extend(a[-1]), scan(*a))[1])
    return listed


@pytest.mark.parametrize("kind", HARD_DATA)
@pytest.mark.parametrize(
    ("metric", "width"), [("euclidean", 19), ("manhattan", 8), ("chebyshev", 5), ("cosine", 33)]
)
def test_the_finer_scan_gives_the_same_bits(kind, metric, width, finely_scanned):
    rng = np.random.default_rng(0)
    X = HARD_DATA[kind](rng, 5000, width)
    away = np.abs(X[:200]).max(axis=1)[:, None] * 10 ** rng.uniform(-3, 14, (200, 1))
    Q = np.vstack([X[:50], X[:200] + away * rng.integers(-1, 2, (200, width))])
    request = Request(Q, 1, np.arange(len(Q)))
    search, plain = searcher(rng.choice(CELLS), X, metric), searcher("none", X, metric)
    distances, _ = expected = plain.nearest(request, 4)
    assert_array_equal(search.nearest(request, 4), expected)
    assert_array_equal(search.nearest(request, 4), expected)
    radii = distances[:, -1].copy()
    assert_array_equal(*(np.hstack(each.within(request, radii, True)) for each in (search, plain)))
    assert_array_equal(search.count(request, radii), plain.count(request, radii))
    assert finely_scanned or kind == "constant"


@pytest.mark.parametrize("kind", ["mask", "removed", "Same", "Other"])
def test_selections_move_to_the_finer_scan_too(kind, finely_scanned):
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(6000, 24)), rng.integers(2, size=6000)
    X[:3000] += 1e9
    index, Q = Index(X, algorithm="kmeans"), X[:60] + 1e-4
    index.query(Q, 5)
    finely_scanned.clear()
    among, is_eligible = {
        "mask": (np.arange(len(X)) % 5 > 0,) * 2,
        "removed": (None, np.arange(len(X)) >= 10),
        "Same": (Same(groups, groups[:60]), groups == groups[:60, None]),
        "Other": (Other(groups, groups[:60]), groups != groups[:60, None]),
    }[kind]
    index.remove(range(10 * (kind == "removed")))
    table = np.where(is_eligible, oracle.all_distances(X, Q), np.inf)
    assert_array_equal(index.query(Q, 5, among=among)[1], np.argsort(table, kind="stable")[:, :5])
    assert finely_scanned


def test_ties_and_a_few_far_queries_build_no_finer_scan():
    X = np.random.default_rng(0).normal(size=(20_000, 32))
    for metric, Q in [("cosine", np.zeros((300, 32))), ("euclidean", X[:2] + 1e9)]:
        search = searcher("kmeans", X, metric)
        oracle.assert_nearest(search.nearest(Request(Q, 1), 3), X, Q, metric)
        assert search.source.fallback.structure is None


def test_a_self_join_leaves_far_groups_to_the_finer_scan():
    X = np.random.default_rng(0).normal(size=(16_000, 64))
    X[::2] += 1e9
    index = Index(X, algorithm="kmeans")
    distances, rows = index.query(X, 3)
    oracle.assert_nearest((distances[:20], rows[:20]), X, X[:20])
    assert index._rows.snapshot.plain.source.fallback.structure is not None


@pytest.mark.parametrize("size", [1e15, 1e145])
def test_the_finer_scan_allows_for_the_rounding_of_a_lift(size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 8))
    X[:2000] = size * (1 + 1e-14 * X[:2000])
    search, plain = (
        searcher(name, X, "mahalanobis", VI=np.eye(8) + 0.5) for name in ("brute", "none")
    )
    request = Request(X[:600], 1)
    assert_array_equal(search.nearest(request, 5), plain.nearest(request, 5))
    assert search.source.fallback.structure is not None


def test_threads_and_masks_share_one_finer_scan(monkeypatch):
    built, build = [], fallback.build_fine_cells
    monkeypatch.setattr(fallback, "build_fine_cells", lambda *a: built.append(1) or build(*a))
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 32))
    X[::2] += 1e9
    index = Index(X.repeat(3, axis=0), algorithm="kmeans", n_jobs=8)
    for _ in range(3):
        index.query(X[:3000] + 0.1, 5, among=rng.random(len(index)) < 0.8)
    assert len(built) == 1


def test_one_probe_scans_one_cell_for_a_far_query(monkeypatch):
    X, batches = np.random.default_rng(0).normal(size=(20_000, 32)), []
    scan = scans.scan_to_the_end
    monkeypatch.setattr(scans, "scan_to_the_end", lambda *a: batches.append(a[1]) or scan(*a))
    Index(X, n_clusters=50).query(X[:1] + 1e12, 1, n_probe=1)
    assert 0 < sum(batch.checked for batch in batches) < len(X) / 10
