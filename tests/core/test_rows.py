"""Gathering rows, which copies lines in pieces of 64, 8 or 1 bytes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastknn.core.rows import take


@pytest.mark.parametrize("dtype", ["u1", "f2", "f8"])
@pytest.mark.parametrize("width", [1, 7, 8, 9, 63, 64, 65, 3000])
def test_take_gives_what_indexing_does(width, dtype):
    rng = np.random.default_rng(width)
    X = rng.integers(256, size=(50, width)).astype(dtype)
    for count in (0, 1, 500):
        ids = rng.integers(50, size=count)
        assert_array_equal(take(X, ids, 3), X[ids], strict=True)
