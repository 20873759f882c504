"""What is common: small calls of the public API, whose kernels a wheel comes with.

To add to it, write a function under `@common`. It is called with each combination of the values
that are listed there.
"""

import itertools
import logging
import pickle
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import fastknn
from fastknn import Index
from fastknn.core.metrics import INDEXED_METRICS
from fastknn.runtime.arrays import Array
from fastknn.search.options import ALGORITHMS

CALLS: list[partial[None]] = []

DTYPES = ["float64", "float32", "uint8", "int64"]
METRICS = sorted(set(INDEXED_METRICS.values()))
ONE_METRIC_A_NORM = ["euclidean", "manhattan", "chebyshev"]
SPARSE_METRICS = [
    "cosine",
    "euclidean",
    "sqeuclidean",
    "manhattan",
    "inner_product",
    "hamming",
    "jaccard",
]
WEIGHTS = ["uniform", "distance"]


def common(**choices: Iterable[Any]) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        for values in itertools.product(*choices.values()):
            CALLS.append(partial(function, **dict(zip(choices, values, strict=True))))
        return function

    return register


def run_call(call: Callable[[], None]) -> None:
    logging.getLogger("fastknn").setLevel(logging.ERROR)  # That kernels compile is no news here.
    call()


def _rows(count: int, width: int, dtype: str = "float64", top: float = 100) -> Array:
    return np.random.default_rng(0).uniform(0, top, (count, width)).astype(dtype)


def _search(X: Any, **settings: Any) -> Index:
    """Every kind of query, in a batch that is large enough to be put in order, and for one row."""
    index = Index(X, **settings)
    for Q in (X[:300], X[:1]):
        radii = index.query(Q, 5)[0][:, -1]
        index.query_radius(Q, radii)
        index.query_radius(Q, radii, sort=False)
        index.count_radius(Q, radii)
    return index


@common(algorithm=ALGORITHMS, metric=ONE_METRIC_A_NORM, width=[3, 40])
def engines(algorithm: str, metric: str, width: int) -> None:
    _search(_rows(2000, width), metric=metric, algorithm=algorithm)


@common(algorithm=["kd_tree", "ball_tree"])
def trees_with_a_top(algorithm: str) -> None:
    Index(_rows(40_000, 3), algorithm=algorithm)


@common(metric=METRICS, dtype=DTYPES)
def metrics(metric: str, dtype: str) -> None:
    X = _rows(400, 2, dtype, top=1.5) if metric == "haversine" else _rows(400, 20, dtype)
    params = {"minkowski": {"p": 3}, "seuclidean": {"V": np.ones(20)}}
    params["mahalanobis"] = {"VI": np.eye(20)}
    _search(X, metric=metric, metric_params=params.get(metric))


@common(metric=["euclidean", "inner_product"], dtype=DTYPES)
def rows_that_bytes_would_blur(metric: str, dtype: str) -> None:
    X = _rows(2000, 40, dtype, top=3)
    X[:, 0] = np.arange(len(X)) % 2 * 250
    _search(X, metric=metric, algorithm="brute")


@common(metric=ONE_METRIC_A_NORM, dtype=["float64", "int64"])
def rows_that_float32_would_blur(metric: str, dtype: str) -> None:
    """Such as timestamps, with zeros where they are unknown."""
    X = _rows(6000, 3, dtype)
    X[:2000] += 10**12
    Index(X, metric, algorithm="kd_tree").query(X, 5)


@common(far_group=[False, True])
def pca_prefix(far_group: bool) -> None:
    """A group far from the others makes the prefix take its more precise form."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(15_000, 12)) @ rng.normal(size=(12, 192))
    X[:750] += 1000 * far_group
    index = _search(X, algorithm="kmeans")
    index.query(X[:1000], 5, recall=0.9)
    index.query(X[:10], 5, n_probe=2)


@common(metric=["euclidean", "manhattan"])
def queries_that_cells_blur(metric: str) -> None:
    X = _rows(4000, 16)
    Index(X, metric, algorithm="brute").query(X[:500] + 1e9, 1)


@common()
def all_rows_against_themselves() -> None:
    Index(_rows(14_000, 128), algorithm="brute").query(None, 1)


@common(metric=ONE_METRIC_A_NORM)
def approximate(metric: str) -> None:
    X = _rows(8000, 512)  # An exact query must cost enough for a short cut to be tried.
    index = Index(X, metric, n_clusters=20)
    index.query(X[:1000], 5, recall=0.9)
    index.query(X[:10], 5, n_probe=2)


@common(dtype=DTYPES, width=[3, 2, 4, 8])
def duplicates(dtype: str, width: int) -> None:
    X = _rows(1200, width, dtype, top=2).round()
    index = _search(X)
    index.query(X, 5)
    index.query(None, 5)


@common(algorithm=["kd_tree", "ball_tree", "brute"], metric=ONE_METRIC_A_NORM)
def among(algorithm: str, metric: str) -> None:
    """Rules that keep most rows, some, and hardly any, since each share has its own route."""
    X = _rows(2000, 3, top=10).round()
    index, numbers = Index(X, metric, algorithm=algorithm), np.arange(len(X))
    rules = [numbers % 4 > 0, numbers % 4 == 0, numbers[:10], fastknn.Before(numbers)]
    rules += [fastknn.Other(numbers % 4), fastknn.Same(numbers % 4), fastknn.Same(numbers % 400)]
    for rule in rules:
        index.query(None, 3, among=rule, partial=True)
        index.count_radius(None, 1, among=rule)
    index.query(X, 3, max_distance=1)


@common(dtype=["float64", "float32"], width=[4, 40])
def holes_and_outliers(dtype: str, width: int) -> None:
    X = _rows(2000, width, dtype)
    fastknn.LocalOutlierFactor().fit_predict(X[:200])
    X[X < 3] = np.nan
    _search(X, metric="nan_euclidean")
    fastknn.KNNImputer().fit(X).transform(X[:200])


@common(dtype=DTYPES)
def growing_and_saving(dtype: str) -> None:
    X = _rows(400, 3, dtype)
    index = Index(X)
    index.add(X[:5])
    index.remove([0])
    index.query(None, 5)
    pickle.loads(pickle.dumps(index)).query(X, 5)
    with tempfile.TemporaryDirectory() as folder:
        index.save(Path(folder, "index"))
        Index.load(Path(folder, "index"), mmap=False).query(X, 5)


@common(dtype=DTYPES, width=[3, 40, 200])
def clustering(dtype: str, width: int) -> None:
    fastknn.kmeans(_rows(1000, width, dtype), width, max_iter=3)


@common(metric=SPARSE_METRICS, dtype=["float64", "float32"])
def sparse_rows(metric: str, dtype: str) -> None:
    """Sparse integers are searched as floats."""
    X = sparse.random(400, 20_000, 0.0005, "csr", dtype, np.random.default_rng(0))
    _search(X, metric=metric)
    _search(X[np.arange(400) % 10], metric=metric)


@common(dtype=["int32", "int64"])
def many_sparse_rows(dtype: str) -> None:
    """They are sorted by size in pieces. SciPy has two types of index."""
    X = sparse.identity(40_000, format="csr")
    X.indices, X.indptr = X.indices.astype(dtype), X.indptr.astype(dtype)
    Index(X)


@common(metric=["hamming", "jaccard"])
def bits(metric: str) -> None:
    _search(_rows(400, 16, "uint8", top=256), metric=metric, metric_params={"n_bits": 128})
    flags = _rows(400, 128) < 10
    for X in (flags, sparse.csr_array(flags)):
        Index(X, metric).query(X, 5)


@common(weights=WEIGHTS, weighted_rows=[False, True], ties=["first", "share"])
def predictions(weights: str, weighted_rows: bool, ties: str) -> None:
    X, y = _rows(100, 3), np.arange(100) % 3
    settings: dict[str, Any] = {"weights": weights, "ties": ties}
    sample_weight = 1.0 + y if weighted_rows else None
    for tie_break in ("nearest", "lowest"):
        classifier = fastknn.KNeighborsClassifier(**settings, tie_break=tie_break)
        classifier.fit(X, y, sample_weight).predict(X)
        classifier.predict_proba(X)
    regressor = fastknn.KNeighborsRegressor(**settings).fit(X, y, sample_weight)
    regressor.predict(X, return_std=True)
    regressor.predict_interval(X)


@common(weights=WEIGHTS)
def other_predictions(weights: str) -> None:
    X, y = _rows(100, 3), np.arange(100) % 3
    fastknn.KNeighborsRegressor(10, weights=weights, degree=1).fit(X, y).predict(X)
    fastknn.RadiusNeighborsClassifier(30, weights=weights).fit(X, y).predict(X)
    fastknn.RadiusNeighborsRegressor(30, weights=weights).fit(X, y).predict(X)


@common(dtype=["float64", "float32"], metric=["canberra", "precomputed"])
def metrics_without_an_index(dtype: str, metric: str) -> None:
    X = _rows(50, 50, dtype)
    fastknn.NearestNeighbors(metric=metric).fit(X).kneighbors(X)


@common()
def tuning() -> None:
    X, y = _rows(200, 3), np.arange(200) % 3
    fastknn.KNeighborsClassifierCV().fit(X, y)
    fastknn.KNeighborsRegressorCV().fit(X, y)
    fastknn.edit(X, y)
    fastknn.condense(X, y)


@common(dtype=["float64", "float32"])
def tables(dtype: str) -> None:
    X, y = _rows(200, 3, dtype), np.arange(200) % 3
    for kind in ("full", "diagonal"):
        fastknn.MetricLearner(kind, n_rounds=1).fit_transform(X, y)
    fastknn.AutoKNeighborsClassifier(n_rounds=1).fit(X, y).predict(X)
    fastknn.AutoKNeighborsRegressor(n_rounds=1).fit(X, X.sum(axis=1)).predict_interval(X)
