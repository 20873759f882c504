"""The engine of approximate search, forced onto any input, and its calibration."""

import math

import numpy as np
import oracle
import pytest
from forced import CELLS, HARD_DATA, searcher
from numpy.testing import assert_allclose, assert_array_equal

from fastknn.core.source import Source
from fastknn.search.batches import BatchRunner
from fastknn.search.recall import calibrate
from fastknn.search.request import Request


def estimated(engine, X, request, k, effort, metric="euclidean"):
    search = searcher(engine, X, metric)
    shortcut = search.structure.engine.approximations().with_effort(effort)
    source = Source(search.rows, search.metric, search.structure.next_copy)
    return BatchRunner(shortcut, source).nearest(request, k)


def assert_real_rows(answer, X, Q):
    distances, rows = answer
    assert rows.min() >= 0
    assert (np.diff(np.sort(rows), axis=1) > 0).all()
    assert (np.diff(distances, axis=1) >= 0).all()
    assert_allclose(distances, np.take_along_axis(oracle.all_distances(X, Q), rows, axis=1), 1e-11)


@pytest.mark.parametrize("kind", HARD_DATA)
@pytest.mark.parametrize("engine", CELLS)
def test_any_effort_gives_k_real_rows_on_hard_data(engine, kind):
    data = HARD_DATA[kind](np.random.default_rng(0), 1230, 40)
    X, Q = data[30:], data[:40]
    for k, effort in ((1, 0.01), (7, 0.3), (300, 0.01)):
        assert_real_rows(estimated(engine, X, Request(Q, 2), k, effort), X, Q)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "correlation"])
@pytest.mark.parametrize("engine", CELLS)
def test_recall_rises_with_effort_until_the_answer_is_exact(engine, metric):
    data = np.random.default_rng(1).normal(size=(3100, 150)) / np.arange(1, 151) ** 0.8
    X, Q = data[100:], data[:100]
    exact, _ = oracle.nearest(X, Q, 5, metric)
    answers = [estimated(engine, X, Request(Q, 2), 5, effort, metric) for effort in (0.02, 0.3, 3)]
    low, high, _ = ((found <= exact[:, -1:] * (1 + 1e-9)).mean() for found, _ in answers)
    assert 0.3 < low < 0.9 < high
    oracle.assert_nearest(answers[-1], X, Q, metric)


@pytest.mark.parametrize("engine", CELLS)
def test_rows_that_may_not_be_reported_take_no_places(engine):
    X = np.random.default_rng(2).normal(size=(2000, 24))
    alive = X[:, 0] > 1.5
    answer = estimated(engine, X, Request(X[:50], 2, None, alive), 9, 0.05)
    assert_real_rows(answer, X, X[:50])
    assert alive[answer[1]].all()
    own = np.arange(50)
    answer = estimated(engine, X, Request(X[:50], 2, own), 1, 0.05)
    assert_real_rows(answer, X, X[:50])
    assert (answer[1][:, 0] != own).all()


@pytest.mark.parametrize("engine", CELLS)
def test_an_answer_does_not_depend_on_the_rest_of_the_batch(engine):
    X = np.random.default_rng(3).normal(size=(2000, 24))
    _, together = estimated(engine, X, Request(X[:300] + 0.3, 2), 6, 0.1)
    for query in (0, 299):
        _, alone = estimated(engine, X, Request(X[[query]] + 0.3, 1), 6, 0.1)
        assert_array_equal(alone[0], together[query])


def calibrated(misses_at, recall, work=0.1):
    """Calibrate on a sample so large that it leaves no doubt. Returns the effort and the tries."""
    places, tries = np.linspace(0, 1, 200_000).reshape(10, -1).T, []

    def attempt(effort):
        tries.append(effort)
        return 1.0 * (places < misses_at(effort)), work

    return calibrate(attempt, np.zeros_like(places), recall), tries


@pytest.mark.parametrize("recall", [0.3, 0.8, 0.95, 0.99])
@pytest.mark.parametrize(("start", "slope"), [(0.6, 5), (0.2, 2.5), (0.3, 25), (0, 9)])
def test_calibration_finds_about_the_least_effort(start, slope, recall):
    def misses_at(effort):
        return math.exp(-((start + slope * effort) ** 2))

    effort, tries = calibrated(misses_at, recall)
    assert 1 - misses_at(effort) >= recall - 1e-4
    assert misses_at(effort) > 0.7 * (1 - recall) or effort <= 0.02
    assert len(tries) <= 6


def test_calibration_gives_up_if_no_effort_is_enough_or_none_saves_work():
    assert calibrated(lambda effort: 0.2, 0.95)[0] is None
    assert calibrated(lambda effort: 0.049, 0.95, work=1.0)[0] is None
    effort, tries = calibrated(lambda effort: 0.2, 0.95, work=1.0)
    assert (effort, len(tries)) == (None, 1)


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("engine", CELLS)
def test_rows_of_no_length_are_not_taken_for_near_ones(engine, metric):
    data = np.random.default_rng(4).normal(size=(2100, 64))
    X, Q = data[100:], data[:100]
    X[:3] = 0 if metric == "cosine" else [[0], [1], [-2]]
    assert estimated(engine, X, Request(Q, 2), 3, 0.2, metric)[1].min() >= 3


@pytest.mark.parametrize("engine", CELLS[1:])
def test_a_crowd_of_ties_does_not_push_out_nearer_rows(engine):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(3000, 8))
    X[:1500] = 0
    Q = 0.45 * rng.normal(size=(200, 8))
    found, _ = estimated(engine, X, Request(Q, 2), 4, 0.9)
    assert (found <= oracle.nearest(X, Q, 4)[0] * 1.01).all()
