"""Tables in which rows have copies, judged on rows that were held out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

import fastknn
from fastknn import KNeighborsClassifierCV, KNeighborsRegressor, KNeighborsRegressorCV
from fastknn.estimators.copies import find_copy_groups, nearest_others_in
from fastknn.tuning.objective import sampled_splits


def table(count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 2] + 0.5 * rng.normal(size=count)


(X, Y), (NEW_X, NEW_Y) = table(4000, 0), table(4000, 1)
TWICE = np.tile(np.arange(4000), 2)
BOOTSTRAP = np.random.default_rng(2).integers(0, 4000, 4000)
# The source of each row, and the noise on the rows and on their targets.
COPIES = {
    "twice": (TWICE, 0, 0),
    "bootstrap": (BOOTSTRAP, 0, 0),
    "a fifth twice": (TWICE[:4800], 0, 0),
    "seventy times": (np.arange(1500).repeat(70), 0, 0),
    "jittered": (TWICE, 0.01, 0),
    "jittered bootstrap": (BOOTSTRAP, 0.01, 0),
    "jittered targets too": (TWICE, 0.01, 0.02),
    "jittered as far as the next row": (TWICE, 0.05, 0),
    "as far, and the targets too": (TWICE, 0.05, 0.02),
    "as far, and the targets much": (TWICE, 0.05, 0.1),
    "five times as far": (np.arange(2000).repeat(5), 0.05, 0.1),
    "five times, and farther": (np.arange(2000).repeat(5), 0.1, 0.02),
}


def copied(sources, x_noise, y_noise, seed=3):
    noise = np.random.default_rng(seed).normal(size=(len(sources), 4))
    return X[sources] + x_noise * noise[:, :3], Y[sources] + y_noise * noise[:, 3]


def coverage(model, rows, y):
    low, high = model.predict_interval(rows, 0.9)
    return np.mean((low <= y) & (y <= high))


def groups_of(rows, y):
    return find_copy_groups(nearest_others_in(fastknn.Index(rows)), np.arange(len(rows)), y)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("kind", COPIES)
def test_intervals_cover_new_rows_with_and_without_copies(kind, weights):
    model = KNeighborsRegressor(weights=weights).fit(*copied(*COPIES[kind]))
    assert 0.88 <= coverage(model, NEW_X, NEW_Y) <= 0.95
    assert coverage(model, *copied(*COPIES[kind], seed=4)) >= 0.88


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("side", [3, 10])
def test_intervals_on_a_discrete_table_stay_narrow(side, weights):
    rng = np.random.default_rng(0)
    rows = rng.integers(0, side, (6000, 3))
    y = rng.normal(size=(side,) * 3)[tuple(rows.T)] + 0.1 * rng.normal(size=6000)
    model = KNeighborsRegressor(weights=weights).fit(rows[:3000], y[:3000])
    assert 0.87 <= coverage(model, rows[3000:], y[3000:]) <= 0.93


@pytest.mark.parametrize(
    "target",
    [
        lambda rows, y: rows[:, 0],
        lambda rows, y: 0.6 * rows[:, 0] + 0.4 * y,
        lambda rows, y: y.round(),
        lambda rows, y: np.maximum(y, 0),
        lambda rows, y: (2 * rows).round() @ [1, 3, 9] + 0.05 * y,
    ],
    ids=["smooth", "a little noisy", "rounded", "often zero", "steps"],
)
def test_neighbours_that_agree_without_being_copies_widen_no_interval(target):
    model = KNeighborsRegressor().fit(X, target(X, Y))
    assert 0.88 <= coverage(model, NEW_X, target(NEW_X, NEW_Y)) <= 0.92


def test_intervals_allow_for_new_rows_between_those_of_a_grid():
    rng = np.random.default_rng(0)
    rows, y = np.tile(np.arange(1000), 2)[:, None], np.tile(rng.normal(size=1000), 2)
    model = KNeighborsRegressor(weights="distance").fit(rows, y)
    assert coverage(model, rows + 0.5, rng.normal(size=2000)) >= 0.87


def test_intervals_from_a_graph_that_holds_few_neighbours():
    rows, y = copied(*COPIES["twice"])
    model = make_pipeline(
        fastknn.KNeighborsTransformer(n_neighbors=8), KNeighborsRegressor(metric="precomputed")
    ).fit(rows, y)
    assert 0.88 <= coverage(model[1], model[0].transform(NEW_X), NEW_Y) <= 0.95


@pytest.mark.parametrize("kind", ["twice", "bootstrap", "jittered", "jittered bootstrap"])
@pytest.mark.parametrize("classes", [False, True])
def test_the_chosen_k_suits_new_rows(kind, classes):
    rows, y = copied(*COPIES[kind])
    chooser = KNeighborsClassifierCV if classes else KNeighborsRegressorCV
    model = chooser().fit(rows, y > 0 if classes else y)
    held_out = model.score(NEW_X, NEW_Y > 0 if classes else NEW_Y)
    assert model.best_params_["n_neighbors"] > 10
    assert model.best_score_ == pytest.approx(held_out, abs=0.03)


def test_a_row_is_left_out_with_its_copies():
    sources = BOOTSTRAP[:600] % 500
    rows, y = X[sources], Y[sources]
    order = np.where(sources[:, None] == sources, np.inf, cdist(rows, rows)).argsort(kind="stable")
    expected = [r2_score(y, y[order[:, :k]].mean(axis=1)) for k in range(1, 6)]
    found = KNeighborsRegressorCV(5, "uniform").fit(rows, y).cv_results_["mean_test_score"]
    assert_allclose(found, expected)


def test_given_splits_are_used_as_they_are():
    rows, y = np.tile(X[:200], (2, 1)), np.tile(Y[:200], 2)
    cv = KFold(3, shuffle=True, random_state=0)
    theirs = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 9]}, cv=cv).fit(rows, y)
    ours = KNeighborsRegressorCV([1, 9], "uniform", cv).fit(rows, y)
    assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, theirs)))


@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize(("side", "count"), [(2, 900), (5, 300), (8, 1000), (20, 2000)])
def test_rows_that_are_equal_by_chance_are_not_copies(side, count, noise):
    rng = np.random.default_rng(0)
    rows = rng.integers(0, side, (count, 3))
    y = rng.normal(size=(side,) * 3)[tuple(rows.T)] + noise * rng.normal(size=count)
    assert groups_of(rows / rows.std(axis=0), y) is None
    assert groups_of(rows, (y > 0).astype(int)) is None


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_rows_that_are_near_by_chance_are_not_copies(columns):
    for y in (Y, X[:, 0], X[:, 0].round(), (X[:, 0] > 0).astype(int)):
        assert groups_of(X[:, :columns], y) is None


def test_small_classes_that_lie_apart_are_not_copies():
    assert groups_of(*make_blobs(500, 10, centers=100, cluster_std=0.1, random_state=0)) is None


@pytest.mark.parametrize("estimator", [KNeighborsRegressor(), LinearRegression()])
@pytest.mark.parametrize("kind", ["twice", "jittered"])
@pytest.mark.parametrize("most_test", [1000, 10_000])
def test_default_splits_keep_copies_together(kind, estimator, most_test):
    rng = np.random.default_rng(0)
    folds = sampled_splits(estimator, None, *copied(*COPIES[kind]), {}, 20_000, most_test, rng)
    for train, test in folds:
        assert len(train) > 6000
        assert np.isin(TWICE[test], TWICE[train]).mean() < 0.01


def test_feature_scales_are_not_judged_on_copies():
    search = fastknn.FeatureScaleSearch(KNeighborsRegressor(1), max_evaluations=4)
    assert search.fit(np.tile(X[:300], (2, 1)), np.tile(Y[:300], 2)).best_error_ > 0.3


def test_a_copy_does_not_shield_a_wrong_label_from_editing():
    labels = (X[:, 0] > 0) ^ (np.arange(4000) % 20 == 0)
    kept = fastknn.edit(X[TWICE], labels[TWICE], 1)
    assert np.mean(kept % 20 == 0) < 0.01
    assert_array_equal(*np.split(TWICE[kept], 2))
