import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.metrics import accuracy_score, log_loss, mean_absolute_error, r2_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    ShuffleSplit,
    cross_val_predict,
)
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastknn import (
    Index,
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
)
from fastknn.tuning import candidates

WEIGHTS = ["uniform", "distance", "gaussian"]
PLAIN = {KNeighborsClassifierCV: KNeighborsClassifier, KNeighborsRegressorCV: KNeighborsRegressor}
both = pytest.mark.parametrize("chooser", PLAIN)

rng = np.random.default_rng(0)
X = rng.integers(0, 5, (120, 3))  # Full of ties and duplicates.
VALUES = X[:, 0] + rng.normal(size=len(X))
LABELS = np.array(list("cab"))[np.digitize(VALUES, [1, 2.5])]
Y = {KNeighborsClassifierCV: LABELS, KNeighborsRegressorCV: VALUES}
ROW_WEIGHTS = rng.uniform(0.2, 3, len(X))


def assert_as_grid_search(
    chooser, X=X, y=None, sizes=(1, 2, 4, 7), weights=WEIGHTS, cv=3, scoring=None, fit=(), **rest
):
    y, grid = Y[chooser] if y is None else y, {"n_neighbors": sizes, "weights": weights}
    ours = chooser(sizes, weights, cv, scoring, **rest).fit(X, y, **dict(fit))
    theirs = GridSearchCV(PLAIN[chooser](**rest), grid, cv=cv, scoring=scoring)
    theirs.fit(X, y, **dict(fit))
    assert set(ours.cv_results_) == {key for key in theirs.cv_results_ if "time" not in key}
    for key, found in ours.cv_results_.items():
        if key.endswith("test_score") and not key.startswith("rank"):
            np.testing.assert_allclose(found, theirs.cv_results_[key], atol=1e-12, err_msg=key)
        elif key.startswith("param") or chooser is KNeighborsClassifierCV:
            assert list(found) == list(theirs.cv_results_[key])
    assert (ours.best_params_, ours.best_index_) == (theirs.best_params_, theirs.best_index_)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@both
@pytest.mark.parametrize(
    "case",
    [
        {},
        {"sizes": [9, 2, 5], "weights": ["gaussian", None], "bandwidth": 0.7},
        {"weights": [lambda d: 1 / (1 + d / (1 + d[:, -1:]))]},
        {"cv": ShuffleSplit(3, random_state=0), "metric": "manhattan"},
        {"cv": GroupKFold(3), "fit": {"groups": np.arange(len(X)) % 7}},
        {"cv": [(np.arange(len(X)) < 70, np.arange(60, 100))]},
        {"X": sparse.csr_matrix(X), "sizes": [3, 6]},
        {"X": cdist(X, X), "metric": "precomputed", "sizes": [3, 6]},
    ],
)
def test_equals_grid_search(chooser, case):
    assert_as_grid_search(chooser, **case)


@pytest.mark.parametrize(
    "case",
    [
        {"tie_break": "nearest"},
        {"tie_break": "nearest", "scoring": "balanced_accuracy"},
        {"y": np.column_stack([VALUES > 2, X[:, 1] > 1])},
        {"y": np.array(["_rare", *LABELS[1:]]), "cv": KFold(3)},
        {"scoring": "f1_macro"},
        {"scoring": "neg_log_loss"},
        {"scoring": "roc_auc", "y": np.where(VALUES > 2, "high", "low")},
        {"cv": LeaveOneOut(), "X": X[:15], "y": LABELS[:15], "sizes": [1, 3]},
    ],
)
def test_classifier_equals_grid_search(case):
    assert_as_grid_search(KNeighborsClassifierCV, **case)


def narrow_quantiles(model, X, y):
    """A scorer that reads the frame, the settings, and predictions for other rows too."""
    spread = np.ptp(model.predict_quantiles(X, [0.1, 0.9]), axis=1).mean()
    return model.predict(X[X["a"] > 1]).mean() - spread + model.n_neighbors / 10


@pytest.mark.parametrize(
    "case",
    [
        {"y": np.column_stack([VALUES, X[:, 1], np.zeros(len(X))])},
        {"scoring": "neg_mean_squared_error"},
        {"scoring": "neg_median_absolute_error"},
        {"scoring": narrow_quantiles, "X": pd.DataFrame(X, columns=list("abc"))},
    ],
)
def test_regressor_equals_grid_search(case):
    assert_as_grid_search(KNeighborsRegressorCV, **case)


@pytest.mark.parametrize(
    ("chooser", "scoring", "method", "score"),
    [
        (KNeighborsClassifierCV, None, "predict", accuracy_score),
        (KNeighborsClassifierCV, "neg_log_loss", "predict_proba", log_loss),
        (KNeighborsRegressorCV, None, "predict", r2_score),
        (KNeighborsRegressorCV, "neg_mean_absolute_error", "predict", mean_absolute_error),
    ],
)
@pytest.mark.parametrize("row_weights", [None, ROW_WEIGHTS])
def test_leave_one_out_scores_the_pooled_predictions(chooser, scoring, method, score, row_weights):
    y = Y[chooser]
    results = chooser([1, 4], scoring=scoring).fit(X, y, sample_weight=row_weights).cv_results_
    pooled = [[] for _ in results["params"]]
    for train, test in LeaveOneOut().split(X):
        weights = None if row_weights is None else row_weights[train]
        model = PLAIN[chooser]().fit(X[train], y[train], weights)
        for found, params in zip(pooled, results["params"], strict=True):
            found.extend(getattr(model.set_params(**params), method)(X[test]))
    expected = np.array([score(y, found, sample_weight=row_weights) for found in pooled])
    np.testing.assert_allclose(results["mean_test_score"], -expected if scoring else expected)


@both
def test_sample_weight_counts_in_the_votes_and_scores_of_folds(chooser):
    y, (train, test) = Y[chooser], np.split(np.arange(len(X)), [80])
    results = chooser(4, cv=[(train, test)]).fit(X, y, sample_weight=ROW_WEIGHTS).cv_results_
    for params, found in zip(results["params"], results["mean_test_score"], strict=True):
        model = PLAIN[chooser](**params).fit(X[train], y[train], ROW_WEIGHTS[train])
        assert found == pytest.approx(model.score(X[test], y[test], ROW_WEIGHTS[test]))


def test_a_scorer_without_sample_weight_is_used_with_a_warning():
    model = KNeighborsRegressorCV(3, scoring=lambda model, X, y: model.n_neighbors)
    with pytest.warns(UserWarning, match="unweighted"):
        assert model.fit(X, VALUES, sample_weight=ROW_WEIGHTS).best_score_ == 3


@pytest.mark.parametrize("scoring", [None, "f1_macro"])
def test_one_search_a_fold(scoring, monkeypatch):
    searches, query = [], Index.nearest
    monkeypatch.setattr(Index, "nearest", lambda *args: searches.append(args[2]) or query(*args))
    KNeighborsClassifierCV(4, cv=3, scoring=scoring).fit(X, LABELS)
    assert searches == [4, 4, 4]


@both
def test_blocks_and_threads_change_nothing(chooser, monkeypatch):
    def scores(n_jobs):
        return chooser(8, n_jobs=n_jobs).fit(X, Y[chooser]).cv_results_["mean_test_score"]

    whole = scores(1)
    monkeypatch.setattr(candidates, "_BLOCK", 100)
    np.testing.assert_allclose(scores(1), whole)
    np.testing.assert_array_equal(scores(3), scores(1))


@pytest.mark.parametrize(
    ("n_neighbors", "cv", "kept"),
    [(10**12, None, range(1, 10)), (30, 3, range(1, 7)), ([7, 6, 10**30, 2], 3, [6, 2])],
)
def test_candidates_larger_than_a_training_fold_are_dropped(n_neighbors, cv, kept):
    model = KNeighborsRegressorCV(n_neighbors, "uniform", cv).fit(X[:10], VALUES[:10])
    assert model.cv_results_["param_n_neighbors"].tolist() == list(kept)


@both
def test_usual_forms_of_input_score_alike(chooser):
    y, index = Y[chooser], np.arange(len(X))[::-1]
    expected = chooser(4, cv=3).fit(X, y).cv_results_["mean_test_score"]
    for rows, targets in [
        (X.tolist(), y.tolist()),
        (np.asfortranarray(X, ">f4"), y),
        (pd.DataFrame(X, index, dtype="Int64"), pd.Series(y, index, "category")),
        (pl.DataFrame(X), pl.Series(y)),
    ]:
        found = chooser(4, cv=3).fit(rows, targets).cv_results_["mean_test_score"]
        np.testing.assert_array_equal(found, expected)


def test_answers_as_the_best_model_also_after_pickling():
    frame = pd.DataFrame(X, np.arange(len(X)) + 500, list("abc"))
    model = pickle.loads(pickle.dumps(KNeighborsRegressorCV().fit(frame, VALUES)))
    best = KNeighborsRegressor(**model.best_params_).fit(frame, VALUES)
    for method, args in {
        "predict": [True],
        "predict_range_proba": [0, 2],
        "predict_quantiles": [[0.2, 0.7]],
        "predict_interval": [0.8],
        "kneighbors": [],
        "explain": [],
    }.items():
        np.testing.assert_equal(*(getattr(each, method)(frame, *args) for each in (model, best)))
    assert (model.kneighbors_graph() != best.kneighbors_graph()).nnz == 0
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("cba")])


def test_works_with_metadata_routing_enabled():
    with config_context(enable_metadata_routing=True):
        model = KNeighborsClassifierCV(3, cv=3, scoring="f1_macro").fit(X, LABELS)
    assert model.best_score_ == model.fit(X, LABELS).best_score_


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_bar(verbose, capsys):
    KNeighborsClassifierCV(3, cv=4, verbose=verbose).fit(X, LABELS)
    shown = capsys.readouterr().err
    assert "4/4" in shown if verbose else not shown


@pytest.mark.parametrize(
    ("settings", "fit", "message"),
    [
        ({"n_neighbors": 0}, {}, "n_neighbors must be at least 1"),
        ({"n_neighbors": [3, 2.5]}, {}, "n_neighbors must be an integer"),
        ({"n_neighbors": []}, {}, "n_neighbors has no candidates"),
        ({"n_neighbors": [20]}, {}, "smallest training fold has 19 rows"),
        ({"weights": ["uniform", "near"]}, {}, "weights must be"),
        ({"weights": []}, {}, "weights has no candidates"),
        ({"bandwidth": -1}, {}, "bandwidth"),
        ({"scoring": "best"}, {}, "scoring"),
        ({"scoring": ["r2"]}, {}, "scoring must be one"),
        ({"scoring": lambda *_: {"r2": 1}}, {}, "scoring must return one number"),
        ({"cv": 21}, {}, "n_splits=21 greater than the number of samples"),
        ({"cv": 20}, {}, "test fold is too small"),
        ({"cv": []}, {}, "cv gives no splits"),
        ({"cv": [([0, 1], [])]}, {}, "no test rows"),
        ({}, {"groups": np.zeros(20)}, "at least 2 groups"),
        ({}, {"groups": np.arange(19)}, "groups has shape"),
        ({}, {"groups": np.r_[np.nan, :19]}, "groups contains missing"),
        ({}, {"sample_weight": -np.ones(20)}, "sample_weight must be finite and not negative"),
        ({}, {"sample_weight": np.zeros(20)}, "zero"),
    ],
)
def test_bad_settings_raise_and_keep_the_fitted_model(settings, fit, message):
    model = KNeighborsRegressorCV(3).fit(X, VALUES)
    before = model.predict(X)
    with pytest.raises((ValueError, TypeError), match=message):
        model.set_params(**settings).fit(X[:20, :2], VALUES[:20], **fit)
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.filterwarnings("ignore:.*candidates score NaN")
@parametrize_with_checks(
    [KNeighborsClassifierCV(), KNeighborsRegressorCV()],
    expected_failed_checks=lambda _: {
        "check_class_weight_classifiers": "Accuracy prefers a k too small for the weights."
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@both
@pytest.mark.parametrize("cv", [None, 2])
@pytest.mark.parametrize("effort", [{"recall": 0.9}, {"n_probe": 2}])
def test_an_effort_holds_for_every_search(chooser, cv, effort, monkeypatch):
    X, calls, query = np.random.default_rng(0).normal(size=(200, 3)), [], Index.nearest

    def spy(self, request, k):
        calls.append({"n_probe": request.n_probe, "recall": request.recall})
        return query(self, request, k)

    monkeypatch.setattr(Index, "nearest", spy)
    chooser(5, cv=cv, **effort).fit(X, (X[:, 0] > 0).astype(int)).predict(X)
    assert (
        calls == [{"n_probe": None, "recall": None} | effort] * 3
    )  # Two folds, or a look for copies and one.


@both
def test_a_pickle_without_an_effort_is_exact(chooser):
    X, y = [[0], [1], [5], [6]], [0, 0, 1, 1]
    model = chooser(2).fit(X, y)
    del model.n_probe, model.recall
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.get_params() == chooser(2).get_params()
    assert loaded.fit(X, y).predict(X).tolist() == y


@pytest.mark.parametrize("settings", [{}, {"ties": "share"}, {"metric": "canberra"}, {"degree": 1}])
@pytest.mark.parametrize("routing", [False, True])
def test_groups_are_left_out_whole(settings, routing):
    rng = np.random.default_rng(0)
    rows, values = rng.integers(1, 5, (80, 2)) * 1.0, rng.integers(0, 3, 80) * 1.0
    groups = rng.choice(list("abcde"), 80)
    with config_context(enable_metadata_routing=routing):
        model = KNeighborsRegressorCV([2, 7, 79], ["uniform", "gaussian"], **settings)
        results = model.fit(rows, values, groups=groups).cv_results_
    assert results["param_n_neighbors"].max() == 7
    for params, score in zip(results["params"], results["mean_test_score"], strict=True):
        plain = KNeighborsRegressor(**params, **settings)
        predicted = cross_val_predict(plain, rows, values, groups=groups, cv=LeaveOneGroupOut())
        assert score == pytest.approx(r2_score(values, predicted))
