import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import neighbors
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastknn import FeatureScaleSearch, KNeighborsClassifier, KNeighborsRegressor
from fastknn.tuning.objective import sampled_splits

each_method = pytest.mark.parametrize("method", ["genetic", "annealing"])
KNN = KNeighborsRegressor(3)


def table(count, seed=0):
    """Two columns that matter, in unlike units, and two of noise."""
    rows = np.random.default_rng(seed).normal(size=(count, 4))
    return rows * [1e-3, 50, 1e4, 1], rows[:, 0] + np.sin(2 * rows[:, 1])


X, Y = table(150)


def searched(estimator=KNN, X=X, y=Y, max_evaluations=30, **settings):
    return FeatureScaleSearch(estimator, max_evaluations=max_evaluations, **settings).fit(X, y)


@each_method
@pytest.mark.parametrize("classes", [False, True])
def test_beats_both_starts_on_new_rows(method, classes):
    (new_X, new_y), knn, y = table(500, seed=1), KNN, Y
    if classes:
        knn, y, new_y = KNeighborsClassifier(3), Y > 0, new_y > 0
    search = FeatureScaleSearch(knn, method, max_evaluations=200)
    raw, standardised, found = (
        make_pipeline(scaler, knn).fit(X, y).score(new_X, new_y)
        for scaler in ("passthrough", StandardScaler(), search)
    )
    assert found > max(raw, standardised) + 0.03
    assert search.spreads_[2:].max() < search.spreads_[:2].min() / 2


@each_method
@pytest.mark.parametrize(
    ("knn", "y", "cv"),
    [
        (KNN, Y, KFold(3)),
        (KNN, Y, None),
        (KNeighborsRegressor(3, weights="gaussian", bandwidth=0.3), np.c_[Y, -(Y**2)], 2),
        (KNeighborsClassifier(3), np.where(Y > 0, "up", "down"), 3),
        (neighbors.KNeighborsRegressor(3), (50 * Y + 128).clip(0, 255).astype(np.uint8), 2),
    ],
)
def test_reports_the_cross_validated_errors(method, knn, y, cv):
    def error(scales):
        scoring, top = ("accuracy", 1) if y.dtype.kind == "U" else ("neg_mean_squared_error", 0)
        scores = cross_val_score(knn, X * scales, y, cv=cv or LeaveOneOut(), scoring=scoring)
        return pytest.approx(top - scores.mean())

    search = searched(knn, y=y, cv=cv, method=method)
    assert search.start_errors_ == {"raw": error(1), "standardised": error(1 / X.std(0))}
    assert search.best_error_ == error(search.scales_)
    assert search.best_error_ == search.history_[-1] <= min(search.start_errors_.values())
    assert len(search.history_) == 30
    assert (np.diff(search.history_) <= 0).all()


@each_method
def test_returns_the_better_start_when_nothing_beats_it(method):
    np.testing.assert_allclose(searched(max_evaluations=2, method=method).scales_, 1 / X.std(0))
    rows = np.random.default_rng(0).normal(size=(60, 9))
    rows[:30, 0] += 1000
    search = searched(KNeighborsClassifier(3), rows, np.arange(60) < 30, method=method)
    assert search.scales_.tolist() == [1] * 9


@each_method
def test_units_do_not_matter(method):
    units = 2.0 ** np.array([-60, -50, 40, 0])
    found = searched(X=X * units, method=method, max_evaluations=100)
    assert found.best_error_ < found.start_errors_["standardised"] / 2


@each_method
@pytest.mark.parametrize("bounds", [(0, 20), (2, 3), [(0, 5e3), (0.01, 0.01), (0, 0), (0, 1)]])
def test_scales_stay_within_bounds(method, bounds):
    scales, (low, high) = searched(method=method, bounds=bounds).scales_, np.transpose(bounds)
    assert ((low <= scales) & (scales <= high)).all()


def test_a_start_is_shrunk_to_fit_the_bounds_not_cut():
    assert searched(bounds=(0, 0.5)).start_errors_ == pytest.approx(searched().start_errors_)


def test_a_scale_can_be_exactly_zero():
    twins = np.arange(40) // 2  # Only an exact match with its twin predicts a row without error.
    rows, knn = np.c_[twins, X[:40, 3]], KNeighborsRegressor(3, weights="distance")
    assert searched(knn, rows, Y[twins], max_evaluations=200).scales_[1] == 0


def test_a_constant_column_does_not_disturb_the_search():
    rows = np.c_[X, np.full(len(X), 0.1)] * 1e-9
    search = searched(X=rows, max_evaluations=100)
    assert search.best_error_ < search.start_errors_["standardised"] / 2


@each_method
def test_only_the_seed_changes_the_result(method):
    searched(method=method)  # Imports may add warning filters.
    filters = list(warnings.filters)
    first = searched(method=method, n_jobs=1).scales_
    np.testing.assert_array_equal(searched(method=method, n_jobs=3).scales_, first)
    other = searched(method=method, random_state=np.random.RandomState(1)).scales_
    assert (other != first).any()
    assert warnings.filters == filters


def test_the_estimator_is_left_alone():
    knn = searched(KNeighborsRegressor(3)).estimator
    assert vars(knn) == vars(KNeighborsRegressor(3))


def test_a_random_splitter_is_drawn_once():
    cv = KFold(3, shuffle=True, random_state=np.random.RandomState(0))
    assert np.ptp(searched(cv=cv, bounds=(1, 1)).history_) == 0


@pytest.mark.parametrize(("cv", "count", "folds"), [(None, 1000, 1), (None, 150, 4), (5, 1000, 5)])
def test_large_data_is_sampled(cv, count, folds):
    splits = sampled_splits(KNN, cv, *table(count), {}, 110, 100, np.random.default_rng(0))
    assert [len(train) for train, _ in splits] == [110] * folds
    assert len(np.unique([test for _, test in splits])) == 100
    assert not any(np.isin(test, train).any() for train, test in splits)


def test_groups_reach_the_splitter():
    groups = np.arange(len(X)) % 5
    search = FeatureScaleSearch(KNN, cv=GroupKFold(3), max_evaluations=5).fit(X, Y, groups=groups)
    same = searched(cv=GroupKFold(3).split(X, Y, groups), max_evaluations=5)
    np.testing.assert_array_equal(search.history_, same.history_)
    by_default = FeatureScaleSearch(KNN, max_evaluations=5).fit(X, Y, groups=groups)
    same = searched(cv=GroupKFold(5).split(X, Y, groups), max_evaluations=5)
    np.testing.assert_array_equal(by_default.history_, same.history_)


def test_frames():
    frame = pd.DataFrame(X, columns=list("abcd"))
    search = searched(X=frame, y=pd.Series(Y)).set_output(transform="pandas")
    pd.testing.assert_frame_equal(search.transform(frame), frame * searched().scales_)
    np.testing.assert_array_equal(searched(X=pl.DataFrame(X)).scales_, search.scales_)
    with pytest.raises(ValueError, match="same order"):
        search.transform(frame[list("dcba")])


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_bar(verbose, capsys):
    searched(verbose=verbose)
    shown = capsys.readouterr().err
    assert "30/30" in shown if verbose else not shown


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": StandardScaler()}, "estimator must be a classifier or regressor"),
        ({"estimator": KNeighborsRegressor(20)}, "n_neighbors = 20"),
        ({"method": "best"}, "method must be"),
        ({"bounds": (2, 1)}, "low above its high"),
        ({"bounds": (-1, 1)}, "not negative"),
        ({"bounds": (0, np.inf)}, "finite"),
        ({"bounds": (0, 0)}, "above 0"),
        ({"bounds": [(0, 1)] * 4}, "each of the 3 columns"),
        ({"cv": 21}, "n_splits=21 greater than the number of samples"),
        ({"max_evaluations": 1}, "max_evaluations must be at least 2"),
        ({"elite_size": 16}, "population_size"),
        ({"mutation_rate": 2}, "mutation_rate"),
        ({"temperature": -1}, "temperature"),
        ({"step": np.inf}, "step"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_settings_raise_and_keep_the_fitted_scales(settings, message):
    search = searched(max_evaluations=2)
    before = search.transform(X)
    with pytest.raises((ValueError, TypeError), match=message):
        search.set_params(**settings).fit(X[:20, :3], Y[:20])
    np.testing.assert_array_equal(search.transform(X), before)


@parametrize_with_checks(
    [
        FeatureScaleSearch(KNN, max_evaluations=5),
        FeatureScaleSearch(KNeighborsClassifier(3), "annealing", max_evaluations=5),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_holes_are_taken_if_the_estimator_takes_them():
    X, y = table(300)
    X[np.arange(X.size).reshape(X.shape) % 11 == 0] = np.nan
    X = np.column_stack([X, np.full(len(X), np.nan)])
    model = KNeighborsRegressor(3, metric="nan_euclidean")
    search = FeatureScaleSearch(model, max_evaluations=80).fit(X, y)
    assert search.best_error_ < 0.9 * search.start_errors_["standardised"]
    assert np.isfinite(search.scales_).all()
    assert (np.isnan(search.transform(X)) == np.isnan(X)).all()
    with pytest.raises(ValueError, match="NaN"):
        FeatureScaleSearch(KNN).fit(X, y)
