"""Every method of the estimators, and every kind of input.

Each case says what its answer should be, given the distances `d` and targets `t` of the true
neighbours. Where a peer lacks the method, that formula over its `kneighbors` stands in for it.
"""

import pickle
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib import import_module

import numpy as np
from scipy import sparse, stats

from bench import oracle
from bench.jobs.search import K
from bench.timing import measure, measure_memory

LABELS, VALUES = "KNeighborsClassifier", "KNeighborsRegressor"


def same(value):
    return value


def plain_fit(model, X, y):
    return model.fit(X, y)


def fit_in_halves(model, X, y):
    half = len(X) // 2
    return model.fit(X[:half], y[:half]).partial_fit(X[half:], y[half:])


def numbers(y):
    return y + np.sin(np.arange(len(y)))


def vote(d, t):
    return stats.mode(t, axis=-1).mode


def shares(d, t, class_weights=1):
    votes = (t[..., None] == np.arange(8)).sum(axis=-2) * class_weights
    return votes / votes.sum(axis=-1, keepdims=True)


def weighted(weigh):
    return lambda d, t: np.average(t, axis=-1, weights=weigh(d))


def graph_rows(matrix):
    return [np.sort(row) for row in np.split(matrix.data, matrix.indptr[1:-1])]


@dataclass(frozen=True)
class Case:
    estimator: str = "NearestNeighbors"
    call: Callable = lambda model, Q: model.kneighbors(Q)
    expect: Callable = lambda d, t: d
    read: Callable = same  # From the call's answer to one entry a query.
    parameters: dict = field(default_factory=dict)
    rows: Callable = same  # Applied to X and Q.
    targets: Callable = same
    fit: Callable = plain_fit
    only_ours: bool = False
    metric: str = "euclidean"

    @property
    def by_radius(self):
        return "Radius" in self.estimator or "radius" in self.parameters


def predict(model, Q):
    return model.predict(Q)


def probabilities(model, Q):
    return model.predict_proba(Q)


def regress(call, expect, read=same, only_ours=True, **parameters):
    return Case(VALUES, call, expect, read, parameters, targets=numbers, only_ours=only_ours)


def search(rows=same, metric="euclidean"):
    return Case(read=lambda answer: answer[0], rows=rows, metric=metric)


def graph(estimator, call, **parameters):
    return Case(estimator, call, read=graph_rows, parameters=parameters)


def whole(dtype, step):
    """Whole numbers that fit `dtype`, `step` to a unit."""
    return lambda X: np.clip(X * step + 32 * step, 0, 63 * step).astype(dtype)


def dense(rows):
    return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, np.float64)


RADIUS = {"radius": None}  # The job fills it in.
QUANTILES = [0.25, 0.75]

METHODS = {
    "kneighbors": search(),
    "kneighbors_graph": graph(
        "NearestNeighbors", lambda m, Q: m.kneighbors_graph(Q, mode="distance")
    ),
    "radius_neighbors": Case(
        call=lambda m, Q: m.radius_neighbors(Q),
        read=lambda answer: [*map(np.sort, answer[0])],
        parameters=RADIUS,
    ),
    "radius_neighbors_graph": graph(
        "NearestNeighbors", lambda m, Q: m.radius_neighbors_graph(Q, mode="distance"), **RADIUS
    ),
    # In distance mode it gives one neighbour more than it is asked for.
    "transform": graph("KNeighborsTransformer", lambda m, Q: m.transform(Q), n_neighbors=K - 1),
    "radius-transform": graph("RadiusNeighborsTransformer", lambda m, Q: m.transform(Q)),
    "classify": Case(LABELS, predict, vote),
    "predict_proba": Case(LABELS, probabilities, shares),
    "radius-classify": Case(
        "RadiusNeighborsClassifier", predict, vote, parameters={"outlier_label": "most_frequent"}
    ),
    "regress": regress(predict, weighted(np.ones_like), only_ours=False),
    "radius-regress": Case(
        "RadiusNeighborsRegressor", predict, weighted(np.ones_like), targets=numbers
    ),
    "distance-weights": regress(
        predict, weighted(np.reciprocal), only_ours=False, weights="distance"
    ),
    "gaussian-weights": regress(
        predict, weighted(lambda d: np.exp(-(d**2) / 18)), weights="gaussian", bandwidth=3
    ),
    "return_std": regress(
        lambda m, Q: m.predict(Q, return_std=True), lambda d, t: t.std(axis=-1), lambda a: a[1]
    ),
    "predict_quantiles": regress(
        lambda m, Q: m.predict_quantiles(Q, QUANTILES),
        lambda d, t: np.quantile(t, QUANTILES, axis=-1, method="inverted_cdf").T,
    ),
    "predict_range_proba": regress(
        lambda m, Q: m.predict_range_proba(Q, 2, 5), lambda d, t: ((t >= 2) & (t <= 5)).mean(-1)
    ),
    # Coverage has workloads of its own. The stand-in does less: it calibrates nothing.
    "predict_interval": regress(
        lambda m, Q: m.predict_interval(Q), lambda d, t: t.std(-1) >= 0, lambda a: a[0] <= a[1]
    ),
    "class_weight": Case(
        LABELS,
        probabilities,
        lambda d, t: shares(d, t, np.arange(1, 9)),
        parameters={"class_weight": {label: label + 1 for label in range(8)}},
        only_ours=True,
    ),
    "sample_weight": replace(
        regress(predict, lambda d, t: np.average(t, axis=-1, weights=t + 2)),
        fit=lambda model, X, y: model.fit(X, y, sample_weight=y + 2),
    ),
    "partial_fit": Case(LABELS, predict, vote, fit=fit_in_halves, only_ours=True),
    "pickle": Case(LABELS, lambda m, Q: pickle.loads(pickle.dumps(m)).predict(Q), vote),
    "explain": regress(
        lambda m, Q: m.explain(Q), lambda d, t: t, lambda a: np.reshape(a["target"], (-1, K))
    ),
}
INPUTS = {
    **{dtype: search(lambda X, t=dtype: X.astype(t)) for dtype in ("float32", "float16")},
    "int64": search(whole(np.int64, 1000)),
    "uint8": search(whole(np.uint8, 4)),
    "bool": search(lambda X: X > 0),
    "big-endian": search(lambda X: X.astype(">f8")),
    "fortran": search(np.asfortranarray),
    "strided": search(lambda X: np.repeat(X, 2, axis=1)[:, ::2]),
    "lists": search(np.ndarray.tolist),
    "pandas": search(lambda X: import_module("pandas").DataFrame(X).add_prefix("x")),
    "polars": search(lambda X: import_module("polars").from_numpy(X, orient="row")),
    "sparse": search(lambda X: sparse.csr_array(X * (X > 1))),
    "string-labels": Case(
        LABELS, predict, lambda d, t: oracle.majority(t[None])[0], targets=lambda y: y.astype(str)
    ),
    "1000-classes": Case(LABELS, predict, vote, targets=lambda y: np.arange(len(y)) // 3 % 1000),
    "50-outputs": Case(
        VALUES, predict, lambda d, t: t.mean(axis=0), targets=lambda y: np.outer(y, range(50)) / 7
    ),
    **{name: search(metric=name) for name in ("chebyshev", "correlation", "canberra")},
}
CASES = METHODS | INPUTS


def sweep(contender, split, name, size):
    case, radius = CASES[name], oracle.typical_radius(split, K)
    X, y = case.rows(split.X), case.targets(split.y)
    Q = case.rows(split.Q[:1] if size == "row" else split.Q)
    stand_in = case.only_ours and not contender.ours
    parameters = {"n_neighbors": K} | ({} if stand_in else case.parameters)
    if case.by_radius:
        parameters = case.parameters | {"radius": radius}
    model = contender.estimator(case.estimator, metric=case.metric, **parameters)

    fit = plain_fit if stand_in else case.fit

    def call(model):
        if not stand_in:
            return case.call(model, Q)
        distances, rows = model.kneighbors(Q)
        return case.expect(distances, y[rows])

    with warnings.catch_warnings(action="ignore"):  # Some queries have no row in range.
        if size == "row":
            fit(model, X, y)
            result, answer = measure(lambda: model, call)
        else:
            timer = measure_memory if size == "tenfold" else measure
            result, answer = timer(lambda: fit(model, X, y), call)

    answer = answer if stand_in else case.read(answer)
    for query, d in enumerate(oracle.distances(dense(Q)[:8], dense(X), case.metric)):
        rows = np.flatnonzero(d <= (radius if case.by_radius else np.partition(d, K - 1)[K - 1]))
        rows = rows[d[rows].argsort(kind="stable")][: None if case.by_radius else K]
        if len(rows):
            expected = case.expect(d[rows], y[rows])
            if y.dtype.kind == "U":
                assert answer[query] == expected
            else:
                oracle.check_close(answer[query], expected, contender.ours, rounding=1e-6)
    return result
