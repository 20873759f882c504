"""Every cell of the table in docs/combinations.md: it equals the oracle, or is refused."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import all_distances
from scipy import sparse
from scipy.spatial.distance import cityblock

from fastknn import (
    Before,
    Index,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
    Other,
    Same,
    distributed,
)

K, N = 4, 150  # Neighbours, and training rows. The other rows are the queries.
rng = np.random.default_rng(0)
REALS, Y, KEYS = rng.normal(size=(170, 6)), rng.normal(size=N), rng.integers(4, size=170)
THIN = rng.random((170, 300)) * (rng.random((170, 300)) < 0.1)
BITS = rng.random((170, 100)) < 0.2
HOLES = np.where(rng.random(REALS.shape) < 0.1, np.nan, REALS)
MASK, NUMBERS = rng.random(N) < 0.5, np.arange(N)


@dataclass
class Kind:
    metric: object
    values: np.ndarray
    form: Callable = np.asarray
    params: dict = field(default_factory=dict)
    like: str = ""  # The oracle's name for the metric, if it has another.

    def __post_init__(self):
        params = {} if self.like else self.params
        self.table = all_distances(self.values[:N], self.values, self.like or self.metric, **params)
        self.values = self.table if self.metric == "precomputed" else self.values
        self.settings = {"metric": self.metric, "metric_params": self.params}
        self.X, self.Q = self.rows(0, N), self.rows(N, None)

    def rows(self, start, stop):
        return self.form(self.values[start:stop])

    def regressor(self, **settings):
        return KNeighborsRegressor(K, **self.settings, **settings)

    def nearest(self, eligible=True, queries=slice(N, None)):
        """The oracle's distances and rows, padded."""
        table = np.where(eligible, self.table[queries], np.inf)
        rows = table.argsort(axis=1, kind="stable")[:, :K]
        distances = np.take_along_axis(table, rows, 1)
        return distances, np.where(distances == np.inf, -1, rows)


def as_graph(table):
    """Every distance as an entry, nearest first."""
    columns = table.argsort(axis=1, kind="stable")
    entries = np.take_along_axis(table, columns, 1).ravel(), columns.ravel()
    return sparse.csr_array((*entries, np.arange(len(table) + 1) * N), table.shape)


PLAIN = "euclidean", "sqeuclidean", "manhattan", "cosine"
OF_BITS = "hamming", "jaccard"
KINDS = {
    "Dense": [
        *(Kind(metric, REALS) for metric in (*PLAIN, "chebyshev", "correlation")),
        Kind("haversine", REALS[:, :2] / 3),
        Kind("minkowski", REALS, params={"p": 3}),
        Kind("seuclidean", REALS, params={"V": np.arange(1.0, 7)}),
        Kind("mahalanobis", REALS, params={"VI": np.eye(6) + 0.5}),
    ],
    "Frames": [
        Kind("euclidean", REALS, lambda rows: pd.DataFrame(rows).add_prefix("x")),
        Kind("cosine", REALS, lambda rows: pl.from_numpy(rows, orient="row")),
    ],
    "Sparse": [Kind(metric, THIN, sparse.csr_array) for metric in PLAIN],
    "Inner product": [Kind("inner_product", REALS)],
    "Bits": [Kind(metric, BITS) for metric in OF_BITS],
    "Packed bits": [
        Kind(metric, BITS, lambda rows: np.packbits(rows, axis=1), {"n_bits": 100}, metric)
        for metric in OF_BITS
    ],
    "Holes": [
        Kind("nan_euclidean", HOLES),
        Kind("nan_euclidean", HOLES, lambda rows: pd.DataFrame(rows).add_prefix("x")),
    ],
    "Other metrics": [
        Kind(cityblock, REALS, like="manhattan"),
        Kind("canberra", REALS),
    ],
    "Precomputed": [
        Kind("precomputed", REALS, form, like="euclidean") for form in (np.asarray, as_graph)
    ],
}
# These have the limits of two lines.
KINDS["Sparse, Inner product"] = [Kind("inner_product", THIN, sparse.csr_array)]
KINDS["Sparse, Bits"] = [Kind(metric, BITS, sparse.csr_array) for metric in OF_BITS]


def selections(queries=slice(N, None)):
    """Each form of `among`, with the rows that it allows each query."""
    rows, own = KEYS[:N], KEYS[queries]
    yield None, np.ones(N, bool)
    yield MASK, MASK
    for rule, allows in [(Same, np.equal), (Other, np.not_equal), (Before, np.less)]:
        yield rule(rows, own), allows(rows, own[:, None])


def assert_same(found, expected):
    assert_array_equal(found[1], expected[1])
    assert_allclose(found[0], expected[0])


def check_model(model, kind):
    """Neighbours and predictions, under each form of `among`."""
    for among, eligible in selections():
        _, rows = expected = kind.nearest(eligible)
        assert_same(model.kneighbors(kind.Q, among=among, partial=True), expected)
        means = np.where(rows[:, 0] < 0, np.nan, Y[rows].mean(axis=1))
        assert_allclose(model.predict(kind.Q, among=among, partial=True), means)


def check_left_out(model, kind):
    for among, eligible in selections(slice(N)):
        expected = kind.nearest(eligible & ~np.eye(N, dtype=bool), slice(N))
        assert_same(dask.compute(*model.kneighbors(among=among, partial=True)), expected)


def check_index(index, kind, live=True, **options):
    for among, eligible in selections():
        found = index.query(kind.Q, K, among=among, partial=True, **options)
        near = kind.table[N:] <= options.get("max_distance", np.inf)
        assert_same(found, kind.nearest(eligible & live & near))


def changed_index(kind):
    """An index that has grown and lost rows, and which rows it has."""
    index = Index(kind.rows(0, 100), **kind.settings)
    index.add(kind.rows(100, N))
    index.remove(NUMBERS[::7])
    return index, NUMBERS % 7 > 0


def among(kind, _):
    model = kind.regressor().fit(kind.X, Y)
    check_model(model, kind)
    check_left_out(model, kind)


def max_distance(kind, _):
    index, live = changed_index(kind)
    steps = np.unique(kind.nearest()[0].round(9))
    check_index(index, kind, live, max_distance=steps[len(steps) // 2 :][:2].mean())


def recall(kind, _):
    check_model(kind.regressor(recall=0.9).fit(kind.X, Y), kind)  # So few rows are all searched.


def n_probe(kind, _):
    check_model(kind.regressor(n_probe=3, n_clusters=3).fit(kind.X, Y), kind)


def add_and_remove(kind, _):
    index, live = changed_index(kind)
    check_index(index, kind, live)


def partial_fit(kind, _):
    model = kind.regressor().partial_fit(kind.rows(0, 100), Y[:100])
    check_model(model.partial_fit(kind.rows(100, N), Y[100:]), kind)


def save(kind, folder):
    index = Index(kind.rows(0, 100), **kind.settings)
    index.remove(NUMBERS[:100:7])
    index.save(folder / "index")
    loaded = Index.load(folder / "index")
    loaded.add(kind.rows(100, N))
    check_index(loaded, kind, (NUMBERS % 7 > 0) | (NUMBERS >= 100))


def pickling(kind, _):
    check_model(pickle.loads(pickle.dumps(kind.regressor().fit(kind.X, Y))), kind)


def cv_classes(kind, _):
    def left_out_error(groups):
        rows = kind.nearest(groups != groups[:, None], slice(N))[1]
        return np.abs(Y[rows].mean(axis=1) - Y).mean()

    settings = {"scoring": "neg_mean_absolute_error", "recall": 0.9, **kind.settings}
    for cv, groups, held_out in [
        (None, None, NUMBERS),
        (None, KEYS[:N], KEYS[:N]),
        (2, None, NUMBERS // 75),
    ]:
        model = KNeighborsRegressorCV([K], "uniform", cv, **settings).fit(kind.X, Y, groups=groups)
        assert -model.best_score_ == pytest.approx(left_out_error(held_out))
    check_model(pickle.loads(pickle.dumps(model)), kind)
    classifier = KNeighborsClassifierCV([K], "uniform", **kind.settings).fit(kind.X, Y > 0)
    expected = (Y > 0)[kind.nearest(MASK)[1]].mean(axis=1)
    assert_allclose(classifier.predict_proba(kind.Q, among=MASK)[:, 1], expected)


def sharding(kind, _):
    is_frame = hasattr(kind.X, "columns")  # A local frame makes one shard.
    X = kind.X if is_frame else da.from_array(kind.X, (80, -1), asarray=False)
    with dask.config.set(scheduler="synchronous"):
        model = distributed.KNeighborsRegressor(K, **kind.settings).fit(X, Y)
        check_model(model, kind)
        check_left_out(model, kind)


def distance_weights(kind, _):
    distances, rows = kind.nearest()
    model = kind.regressor(weights="distance").fit(kind.X, Y)
    assert_allclose(model.predict(kind.Q), np.average(Y[rows], 1, 1 / distances))


def lines(kind, _):
    """The line through a query's neighbours is that of a model which has no other rows."""
    found = kind.regressor(degree=1).fit(kind.X, Y).predict(kind.Q, among=MASK)
    for query, rows in enumerate(kind.nearest(MASK)[1][:3]):
        alone = KNeighborsRegressor(K, degree=1).fit(kind.values[rows] * 1.0, Y[rows])
        assert found[query] == pytest.approx(alone.predict(kind.values[[N + query]] * 1.0)[0])


# Each column's check, and what its refusal says.
NOT_INDEXED = "metric must be"
FEATURES = {
    "`among`": (among, None),
    "`max_distance`": (max_distance, NOT_INDEXED),
    "`recall`": (recall, None),
    "`n_probe`": (n_probe, "not valid for algorithm='kmeans' .implied by n_clusters and n_probe"),
    "`add`, `remove`": (add_and_remove, NOT_INDEXED),
    "`partial_fit`": (partial_fit, "has no attribute 'partial_fit'"),
    "`save`": (save, NOT_INDEXED),
    "Pickle": (pickling, None),
    "CV classes": (cv_classes, None),
    "Dask": (sharding, "does not take metric='precomputed'"),
    "Distance weights": (distance_weights, "needs distances from zero up"),
    "`degree=1`": (lines, "degree=1 needs"),
}


def read_table():
    page = (Path(__file__).parents[1] / "docs" / "combinations.md").read_text(encoding="utf-8")
    table = next(block for block in page.split("\n\n") if block.startswith("|"))
    head, _, *body = (line.strip("| ").split(" | ") for line in table.splitlines())
    return {name: dict(zip(head[1:], cells, strict=True)) for name, *cells in body}


TABLE = read_table()


def test_the_table_has_what_is_tested():
    assert list(TABLE) == [name for name in KINDS if ", " not in name]
    for cells in TABLE.values():
        assert list(cells) == list(FEATURES)
        assert set(cells.values()) <= {"yes", "no"}


@pytest.mark.filterwarnings("ignore:Parameter p is found", "ignore:cannot use kmeans with sparse")
@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("name", KINDS)
def test_a_cell(name, feature, tmp_path):
    check, refusal = FEATURES[feature]
    for kind in KINDS[name]:
        if all(TABLE[line][feature] == "yes" for line in name.split(", ")):
            check(kind, tmp_path)
        else:
            with pytest.raises((AttributeError, TypeError, ValueError), match=refusal):
                check(kind, tmp_path)


@pytest.mark.parametrize("effort", [{"n_probe": 2}, {"recall": 0.8}], ids=["n_probe", "recall"])
@pytest.mark.parametrize("among", ["all", "mask", "rule"])
@pytest.mark.parametrize("changed", [False, True])
def test_approximate_search_keeps_to_eligible_rows_in_range(effort, among, changed):
    rng = np.random.default_rng(1)
    X, Q, keys = rng.normal(size=(3000, 8)), rng.normal(size=(200, 8)), np.arange(3000) % 3
    table, index = all_distances(X, Q), Index(X[: 2900 if changed else None], n_clusters=30)
    if changed:
        index.remove(np.arange(0, 2900, 5))
        index = pickle.loads(pickle.dumps(index))
        index.add(X[2900:])
        table[:, :2900:5] = np.inf
    if among != "all":
        table[:, keys == 0] = np.inf
    among = {"all": None, "mask": keys > 0, "rule": Other(keys, np.zeros(200, int))}[among]
    for limit in (None, 1.5, rng.uniform(0, 2.5, 200)):
        distances, rows = index.query(Q, K, among=among, max_distance=limit, **effort)
        limits = np.reshape(np.inf if limit is None else limit, (-1, 1))
        within = np.where(table <= limits, table, np.inf)
        assert_allclose(distances, np.where(rows < 0, np.inf, np.take_along_axis(within, rows, 1)))
        assert_array_equal(np.isinf(distances), rows < 0)
        assert_array_equal(distances, np.sort(distances))
        assert all(len(set(line[line >= 0])) == np.sum(line >= 0) for line in rows)
        true = np.sort(within)[:, :K]
        hits = np.sum((distances <= true[:, -1:] * (1 + 1e-9)) & (rows >= 0))
        assert hits >= effort.get("recall", 0.5) * np.isfinite(true).sum()
