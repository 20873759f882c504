"""Measures of density: all rows' neighbours, the outlier factor, and counts within a radius."""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from bench import oracle
from bench.contenders import THREADS, Contender
from bench.data import FEWEST_ROWS, Data, Split
from bench.other_rows import Rows, add_peers
from bench.targets import faster, figure
from bench.timing import measure, measure_call

add_peers({"pynndescent": Contender("pynndescent", "pynndescent")})

K, CHECKED = 20, 16
GRAPH_K, GRAPH_CHECKED = 15, 300
EARTH_RADIUS = 6371  # Kilometres.


def _every_row(X):
    return Split(X, None, X, None, "euclidean", None)


def _sample(X, count):
    return X[np.random.default_rng(7).permutation(len(X))[: max(int(count), FEWEST_ROWS)]]


def _standardised(arrays, scale):
    X = arrays["X"].astype(np.float64)
    return _every_row(_sample((X - X.mean(axis=0)) / X.std(axis=0), len(X) * scale))


def _pca50(arrays, scale, rows=50_000):
    """Rows on their first 50 principal axes."""
    X = _sample(arrays["X"], rows * scale).astype(np.float64)
    X -= X.mean(axis=0)
    return _every_row((X @ np.linalg.eigh(X.T @ X)[1][:, :-51:-1]).astype(np.float32))


def _true_factor(X, row):
    def nearest(rows):
        distances = cdist(X[rows], X)
        distances[np.arange(len(rows)), rows] = np.inf
        found = np.argsort(distances, axis=1, kind="stable")[:, :K]
        return np.take_along_axis(distances, found, axis=1), found

    def density(row):
        (distances,), (found,) = nearest([row])
        return 1 / np.maximum(distances, nearest(found)[0][:, -1]).mean()

    return np.mean([density(other) for other in nearest([row])[1][0]]) / density(row)


def outlier_factor(contender, split):
    result, model = measure_call(
        lambda: contender.estimator("LocalOutlierFactor", n_neighbors=K).fit(split.X)
    )
    close = 1e-5 if contender.ours else 0.05  # Peers break ties in other ways.
    np.testing.assert_allclose(-model.negative_outlier_factor_[0], _true_factor(split.X, 0), close)
    return result


def graph(contender, split):
    """Each row's nearest rows. As in UMAP, the row itself counts as one of them."""

    def neighbours(X):
        if contender.ours:
            return contender.library.Index(X).query(X, GRAPH_K)
        index = contender.library.NNDescent(X, n_neighbors=GRAPH_K, n_jobs=THREADS, random_state=0)
        return index.neighbor_graph[::-1]

    neighbours(split.X[:5000])  # pynndescent compiles its kernels in each process.
    result, answer = measure_call(lambda: neighbours(split.X))
    truth = cdist(split.X[:GRAPH_CHECKED], split.X)
    found = np.take_along_axis(truth, answer[1][:GRAPH_CHECKED], axis=1)
    nearest = np.sort(np.partition(truth, GRAPH_K)[:, :GRAPH_K])
    if contender.ours:
        oracle.check_close(found, nearest, strict=True)
    return result | {"recall": np.mean(found <= nearest[:, -1:] * (1 + 1e-9))}


def _as_euclidean(split, radius):
    """Rows, queries and radius. Places on the sphere become points in space, an arc its chord."""
    if split.metric != "haversine":
        return split.X, split.Q, radius

    def points(places):
        north, east = places.T
        ring = np.cos(north)
        return np.column_stack([ring * np.cos(east), ring * np.sin(east), np.sin(north)])

    return points(split.X), points(split.Q), 2 * np.sin(radius / 2)


def count(contender, split, radius):
    X, Q, chord = _as_euclidean(split, radius)
    if contender.ours:
        result, counts = measure(
            lambda: contender.library.Index(split.X, split.metric),
            lambda index: index.count_radius(split.Q, radius),
        )
    else:
        result, counts = measure(
            lambda: contender.library.KDTree(X, balanced_tree=False),
            lambda tree: tree.query_ball_point(Q, chord, workers=THREADS, return_length=True),
        )
    gaps, counts = cdist(Q[:CHECKED], X) - chord, counts[:CHECKED]
    assert ((gaps <= -1e-12).sum(axis=1) <= counts).all()
    assert (counts <= (gaps <= 1e-12).sum(axis=1)).all()
    return result


def _counts(radius):
    return dict.fromkeys(["fastknn", "scipy"], partial(count, radius=radius))


_factors = dict.fromkeys(["fastknn", "intelex", "scikit-learn"], outlier_factor)

BUILDERS = {}
WORKLOADS = {
    "other/graph_pca50_sift": (
        Rows("sift", partial(_pca50, rows=200_000)),
        dict.fromkeys(["fastknn", "pynndescent"], graph),
        faster(1),
        figure("recall", own="pynndescent"),
    ),
    "other/outliers_shuttle": (Rows("shuttle", _standardised), _factors, faster(6)),
    "other/outliers_pca50_sift": (Rows("sift", _pca50), _factors, faster(6)),
    "other/count_motorcycle": (Data("motorcycle"), _counts(0.01), faster(5)),
    "other/count_cities": (
        Data("cities", queries=8000, metric="haversine"),
        _counts(300 / EARTH_RADIUS),
        faster(8),
    ),
}
