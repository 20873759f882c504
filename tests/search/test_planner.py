"""What `"auto"` chooses, on data where one choice is several times faster than the others."""

import sys

import numpy as np
import oracle
import pytest

from fastknn import Index
from fastknn.engines.ivf import plans
from fastknn.engines.tree import engine as tree
from fastknn.runtime.cpu import HAS_AVX2


def normal(*shape):
    return np.random.default_rng(len(shape) + shape[-1]).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: normal(20_000, 3), "kd_tree"),
        (lambda: normal(20_000, 12) * 0.2 ** np.arange(12), "kd_tree"),
        (lambda: normal(100_000, 12), "kmeans"),
        (lambda: normal(20_000, 64) + 3 * np.tile(normal(40, 64), (500, 1)), "kmeans"),
        (lambda: normal(100_000, 24) + 3 * np.tile(normal(200, 24)[::-1], (500, 1)), "kmeans"),
        (lambda: normal(20_000, 64), "brute"),
        (lambda: normal(20_000, 12) @ normal(12, 200), "PCA prefix of 16"),
        (
            lambda: normal(20_000, 12) @ normal(12, 500) + normal(20_000, 500) / 9,
            "PCA prefix of 16",
        ),
        (lambda: normal(600, 5000), "brute, float32"),
        (lambda: normal(100, 128), "brute"),
        (lambda: normal(100, 3), "kd_tree"),
    ],
)
def test_the_choice_follows_the_data_and_stays_within_the_memory_bound(make, expected):
    X = make()
    index = Index(X)
    assert expected in repr(index)
    assert sys.getsizeof(index) - X.nbytes <= 5 * X.size + 64 * len(X)
    oracle.assert_nearest(index.query(X[:8] + 0.01, 10), X, X[:8] + 0.01)


@pytest.mark.parametrize("offset", [0, 30])
def test_a_small_far_group_gets_a_finer_prefix(offset):
    X = normal(30_000, 200) / np.arange(1, 201) ** 0.8
    X[::50] += offset
    index = Index(X)
    prefix = index._rows.snapshot.indexed[0].searcher.structure.engine.cells.prefix
    assert prefix.short == (HAS_AVX2 and not offset)
    assert (prefix.clustered == 16 * len(prefix.axes)) == bool(offset)
    oracle.assert_nearest(index.query(X[:8] + 0.01, 10), X, X[:8] + 0.01)


def test_the_plan_is_steady_over_shuffles_and_seeds():
    """Like a table of prices: a few ranks, and measurements that follow one size."""
    rng = np.random.default_rng(0)
    size = rng.lognormal(sigma=0.2, size=(40_000, 1))
    X = np.hstack([rng.integers(0, 7, (40_000, 3)), normal(40_000, 1), size ** [1, 1, 1, 1, 3]])
    X = (X - X.mean(axis=0)) / X.std(axis=0) + rng.normal(size=X.shape) / 30
    assert {Index(rng.permutation(X), random_state=seed).algorithm_ for seed in range(20)} == {
        "kd_tree"
    }


def test_a_tree_that_is_tried_is_built_once_and_kept_beside_a_far_group(monkeypatch):
    built, build_tree = [], tree.build_tree
    monkeypatch.setattr(tree, "build_tree", lambda *args: built.append(0) or build_tree(*args))
    X = normal(20_000, 14) * 0.2 ** np.arange(14)
    X[:6000, 0] += 1e9
    index = Index(X)
    assert (index.algorithm_, len(built)) == ("kd_tree", 1)
    oracle.assert_nearest(index.query(X[::999] + 1e-3, 10), X, X[::999] + 1e-3)


@pytest.mark.parametrize(("count", "is_tried"), [(3000, False), (20_000, True)])
def test_a_pca_is_tried_only_where_it_can_repay_its_cost(monkeypatch, count, is_tried):
    tried, find = [], plans.principal_axes
    monkeypatch.setattr(plans, "principal_axes", lambda *a: tried.append(a) or find(*a))
    rng = np.random.default_rng(0)
    Index(rng.standard_normal((count, 20), "f4") @ rng.standard_normal((20, 700), "f4"))
    assert len(tried) == is_tried


def test_a_small_table_of_few_columns_gets_a_tree_without_a_survey(monkeypatch):
    monkeypatch.delattr("fastknn.search.planner.SampleSurvey")
    assert Index(np.random.default_rng(0).normal(size=(8000, 8))).algorithm_ == "kd_tree"
