"""Counts within a radius, where rows have many copies."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastknn import Index, Other


def wide(X):
    return sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), 10_000))], format="csr")


@pytest.mark.parametrize(
    ("form", "metric", "algorithm"),
    [
        (np.asarray, "euclidean", "kd_tree"),
        (np.asarray, "euclidean", "brute"),
        (np.asarray, "jaccard", "auto"),
        (np.asarray, "inner_product", "auto"),
        (wide, "manhattan", "auto"),
    ],
)
def test_counts_leave_out_own_removed_and_ineligible_copies(form, metric, algorithm):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(900, 4)).astype(float)
    index, radius = Index(form(X), metric, algorithm=algorithm), 0.6
    within, others = oracle.all_distances(X, X, metric) <= radius, ~np.eye(len(X), dtype=bool)
    alive, keys = np.ones(len(X), bool), rng.integers(3, size=len(X))
    for gone in ([], [0, 1, 899], np.arange(10, 90)):
        index.remove(gone)
        alive[gone], mask = False, rng.random(len(X)) < 0.8
        assert_array_equal(index.count_radius(form(X), radius), (within & alive).sum(axis=1))
        for among, eligible in [(None, True), (mask, mask), (Other(keys), keys != keys[:, None])]:
            expected = (within & others & alive & eligible).sum(axis=1)[alive]
            assert_array_equal(index.count_radius(None, radius, among=among), expected)


def test_a_million_equal_rows_count_each_other():
    """Visiting each copy would take 10^12 steps."""
    count = 10**6
    assert (Index(np.ones((count, 2))).count_radius(None, 0.5) == count - 1).all()
