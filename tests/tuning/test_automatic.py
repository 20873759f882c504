import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastknn import (
    AutoKNeighborsClassifier,
    AutoKNeighborsRegressor,
    KNeighborsRegressorCV,
    TableEncoder,
)

QUICK = {"n_splits": 1, "n_rounds": 4}


def houses(count, seed):
    """Area and town decide the price. The other columns say nothing."""
    rng = np.random.default_rng(seed)
    area, town = rng.lognormal(4, 0.5, count), rng.integers(4, size=count)
    frame = pd.DataFrame(
        {
            "area": area,
            "town": np.array(list("abcd"))[town],
            "door": np.where(rng.random(count) < 0.2, np.nan, rng.normal(size=count)),
            "street": rng.integers(300, size=count).astype(str),
            "sold": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(900, size=count), "D"),
            "name": [f"{seed}/{at}" for at in range(count)],
        },
        index=[f"house {at}" for at in range(count)],
    )
    return frame, np.log(area) * np.array([1, 1.3, 0.9, 1.1])[town] + rng.normal(0, 0.1, count)


def grades(prices):
    return np.array(["low", "middle", "high"])[np.digitize(prices, [3.9, 4.7])]


X, Y = houses(1500, 0)
Q, TRUTH = houses(1000, 1)


@pytest.fixture(scope="module")
def regressor():
    return AutoKNeighborsRegressor(n_splits=2).fit(X, Y)


@pytest.fixture(scope="module")
def classifier():
    return AutoKNeighborsClassifier(n_splits=2).fit(X, grades(Y))


@parametrize_with_checks(
    [
        AutoKNeighborsClassifier(n_splits=2, n_rounds=1),
        AutoKNeighborsRegressor(n_splits=1, n_rounds=1),
    ],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "a weight multiplies a vote, while "
        "repeated rows would take up more of the k places"
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_beats_a_tuned_plain_knn(regressor, classifier):
    plain = make_pipeline(TableEncoder(), KNeighborsRegressorCV()).fit(X, Y)
    assert 1 - regressor.score(Q, TRUTH) < (1 - plain.score(Q, TRUTH)) / 3
    assert regressor.held_out_score_ == pytest.approx(regressor.score(Q, TRUTH), abs=0.01)
    assert classifier.score(Q, grades(TRUTH)) > 0.88


def test_importances_go_by_original_column(regressor, classifier):
    for model in (regressor, classifier):
        shares = pd.Series(model.feature_importances_, model.feature_names_in_)
        assert shares.sum() == pytest.approx(1)
        assert set(shares.nlargest(2).index) == {"area", "town"}
        assert shares["name"] == 0


def test_shares_give_the_prediction(regressor, classifier):
    found = pd.DataFrame(regressor.explain(Q[:20]))
    values = (found["share"] * found["target"]).groupby(found["query"]).sum()
    np.testing.assert_allclose(values, regressor.predict(Q[:20]))
    assert not found.duplicated(["query", "row"]).any()
    assert (found["index"] == X.index[found["row"]]).all()
    assert (found["target"] == Y[found["row"]]).all()
    votes = pd.DataFrame(classifier.explain(Q[:20]))
    shares = votes.pivot_table("share", "query", "target", "sum", fill_value=0)
    np.testing.assert_allclose(shares[classifier.classes_], classifier.predict_proba(Q[:20]))


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover(regressor, coverage):
    low, high = regressor.predict_interval(Q, coverage)
    assert np.mean((low <= TRUTH) & (high >= TRUTH)) == pytest.approx(coverage, abs=0.06)


@pytest.mark.parametrize("told", [False, True])
def test_repeated_rows_flatter_nothing(told):
    rng, rows = np.random.default_rng(0), np.arange(400).repeat(4)
    frame = pd.DataFrame(rng.normal(size=(400, 3))[rows], columns=list("abc"))
    frame += rng.normal(0, 0.1 * told, frame.shape)
    frame["owner"] = pd.Categorical(rows)
    noise = rng.normal(size=400)[rows] + rng.normal(0, 0.1 * told, len(rows))
    model = AutoKNeighborsRegressor(**QUICK).fit(frame, noise, groups=rows if told else None)
    assert model.held_out_score_ < 0.15


def test_rows_of_weight_zero_are_absent():
    kept = np.arange(len(X)) % 3 == 0
    weighted = AutoKNeighborsRegressor(**QUICK).fit(X, np.where(kept, Y, 99), sample_weight=kept)
    alone = AutoKNeighborsRegressor(**QUICK).fit(X[kept], Y[kept])
    np.testing.assert_array_equal(weighted.predict(Q), alone.predict(Q))
    np.testing.assert_array_equal(weighted.explain(Q[:3])["row"], 3 * alone.explain(Q[:3])["row"])


def test_class_weights_find_more_of_a_rare_class():
    rng = np.random.default_rng(0)
    y = rng.random(3000) < 0.05
    rows = rng.normal(size=(3000, 2)) + y[:, None]
    plain, balanced = (
        AutoKNeighborsClassifier(class_weight=weights, **QUICK).fit(rows, y).predict(rows[y] + 0.1)
        for weights in (None, "balanced")
    )
    assert balanced.mean() > plain.mean() + 0.3


def test_a_seed_repeats_with_any_threads_and_frames(capsys):
    frame = X[["area", "town", "door"]]
    one = AutoKNeighborsRegressor(n_jobs=1, **QUICK).fit(frame, Y)
    assert not capsys.readouterr().err
    other = clone(one).set_params(n_jobs=3, verbose=True)
    other.fit(pl.DataFrame(frame.to_dict("list")), pl.Series(Y))
    assert "100%" in capsys.readouterr().err
    np.testing.assert_array_equal(one.predict(frame), other.predict(frame))
    np.testing.assert_array_equal(one.predict(frame[9:10]), one.predict(frame)[9:10])


def test_a_pickle_names_only_public_classes(regressor):
    modules = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    loaded = Watcher(io.BytesIO(pickle.dumps(regressor))).load()
    assert {m for m in modules if not m.startswith("numpy")} == {"fastknn", "fastknn.search.index"}
    np.testing.assert_array_equal(loaded.predict_interval(Q), regressor.predict_interval(Q))


@pytest.mark.parametrize("count", [2, 3, 7])
def test_tiny_tables(count):
    labels = np.arange(count).astype(str)  # No class has a second row.
    shares = AutoKNeighborsClassifier().fit(X[:count], labels).predict_proba(Q[:5])
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert np.isfinite(AutoKNeighborsRegressor().fit(X[:count], Y[:count]).predict(Q[:5])).all()


def test_two_columns_are_found_among_many():
    rows = np.random.default_rng(0).normal(size=(600, 400))
    y = rows[:, 7] + rows[:, 300] > 0
    model = AutoKNeighborsClassifier(n_splits=1).fit(rows[:250], y[:250])
    assert model.score(rows[250:], y[250:]) > 0.88


def test_columns_that_say_nothing_give_the_mean():
    model = AutoKNeighborsRegressor(**QUICK).fit(X[["name"]].assign(one=1), Y)
    np.testing.assert_allclose(model.predict(Q[["name"]].assign(one=2)[:3]), Y.mean())


def test_a_failed_refit_changes_nothing(classifier):
    before = classifier.predict(Q[:9])
    with pytest.raises(ValueError, match="at least 2 groups"):
        classifier.fit(X[["area"]], Y > 4, groups=np.zeros(len(X)))
    np.testing.assert_array_equal(classifier.predict(Q[:9]), before)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, Y, "continuous"),
        ({}, grades(Y)[1:], "inconsistent numbers"),
        ({}, np.ones((len(X), 2)), "one output"),
        ({"n_splits": 6}, grades(Y), "n_splits must be at most 5"),
        ({"class_weight": {"top": 2}}, grades(Y), "not classes"),
    ],
)
def test_bad_input(settings, y, message):
    with pytest.raises(ValueError, match=message):
        AutoKNeighborsClassifier(**settings).fit(X, y)
