"""The sweep's second half: the trees, transformers and options, through each form of input.

Each task is two functions that make a model, ours and its nearest equal in scikit-learn, and a
call. Where scikit-learn lacks an option, NumPy over its neighbours does the same job.
Our answer must be the one that we give for a plain array.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

import numpy as np
from scipy import sparse
from sklearn import neighbors
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler
from sklearn.utils import _safe_indexing

from bench.jobs.search import K
from bench.jobs.sweep import numbers, predict, same
from bench.jobs.tables import boosting
from bench.oracle import typical_radius
from bench.timing import measure

FORMS = {
    "array": same,
    "lists": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "pandas": lambda X: import_module("pandas").DataFrame(X).add_prefix("x"),
    "polars": lambda X: import_module("polars").from_numpy(X, orient="row"),
    "csr": sparse.csr_array,
}
DENSE, TABLES = tuple(FORMS)[:-1], ("array", "pandas", "polars")


@dataclass(frozen=True)
class Task:
    ours: Callable  # From (fastknn, X, y) to a fitted model.
    theirs: Callable  # From (scikit-learn's neighbours module, X, y).
    call: Callable = predict  # From a model and queries to an array.
    rows: Callable = same  # Applied to X and Q before their form.
    forms: tuple = tuple(FORMS)
    has_large: bool = True  # The peer's fit may be quadratic.


def alike(make, *rest, **options):
    return Task(make, make, *rest, **options)


def estimator(name, **parameters):
    return lambda library, X, y: getattr(library, name)(n_neighbors=K, **parameters).fit(X, y)


def regressor(**parameters):
    fit = estimator("KNeighborsRegressor", **parameters)
    return lambda library, X, y: fit(library, X, numbers(y))


def transform(model, Q):
    return model.transform(Q)


def distances(model, Q):
    return model.kneighbors(Q)[0]


def with_holes(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)


def as_bits(X):
    return 1.0 * (np.sin(X @ np.random.default_rng(0).normal(size=(X.shape[1], 64)) / 8) > 0.5)


class Lines:
    """`degree=1` in NumPy, on scikit-learn's neighbours."""

    def __init__(self, library, X, y):
        self.search = library.NearestNeighbors(n_neighbors=K).fit(X)
        self.X, self.y = np.asarray(X), numbers(y)

    def predict(self, Q):
        rows = self.search.kneighbors(Q, return_distance=False)
        offsets, y = self.X[rows] - np.asarray(Q)[:, None], self.y[rows]
        centre = offsets.mean(axis=1, keepdims=True)
        across = (offsets - centre).transpose(0, 2, 1)
        gram = across @ (offsets - centre) + np.eye(self.X.shape[1])
        return y.mean(axis=1) - (centre @ np.linalg.solve(gram, across @ y[..., None])).ravel()


class SharedTies:
    """`ties="share"` in NumPy: scikit-learn's k-th distance, and then all rows within it."""

    def __init__(self, library, X, y):
        self.search, self.y = library.NearestNeighbors(n_neighbors=K).fit(X), numbers(y)

    def predict(self, Q):
        last = self.search.kneighbors(Q)[0][:, -1] * (1 + 1e-6)
        graph = self.search.radius_neighbors_graph(Q, last.max(), mode="distance")
        query = np.arange(len(last)).repeat(np.diff(graph.indptr))
        nearer = graph.data < last[query] * (1 - 2e-6)
        tied = (graph.data <= last[query]) & ~nearer
        share = (K - np.bincount(query, nearer)) / np.bincount(query, tied)
        return np.bincount(query, (nearer + tied * share[query]) * self.y[graph.indices]) / K


class Intervals:
    """Conformal intervals in NumPy, from scikit-learn's neighbours of 5,000 left-out rows."""

    def __init__(self, library, X, y):
        self.search, self.y = library.NearestNeighbors(n_neighbors=K).fit(X), numbers(y)
        near = self.y[self.search.kneighbors(X[:5000], K + 1, return_distance=False)[:, 1:]]
        errors = np.abs(near.mean(axis=1) - self.y[:5000])
        self.floor = errors.mean() / 2
        self.factor = np.quantile(errors / (near.std(axis=1) + self.floor), 0.9)

    def predict_interval(self, Q):
        near = self.y[self.search.kneighbors(Q, return_distance=False)]
        return near.mean(axis=1) + [[-1], [1]] * (self.factor * (near.std(axis=1) + self.floor))


class AmongHalf:
    """Predicts from every second row. scikit-learn is fitted on those alone."""

    def __init__(self, library, X, y):
        mask = np.arange(len(y)) % 2 == 0
        self.options = {"among": mask} if hasattr(library, "Same") else {}
        if not self.options:
            X, y = _safe_indexing(X, np.flatnonzero(mask)), y[mask]
        self.model = regressor()(library, X, y)

    def predict(self, Q):
        return self.model.predict(Q, **self.options)


def tasks(radius=None):
    def query(tree, Q):
        return tree.query(Q, K)[0]

    def count(tree, Q):
        if hasattr(tree, "count_radius"):
            return tree.count_radius(Q, radius)
        return tree.query_radius(Q, radius, count_only=True)

    def their_encoder(library, X, y):
        imputer = SimpleImputer(strategy="median", add_indicator=True)
        return make_pipeline(imputer, RobustScaler()).fit(X)

    def kd_tree(library, X, y):
        return library.KDTree(X)

    return {
        "KDTree": alike(kd_tree, query, forms=DENSE),
        "BallTree": alike(lambda library, X, y: library.BallTree(X), query, forms=DENSE),
        "count_radius": Task(lambda us, X, y: us.Index(X), kd_tree, count, forms=DENSE),
        "outliers": alike(
            estimator("LocalOutlierFactor", novelty=True), lambda model, Q: model.score_samples(Q)
        ),
        "imputer": Task(
            lambda us, X, y: us.KNNImputer().fit(X),
            lambda _, X, y: KNNImputer().fit(X),
            transform,
            with_holes,
            DENSE,
        ),
        "encoder": Task(
            lambda us, X, y: us.TableEncoder().fit(X), their_encoder, transform, with_holes, DENSE
        ),
        "learner": Task(
            lambda us, X, y: us.MetricLearner().fit(X, y),
            lambda _, X, y: neighbors.NeighborhoodComponentsAnalysis().fit(X, y),
            transform,
            forms=TABLES,
            has_large=False,
        ),
        "automatic": Task(
            lambda us, X, y: us.AutoKNeighborsRegressor().fit(X, numbers(y)),
            lambda _, X, y: boosting(X, False).fit(X, numbers(y)),
            forms=("pandas",),
            has_large=False,  # The raw tables have workloads of their own.
        ),
        "lines": Task(regressor(degree=1), Lines, forms=DENSE),
        "shared-ties": Task(regressor(ties="share"), SharedTies, rows=lambda X: 1.0 * (X > 0)),
        "intervals": Task(regressor(), Intervals, lambda m, Q: m.predict_interval(Q), forms=TABLES),
        "among": alike(AmongHalf),
        "jaccard": alike(
            estimator("NearestNeighbors", metric="jaccard"), distances, as_bits, DENSE
        ),
        "holes": alike(regressor(metric="nan_euclidean"), predict, with_holes, DENSE),
        "one-hot": alike(regressor(metric="cosine"), rows=as_bits, forms=("array", "csr")),
    }


def through_form(contender, split, name, form, size):
    task = tasks(typical_radius(split, K))[name]
    fit, Q = task.ours if contender.ours else task.theirs, split.Q[: 1 if size == "row" else None]
    plain = [task.rows(rows.astype(np.float64)) for rows in (split.X, Q)]
    X, Q = map(FORMS[form], plain)

    def fitted():
        return fit(contender.library, X, split.y)

    with warnings.catch_warnings(action="ignore"):  # scikit-learn converts rows to booleans.
        model = fitted() if size == "row" else None
        result, answer = measure(lambda: model or fitted(), lambda model: task.call(model, Q))
    if contender.ours and form != task.forms[0]:
        expected = task.call(fit(contender.library, plain[0], split.y), plain[1])
        np.testing.assert_allclose(answer, expected, rtol=1e-5, atol=1e-5)
    return result
