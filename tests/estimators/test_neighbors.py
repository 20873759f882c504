"""Neighbours and graphs, on the index and on the pairwise scan, alone and with other tools."""

import inspect
import multiprocessing
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import fastknn
from fastknn import KNeighborsClassifier, NearestNeighbors
from fastknn.estimators.backends import pairwise

rng = np.random.default_rng(0)
GRID = rng.integers(0, 4, (500, 3))
X = rng.normal(size=(120, 4))
y = (X[:, 0] + rng.normal(size=120) > 0.7).astype(int)


def minus_dot(a, b):
    return -a @ b


def check_against(model, queries, distances, radius):
    """Both kinds of query, given all `distances`, which are infinite for rows left out."""
    rows = distances.argsort(axis=1, kind="stable")
    found = model.kneighbors(queries, 5)
    assert_array_equal(found[1], rows[:, :5])
    assert_allclose(found[0], np.sort(distances)[:, :5], atol=1e-7)
    by_row = model.radius_neighbors(queries, radius, return_distance=False)
    nearest_first = model.radius_neighbors(queries, radius, sort_results=True)[1]
    for at, line in enumerate(distances):
        assert_array_equal(by_row[at], np.flatnonzero(line <= radius))
        assert_array_equal(nearest_first[at], rows[at, : len(by_row[at])])


@pytest.mark.parametrize("algorithm", ["auto", "kmeans", "kd_tree", "ball_tree", "brute"])
def test_ties_go_to_the_lowest_row(algorithm):
    model = NearestNeighbors(algorithm=algorithm).fit(GRID)
    check_against(model, GRID, cdist(GRID, GRID), 1)
    check_against(model, None, cdist(GRID, GRID) + np.diag(np.full(500, np.inf)), 1)


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("sqeuclidean", {}),
        ("cityblock", {}),
        ("chebyshev", {}),
        ("minkowski", {"p": 3, "w": [1, 2, 3, 4]}),
        ("cosine", {}),
        ("correlation", {}),
        ("seuclidean", {"V": [1, 2, 3, 4]}),
        ("mahalanobis", {"VI": np.eye(4) + 0.5}),
    ],
)
def test_indexed_metrics(metric, params):
    model = NearestNeighbors(metric=metric, p=None, metric_params=params).fit(X[20:])
    assert isinstance(model._model.backend, fastknn.Index)
    check_against(model, X[:20], cdist(X[:20], X[20:], metric, **params), 0.9)


@pytest.mark.parametrize(
    ("metric", "form"),
    [
        ("hamming", np.asarray),
        ("jaccard", np.asarray),
        ("rogerstanimoto", np.asarray),
        (minus_dot, np.asarray),
        ("cityblock", sparse.csr_matrix),
        ("euclidean", sparse.coo_array),
        ("precomputed", np.asarray),
    ],
)
def test_other_rows_and_the_pairwise_scan_in_small_tiles(metric, form, monkeypatch):
    monkeypatch.setattr(pairwise, "_TILE_QUERIES", 25)
    monkeypatch.setattr(pairwise, "_TILE_DISTANCES", 80 if callable(metric) else 500)
    rows = GRID[:60] > 0 if metric in ("jaccard", "rogerstanimoto") else GRID[:60]
    distances = cdist(rows, rows, "cityblock" if metric == "precomputed" else metric)
    rows = distances if metric == "precomputed" else form(rows)
    model = NearestNeighbors(metric=metric).fit(rows)
    check_against(model, rows, distances, 0.5)
    check_against(model, None, distances + np.diag(np.full(60, np.inf)), 0.5)


def test_scipys_weighted_metrics_take_the_scan():
    params = {"w": np.arange(1, 5)}
    model = NearestNeighbors(metric="correlation", metric_params=params).fit(X[20:])
    check_against(model, X[:20], cdist(X[:20], X[20:], "correlation", **params), 0.5)


def test_sparse_queries_on_dense_rows():
    model = NearestNeighbors().fit(GRID)
    check_against(model, sparse.csr_array(GRID[:20]), cdist(GRID[:20], GRID), 1)


def test_sparse_rows_stay_sparse_and_the_filters_stay_as_they_were():
    count = 5000
    rows = sparse.csr_array(sparse.diags_array(np.arange(1.0, count + 1), shape=(count, 200_000)))
    model, filters = NearestNeighbors(n_neighbors=1, n_jobs=2).fit(rows[:9]), list(warnings.filters)
    model.kneighbors()
    tracemalloc.start()
    found = model.fit(rows).kneighbors(return_distance=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.ravel().tolist() == [1] + [0] * (count - 1)
    assert peak < 8 * count**2
    assert warnings.filters == filters


def test_negative_distances_cannot_be_weights():
    with pytest.raises(ValueError, match="negative distance"):
        KNeighborsClassifier(metric=minus_dot, weights="distance").fit(X, y).predict(X[:1])


@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
def test_each_row_is_left_out_by_its_number(metric):
    model = NearestNeighbors(n_neighbors=1, metric=metric)
    assert model.fit([[0], [1], [1], [5]]).kneighbors()[1].ravel().tolist() == [1, 2, 1, 1]
    assert model.fit([[1], [1], [1]]).kneighbors()[1].ravel().tolist() == [1, 0, 0]


def test_the_kth_distance_as_a_radius_holds_k_rows():
    model = NearestNeighbors().fit(X)
    distances, _ = model.kneighbors()
    assert min(map(len, model.radius_neighbors(radius=distances[:, -1])[1])) == 5


def test_few_rows_for_the_clusters():
    expected = NearestNeighbors().fit(X[:10]).kneighbors(X)
    assert_array_equal(NearestNeighbors(n_clusters=16).fit(X[:10]).kneighbors(X), expected)
    distances, rows = NearestNeighbors(n_clusters=40, n_probe=1).fit(X).kneighbors(X, 10)
    assert all(len(set(line)) == 10 for line in rows)
    assert_allclose(distances, np.take_along_axis(cdist(X, X), rows, 1))


@pytest.mark.parametrize("name", [name for name in neighbors.__all__ if "Tree" not in name])
def test_scikit_learns_interface_is_all_there(name):
    ours, theirs = getattr(fastknn, name), getattr(neighbors, name)
    if ours is theirs:
        return
    pairs = [(ours, theirs)]
    if inspect.isclass(ours):
        ours, theirs = ours().fit(X, y), theirs().fit(X, y)
        # scikit-learn's classes also hold the other kind of query's parameter, as None.
        public = {n for n in dir(theirs) if n[0] != "_"} - {"radius", "n_neighbors"}
        assert public <= set(dir(ours))
        methods = [n for n in public if inspect.ismethod(getattr(theirs, n, None))]
        pairs += [(getattr(ours, n), getattr(theirs, n)) for n in methods]
    for mine, reference in pairs:
        parameters = inspect.signature(mine).parameters
        for key, parameter in inspect.signature(reference).parameters.items():
            assert (parameters[key].kind, parameters[key].default) == (
                parameter.kind,
                parameter.default,
            )


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("include_self", [True, False, "auto"])
@pytest.mark.parametrize(("name", "size"), [("kneighbors_graph", 4), ("radius_neighbors_graph", 1)])
def test_graphs_match_scikit_learns(name, size, include_self, mode):
    ours, theirs = (
        getattr(package, name)(X, size, mode=mode, include_self=include_self)
        for package in (fastknn, neighbors)
    )
    assert (type(ours), ours.nnz) == (type(theirs), theirs.nnz)
    assert_allclose(ours.toarray(), theirs.toarray())


@pytest.mark.parametrize(
    ("transformer", "settings", "last", "method"),
    [
        ("Radius", {}, DBSCAN(1, metric="precomputed"), "fit_predict"),
        ("K", {}, Isomap(metric="precomputed", eigen_solver="dense"), "fit_transform"),
        ("K", {}, neighbors.LocalOutlierFactor(5, metric="precomputed"), "fit_predict"),
        (
            "K",
            {"n_neighbors": 16},
            TSNE(perplexity=5, metric="precomputed", init="random", random_state=0, max_iter=250),
            "fit_transform",
        ),
    ],
)
def test_transformers_feed_other_estimators(transformer, settings, last, method):
    ours, theirs = (
        make_pipeline(getattr(package, f"{transformer}NeighborsTransformer")(**settings), last)
        for package in (fastknn, neighbors)
    )
    with threadpool_limits(1):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-6)


def test_calibration_in_a_pipeline_of_frames():
    ours, theirs = (
        make_pipeline(StandardScaler(), CalibratedClassifierCV(package.KNeighborsClassifier()))
        .set_output(transform="pandas")
        .fit(X, y)
        for package in (fastknn, neighbors)
    )
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


def test_grid_search_in_two_processes():
    grid = {"n_neighbors": [1, 9], "weights": ["uniform", "distance"]}
    ours = GridSearchCV(KNeighborsClassifier(), grid, n_jobs=2).fit(X, y)
    theirs = GridSearchCV(neighbors.KNeighborsClassifier(), grid).fit(X, y)
    assert_array_equal(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forked_processes_share_a_model():
    model, queries = KNeighborsClassifier(n_jobs=2).fit(X, y), np.tile(X, (100, 1))
    expected = model.predict(queries)
    with ThreadPoolExecutor(8) as pool:
        assert_array_equal(list(pool.map(model.predict, [queries] * 8)), [expected] * 8)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(model.predict, [queries]).get(60), expected)
