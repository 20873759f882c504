"""All rows against themselves: the join gives the very bits of the ordinary search."""

import signal
import threading
import time
import tracemalloc

import numba
import numpy as np
import oracle
import pytest
from forced import CELLS, HARD_DATA, INT8_CODECS, searcher
from numpy.testing import assert_array_equal
from scipy import sparse

import fastknn
from fastknn import Index
from fastknn.engines.ivf import bisectors, build, engine, self_join
from fastknn.search.request import Request


@pytest.fixture
def joins(monkeypatch):
    """Joins rows however few they are, and lists the share that each join left unanswered."""
    left, run = [], self_join.SelfJoin.run

    def recorded(join, leave_out):
        answer = run(join, leave_out)
        left.append(answer[2].mean())
        return answer

    for name in ("CYCLES", "CYCLES_A_NEIGHBOUR", "CELL_A_NEIGHBOUR"):
        monkeypatch.setattr(self_join, f"_LEAST_{name}", 0)
    monkeypatch.setattr(self_join, "_LEAST_CELL", 1)
    monkeypatch.setattr(self_join, "_GROUP_ROWS", (100, 300))
    monkeypatch.setattr(build, "FLAT_CELL", 200)
    monkeypatch.setattr(self_join.SelfJoin, "run", recorded)
    return left


def assert_same(answer, expected):
    for got, wanted in zip(answer, expected, strict=True):
        assert_array_equal(got, wanted, strict=True)


def check_joins(X, k, metric="euclidean", n_jobs=2):
    requests = Request(X, n_jobs), Request(X, n_jobs, np.arange(len(X)))
    expected = [searcher("none", X, metric).nearest(request, k) for request in requests]
    oracle.assert_nearest([part[:50] for part in expected[0]], X, X[:50], metric)
    for name in ["brute", *CELLS]:
        search = searcher(name, X, metric)
        for request, answer in zip(requests, expected, strict=True):
            assert_same(search.nearest(request, k), answer)


@pytest.mark.parametrize("width", [3, 20, 150])
@pytest.mark.parametrize("kind", HARD_DATA)
def test_hard_data(joins, kind, width):
    check_joins(HARD_DATA[kind](np.random.default_rng(width), 700, width), 5)
    assert joins or kind == "constant"


@pytest.mark.parametrize(
    "metric", ["euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "correlation"]
)
@pytest.mark.parametrize("width", [4, 30])
def test_metrics(joins, metric, width):
    check_joins(np.random.default_rng(0).normal(size=(900, width)).astype(np.float32), 4, metric)
    assert len(joins) == 2 * (len(CELLS) + 1)
    assert max(joins) < 0.2


@pytest.mark.parametrize(("k", "n_jobs"), [(1, 1), (1, 7), (40, 3), (150, 2), (799, 1)])
def test_any_k_on_any_threads(joins, monkeypatch, k, n_jobs):
    monkeypatch.setattr("fastknn.runtime.threads._LEAST_WORK", 1)
    check_joins(np.random.default_rng(k).normal(size=(800, 10)), k, n_jobs=n_jobs)
    assert joins


def test_rows_whose_findings_get_no_space_are_searched_apart(joins, monkeypatch):
    roomy = self_join.new_inboxes
    monkeypatch.setattr(self_join, "new_inboxes", lambda ids, k, in_meetings: roomy(ids, 1, 0))
    check_joins(np.random.default_rng(0).normal(size=(900, 10)), 10)
    assert min(joins) > 0


def _cells(X):
    return Index(X, n_clusters=8)


OWN_NEIGHBOURS = {
    "index": lambda X, y: _cells(X).query(None, 5),
    "the rows again": lambda X, y: _cells(X).query(X.astype(np.float64), 5),
    "sparse rows": lambda X, y: _cells(sparse.csr_array(X)).query(None, 5),
    "graph": lambda X, y: [
        fastknn.NearestNeighbors(n_clusters=8).fit(X).kneighbors_graph().indices
    ],
    "transformer": lambda X, y: [fastknn.KNeighborsTransformer(n_clusters=8).fit_transform(X).data],
    "outliers": lambda X, y: [fastknn.LocalOutlierFactor(n_clusters=8).fit_predict(X)],
    "left out": lambda X, y: [fastknn.KNeighborsClassifier(n_clusters=8).fit(X, y).predict(None)],
    "choosing k": lambda X, y: [fastknn.KNeighborsClassifierCV().fit(X, y).predict(X[:50])],
    "editing": lambda X, y: [fastknn.edit(X, y)],
}


@pytest.mark.parametrize("name", OWN_NEIGHBOURS)
def test_interfaces_reach_the_join(joins, monkeypatch, name):
    X = np.random.default_rng(0).normal(size=(1500, 60)).astype(np.float32)
    joined = OWN_NEIGHBOURS[name](X, X[:, 0] > 0)
    assert joins
    monkeypatch.setattr(engine, "repays_joining", lambda *_: False)
    assert_same(joined, OWN_NEIGHBOURS[name](X, X[:, 0] > 0))


@pytest.mark.skipif(not INT8_CODECS, reason="Only bytes blur this group")
def test_a_blurred_group_does_not_use_up_the_space_of_the_others(monkeypatch):
    X = np.random.default_rng(0).normal(size=(20_000, 256)).astype(np.float32)
    X[:5000] += 300
    shares_used, measure = [], self_join.SelfJoin._measure

    def recorded(join):
        shares_used.append(join._inboxes.used[0] / len(join._inboxes.findings))
        measure(join)

    monkeypatch.setattr(self_join.SelfJoin, "_measure", recorded)
    answer = Index(X, n_jobs=1).query(X, 10)
    oracle.assert_nearest([part[::2000] for part in answer], X, X[::2000])
    assert max(shares_used) < 1


def test_only_the_rows_themselves_are_joined(joins):
    X = np.random.default_rng(0).normal(size=(600, 8))
    numbers, changed = np.arange(len(X)), np.vstack([X[:-1], X[-1] + 1])
    search, plain = searcher("kmeans", X), searcher("none", X)
    for request in [
        Request(changed),
        Request(X[:-1]),
        Request(X, own=numbers[::-1]),
        Request(X, own=np.r_[numbers[:-1], -1]),
        Request(X, alive=numbers > 0),
        Request(X, max_distance=np.full(len(X), 1.5)),
    ]:
        assert_same(search.nearest(request, 3), plain.nearest(request, 3))
    assert not joins
    most = Request(X[:20:-1], own=numbers[:20:-1])
    assert_same(search.nearest(most, 3), plain.nearest(most, 3))
    assert joins


def test_small_jobs_and_copies_are_not_joined():
    def repays(X, k):
        search = searcher("kmeans", X)
        return self_join.repays_joining(search.structure.engine.cells, search.source, k)

    X = np.random.default_rng(0).normal(size=(30_000, 64)).astype(np.float32)
    assert repays(X, 5)
    assert not repays(X, 2000)
    assert not repays(X[:1000], 5)
    assert not repays(X[np.arange(len(X)) // 2], 5)


def test_memory_is_in_proportion_to_the_rows_and_the_answer(joins):
    X, k = np.random.default_rng(0).normal(size=(30_000, 16)).astype(np.float32), 10
    index = Index(X, n_clusters=30, n_jobs=1)
    _cells(X[:500]).query(None, k)
    tracemalloc.start()
    try:
        answer = index.query(None, k)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert joins[-1] < 0.01
    assert peak < X.nbytes + 4 * answer[0].nbytes + 8e6


def test_ctrl_c_stops_a_join(joins, monkeypatch):
    X = np.random.default_rng(0).normal(size=(60_000, 100)).astype(np.float32)
    Index(X[:500], "manhattan", algorithm="brute").query(None, 3)
    index, hold, times = Index(X, "manhattan", algorithm="brute"), self_join.SelfJoin._hold, []

    def interrupted(join, pairs):
        if len(pairs) > 2000 and not times:
            times.append(time.monotonic())
            threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
        return hold(join, pairs)

    monkeypatch.setattr(self_join.SelfJoin, "_hold", interrupted)
    with pytest.raises(KeyboardInterrupt):
        index.query(None, 3)
    assert time.monotonic() - times[0] < 5
    oracle.assert_nearest(index.query(X[:2], 3), X, X[:2], "manhattan")


@numba.njit
def _depths(groups, axis, radii, one, other):
    middle = bisectors.find_axis(groups, 0, 1, axis)
    bisectors.measure_depths(groups, 0, axis, 1.0, middle, radii, one)
    bisectors.measure_depths(groups, 1, axis, -1.0, middle, radii, other)


@pytest.mark.parametrize("width", [16, 256])
@pytest.mark.parametrize("gap", [0, 1e-3, 1, 1e4])
def test_two_depths_never_exceed_a_distance(width, gap):
    """Pairs straddle the bisector, along its axis, so the bound is tight but for its margin."""
    rng, count = np.random.default_rng(0), 200
    centres = np.float32(rng.normal(size=width) + gap * rng.normal(size=(2, width)))
    step = centres[1] - centres[0]
    feet = rng.normal(size=(count, width))
    feet -= np.outer(feet @ step, step) / max(step @ step, 1e-30)
    points = np.float32([centres.mean(axis=0) + feet + way * 1e-6 * step for way in (-1, 1)])
    radii = np.linalg.norm(points - centres[:, None], axis=2).max(axis=1)
    groups = bisectors.Groups(count * np.arange(3), np.vstack(points), centres, radii, 1.0)
    sides = bisectors.new_side(count), bisectors.new_side(count)
    _depths(groups, np.empty(width, np.float32), np.zeros(2 * count), *sides)
    bounds = np.add(sides[0].depths, sides[1].depths, dtype=float)
    distances = np.linalg.norm(np.subtract(*points, dtype=float), axis=1)
    assert (bounds <= distances).all()
    assert (bounds >= distances - 1e-3 * radii.max()).all()
