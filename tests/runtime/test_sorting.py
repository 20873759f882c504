"""The sort by small keys."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastknn.runtime.sorting import sort_by_keys


@pytest.mark.parametrize("n_jobs", [1, 5])
@pytest.mark.parametrize(("count", "n_keys"), [(0, 3), (7, 1), (50, 4000), (700_000, 300)])
def test_it_is_numpy_s_stable_sort(count, n_keys, n_jobs):
    keys = np.random.default_rng(0).integers(n_keys, size=count)
    order, starts = sort_by_keys(keys, n_keys, n_jobs)
    assert_array_equal(order, np.argsort(keys, kind="stable"))
    assert_array_equal(starts, np.searchsorted(keys[order], np.arange(n_keys + 1)))
