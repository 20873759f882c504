"""Code that was written for scikit-learn's classes, and the other way round."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, neighbors
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastknn

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 3))
LABELS = (X[:, 0] + rng.normal(size=120) > 0.8).astype(int)
CLASSES = [name for name in neighbors.__all__ if hasattr(getattr(neighbors, name), "_fit")]


@pytest.mark.parametrize("name", CLASSES)
def test_ours_are_instances_of_theirs_and_fit_each_other(name):
    ours, theirs = (getattr(module, name)().fit(X, LABELS) for module in (fastknn, neighbors))
    assert isinstance(ours, type(theirs))
    assert ours.__sklearn_tags__() == theirs.__sklearn_tags__()
    expected = neighbors.NearestNeighbors().fit(X).kneighbors(X)
    assert_allclose(neighbors.NearestNeighbors().fit(ours).kneighbors(X), expected, atol=1e-7)
    assert_allclose(fastknn.NearestNeighbors().fit(theirs).kneighbors(X), expected)
    if hasattr(theirs, "_y"):
        assert_array_equal(ours._y, theirs._y)
    with pytest.raises(NotFittedError):
        fastknn.NearestNeighbors().fit(clone(theirs))


@pytest.mark.parametrize("name", ["kneighbors_graph", "radius_neighbors_graph"])
@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize(("caller", "owner"), [(fastknn, neighbors), (neighbors, fastknn)])
def test_graphs_of_each_others_models(name, include_self, caller, owner):
    model, graph = owner.NearestNeighbors(p=1).fit(X), getattr(caller, name)
    expected = getattr(neighbors, name)(X, 2, p=1, include_self=include_self)
    assert_array_equal(
        graph(model, 2, p=1, include_self=include_self).toarray(), expected.toarray()
    )
    with pytest.raises(ValueError, match="for p"):
        graph(model, 2)


@pytest.mark.parametrize(
    ("model", "result"),
    [
        (fastknn.KNeighborsClassifierCV(3), "best_score_"),
        (fastknn.KNeighborsRegressorCV(3), "best_score_"),
        (fastknn.FeatureScaleSearch(fastknn.KNeighborsRegressor(), max_evaluations=3), "history_"),
    ],
)
@pytest.mark.parametrize("key", ["groups", "sites"])
def test_groups_are_routed_to_the_splitter(model, result, key):
    groups, model = np.arange(120) % 7, clone(model).set_params(cv=GroupKFold(3))
    expected = getattr(model.fit(X, LABELS, groups=groups), result)
    with config_context(enable_metadata_routing=True):
        model = clone(model).set_params(cv=GroupKFold(3).set_split_request(groups=key))
        unchanged = StandardScaler(with_mean=False, with_std=False)
        after = [fastknn.KNeighborsRegressor()] if hasattr(model, "transform") else []
        make_pipeline(unchanged, model, *after).fit(X, LABELS, **{key: groups})
    assert_array_equal(getattr(model, result), expected)
    with pytest.raises(TypeError, match="enable_metadata_routing"):
        model.fit(X, LABELS, sites=groups)


def test_sample_weight_is_routed_on_request():
    weights, model = rng.uniform(size=120), fastknn.KNeighborsClassifierCV(3)
    expected = model.fit(X, LABELS, sample_weight=weights).best_score_
    with config_context(enable_metadata_routing=True):
        model = clone(model).set_fit_request(sample_weight=True)
        assert make_pipeline(model).fit(X, LABELS, sample_weight=weights)[0].best_score_ == expected


def test_calls_that_overlap_leave_the_warning_filters_alone():
    """The first call ends first, while the metric of each has swapped the filters."""
    first_in, second_in, first_out = Event(), Event(), Event()

    def query(entered, go_on):
        def metric(a, b):
            with warnings.catch_warnings():
                warnings.simplefilter("error", ImportWarning)
                entered.set()
                return float(go_on.wait(10))

        fastknn.NearestNeighbors(n_neighbors=1, metric=metric).fit([[0]]).kneighbors([[1]])

    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(query, first_in, second_in)
        first_in.wait(10)
        second = pool.submit(query, second_in, first_out)
        first.result()
        first_out.set()
        second.result()
    assert warnings.filters == before
