"""The sorts on threads."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastknn.runtime.sample_sort import sort_by_values
from fastknn.runtime.sorting import sort_by_keys


@pytest.mark.parametrize("n_jobs", [1, 5])
@pytest.mark.parametrize(("count", "n_keys"), [(0, 3), (7, 1), (50, 4000), (700_000, 300)])
def test_it_is_numpy_s_stable_sort(count, n_keys, n_jobs):
    keys = np.random.default_rng(0).integers(n_keys, size=count)
    order, starts = sort_by_keys(keys, n_keys, n_jobs)
    assert_array_equal(order, np.argsort(keys, kind="stable"))
    assert_array_equal(starts, np.searchsorted(keys[order], np.arange(n_keys + 1)))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(("count", "n_values"), [(0, 1), (90, 9), (70_000, 1), (200_000, 5000)])
def test_floats_are_sorted_alike_on_any_threads(count, n_values, descending):
    values = np.random.default_rng(0).integers(n_values, size=count) - 2.5
    order, in_order = sort_by_values(values, 5, descending)
    assert_array_equal(in_order, np.sort(values)[:: -1 if descending else 1])
    assert_array_equal(values[order], in_order)
    assert_array_equal(np.sort(order), np.arange(count))
    assert_array_equal(order, sort_by_values(values, 1, descending)[0])
