"""The data of a workload: generated, bundled with scikit-learn, or built by `bench.prepare`."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, load_iris

from bench import oracle
from bench.prepare import RAW_TABLES, path_of

STANDARDISED = {"california", "diamonds", "shuttle"}
FEWEST_ROWS, FEWEST_QUERIES = 1500, 50  # --scale shrinks nothing below these.


def mixture(rng, shape):
    """Thirty overlapping groups near a subspace, as real tables and embeddings lie."""
    rows, columns = shape
    rank = 2 + round(columns**0.5)
    hidden = 2 * rng.normal(size=(30, rank))[rng.integers(30, size=rows)]
    hidden += rng.normal(size=hidden.shape)
    X = hidden.astype(np.float32) @ rng.standard_normal((rank, columns), np.float32)
    return X + 0.2 * rng.standard_normal(shape, np.float32)


GENERATORS = {
    "gauss": lambda rng, shape: rng.standard_normal(shape, np.float32),
    "student": lambda rng, shape: rng.standard_t(3, shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "identical": lambda rng, shape: np.ones(shape),
    "mixture": mixture,
}


def _timestamps(X, rows):
    """The first column is a time, or for a fifth of the rows zero for "unknown"."""
    X[:, 0] = 1.7e9 + 1e7 * X[:, 0]
    X[::5, 0] = 0


def _far_half(X, rows):
    X[::2, 0] += 1e9


def _sentinel_queries(X, rows):
    X[rows:, 0] = -99_999


def _far_queries(X, rows):
    X[rows:] += 1e6


def _short_queries(X, rows):
    X[rows:] /= 255


# Each edits a matrix of so many rows, followed by the queries.
DISTORTIONS = {
    "timestamps": _timestamps,
    "far-half": _far_half,
    "sentinel-queries": _sentinel_queries,
    "far-queries": _far_queries,
    "short-queries": _short_queries,
}
BUNDLED = {"digits": load_digits, "iris": load_iris}


class Split(NamedTuple):
    """Training rows and queries with their targets, and the true answer to some of the queries."""

    X: np.ndarray
    y: np.ndarray
    Q: np.ndarray
    y_true: np.ndarray
    metric: str
    truth: oracle.Truth


@dataclass(frozen=True)
class Data:
    """How to make a split. What is left as None follows the method in bench/README.md."""

    source: str
    rows: int | None = None
    columns: int | None = None  # Beyond a real set's own, unrelated rows are joined.
    queries: int | None = None
    dtype: str | None = None
    metric: str = "euclidean"
    self_query: bool = False
    distortion: str | None = None

    def split(self, scale):
        return make_split(self, scale)

    @property
    def available(self):
        return self.source in GENERATORS | BUNDLED or path_of(self.source).exists()


@functools.cache
def shuffled(source):
    if source in BUNDLED:
        X, y = BUNDLED[source](return_X_y=True)
    else:
        with np.load(path_of(source)) as arrays:
            X, y = arrays["X"], arrays["y"]
    if source in STANDARDISED:
        X = (X - X.mean(axis=0)) / X.std(axis=0)
    order = np.random.default_rng(0).permutation(len(X))
    return X[order], y[order]


def raw_split(name, scale):
    """Frames in their makers' order. Their jobs join them again, to shuffle them several times."""
    X = pd.read_parquet(path_of(name))
    X = X.sample(min(len(X), max(int(len(X) * scale), FEWEST_ROWS)), random_state=0).sort_index()
    y, fifth = X.pop("target"), len(X) // 5
    return Split(X[fifth:], y[fifth:], X[:fifth], y[:fifth], "euclidean", None)


def make_split(data, scale=1.0):
    """The split that `data` describes, with `scale` times the rows and queries."""
    if data.source in RAW_TABLES:
        return raw_split(data.source, scale)
    if data.source == "iris":  # Repeated 100 times; even rows train, odd rows test.
        X, y = load_iris(return_X_y=True)
        X, y = np.tile(X, (100, 1)), np.tile(y, 100)
        return Split(X[::2], y[::2], X[1::2], y[1::2], data.metric, oracle.truth(X[::2], X[1::2]))

    rng, generate = np.random.default_rng(0), GENERATORS.get(data.source)
    if not generate:
        X, y = shuffled(data.source)
    columns = data.columns or X.shape[1]
    fifth = data.rows // 4 if generate else len(X) // 5
    held_out = min(fifth, 100_000 if columns <= 10 else 10_000)
    rows, queries = data.rows or len(X) - held_out, data.queries or held_out
    rows = min(rows, max(int(rows * scale), FEWEST_ROWS))
    queries = min(queries, max(int(queries * scale), FEWEST_QUERIES))

    if generate:
        X = generate(rng, (rows + queries, columns))
        y = X[:, :8].argmax(axis=1)
    else:
        kept = np.r_[:rows, -queries:0]
        X, y = X[kept], y[kept]
        others = [rng.permutation(X) for _ in range(columns // X.shape[1] - 1)]
        X = np.hstack([X, *others])[:, :columns]
    X = np.ascontiguousarray(X, data.dtype or ("float32" if columns >= 64 else "float64"))
    if data.distortion:
        DISTORTIONS[data.distortion](X, rows)
    if data.metric == "haversine":
        X = np.radians(X)
    asked = slice(rows) if data.self_query else slice(rows, None)
    truth = oracle.truth(X[:rows], X[asked], data.metric)
    return Split(X[:rows], y[:rows], X[asked], y[asked], data.metric, truth)
