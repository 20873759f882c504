"""Every engine and filter, forced onto any input, and the inputs that strain them."""

import numpy as np

from fastknn.core.codecs.choice import INT8_BY_FEATURE, codecs_for
from fastknn.core.duplicates import NO_COPIES
from fastknn.core.metrics import resolve_metric
from fastknn.core.norms import L2
from fastknn.core.space import fit_space
from fastknn.engines.engine import BuildTask
from fastknn.engines.ivf.build import kmeans_cells
from fastknn.engines.ivf.engine import IvfEngine
from fastknn.engines.ivf.pca import principal_axes
from fastknn.engines.ivf.pca_prefix import make_prefix
from fastknn.runtime.cpu import LEVEL
from fastknn.search.checks import checked_rows
from fastknn.search.planner import Settings, Structure, build_structure
from fastknn.search.searcher import Searcher

# Each 8-bit codec that this CPU can run, also those that it would not choose.
INT8_CODECS = [codec for feature, codec in INT8_BY_FEATURE.items() if feature in LEVEL.features]
CELLS = ["kmeans", "floats", "prefix", "prefix and floats"] + ["older bytes"] * (
    len(INT8_CODECS) > 1
)
ENGINES = ["kd_tree", "ball_tree", "brute", *CELLS, "none"]


def searcher(engine, X, metric="euclidean", **params):
    rows = checked_rows(X, "X", 1)
    metric = resolve_metric(metric, params, rows.shape[1])
    if engine == "none":
        return Searcher(rows, metric, None)
    if engine not in CELLS[1:]:
        settings = Settings(engine, 9 if engine == "kmeans" else None, 0)
        return Searcher(rows, metric, build_structure(rows, metric, settings, 2))
    rng, space, prefix = np.random.default_rng(0), fit_space(rows, metric), None
    codec = codecs_for(metric.norm)[-1 if "floats" in engine else 0]
    if isinstance(metric.norm, L2):
        codec = INT8_CODECS[-1] if engine == "older bytes" else codec
        if "prefix" in engine:
            sample = space.embed(rows)[: len(rows), : space.width]
            axes, _ = principal_axes(sample, min(16, *sample.shape), rng, 2)
            prefix = make_prefix(axes, 16, "floats" not in engine, rng)
    cells = kmeans_cells(BuildTask(rows, metric, None, rng, 2), 7, codec, prefix)
    return Searcher(rows, metric, Structure(0, rows, NO_COPIES, IvfEngine(cells)))


def _with(X, where, value):
    X[where] = value
    return X


def _clusters(rng, n, d, spread):
    return rng.normal(size=(5, d))[rng.integers(5, size=n)] + spread * rng.normal(size=(n, d))


def _shell(rng, n, d):
    """Rows at nearly one distance from each other's mean: only float64 can order them."""
    X = rng.normal(size=(n, d))
    X *= (1 + 1e-9 * rng.random((n, 1))) / np.linalg.norm(X, axis=1, keepdims=True)
    return _with(X, slice(None, None, 7), 1e-12 * X[::7]) + 3


HARD_DATA = {
    "normal": lambda rng, n, d: rng.normal(size=(n, d)),
    "ties": lambda rng, n, d: rng.integers(0, 4, (n, d)),
    "near ties": lambda rng, n, d: rng.integers(0, 3, (n, d)) / 10 + 1e-10 * rng.random((n, d)),
    "shell": _shell,
    "offset": lambda rng, n, d: rng.normal(size=(n, d)) + 1.7e9 * (np.arange(d) == 0),
    "two offsets": lambda rng, n, d: rng.normal(size=(n, d)) + 1e7 * rng.integers(2, size=(n, 1)),
    "column scales": lambda rng, n, d: rng.normal(size=(n, d)) * np.logspace(-9, 9, d),
    "tiny": lambda rng, n, d: rng.normal(size=(n, d)) * 1e-30,
    "huge": lambda rng, n, d: rng.normal(size=(n, d)) * 1e30,
    "row scales": lambda rng, n, d: rng.normal(size=(n, d)) * 10 ** rng.uniform(-25, 25, (n, 1)),
    "outliers": lambda rng, n, d: _with(rng.normal(size=(n, d)), slice(None, None, 97), 1e12),
    "far": lambda rng, n, d: (
        rng.normal(size=(n, d)) * np.where(np.arange(n) % 19, 1, 1e15)[:, None]
    ),
    "heavy tails": lambda rng, n, d: rng.standard_cauchy((n, d)),
    "tight clusters": lambda rng, n, d: _clusters(rng, n, d, 1e-5),
    "low rank": lambda rng, n, d: rng.normal(size=(n, 2)) @ rng.normal(size=(2, d)),
    "signs": lambda rng, n, d: rng.choice([-1.0, 1.0], (n, 1)) * (rng.random((n, d)) < 0.98),
    "sparse": lambda rng, n, d: rng.random((n, d)) * (rng.random((n, d)) < 0.1),
    "copies": lambda rng, n, d: _with(rng.normal(size=(n, d)), rng.random(n) < 0.66, 0.25),
    "constant": lambda rng, n, d: np.full((n, d), 7.0),
}
