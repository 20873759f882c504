"""The engine for `nan_euclidean`: its answers, its margin and its pruning."""

import numpy as np
import pytest
from forced import HARD_DATA
from numpy.testing import assert_allclose, assert_array_equal

from fastknn import Index, Other
from fastknn.core.metrics import resolve_metric
from fastknn.engines.holes.engine import HolesEngine
from fastknn.search.planner import Settings, build_structure
from fastknn.search.request import Request
from fastknn.search.searcher import Searcher


def punched(X, share, rng):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def table(X, Q):
    squares = (Q[:, None].astype(np.float64) - X) ** 2
    with np.errstate(invalid="ignore"):
        return np.sqrt(np.nansum(squares, axis=2) / (~np.isnan(squares)).mean(axis=2))


def engine_and_none(X):
    metric = resolve_metric("nan_euclidean", None, X.shape[1])
    structure = build_structure(X, metric, Settings("auto", None, 0), 2)
    assert isinstance(structure.engine, HolesEngine)
    return Searcher(X, metric, structure), Searcher(X, metric, None)


@pytest.mark.parametrize("count", [1, 63, 64, 65, 1100])
@pytest.mark.parametrize(("width", "share"), [(1, 0.3), (3, 0), (5, 0.1), (4, 0.8), (27, 0.2)])
def test_answers_are_the_oracles(count, width, share):
    rng = np.random.default_rng(count)
    X, Q = (punched(rng.normal(size=(size, width)), share, rng) for size in (count, 70))
    index, expected = Index(X, "nan_euclidean"), table(X, Q)
    for k in {1, min(count, 7), count}:
        distances, rows = index.query(Q, k)
        assert_array_equal(rows, np.argsort(expected, axis=1, kind="stable")[:, :k])
        assert_allclose(distances, np.take_along_axis(expected, rows, axis=1), rtol=1e-12)
    for radius in (0.7, np.inf):
        found = index.query_radius(Q, radius, sort=False)[1]
        assert [list(rows) for rows in found] == [list(*np.nonzero(d <= radius)) for d in expected]


@pytest.mark.parametrize("name", HARD_DATA)
@pytest.mark.parametrize(("width", "share"), [(3, 0.15), (40, 0.1), (40, 0.85)])
def test_the_margin_loses_no_row(name, width, share):
    """Radii that are exactly a row's distance leave the filter no room to be wrong."""
    rng = np.random.default_rng(0)
    X = punched(HARD_DATA[name](rng, 900, width).astype(np.float64), share, rng)
    filtered, plain = engine_and_none(X[40:])
    request = Request(X[:80], 1)
    expected = plain.nearest(request, 9)
    assert_array_equal(filtered.nearest(request, 9), expected)
    radii = np.where(np.isfinite(expected[0][:, -1]), expected[0][:, -1], 0)
    found, expected = (each.within(request, radii, True) for each in (filtered, plain))
    for mine, reference in zip(found, expected, strict=True):
        assert_array_equal(mine, reference)


def test_own_and_removed_rows_bound_nothing():
    rng = np.random.default_rng(0)
    X = punched(rng.integers(0, 6, (1500, 4)), 0.1, rng)
    index, gone = Index(X, "nan_euclidean"), np.arange(0, 1500, 9)
    index.remove(gone)
    live = index.row_numbers
    expected = table(X[live], X[live])
    np.fill_diagonal(expected, np.inf)
    expected = np.sort(np.where(np.isinf(expected), np.nan, expected), axis=1)[:, :6]
    distances, rows = index.query(None, 6)
    assert_allclose(distances, expected)
    assert not np.isin(rows, gone).any()


def test_boxes_spare_most_rows_of_a_narrow_table():
    rng = np.random.default_rng(0)
    X = punched(rng.normal(size=(40_000, 4)), 0.05, rng)
    runner, cycles = engine_and_none(X)[0]._exact, []
    runner.nearest(Request(X[:100], 1), 5, cycles)
    assert sum(cycles) / 100 < runner.engine.query_cycles() / 4


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8])
def test_other_dtypes_and_saved_indexes_answer_alike(dtype, tmp_path):
    rng = np.random.default_rng(0)
    X = punched(rng.integers(-50, 50, (700, 5)), 0 if dtype is np.int8 else 0.1, rng)
    Q = punched(X[:100], 0.2, rng)
    Index(X.astype(dtype), "nan_euclidean").save(tmp_path / "holes")
    expected = Index(X, "nan_euclidean").query(Q, 4)
    assert_array_equal(Index.load(tmp_path / "holes").query(Q, 4), expected)


def test_masks_keys_counts_and_largest_distances():
    rng = np.random.default_rng(0)
    X = punched(rng.normal(size=(3000, 12)), 0.15, rng)
    index, distances = Index(X, "nan_euclidean"), table(X, X[:100])
    mask, keys = rng.random(len(X)) < 0.7, rng.integers(3, size=len(X))
    for among, eligible in [(mask, mask), (Other(keys, keys[:100]), keys != keys[:100, None])]:
        expected = np.sort(np.where(eligible, distances, np.inf), axis=1)[:, :8]
        assert_allclose(index.query(X[:100], 8, among=among)[0], expected)
        found = index.query(X[:100], 8, among=among, max_distance=2)[0]
        assert_allclose(found, np.where(expected <= 2, expected, np.inf))
        counts = index.count_radius(X[:100], 3, among=among)
        assert_array_equal(counts, (eligible & (distances <= 3)).sum(axis=1))
