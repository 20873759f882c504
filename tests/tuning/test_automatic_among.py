"""The automatic models under a rule, and with groups."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastknn import AutoKNeighborsClassifier, AutoKNeighborsRegressor, Other, Same
from fastknn.tuning.auto import base

# Each site has its own place and offset, so its rows say nothing about another site's.
rng, SITES = np.random.default_rng(0), np.arange(900) % 30
X = rng.normal(size=(30, 2))[SITES] + rng.normal(0, 0.03, (900, 2))
y = rng.normal(size=30)[SITES] + rng.normal(0, 0.1, 900)
WEIGHTS = 1.0 * (np.arange(600) % 7 > 0)
QUICK = {"n_rounds": 2, "n_splits": 2}


@pytest.fixture(scope="module")
def regressor():
    return AutoKNeighborsRegressor(**QUICK).fit(X[:600], y[:600], sample_weight=WEIGHTS)


@pytest.mark.parametrize("among", [Other(SITES[:600], SITES[600:]), SITES[:600] < 4])
def test_only_eligible_rows_vote(regressor, among, monkeypatch):
    monkeypatch.setattr(base, "_BATCH_ROWS", 128)
    lines = regressor.explain(X[600:], among=among)
    sites = SITES[lines["row"]]
    assert (sites != SITES[600 + lines["query"]] if isinstance(among, Other) else sites < 4).all()
    expected = np.bincount(lines["query"], lines["share"] * lines["target"])
    assert_allclose(regressor.predict(X[600:], among=among), expected)


def test_intervals_are_calibrated_under_the_rule(regressor):
    among = Other(SITES[:600], SITES[600:])
    low, high = found = regressor.predict_interval(X[600:], among=among)
    assert 0.8 < np.mean((low <= y[600:]) & (y[600:] <= high)) < 0.97
    loaded = pickle.loads(pickle.dumps(regressor))
    assert_array_equal(loaded.predict_interval(X[600:], among=among), found)


def test_a_query_with_no_eligible_row(regressor):
    classifier = AutoKNeighborsClassifier(**QUICK).fit(X[:600], y[:600] > 0)
    among = Same(SITES[:600], [0, 99])
    for method in (classifier.predict, regressor.predict, regressor.explain):
        with pytest.raises(ValueError, match="query 1 has no neighbors"):
            method(X[:2], among=among)
    for method in (classifier.predict_proba, regressor.predict):
        found = method(X[:2], among=among, partial=True)
        assert np.isfinite(found[0]).all()
        assert np.isnan(found[1]).all()
    assert not len(regressor.explain(X[:2], among=[], partial=True)["row"])


def test_groups_are_held_out_whole(regressor):
    model = AutoKNeighborsRegressor(**QUICK).fit(X, y, groups=SITES)
    for rows in model._tests:
        assert_array_equal(np.flatnonzero(np.isin(SITES, SITES[rows])), rows)
    assert model.held_out_score_ < 0.5 < regressor.held_out_score_
