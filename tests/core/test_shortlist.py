"""The quick bound on the k-th value of a shortlist."""

import numba
import numpy as np
import pytest

from fastknn.core.shortlist import SPARE, kth_bound


@numba.njit
def _bound(values, start, stop, k):
    return kth_bound(values, start, stop, k)


@pytest.mark.parametrize("k", [1, 7, 8, 12, 20, 24, 25, 60])
@pytest.mark.parametrize("count", [64, 79, 100, 127, 1000])
def test_at_least_k_values_are_within_the_bound_and_few_more(k, count):
    rng, within = np.random.default_rng(count), []
    for _ in range(200):
        values = rng.normal(size=3 + count + SPARE).astype(np.float32)
        run = values[3 : 3 + count].copy()
        within.append((run <= _bound(values, 3, 3 + count, k)).sum())
        np.testing.assert_array_equal(values[3 : 3 + count], run)
    assert min(within) >= k
    assert np.median(within) <= 2 * k + (2 if k <= 24 and count >= 5 * k else count / 16)
