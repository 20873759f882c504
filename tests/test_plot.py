import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from fastknn import (
    AutoKNeighborsRegressor,
    FeatureScaleSearch,
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
    MetricLearner,
    plot,
)

matplotlib.use("agg")

NAMES = [r"$\broken{$", "_hidden", "cost in $ or $"]  # Markup, to matplotlib.
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=NAMES)
X, Y = FRAME.to_numpy(), FRAME.to_numpy()[:, 0] ** 2


@pytest.fixture(autouse=True)
def _draw_and_close():
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).canvas.draw()  # Raises if a name was read as a formula.
    finally:
        plt.close("all")


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_feature_importances():
    model = AutoKNeighborsRegressor(n_splits=1).fit(FRAME, X[:, 1])
    ax = plot.feature_importances(model, most=2)
    assert texts(ax.get_yticklabels())[0] == NAMES[1]
    largest = sorted(model.feature_importances_, reverse=True)[:2]
    assert [bar.get_width() for bar in ax.patches] == largest
    ax = plot.feature_importances(MetricLearner().fit(X, X[:, 2]))
    assert texts(ax.get_yticklabels())[0] == "x2"
    with pytest.raises(NotFittedError):
        plot.feature_importances(AutoKNeighborsRegressor())


def test_target_distribution_of_a_raw_row():
    frame = FRAME.assign(kind=["a", "b"] * 40)
    model = AutoKNeighborsRegressor(n_splits=1).fit(frame, Y)
    ax = plot.target_distribution(model, frame.iloc[3])
    assert ax.lines[-1].get_xdata()[0] == pytest.approx(model.predict(frame[3:4])[0])


def test_score_by_k():
    def _flat(distances):
        return np.ones_like(distances)

    model = KNeighborsRegressorCV([5, 1, 3], ["distance", _flat]).fit(X, Y)
    given = plt.subplots()[1]
    assert plot.score_by_k(model, given) is given
    scores, best = model.cv_results_["mean_test_score"], model.best_params_["n_neighbors"]
    np.testing.assert_array_equal(given.lines[1].get_data(), [[1, 3, 5], scores[[3, 5, 1]]])
    assert given.lines[2].get_xydata().tolist() == [[best, scores.max()]]
    assert texts(given.get_legend().get_texts()) == ["distance", "_flat", f"best: k = {best}"]


def test_feature_scales():
    search = FeatureScaleSearch(KNeighborsRegressor(), max_evaluations=20).fit(FRAME, Y)
    ax = plot.feature_scales(search)
    assert texts(ax.get_yticklabels()) == NAMES
    np.testing.assert_allclose(
        [bar.get_width() for bar in ax.patches], search.transform(FRAME).std(0)
    )
    assert texts(plot.feature_scales(search, list("abc")).get_yticklabels()) == list("abc")
    with pytest.raises(ValueError, match="2 entries for 3 columns"):
        plot.feature_scales(search, ["a", "b"])


def test_distribution_of_values():
    model = KNeighborsRegressor(4).fit([[0], [1], [2], [3], [9]], [30, 10, 10, 50, 99])
    ax = plot.target_distribution(model, [1])
    assert [line[1].tolist() for line in ax.collections[0].get_segments()] == [
        [10, 0.5],
        [30, 0.25],
        [50, 0.25],
    ]
    assert ax.lines[1].get_xdata()[0] == 25


@pytest.mark.filterwarnings("error:X does not have valid feature names")
def test_distribution_of_classes():
    model = KNeighborsClassifier(30).fit(FRAME, np.resize(NAMES, len(X)))
    ax = plot.target_distribution(model, FRAME.iloc[0])
    assert texts(ax.get_yticklabels()) == model.classes_.tolist()
    np.testing.assert_allclose(
        [bar.get_width() for bar in ax.patches], model.predict_proba(FRAME)[0]
    )


def test_clusters_in_two_columns():
    ax = plot.clusters(FRAME[NAMES[:2]], [0.5, 0], k=4, n_clusters=3)
    dots, centres, neighbors, query = (each.get_offsets() for each in ax.collections)
    nearest = np.argsort(np.hypot(X[:, 0] - 0.5, X[:, 1]))[:4]
    np.testing.assert_array_equal(neighbors, X[nearest, :2])
    assert (len(dots), len(centres), query.tolist()) == (80, 3, [[0.5, 0]])
    assert ax.get_xlabel() == NAMES[0]


def test_clusters_projects_the_query_with_the_rows():
    *_, neighbors, query = (each.get_offsets() for each in plot.clusters(X, X[7]).collections)
    np.testing.assert_allclose(neighbors[0], query[0])


def test_bad_input_opens_no_figure():
    with pytest.raises(NotFittedError):
        plot.score_by_k(KNeighborsRegressorCV())
    with pytest.raises(ValueError, match="query must be one row"):
        plot.target_distribution(KNeighborsRegressor().fit(X, Y), X[:2])
    with pytest.raises(ValueError, match="one output"):
        plot.target_distribution(KNeighborsRegressor().fit(X, X), X[0])
    with pytest.raises(ValueError, match="2 columns"):
        plot.clusters(X[:, :1], [0])
    assert not plt.get_fignums()
