"""Bars appear for slow calls within `progress()`, and at no other time."""

import re
import threading
import time

import numpy as np
import pytest

import fastknn
from fastknn.runtime import progress, threads
from fastknn.search import planner

X = np.random.default_rng(0).random((8000, 64))


@pytest.fixture
def impatient(monkeypatch):
    """A clock that runs faster, so that the calls can be short."""
    monkeypatch.setattr(progress, "_DELAY", 0.01)
    monkeypatch.setattr(progress, "_INTERVAL", 0.002)
    monkeypatch.setattr(threads, "_SHOWN_WORK", threads._SHOWN_WORK / 20)
    build = planner.build_engine  # A fit of these rows could end before the watcher looks.
    monkeypatch.setattr(planner, "build_engine", lambda *args: time.sleep(0.3) or build(*args))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_slow_fit_and_a_slow_query_show_bars_and_give_the_same(n_jobs, impatient, capsys):
    expected = fastknn.Index(X, "manhattan").query(X, 3)
    with fastknn.progress(), fastknn.progress():
        index = fastknn.Index(X, "manhattan", n_clusters=300, n_jobs=n_jobs)
        answer = index.query(X, 3)
    np.testing.assert_array_equal(answer, expected)
    shown = capsys.readouterr().err
    assert "fastknn fit" in shown
    assert re.search(r"fastknn query: +[1-9]\d?%", shown)


def test_quick_calls_and_the_users_own_work_show_nothing(capsys):
    index = fastknn.Index(X[:100])
    index.query(X[:1], 1)
    with fastknn.progress():
        stop = time.monotonic() + 1.3
        while time.monotonic() < stop:
            index.query(X[:1], 1)
    assert capsys.readouterr().err == ""


def test_an_error_ends_the_watching():
    with pytest.raises(ZeroDivisionError), fastknn.progress():
        threads.run(lambda task: 1 / task, [1, 0], 2)
    assert not threads.TALLIES
    assert "fastknn progress" not in [thread.name for thread in threading.enumerate()]


def test_only_the_outermost_tasks_are_counted():
    with fastknn.progress():
        sums = threads.run(lambda task: sum(threads.run(abs, [task] * 5, 2)), [1, 2, 3], 2)
        [tally] = threads.TALLIES.values()
    assert (sums, tally.steps, tally.finished) == ([5, 10, 15], 1, [True] * 3)
