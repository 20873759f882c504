"""Single queries, of any kind in any order, share one workspace."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastknn import Index, Other


@pytest.mark.parametrize(
    ("metric", "algorithm", "form"),
    [
        *(("euclidean", algorithm, np.asarray) for algorithm in ("kd_tree", "kmeans", "brute")),
        *((metric, "auto", np.asarray) for metric in ("jaccard", "inner_product", "nan_euclidean")),
        ("manhattan", "auto", lambda X: sparse.hstack([X, sparse.csr_array((len(X), 9999))])),
    ],
)
@pytest.mark.parametrize("copies", [1, 3])
def test_no_query_leaves_a_setting_for_the_next(metric, algorithm, form, copies):
    rng = np.random.default_rng(0)
    X = np.tile(rng.integers(0, 9, (900 // copies, 16)) // 4, (copies, 1)).astype(float)
    index, groups = Index(form(X), metric, algorithm=algorithm), np.arange(900) % 5
    for row in range(60):
        query, table = form(X[row : row + 1]), oracle.all_distances(X, X[row : row + 1], metric)[0]
        is_eligible, among = [
            (np.ones(900, bool), None),
            (groups > 0, groups > 0),
            (groups != 1, Other(groups, [1])),
        ][rng.integers(3)]
        rows = np.flatnonzero(is_eligible)
        rows, radius = rows[np.argsort(table[rows], kind="stable")], np.sort(table)[20] + 1e-9
        within = rows[table[rows] <= radius]
        for kind in rng.integers(3, size=2):
            if kind == 0:
                assert_array_equal(index.query(query, 7, among=among)[1][0], rows[:7])
            elif kind == 1:
                assert_array_equal(index.query_radius(query, radius, among=among)[1][0], within)
            else:
                assert index.count_radius(query, radius, among=among)[0] == len(within)
