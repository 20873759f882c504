from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from fastknn import condense, edit

both = pytest.mark.parametrize("select", [edit, condense])


def noisy_grid(count=400, side=12, seed=0):
    """Integer rows, so with ties and conflicting duplicates, in four noisy classes."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, side, (count, 3))
    return X, np.where(rng.random(count) < 0.3, rng.integers(0, 4, count), X[:, 0] * 4 // side)


@pytest.mark.parametrize("k", [1, 2, 3, 4, 9])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_edit_drops_exactly_the_outvoted(k, metric):
    X, y = noisy_grid()
    distances = cdist(X, X, metric) + np.diag(np.full(len(X), np.inf))
    tallies = [Counter(y[np.argsort(line, kind="stable")[:k]]) for line in distances]
    expected = [row for row, votes in enumerate(tallies) if votes[y[row]] == max(votes.values())]
    assert edit(X, y, k, metric=metric).tolist() == expected


def test_edit_keeps_the_best_row_of_a_class_that_would_vanish():
    X = np.array([*range(20), 2.4, 10.4, 10.5])[:, None]
    kept = edit(X, [0] * 20 + [1] * 3, n_neighbors=5)
    assert kept.tolist() == [*range(20), 21]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("metric", ["euclidean", "chebyshev"])
def test_condensed_rows_classify_all_but_conflicting_duplicates(seed, metric):
    X, y = noisy_grid(seed=seed)
    kept = condense(X, y, metric=metric)
    distances = cdist(X, X, metric)
    conflicting = ((distances == 0) & (y[:, None] != y)).any(1)
    assert conflicting.any()
    assert ((y[kept][distances[:, kept].argmin(1)] == y) | conflicting).all()
    assert (np.diff(kept) > 0).all()


def test_condense_keeps_few_rows_of_clean_classes():
    X = np.random.default_rng(0).normal(size=(1000, 2))
    assert len(condense(X, X[:, 0] > 0)) < 80


def test_condense_copes_with_alternating_classes():
    assert len(condense(np.arange(2000)[:, None], np.arange(2000) % 2)) == 2000


def test_condense_ends_when_a_row_is_not_its_own_nearest():
    X = [[0, 0], [0, 0], [0, 0], [1, 0]]
    assert condense(X, [0, 1, 1, 1], metric="cosine").tolist() == [0, 1, 2, 3]


@both
def test_no_class_is_lost_among_identical_rows(select):
    y = np.array([0] * 20 + [1, 2])
    assert set(y[select(np.ones((22, 2)), y)]) == {0, 1, 2}


@both
def test_the_names_and_forms_of_the_input_change_nothing(select):
    X, y = noisy_grid()
    expected, names = select(X.astype(float), y), np.array(list("dbca"))[y]
    frame = pd.DataFrame(X, index=np.arange(len(X))[::-1])
    for rows, labels in [
        (X.tolist(), names.tolist()),
        (np.asfortranarray(X, np.uint8), 3.0 - y[:, None]),
        (frame, pd.Series(names, frame.index, "category")),
    ]:
        np.testing.assert_array_equal(select(rows, labels), expected)


@both
@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1], "one label for each of 5 rows"),
        ([0, 1, 0, 1, np.nan], "y contains NaN"),
        ([0.5, 1, 0, 1, 2], "continuous"),
        (["a", "b", None, "a", "b"], "missing values"),
    ],
)
def test_bad_labels(select, y, message):
    with pytest.raises(ValueError, match=message):
        select(np.eye(5), y)


@both
def test_bad_rows(select):
    with pytest.raises(ValueError, match="X contains NaN"):
        select(np.full((5, 2), np.nan), [0, 1, 0, 1, 0])


@pytest.mark.parametrize("k", [0, 5])
def test_bad_n_neighbors(k):
    with pytest.raises(ValueError, match="n_neighbors"):
        edit(np.eye(5), [0, 1, 0, 1, 0], k)


@pytest.mark.parametrize("side", [3, 12, 1000])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_tomek_drops_both_ends_of_every_link_whatever_the_order(side, metric):
    X, y = noisy_grid(150, side)
    distances = cdist(X, X, metric) + np.diag(np.full(len(X), np.inf))
    nearest = distances == distances.min(axis=1, keepdims=True)
    linked = (nearest & nearest.T & (y != y[:, None])).any(axis=1)
    kept = edit(X, y, method="tomek", metric=metric)
    assert set(y[kept]) == set(y)
    assert kept[np.isin(y[kept], y[~linked])].tolist() == np.flatnonzero(~linked).tolist()


def test_tomek_links_equal_rows_and_keeps_every_class():
    X = [[0], [0], [0], [5], [5], [6], [20], [21]]
    assert edit(X, list("aabaabac"), method="tomek").tolist() == [3, 4, 5, 7]
    assert edit([[1]], ["a"], method="tomek").tolist() == [0]
    with pytest.raises(ValueError, match="method must be"):
        edit(X, list("aabaabac"), method="tomec")
