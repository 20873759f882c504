import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastknn.core.select import select_nearest
from fastknn.core.topk import NO_ROW


@pytest.mark.parametrize("k", [1, 5, 16, 17, 300, 2000])
@pytest.mark.parametrize("levels", [1, 3, 10**9])
def test_it_is_a_sort_by_distance_then_row(k, levels):
    rng = np.random.default_rng(k)
    distances, rows = rng.integers(levels, size=(20, 2000)) - 1.0, rng.integers(50, size=(20, 2000))
    distances[0], distances[1] = np.sort(distances[0]), np.sort(distances[1])[::-1]
    for numbers in (rows << 32, None):
        known = np.indices(rows.shape)[1] if numbers is None else numbers
        order = np.lexsort((known, distances))[:, :k]
        for got, whole in zip(
            select_nearest(distances, numbers, k), (distances, known), strict=True
        ):
            assert_array_equal(got, np.take_along_axis(whole, order, axis=1))


def test_nan_comes_after_infinity():
    distances, rows = select_nearest(np.array([[np.nan] * 40 + [np.inf, 1]]), None, 3)
    assert_array_equal(distances, [[1, np.inf, np.nan]])
    assert_array_equal(rows, [[41, 40, 0]])


@pytest.mark.parametrize("width", [2, 15, 16, 17, 32, 33])
def test_short_lines_with_signed_zeros_and_extremes(width):
    rng = np.random.default_rng(width)
    values = [-np.inf, -1.0, -5e-324, -0.0, 0.0, 5e-324, 1.0, np.nextafter(1, 2), np.inf]
    distances = rng.choice(values, (300, width))
    rows = rng.choice([0, 1, 2**31, 2**40, NO_ROW], distances.shape)
    order = np.lexsort((rows, distances))
    for got, whole in zip(select_nearest(distances, rows, width), (distances, rows), strict=True):
        is_real = np.take_along_axis((distances < np.inf) | (rows < NO_ROW), order, axis=1)
        assert_array_equal(got[is_real], np.take_along_axis(whole, order, axis=1)[is_real])
