"""Searching among some rows, `max_distance` and `count_radius`."""

import datetime
import operator
from unittest import mock

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from forced import HARD_DATA
from numpy.testing import assert_array_equal
from scipy import sparse

from fastknn import Before, Index, Other, Same
from fastknn.core.keys import RowKeys
from fastknn.search import selection

RELATIONS = {Same: operator.eq, Other: operator.ne, Before: operator.lt}
RNG = np.random.default_rng(0)
# Whole numbers have one right distance, and many ties.
WHOLE = RNG.integers(0, 9, (6300, 4))
WIDE = RNG.integers(0, 4, (9300, 6)) @ RNG.integers(-2, 3, (6, 100))
SCATTERED = RNG.integers(1, 3, (3300, 600)) * (RNG.random((3300, 600)) < 0.01)
ENGINES = {
    "kd_tree": (WHOLE * 50 + RNG.integers(0, 50, WHOLE.shape), "euclidean", "kd_tree"),
    "copies": (WHOLE // 2, "euclidean", "kd_tree"),
    "ball_tree": (WHOLE, "manhattan", "ball_tree"),
    "kmeans": (WIDE, "euclidean", "kmeans"),
    "brute": (WHOLE, "chebyshev", "brute"),
    "sparse": (SCATTERED, "euclidean", "auto"),
    "bits": (WIDE[:4300] > 0, "hamming", "auto"),
    "products": (WIDE[:4300], "inner_product", "auto"),
    "holes": (
        np.where(RNG.random(WHOLE.shape) < [0, 0.2, 0, 0], np.nan, WHOLE),
        "nan_euclidean",
        "auto",
    ),
    "codes": (WHOLE[:2300], "hamming", "auto"),
}


@pytest.fixture(scope="module", params=ENGINES)
def case(request):
    """An index, its queries, and their distances to all rows."""
    data, metric, algorithm = ENGINES[request.param]
    X, Q = data[300:], data[:300]
    index = Index(
        sparse.csr_array(X) if request.param == "sparse" else X, metric, algorithm=algorithm
    )
    return index, Q, oracle.all_distances(X, Q, metric)


def expected_nearest(table, eligible, k):
    table = np.where(eligible, table, np.inf)
    rows = np.argsort(table, axis=1, kind="stable")[:, :k]
    distances = np.take_along_axis(table, rows, axis=1)
    return distances, np.where(distances < np.inf, rows, -1)


def assert_answers(index, Q, table, eligible, among):
    eligible = np.broadcast_to(eligible, table.shape)
    assert_array_equal(
        index.query(Q, 6, among=among, partial=True), expected_nearest(table, eligible, 6)
    )
    radii = np.partition(table, 40, axis=1)[:, 40]
    inside = eligible & (table <= radii[:, None])
    _, rows, offsets = index.query_radius_flat(Q, radii, sort=False, among=among)
    assert_array_equal(rows, inside.nonzero()[1])
    assert_array_equal(
        [np.diff(offsets), index.count_radius(Q, radii, among=among)], [inside.sum(axis=1)] * 2
    )
    assert_array_equal(
        index.query(Q, 30, among=among, max_distance=radii), expected_nearest(table, inside, 30)
    )


@pytest.mark.parametrize("rule", RELATIONS)
@pytest.mark.parametrize("groups", [3, 20, 1500])
def test_rules(case, rule, groups):
    index, Q, table = case
    rng = np.random.default_rng(groups)
    keys, query_keys = rng.integers(groups, size=len(index)), rng.integers(-1, groups + 1, len(Q))
    if groups == 20:  # Keys that follow the data.
        keys = table[0].argsort().argsort() * groups // len(index)
    eligible = RELATIONS[rule](keys, query_keys[:, None])
    assert_answers(index, Q[:1], table[:1], eligible[:1], rule(keys, query_keys[:1]))
    assert_answers(index, Q, table, eligible, rule(keys, query_keys))


@pytest.mark.parametrize("share", [0, 0.001, 0.1, 0.5, 1])
def test_masks_and_row_numbers(case, share):
    index, Q, table = case
    mask = table[0].argsort().argsort() >= (1 - share) * len(index)
    assert_answers(index, Q[:1], table[:1], mask, mask)
    assert_answers(index, Q, table, mask, np.flatnonzero(mask)[::-1].tolist())


def test_an_index_of_the_eligible_rows_gives_the_same_answers(case):
    index, Q, table = case
    keys, query_keys = np.arange(len(index)) % 7, np.arange(len(Q)) % 8
    with mock.patch.object(selection, "building_cycles", return_value=-np.inf):
        assert_answers(index, Q, table, keys == 3, keys == 3)
        assert_answers(index, Q, table, keys == query_keys[:, None], Same(keys, query_keys))


def test_a_set_up_is_made_once_and_a_mask_is_known_by_its_content():
    index, Q = Index(WIDE), WIDE[:3000]
    mask = np.arange(len(WIDE)) % 10 == 0
    with mock.patch.object(selection, "build_engine", wraps=selection.build_engine) as build:
        for _ in range(3):
            assert (index.query(Q, 2, among=mask.copy())[1] % 10 == 0).all()
    assert build.call_count == 1
    index.query(Q, 2, among=mask)
    mask[:] = np.roll(mask, 1)
    assert (index.query(Q, 2, among=mask)[1] % 10 == 1).all()


@pytest.mark.parametrize("rule", RELATIONS)
def test_rules_after_changes_and_on_the_rows_themselves(rule):
    X, keys = WHOLE[:900], np.arange(900) % 5
    index, alive = Index(X[:800]), np.arange(900) % 11 > 0
    index.add(X[800:])
    index.remove(np.flatnonzero(~alive))
    table, eligible = oracle.all_distances(X, X), RELATIONS[rule](keys, keys[:, None]) & alive
    for _ in range(2):  # The query of the rows themselves rebuilds the index.
        assert_answers(index, X[:2], table[:2], eligible[:2], rule(keys, keys[:2]))
        assert_answers(index, X[:2], table[:2], (keys == 1) & alive, keys == 1)
        assert_answers(
            index, None, table[alive], (eligible & ~np.eye(900, dtype=bool))[alive], rule(keys)
        )


@pytest.mark.parametrize("effort", [{"recall": 0.8}, {"n_probe": 4}])
@pytest.mark.parametrize("rule", RELATIONS)
def test_approximate_answers_keep_to_the_rule(rule, effort):
    rng = np.random.default_rng(0)
    X, keys = rng.normal(size=(41_500, 64)), rng.integers(4, size=41_500)
    index, among = Index(X[1500:]), rule(keys[1500:], keys[:1500] + (rule is Before))
    distances, rows = index.query(X[:1500], 5, among=among, **effort)
    assert among.allows(keys[1500:][rows], keys[:1500, None] + (rule is Before)).all()
    found = (distances <= index.query(X[:1500], 5, among=among)[0][:, -1:]).mean()
    assert effort.get("recall", 0.1) - 0.02 <= found < 1


DAYS = [datetime.date(2024, 1, day) for day in (1, 2, 2, 9)]


@pytest.mark.parametrize(
    "keys",
    [
        [-5, 10**12, 10**12, 10**18],
        np.uint64([0, 2**63, 2**63, 2**63 + 1]),
        np.int8([-128, 0, 0, 127]),
        ["a", "ab", "ab", "b"],
        np.array(["a", "ab", "ab", "b"]),
        pd.Series(["a", "ab", "ab", "b"], dtype="category"),
        pd.Categorical(["low", "mid", "mid", "high"], ["low", "mid", "high"], ordered=True),
        pl.Series(["low", "mid", "mid", "high"], dtype=pl.Enum(["low", "mid", "high"])),
        pd.Series([1, 2, 2, 3], dtype="Int64"),
        DAYS,
        np.array(DAYS, "M8[D]"),
        pd.Series(pd.to_datetime(DAYS)).dt.tz_localize("Asia/Tokyo"),
        pl.Series(DAYS),
    ],
)
def test_kinds_of_keys(keys):
    index = Index(np.arange(4)[:, None])
    for rule, expected in (Same, [1, 2, -1]), (Other, [0, 3, -1]), (Before, [0, -1, -1]):
        for query_keys in keys[1:2], list(keys[1:2]):
            rows = index.query([[0]], 3, among=rule(keys, query_keys), partial=True)[1]
            assert rows.tolist() == [expected]


def test_a_rule_copies_its_keys_and_compares_numbers_exactly():
    keys = np.array([2**53, 2**53 + 1, 2**53 + 2])
    rule, keys[:] = Before(keys, [2.0**53 + 2]), 0
    assert Index([[0], [1], [2]]).count_radius([[0]], 9, among=rule) == 2


@pytest.mark.parametrize(
    ("among", "message"),
    [
        (lambda: Same([1, 2], [1, 1]), "2 row keys, but needs one for each of the 3 rows"),
        (lambda: Same([1, 2, 3], [1]), "1 query keys for 2 queries"),
        (lambda: Same([1, 2, 3]), "needs query_keys"),
        (lambda: Same([1, 2, 3], ["a", "b"]), "numbers as row keys, but text as query keys"),
        (lambda: Same([1, "a", 3], [1, 1]), "row keys must all be"),
        (lambda: Other([0.5, 1, 2], [1, 1]), "Only Before takes floats"),
        (lambda: Same(["a", "b", "c"], ["a", None]), "key of query 1 is missing"),
        (lambda: Before([1.0, np.nan, 2], [1, 1]), "key of row 1 is missing"),
        (lambda: Same(pd.Series([1, 2, None], dtype="Int64"), [1, 1]), "key of row 2 is missing"),
        (
            lambda: Before(np.array(DAYS[:3], "M8[D]"), [DAYS[0], pd.NaT]),
            "key of query 1 is missing",
        ),
        (lambda: Same([1, 1, 2], [1, 2]), "query 1 has only 1 eligible rows, but needs 2"),
        (lambda: [True, False], "mask of length 2"),
        (lambda: [0, 3], "row 3, which was never added"),
        (lambda: [0.5], "among must be"),
    ],
)
def test_bad_selections_are_refused(among, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Index([[0], [1], [2]]).query([[0], [1]], 2, among=among())


def test_a_partial_answer_is_padded_past_the_size_of_the_index():
    assert_array_equal(Index([[1]]).query([[0]], 2, partial=True), [[[1, np.inf]], [[0, -1]]])
    assert_array_equal(
        Index(np.empty((0, 1))).query([[0]], 1, max_distance=5), [[[np.inf]], [[-1]]]
    )


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree"])
@pytest.mark.parametrize("kind", HARD_DATA)
def test_counts_of_whole_nodes_agree_with_measured_rows(kind, algorithm):
    X = HARD_DATA[kind](np.random.default_rng(0), 2000, 2)
    metrics = ["euclidean", "sqeuclidean", "manhattan"] + ["haversine"] * bool(np.abs(X).max() < 9)
    for metric in metrics:
        rows = X / 6 if metric == "haversine" else X
        index = Index(rows, metric, algorithm=algorithm)
        # Each radius is some row's distance, or just under it, where rounding decides.
        distances = index.query(rows[:60], 2000)[0]
        met = distances[np.arange(60), np.arange(60) * 33]
        for radii in met, np.nextafter(met, 0), np.full(60, np.inf):
            assert_array_equal(
                index.count_radius(rows[:60], radii), (distances <= radii[:, None]).sum(axis=1)
            )
    assert_array_equal(index.count_radius(None, np.inf), 1999)


def test_an_empty_selection_under_a_slow_metric():
    X = np.random.default_rng(0).random((3000, 64))
    _, rows = Index(X, "minkowski", {"p": 2.5}).query(X, 1, among=[], partial=True)
    assert (rows == -1).all()


@pytest.mark.parametrize(
    ("rows", "queries", "expected"),
    [
        (("ns", "2020-01-01", "2021-01-01T12"), ("D", "9999-12-31", "2021-01-01"), [2, 1]),
        (("D", "2020-01-01", "9999-12-31"), ("ns", "2020-01-01T01", "2020-01-01"), [1, 0]),
    ],
)
def test_dates_in_different_units(rows, queries, expected):
    rule = Before(*(np.array(dates, f"M8[{unit}]") for unit, *dates in (rows, queries)))
    assert_array_equal(Index([[0], [1]]).count_radius([[0], [0]], 2, among=rule), expected)


def test_a_rule_takes_new_queries():
    index, tenants = Index([[0], [1], [2]]), Same(["a", "b", "c"])
    for row, key in enumerate("abc"):
        assert index.query([[0]], 1, among=tenants.for_queries([key]))[1] == row


def test_skips_pass_a_long_run_of_copies_in_few_steps():
    count = 10_000
    next_copy = np.r_[1:count, -1].astype(np.int32)
    skips = RowKeys.of(np.arange(count, dtype=np.int32), count, Before.relation).copy_skips(
        next_copy
    )
    row, steps = 0, 0
    while row >= 0:
        landing, length, least, greatest = skips[row]
        assert (least, greatest) == (row, row + length - 1)
        assert landing == next_copy[greatest]
        row, steps = landing, steps + 1
    assert steps < 2 * np.log2(count)
