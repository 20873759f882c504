"""The tree: its top, its walk of many queries at once, and the sorting that the walk relies on."""

import numba
import numpy as np
import oracle
import pytest
from forced import HARD_DATA, searcher
from numpy.testing import assert_array_equal

from fastknn import Index
from fastknn.engines.tree import top, workspace
from fastknn.runtime.simd.memory import load8, load16, store
from fastknn.runtime.simd.order import ascending, descending, least_of_both
from fastknn.search.request import Request

SHAPES = ["kd_tree", "ball_tree"]


@pytest.mark.parametrize("algorithm", SHAPES)
@pytest.mark.parametrize("count", [2500, 17_000])
@pytest.mark.parametrize("kind", HARD_DATA)
def test_a_tree_with_a_top_of_one_level_or_two(kind, count, algorithm, monkeypatch):
    monkeypatch.setattr(top, "_LEAST_PART_VALUES", 1)
    monkeypatch.setattr(top, "_CHUNK_VALUES", 1)
    X = HARD_DATA[kind](np.random.default_rng(0), count + 3, 4)
    request = Request(X[:: count // 40], 1)
    expected = searcher("none", X).nearest(request, 6)
    assert_array_equal(searcher(algorithm, X).nearest(request, 6), expected)


@pytest.mark.parametrize("order", ["shuffled", "sorted", "periodic"])
def test_threads_build_the_same_large_tree(order):
    X = np.random.default_rng(0).normal(size=(200_001, 3))
    if order == "sorted":
        X.sort(axis=0)
    if order == "periodic":  # The sample meets one group alone, so most parts stay nearly empty.
        X[:, 0] += 100 * (np.arange(len(X)) % 65)
    indexes = [Index(X, algorithm="kd_tree", n_jobs=n_jobs) for n_jobs in (1, 5)]
    trees = [index._rows.snapshot.indexed[0].searcher.structure.engine.tree for index in indexes]
    assert top.part_count(*X.shape) == 64
    assert_array_equal(trees[0].ids, trees[1].ids)
    assert_array_equal(np.sort(trees[0].ids[: len(X)]), np.arange(len(X)))
    Q = X[::9001] + 0.01
    oracle.assert_nearest(indexes[1].query(Q, 5), X, Q)
    assert_array_equal(
        indexes[1].count_radius(Q, 0.5), (oracle.all_distances(X, Q) <= 0.5).sum(axis=1)
    )


@pytest.mark.parametrize("algorithm", SHAPES)
@pytest.mark.parametrize("k", [1, 16, 17, 200])
def test_a_walk_resumes_where_its_budget_ran_out(algorithm, k, monkeypatch):
    monkeypatch.setattr(workspace, "TASK_WORK", 1000)
    X = np.random.default_rng(k).normal(size=(3300, 5))
    oracle.assert_nearest(Index(X[300:], algorithm=algorithm).query(X[:300], k), X[300:], X[:300])


@numba.njit
def _sort_lanes(values, out):
    store(out, 0, descending(load8(values, 0)))
    store(out, 8, least_of_both(ascending(load16(values, 0)), ascending(load16(values, 16))))


def test_lanes_are_sorted():
    rng, out = np.random.default_rng(0), np.empty(24, np.int32)
    for largest in [2, 10, 2**31 - 1] * 100:
        values = rng.integers(-largest, largest, 32, np.int32)
        _sort_lanes(values, out)
        assert_array_equal(out, np.r_[np.sort(values[:8])[::-1], np.sort(values)[:16]])
