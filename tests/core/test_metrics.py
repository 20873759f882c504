"""What is particular to each metric."""

import numpy as np
import pytest

from fastknn import Index

X = np.random.default_rng(0).normal(size=(300, 4))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_each_row_is_at_exactly_zero_from_itself(metric, scale):
    rows = (X + [1.7e3, 0, 0, 0]) * scale
    distances, found = Index(rows, metric).query(rows, 1)
    assert not distances.any()
    assert (found[:, 0] == np.arange(300)).all()


@pytest.mark.parametrize(("metric", "blank"), [("cosine", 0.0), ("correlation", 0.1)])
def test_a_row_with_no_direction_is_at_one_from_all(metric, blank):
    rows = np.vstack([np.full(4, blank), X])
    distances, found = Index(rows, metric).query(rows[:2], 301)
    assert (distances[0] == 1).all()
    assert distances[1][found[1] == 0] == 1


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_large_p_neither_overflows_nor_underflows(scale):
    index = Index(np.array([[3, 3], [1, 2]]) * scale, "minkowski", {"p": 100})
    distances, _ = index.query([[0, 0]], 2)
    np.testing.assert_allclose(distances[0] / scale, [2, 3 * 2**0.01])


def test_a_singular_mahalanobis_ignores_what_it_gives_no_weight():
    index = Index(X * [1, 1e9, 1, 1], "mahalanobis", {"VI": np.diag([1.0, 0, 1, 1])})
    kept = X[:, [0, 2, 3]]
    np.testing.assert_allclose(index.query(X, 5), Index(kept).query(kept, 5), atol=1e-12)


@pytest.mark.parametrize(
    ("metric", "params", "message"),
    [
        ("canberra", None, "metric must be one of"),
        ("minkowski", {"p": 0.5}, "p must be a number from 1"),
        ("minkowski", {"w": [1, -1, 1, 1]}, "negative weights"),
        ("minkowski", {"w": [1, 1]}, r"w must have shape \(4,\)"),
        ("seuclidean", None, "needs V"),
        ("seuclidean", {"V": [1, 0, 1, 1]}, "positive variance"),
        ("mahalanobis", {"VI": -np.eye(4)}, "positive semi-definite"),
        ("mahalanobis", {"VI": np.eye(4) * np.nan}, "VI contains NaN"),
        ("cosine", {"p": 2}, "takes no 'p'"),
        ("haversine", None, "takes 2 columns"),
    ],
)
def test_bad_metrics_are_named(metric, params, message):
    with pytest.raises(ValueError, match=message):
        Index(X, metric, params)


def test_haversine_refuses_degrees():
    message = r"radians, in \(latitude, longitude\) order"
    with pytest.raises(ValueError, match=message):
        Index([[48.9, 2.3]], "haversine")
    with pytest.raises(ValueError, match=message):
        Index([[0.8, 0.1]], "haversine").query([[48.9, 2.3]], 1)
