"""`KDTree` and `BallTree`, against scikit-learn's."""

import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from sklearn.metrics import DistanceMetric

import fastknn

rng = np.random.default_rng(0)
X, Q = rng.random((300, 2)), rng.random((20, 2))
both = pytest.mark.parametrize("name", ["KDTree", "BallTree"])
each_metric = pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("KDTree", {}),
        ("KDTree", {"p": 3}),
        ("KDTree", {"metric": "infinity", "leaf_size": 2}),
        ("KDTree", {"metric": DistanceMetric.get_metric("manhattan")}),
        ("BallTree", {"metric": "haversine"}),
        ("BallTree", {"metric": "minkowski", "p": 1, "w": [1, 3]}),
        ("BallTree", {"metric": "mahalanobis", "V": np.cov(X.T) * 10}),
        ("BallTree", {"metric": "canberra"}),
        ("BallTree", {"metric": "pyfunc", "func": lambda a, b: np.abs(a - b).sum()}),
    ],
)


def trees(name, **settings):
    return (getattr(module, name)(X, **settings) for module in (fastknn, neighbors))


@each_metric
def test_nearest(name, settings):
    ours, theirs = trees(name, **settings)
    assert_allclose(ours.query(Q, 4), theirs.query(Q, 4))
    assert_array_equal(ours.query(Q, return_distance=False), theirs.query(Q)[1])


@each_metric
@pytest.mark.parametrize("r", [0.1, [0.1], np.linspace(0, 0.3, len(Q))])
def test_radius_gives_rows_first(name, settings, r):
    ours, theirs = trees(name, **settings)
    found, expected = (t.query_radius(Q, r, True, sort_results=True) for t in (ours, theirs))
    for lines, expected_lines in zip(found, expected, strict=True):
        assert lines.dtype == object
        assert_allclose(np.concatenate(lines), np.concatenate(expected_lines))
    assert list(map(set, ours.query_radius(Q, r))) == list(map(set, expected[0]))
    assert_array_equal(ours.query_radius(Q, r, count_only=True), list(map(len, expected[0])))


@both
def test_densities_and_correlations(name):
    ours, theirs = trees(name, sample_weight=np.arange(len(X)))
    assert_allclose(ours.kernel_density(Q, 0.1), theirs.kernel_density(Q, 0.1))
    for r in (0.2, [0.3, 0.05, 0.1]):
        assert_array_equal(ours.two_point_correlation(Q, r), theirs.two_point_correlation(Q, r))
    for mine, reference in zip(ours.get_arrays(), theirs.get_arrays(), strict=True):
        assert_array_equal(mine, reference)
    assert ours.sum_weight == theirs.sum_weight


@both
def test_the_interface_is_all_there_and_fits_either_library(name):
    ours, theirs = trees(name)
    assert isinstance(ours, type(theirs))
    assert ours.valid_metrics == theirs.valid_metrics
    # Anything that was only inherited would read the arrays of a tree that was never built.
    inherited = {n for n in dir(theirs) if n[0] != "_"} - {"valid_metrics"}
    assert inherited <= set(vars(inspect.getmro(type(ours))[1]))
    for module in (fastknn, neighbors):
        assert_allclose(module.NearestNeighbors().fit(ours).kneighbors(Q), theirs.query(Q, 5))


@both
@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
def test_pickles_hold_nothing_of_scikit_learn(name, metric):
    tree = fastknn.BallTree(X, metric=metric) if name == "BallTree" else fastknn.KDTree(X)
    density = tree.kernel_density(Q, 0.1)
    stored = pickle.dumps(tree)
    assert b"sklearn" not in stored
    assert b"fastknn.estimators" not in stored
    assert_array_equal(pickle.loads(stored).query(Q, 3), tree.query(Q, 3))
    assert_array_equal(pickle.loads(stored).kernel_density(Q, 0.1), density)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fastknn.KDTree(X, metric="haversine"), "not valid"),
        (lambda: fastknn.KDTree(X, leaf_size=0), "leaf_size"),
        (lambda: fastknn.KDTree([[np.nan]]), "NaN"),
        (lambda: fastknn.KDTree(X, sample_weight=[1]), "sample_weight"),
        (lambda: fastknn.KDTree(X).query(Q, 301), "k is 301"),
        (lambda: fastknn.KDTree(X).query(Q[:, :1]), "columns"),
        (lambda: fastknn.KDTree(X).query_radius(Q, 1, True, True), "count_only"),
        (lambda: fastknn.KDTree(X).query_radius(Q, 1, sort_results=True), "return_distance"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
