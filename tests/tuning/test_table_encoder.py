import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastknn import TableEncoder

ROWS = 400


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frame(rng):
    holes = rng.random(ROWS) < 0.1
    days = pd.to_timedelta(rng.integers(1000, size=ROWS), "D")
    return pd.DataFrame(
        {
            "size": np.where(holes, np.nan, rng.normal(size=ROWS)),
            "rooms": pd.array(rng.integers(5, size=ROWS), "Int64"),
            "town": np.where(holes, None, rng.choice(["a", "b", "c"], ROWS)),
            "grade": pd.Categorical(rng.choice(["low", "high"], ROWS)),
            "garden": rng.random(ROWS) < 0.5,
            "sold": pd.Timestamp("2020-01-01") + days,
            "wait": days,
            "constant": 3.0,
            "empty": np.nan,
            "number": rng.permutation(ROWS) + 1000,
            "name": [f"house {at}" for at in range(ROWS)],
        }
    )


def correlation(a, b):
    return np.corrcoef(a, b)[0, 1]


@parametrize_with_checks([TableEncoder(), TableEncoder(3)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_each_kind_of_column(frame):
    encoded = TableEncoder().set_output(transform="pandas").fit_transform(frame)
    assert set(encoded) == {
        *("size", "size_missing", "rooms", "garden", "wait"),
        *("town_a", "town_b", "town_c", "town_nan", f"grade_{frame['grade'].mode()[0]}"),
        *("sold", "sold_week_cos", "sold_week_sin", "sold_year_cos", "sold_year_sin"),
    }
    np.testing.assert_allclose(encoded[["rooms", "garden", "sold", "wait"]].std(), 1, rtol=0.01)
    assert (encoded["size_missing"] == frame["size"].isna()).all()
    assert (encoded["town_b"] == (frame["town"] == "b")).all()
    assert encoded["sold_week_cos"].groupby(frame["sold"].dt.day_of_week).std().max() < 1e-6


def test_other_forms_of_a_table_give_the_same_rows(frame, rng):
    y = rng.normal(size=ROWS)
    encoder = TableEncoder().fit(frame, y)
    expected = encoder.transform(frame)
    zoned = frame["sold"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    dates = [zoned, zoned.astype(object), frame["sold"].dt.date, frame["sold"].astype(str)]
    columns = {name: column.tolist() for name, column in frame.items() if name != "town"}
    columns["wait"] = [wait.to_pytimedelta() for wait in columns["wait"]]  # For older Polars.
    polars = pl.DataFrame(columns)
    polars.insert_column(2, pl.Series("town", [t if t == t else None for t in frame["town"]]))
    polars = polars.with_columns(pl.col("grade").cast(pl.Categorical))
    for form in [polars, frame.astype(object), *(frame.assign(sold=sold) for sold in dates)]:
        np.testing.assert_array_equal(encoder.transform(form), expected)
        np.testing.assert_array_equal(TableEncoder().fit(form, y).transform(form), expected)
    rows = frame.to_numpy().tolist()
    np.testing.assert_array_equal(TableEncoder().fit(rows, y).transform(rows), expected)
    np.testing.assert_array_equal(encoder.transform(frame[7:8]), expected[7:8])


@pytest.mark.parametrize("hole", [None, np.nan, pd.NA, pd.NaT])
def test_holes_that_only_queries_have_lie_in_the_middle(frame, hole):
    encoder = TableEncoder().fit(frame.dropna(subset="size"))
    assert not encoder.transform(pd.DataFrame({name: [hole] for name in frame})).any()


def test_a_column_that_was_empty_may_hold_anything_later(frame):
    encoder = TableEncoder().fit(frame)
    filled = encoder.transform(frame.assign(empty="text"))
    np.testing.assert_array_equal(filled, encoder.transform(frame))


def test_levels_are_matched_by_value():
    encoder = TableEncoder().fit(pd.DataFrame({"zip": pd.Categorical([7, 7, 7, 8, 8, 9, 9])}))
    encoded = encoder.transform(pd.DataFrame({"zip": [8.0, 7.0, 55.0, np.nan]}))
    assert encoded.tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0], [0, 0, 0]]


def test_thousands_of_levels_get_their_mean_target(rng):
    levels, effects = rng.integers(2000, size=20_000), rng.normal(size=2000)
    y = effects[levels] + rng.normal(0, 0.3, len(levels))
    encoder = TableEncoder()
    encoded = encoder.fit_transform(levels.astype(str)[:, None].astype(object) + "x", y)
    assert encoded.shape[1] == 1
    assert correlation(encoded[:, 0], effects[levels]) > 0.9
    assert encoder.transform([["unseen"]]).tolist() == [[0]]


@pytest.mark.parametrize("repeats", ["none", "copies", "groups"])
def test_no_target_leaks_into_its_own_row(rng, repeats):
    rows = np.arange(1500).repeat(1 if repeats == "none" else 3)
    y, levels = rng.normal(size=1500)[rows], rng.integers(500, size=1500)[rows]
    numbers = rng.normal(size=(len(rows), 2))[slice(None) if repeats == "groups" else rows]
    frame = pd.DataFrame(numbers, columns=["a", "b"]).assign(level=pd.Categorical(levels))
    encoder = TableEncoder()
    encoded = encoder.fit_transform(frame, y, groups=rows if repeats == "groups" else None)
    assert abs(correlation(encoded[:, -1], y)) < 0.1
    assert correlation(encoder.transform(frame)[:, -1], y) > 0.4  # What a leak would look like.


def test_row_numbers_stay_only_if_the_target_follows_them(rng):
    X = np.column_stack([np.arange(ROWS), rng.normal(size=ROWS)])
    assert TableEncoder().fit(X, X[:, 1]).sources_.tolist() == [1]
    assert TableEncoder().fit(X, np.sin(X[:, 0] / 20)).sources_.tolist() == [0, 1]
    assert TableEncoder().fit(X[:, :1]).get_feature_names_out().tolist() == ["x0"]


def test_a_long_tail_leaves_the_other_rows_apart(rng):
    X = np.column_stack([rng.lognormal(0, 3, ROWS), rng.normal(size=ROWS)])
    X[0, 1] = 1e12
    low, high = np.quantile(TableEncoder().fit_transform(X), [0.25, 0.75], axis=0)
    assert (high - low > 0.25).all()


def test_pieces_add_up_to_the_whole(rng):
    X, Q = rng.lognormal(size=(ROWS, 1)), np.linspace(-50, 50, 99)[:, None]
    pieces = TableEncoder(6).fit(X).transform(Q)
    assert pieces.shape[1] == 6
    np.testing.assert_allclose(pieces.sum(1), TableEncoder().fit(X).transform(Q)[:, 0], atol=1e-5)


def test_a_table_that_says_nothing_gives_equal_rows():
    assert TableEncoder().fit_transform([[1, "a"], [1, "b"]]).tolist() == [[0], [0]]


def test_a_pickle_holds_no_other_classes(frame):
    encoder = TableEncoder().fit(frame, frame["wait"].dt.days / 2)
    saved = pickle.dumps(encoder)
    assert b"fastknn." not in saved
    assert b"sklearn." not in saved
    np.testing.assert_array_equal(pickle.loads(saved).transform(frame), encoder.transform(frame))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": "large"}, "Column 'size'.*numbers.*'large'"),
        ({"size": np.inf}, "Column 'size'.*infinity"),
        ({"size": 1j}, "Column 'size'.*complex"),
        ({"size": datetime.date(2020, 1, 1)}, "Column 'size'.*numbers"),
        ({"sold": "soon"}, "Column 'sold'.*dates.*'soon'"),
        ({"extra": 1}, "unseen at fit time"),
    ],
)
def test_errors_name_the_column(frame, change, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder().fit(frame).transform(frame.assign(**change))
