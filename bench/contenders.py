"""Everything that is timed, each with its best settings.

A search class is built from (contender, X, metric), and `nearest` returns distances and rows.
Libraries are imported on use, so that each is loaded only in its own process.
"""

from dataclasses import dataclass, field
from importlib import import_module, metadata
from importlib.util import find_spec

import numpy as np
from joblib import cpu_count

THREADS = cpu_count()
EUCLIDEAN = ("euclidean",)


class Estimator:
    def __init__(self, contender, X, metric):
        self.model = contender.estimator("NearestNeighbors", metric=metric).fit(X)

    def nearest(self, Q, k):
        return self.model.kneighbors(Q, k)

    def within(self, Q, radius):
        return self.model.radius_neighbors(Q, radius, return_distance=False)


class Core:
    def __init__(self, contender, X, metric):
        self.nearest = contender.library.Index(X, metric).query


class PlainNumpy:
    def __init__(self, contender, X, metric):
        self.X = X

    def nearest(self, Q, k):
        return None, np.array([np.linalg.norm(self.X - q, axis=1).argsort()[:k] for q in Q])


class Scipy:
    def __init__(self, contender, X, metric):
        self.tree = contender.library.KDTree(X, balanced_tree=False)
        self.p = 1 if metric == "manhattan" else 2

    def nearest(self, Q, k):
        return self.tree.query(Q, k, p=self.p, workers=-1 if len(Q) > 1 else 1)

    def within(self, Q, radius):
        return self.tree.query_ball_point(Q, radius, workers=-1)


class Pykdtree:
    def __init__(self, contender, X, metric):
        self.nearest = contender.library.KDTree(X).query


class Nanoflann:
    def __init__(self, contender, X, metric):
        self.tree = contender.library.KDT(X, 1 if metric == "manhattan" else 2, nthread=THREADS)

    def nearest(self, Q, k):
        return self.tree.knn_search(Q, k, min(THREADS, len(Q)))

    def within(self, Q, radius):
        return self.tree.query_ball_point(Q, radius**2, False)


class Flannrust:
    def __init__(self, contender, X, metric):
        self.tree = contender.library.KDTree(
            X, metric="l1" if metric == "manhattan" else "l2", threads=THREADS
        )

    def nearest(self, Q, k):
        return self.tree.query(Q, k, workers=min(THREADS, len(Q)))

    def within(self, Q, radius):
        return self.tree.query_radius(Q, radius**2, sorted=False, workers=THREADS)[0]


class FaissFlat:
    def __init__(self, contender, X, metric):
        self.faiss, self.metric = contender.library, metric
        self.faiss.cvar.distance_compute_blas_threshold = 20
        kind = {"euclidean": "L2", "manhattan": "L1", "cosine": "INNER_PRODUCT"}[metric]
        self.index = self.faiss.IndexFlat(X.shape[1], getattr(self.faiss, f"METRIC_{kind}"))
        if metric == "cosine":  # The length of a query does not change its neighbours.
            X = X.astype(np.float32)
            self.faiss.normalize_L2(X)
        self.index.add(X)

    def nearest(self, Q, k):
        return self.index.search(Q, k)

    def within(self, Q, radius):
        starts, _, rows = self.index.range_search(Q, radius**2)
        return np.split(rows, starts[1:-1].astype(int))


# An approximate peer is built from (library, X) into a function of (Q, k, effort) that gives rows.


def cell_count(X):
    return round(len(X) ** 0.5)


def faiss_hnsw(faiss, X):
    index = faiss.IndexHNSWFlat(X.shape[1], 32)
    index.add(X)
    options = faiss.SearchParametersHNSW
    return lambda Q, k, effort: index.search(Q, k, params=options(efSearch=k + 2 * effort))[1]


def faiss_cells(faiss, X, codes):
    index = faiss.index_factory(X.shape[1], f"IVF{cell_count(X)},{codes}")
    cells = faiss.extract_index_ivf(index)
    cells.cp.min_points_per_centroid = 1
    index.train(X[: 50 * cell_count(X)])
    index.add(X)

    def search(Q, k, effort):
        cells.nprobe = effort
        if isinstance(index, faiss.IndexRefine):
            index.k_factor = 3 + effort**0.5
        return index.search(Q, k)[1]

    return search


def faiss_ivf(faiss, X):
    return faiss_cells(faiss, X, "Flat")


def faiss_fastscan(faiss, X):
    return faiss_cells(faiss, X, f"PQ{X.shape[1] // 2}x4fs,RFlat")


def rabitq_ivf(rabitqlib, X):
    index = rabitqlib.IvfIndex(X.shape[1], cell_count(X), nbits=32, seed=0)
    index.train(X[: 50 * cell_count(X)], num_threads=THREADS)
    index.add(X, num_threads=THREADS, fast_quantization=True)
    return lambda Q, k, effort: index.search(Q, k, effort, num_threads=THREADS)[0]


def symphonyqg(rabitqlib, X):
    index = rabitqlib.SymqgIndex(X.shape[1], seed=0)
    index.add(X, num_threads=THREADS)
    return lambda Q, k, effort: index.search(Q, k, k + 2 * effort, num_threads=THREADS)[0]


def scann(library, X):
    builder = library.scann_ops_pybind.builder(X, 10, "squared_l2")
    builder = builder.tree(cell_count(X), 1, training_sample_size=50 * cell_count(X))
    index = builder.score_ah(2).reorder(100).set_n_training_threads(THREADS).build()
    index.set_num_threads(THREADS)

    def search(Q, k, effort):
        return index.search_batched_parallel(Q, k, int(k * (3 + effort**0.5)), effort)[0]

    return search


@dataclass(frozen=True)
class Contender:
    package: str
    module: str
    build: object = None
    settings: dict = field(default_factory=dict)  # For its estimators.
    metrics: tuple = ()  # Those it enters exact searches with,
    columns: range = range(1, 10**6)  # at the widths where it has a chance.

    @property
    def ours(self):
        return self.package == "fastknn"

    @property
    def library(self):
        return import_module(self.module)

    @property
    def version(self):
        """None if it is not installed, or only where another Python looks for it."""
        if self.ours:
            return "this checkout"
        try:
            version = metadata.version(self.package)
        except metadata.PackageNotFoundError:
            return None
        return version if find_spec(self.module.partition(".")[0]) else None

    def estimator(self, name, **parameters):
        return getattr(self.library, name)(**self.settings, **parameters)


def ours(**settings):
    return Contender("fastknn", "fastknn", Estimator, settings)


ALL_CORES = {"n_jobs": -1}
MINKOWSKI = (*EUCLIDEAN, "manhattan")
NARROW, WIDE = range(1, 37), range(8, 10**6)
ENGINES = [f"forced-{engine}" for engine in ("kd_tree", "ball_tree", "kmeans", "brute")]
OPTIMISERS = ["genetic", "annealing"]
GRAPHS = ["symphonyqg", "faiss-hnsw"]
PARTITIONS = ["rabitq-ivf", "scann", "faiss-fastscan", "faiss-ivf"]

CONTENDERS = {
    "fastknn": ours(),
    "one-thread": ours(n_jobs=1),
    "two-threads": ours(n_jobs=2),
    "one-probe": ours(n_clusters=750, n_probe=1),
    **{name: ours(algorithm=name.removeprefix("forced-")) for name in ENGINES},
    **{method: ours(method=method) for method in OPTIMISERS},
    "dask": Contender("distributed", "fastknn.distributed"),
    "scikit-learn": Contender(
        "scikit-learn",
        "sklearn.neighbors",
        Estimator,
        ALL_CORES,
        (*MINKOWSKI, "cosine", "haversine"),
    ),
    # Its defaults are faster than all cores when there is one query, or few.
    "scikit-learn-serial": Contender("scikit-learn", "sklearn.neighbors", Estimator),
    "intelex": Contender(
        "scikit-learn-intelex", "sklearnex.neighbors", Estimator, ALL_CORES, (*MINKOWSKI, "cosine")
    ),
    "faiss": Contender("faiss-cpu", "faiss", FaissFlat, {}, (*MINKOWSKI, "cosine"), WIDE),
    "pykdtree": Contender("pykdtree", "pykdtree.kdtree", Pykdtree, {}, EUCLIDEAN, NARROW),
    "nanoflann": Contender("napf", "napf", Nanoflann, {}, MINKOWSKI, NARROW),
    "flannrust": Contender("flannrust", "flannrust", Flannrust, {}, MINKOWSKI, NARROW),
    "scipy": Contender("scipy", "scipy.spatial", Scipy, {}, MINKOWSKI, NARROW),
    "numpy": Contender("numpy", "numpy", PlainNumpy),
    "imbalanced-learn": Contender("imbalanced-learn", "imblearn.under_sampling", None, ALL_CORES),
    "symphonyqg": Contender("rabitqlib", "rabitqlib", symphonyqg),
    "faiss-hnsw": Contender("faiss-cpu", "faiss", faiss_hnsw),
    "rabitq-ivf": Contender("rabitqlib", "rabitqlib", rabitq_ivf),
    "scann": Contender("scann", "scann", scann),
    "faiss-fastscan": Contender("faiss-cpu", "faiss", faiss_fastscan),
    "faiss-ivf": Contender("faiss-cpu", "faiss", faiss_ivf),
}
PEERS = [name for name, contender in CONTENDERS.items() if "fastknn" not in contender.module]


def exact_peers(columns, metric):
    return [n for n, c in CONTENDERS.items() if metric in c.metrics and columns in c.columns]
