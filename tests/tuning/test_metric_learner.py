import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastknn import KNeighborsClassifier, KNeighborsRegressor, MetricLearner
from fastknn.tuning.examples import Examples
from fastknn.tuning.metric.gradient import LEAST_SHARE, SMOOTHING
from fastknn.tuning.metric.linear_map import LinearMap
from fastknn.tuning.metric.loss import search_graph


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def held_out_error(transformer, X, y):
    knn = (KNeighborsRegressor if y.dtype.kind == "f" else KNeighborsClassifier)(10)
    half = len(X) // 2
    return 1 - make_pipeline(transformer, knn).fit(X[:half], y[:half]).score(X[half:], y[half:])


def naive_loss(points, graph):
    y, weights, _ = graph.examples
    total = 0.0
    for query, rows in zip(graph.queries, graph.neighbors, strict=True):
        distances = np.sqrt(((points[rows] - points[query]) ** 2).sum(axis=1) + SMOOTHING)
        votes = weights[rows] * np.exp(-distances)
        if y.dtype.kind == "f":
            loss = abs(np.average(y[rows], weights=votes) - y[query]) ** 1.5
        else:
            loss = -np.log(np.average(y[rows] == y[query], weights=votes) + LEAST_SHARE)
        total += weights[query] * loss
    return total


@parametrize_with_checks(
    [MetricLearner(n_rounds=2), MetricLearner("diagonal", n_rounds=2)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeated rows are sampled differently"
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classes", [True, False])
@pytest.mark.parametrize(("components", "rate"), [(None, 0), (3, 0), (3, 0.1)])
def test_gradient_matches_finite_differences(rng, classes, components, rate):
    X = rng.normal(size=(50, 19)).astype(np.float32)
    y = rng.integers(3, size=50) if classes else rng.normal(size=50)
    start = components and rng.normal(size=(19, components)) / 4
    metric = LinearMap(np.arange(19) // 2, start, rate)
    metric.parameters += rng.normal(0, 0.1, len(metric.parameters))
    points = metric.points(X, 1)
    graph, _ = search_graph(points, Examples(y, rng.uniform(0.5, 2, 50), np.arange(50)), 40, 1)
    losses, by_points = graph.losses_and_gradient(points)
    assert losses.sum() == pytest.approx(naive_loss(X @ metric.matrix, graph), rel=1e-5)

    found, expected = metric.gradient(X, by_points, 1), []
    for at in range(len(found)):
        ends = []
        for change in (1e-6, -2e-6):
            metric.parameters[at] += change
            ends.append(naive_loss(X @ metric.matrix, graph))
        metric.parameters[at] += 1e-6
        expected.append((ends[0] - ends[1]) / 2e-6)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["diagonal", "full"])
@pytest.mark.parametrize("classes", [True, False])
def test_useless_columns_are_switched_off(rng, kind, classes):
    X = rng.normal(size=(2000, 10))
    y = (X[:, 0] * X[:, 1] > 0) if classes else X[:, 0] * X[:, 1]
    X *= 10.0 ** np.arange(-5, 5)
    learner = MetricLearner(kind)
    assert held_out_error(learner, X, y) < held_out_error(StandardScaler(), X, y) / 3
    assert learner.feature_importances_[:2].sum() > 0.7


def test_a_low_rank_matrix_finds_a_slanted_direction(rng):
    X, direction = rng.normal(size=(1500, 12)), rng.normal(size=12)
    learner = MetricLearner(n_components=1).fit(X, np.tanh(X @ direction))
    assert abs(np.corrcoef(learner.transform(X)[:, 0], X @ direction)[0, 1]) > 0.99
    np.testing.assert_allclose(learner.transform(X), X @ learner.components_.T)


@pytest.mark.parametrize("kind", ["diagonal", "full"])
def test_few_rows_and_many_columns_do_no_harm(rng, kind):
    errors = []
    for _ in range(5):  # All columns count alike, so standardising cannot be beaten by much.
        y = rng.integers(2, size=160)
        X = rng.normal(size=(160, 150)) + 0.25 * y[:, None]
        errors.append([held_out_error(t, X, y) for t in (MetricLearner(kind), StandardScaler())])
    learned, plain = np.mean(errors, axis=0)
    assert learned < plain + 0.04


@pytest.mark.parametrize("told", [False, True])
def test_copies_and_groups_do_not_vote_on_each_other(rng, told):
    X, rows = rng.normal(size=(300, 4)), np.arange(300).repeat(5)
    y = X[:, 0] + rng.normal(0, 0.5, 300)
    X = X[rows] + rng.normal(0, 0.2 if told else 1e-3, (len(rows), 4)) * [1, 1, 0, 0]
    learner = MetricLearner("diagonal").fit(X, y[rows], groups=rows if told else None)
    assert learner.feature_importances_[0] > 0.5


def test_weights_decide_whose_targets_count(rng):
    X, first = rng.normal(size=(800, 2)), np.arange(800) < 400
    y = np.where(first, X[:, 0], X[:, 1])
    light = MetricLearner("diagonal").fit(X, y, sample_weight=np.where(first, 1, 1e-3))
    assert light.feature_importances_[0] > 0.8
    absent = MetricLearner("diagonal").fit(X, y, sample_weight=first)
    alone = MetricLearner("diagonal").fit(X[first], y[first])
    np.testing.assert_array_equal(absent.scales_, alone.scales_)


def test_threads_and_memory_order_change_nothing(rng):
    X = rng.normal(size=(12_000, 20))
    one = MetricLearner(n_rounds=2, n_jobs=1).fit(X, X[:, 0])
    three = MetricLearner(n_rounds=2, n_jobs=3).fit(np.asfortranarray(X), X[:, 0])
    np.testing.assert_array_equal(one.components_, three.components_)
    np.testing.assert_array_equal(one.transform(X[5:6]), one.transform(X)[5:6])


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"kind": "round"}, {}, "kind must be"),
        ({"n_components": 3}, {}, "n_features = 2"),
        ({"target_type": "text"}, {}, "target_type must be"),
        ({"n_rounds": 0}, {}, "n_rounds"),
        ({}, {"groups": [0] * 10}, "at least 2 groups"),
        ({}, {"groups": [0, 1]}, "groups has shape"),
        ({}, {"sample_weight": [0] * 10}, "all weights at zero"),
    ],
)
def test_bad_input(rng, settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        MetricLearner(**settings).fit(rng.normal(size=(10, 2)), np.arange(10.0), **arguments)
