"""Links between equal rows."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastknn.core import duplicates


def naive_links(X):
    latest, links = {}, np.empty(len(X), int)
    for row in reversed(range(len(X))):
        value = tuple(X[row].tolist())
        links[row], latest[value] = latest.get(value, -1), row
    return links


@pytest.mark.parametrize("dtype", ["f8", "f4", "i1"])
@pytest.mark.parametrize(("count", "top"), [(1, 1), (300, 3), (90_000, 1), (150_000, 25)])
def test_each_row_links_to_its_next_copy_on_any_threads(count, top, dtype):
    rng = np.random.default_rng(0)
    X = (rng.integers(0, top, (count, 3)) * rng.choice([-1.0, 1.0], (count, 3))).astype(dtype)
    expected = naive_links(X)
    for n_jobs in (1, 3):
        assert_array_equal(links := duplicates.link_duplicates(X, n_jobs), expected)
        lowest = duplicates.lowest_copies(links)
        assert_array_equal(lowest, np.setdiff1d(np.arange(count), expected))
    distinct, numbers = duplicates.distinct_rows(X)
    assert len(distinct) == len(lowest)
    assert_array_equal(X[distinct[numbers]], X)


def test_rows_whose_hashes_alone_are_equal_are_not_linked(monkeypatch):
    monkeypatch.setattr(duplicates, "_hashes", lambda rows, _: np.zeros(len(rows), np.uint64))
    X = np.array([[1.0], [1], [2], [3], [3]])
    assert_array_equal(duplicates.link_duplicates(X), [1, -1, -1, 4, -1])
