"""Checking answers against float64 direct differences."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

DEPTH = 1001  # The largest k of any workload, and one more for self queries.
PEER_ROUNDING = 1e-3  # Several peers compute in float32, through dot products.


class InexactPeer(Warning):
    """A peer missed true neighbours. Its time still counts, and the report names it."""


def check_close(found, expected, strict, rounding=1e-9):
    """Raise if fastknn's answer is wrong, and warn if a peer's is."""
    if strict:
        np.testing.assert_allclose(found, expected, rounding, rounding / 1000)
    elif not np.allclose(found, expected, PEER_ROUNDING, PEER_ROUNDING / 100):
        warnings.warn(f"{found} should be {expected}", InexactPeer, stacklevel=2)


class Truth(NamedTuple):
    """The numbers of some queries, and the sorted distances to their nearest rows."""

    queries: np.ndarray
    distances: np.ndarray


def distances(Q, X, metric="euclidean"):
    if metric == "haversine":
        return haversine_distances(Q, X)
    name = {"manhattan": "cityblock"}.get(metric, metric)
    # In blocks, so that the float64 copy of X stays in the cache.
    return np.hstack([cdist(Q, X[row : row + 4096], name) for row in range(0, len(X), 4096)])


def truth(X, Q, metric="euclidean"):
    """For the first queries, which every contender answers, and others spread over the batch."""
    queries = np.union1d(np.arange(min(8, len(Q))), np.linspace(0, len(Q) - 1, 9, dtype=int))
    found, depth = distances(Q[queries], X, metric), min(DEPTH, len(X))
    found.partition(depth - 1)
    return Truth(queries, np.sort(found[:, :depth]))


def check_nearest(split, answer, strict, skip=0):
    """Raise unless `answer` holds true neighbours. `skip` leaves out each query's own row."""
    reported, rows = answer
    for query, nearest in zip(*split.truth, strict=True):
        if query < len(rows):
            assert len(set(rows[query])) == rows.shape[1], "a row is repeated"
            found = distances(split.Q[[query]], split.X[rows[query]], split.metric)[0]
            expected = nearest[skip : skip + len(found)]
            check_close(found, expected, strict)
            if strict:  # Several peers report squared distances.
                check_close(reported[query], expected, strict)


def check_within(split, rows, radius, strict):
    """Raise unless `rows` are those within `radius`, leaving aside any at its very edge."""
    edge = radius * (1e-9 if strict else PEER_ROUNDING)
    queries = split.truth.queries[split.truth.queries < len(rows)]
    gaps = distances(split.Q[queries], split.X, split.metric) - radius
    for query, gap in zip(queries, gaps, strict=True):
        inside, possible = (set(np.flatnonzero(gap <= limit)) for limit in (-edge, edge))
        assert inside <= set(rows[query]) <= possible, f"wrong rows for query {query}"


def typical_radius(split, k):
    """A radius that holds about `k` rows."""
    return float(np.median(split.truth.distances[:, k - 1 : k + 1].mean(axis=1)))


def majority(labels):
    """The commonest label in each row, and the lowest among equals."""
    classes, codes = np.unique(labels, return_inverse=True)
    return classes.take([np.bincount(row).argmax() for row in codes.reshape(labels.shape)])


def check_votes(split, predictions, k):
    """Raise unless `predictions` are majority votes, wherever the k nearest rows are clear."""
    queries, nearest = split.truth
    clear = nearest[:, k] > nearest[:, k - 1] * (1 + PEER_ROUNDING)
    queries = queries[clear & (queries < len(predictions))]
    rows = distances(split.Q[queries], split.X).argpartition(k)[:, :k]
    np.testing.assert_array_equal(predictions[queries], majority(split.y[rows]))
