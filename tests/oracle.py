"""Naive float64 search, written apart from the product: all distances, then a stable sort."""

import numpy as np


def _direction(rows):
    lengths = np.sqrt((rows**2).sum(axis=-1, keepdims=True))
    return rows / np.where(lengths > 0, lengths, 1)


def _distances(X, q, metric, p=2, w=1, V=None, VI=None):
    gaps = np.abs(X - q)
    match metric:
        case "euclidean":
            return np.sqrt((gaps**2).sum(axis=1))
        case "sqeuclidean":
            return (gaps**2).sum(axis=1)
        case "manhattan":
            return gaps.sum(axis=1)
        case "chebyshev":
            return gaps.max(axis=1)
        case "canberra":
            return (gaps / (np.abs(X) + np.abs(q))).sum(axis=1)
        case "minkowski" if p == np.inf:
            return (gaps * (np.asarray(w) > 0)).max(axis=1)
        case "minkowski":
            return (w * gaps**p).sum(axis=1) ** (1 / p)
        case "seuclidean":
            return np.sqrt((gaps**2 / V).sum(axis=1))
        case "mahalanobis":
            return np.sqrt(np.maximum((((X - q) @ VI) * (X - q)).sum(axis=1), 0))
        case "cosine":
            return 1 - (_direction(X) * _direction(q)).sum(axis=1)
        case "correlation":
            X, q = X - X[:, :1], q - q[0]
            return _distances(X - X.mean(axis=1, keepdims=True), q - q.mean(), "cosine")
        case "inner_product":
            return -(X * q).sum(axis=1)
        case "hamming":
            return (q != X).mean(axis=1)
        case "jaccard":
            X, q = X != 0, q != 0
            return (q != X).sum(axis=1) / np.maximum((X | q).sum(axis=1), 1)
        case "nan_euclidean":
            shared = (~np.isnan(gaps)).sum(axis=1)
            return np.sqrt(np.nansum(gaps**2, axis=1) * len(q) / np.where(shared, shared, np.nan))
        case "haversine":
            north, east = (np.sin(gaps / 2) ** 2).T
            share = north + np.cos(X[:, 0]) * np.cos(q[0]) * east
            return 2 * np.arcsin(np.sqrt(np.clip(share, 0, 1)))


def all_distances(X, Q, metric="euclidean", **params):
    X, Q = np.asarray(X, np.float64), np.asarray(Q, np.float64)
    return np.array([_distances(X, q, metric, **params) for q in Q]).reshape(len(Q), len(X))


def nearest(X, Q, k, metric="euclidean", **params):
    """Distances and rows. With `Q=None`, each row is the query and is left out."""
    table = all_distances(X, X if Q is None else Q, metric, **params)
    if Q is None:
        np.fill_diagonal(table, np.nan)
    rows = np.argsort(table, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(table, rows, axis=1), rows


def assert_nearest(answer, X, Q, metric="euclidean", **params):
    """The answer is the oracle's, but for swaps within the rounding of float64."""
    distances, rows = answer
    table = all_distances(X, Q, metric, **params)
    close = {"rtol": 1e-11, "atol": 1e-13 if metric in ("cosine", "correlation") else 0}
    np.testing.assert_allclose(distances, np.sort(table, axis=1)[:, : rows.shape[1]], **close)
    np.testing.assert_allclose(distances, np.take_along_axis(table, rows, axis=1), **close)
    steps = np.diff(distances, axis=1)
    assert ((steps > 0) | ((steps == 0) & (np.diff(rows, axis=1) > 0))).all()
