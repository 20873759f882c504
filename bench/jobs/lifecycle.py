"""Growing, saving and loading, and spreading over Dask workers."""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

import fastknn
from bench import oracle
from bench.jobs.search import K
from bench.timing import figures, measure, measure_call, once


def single_adds(contender, split):
    """The last 10,000 rows are added one at a time, with a query after every tenth."""
    X, Q = split.X, split.Q
    count = min(10_000, len(X) // 4)
    refit, _ = measure_call(lambda: fastknn.Index(X))

    def grow():
        index, adding = fastknn.Index(X[:-count]), 0.0
        for number, row in enumerate(X[-count:, None]):
            start = perf_counter()
            index.add(row)
            adding += perf_counter() - start
            if number % 10 == 0:
                index.query(Q[[number % len(Q)]], K)
        return index, adding / count

    index, each = once(grow)[1]
    oracle.check_nearest(split, index.query(Q, K), strict=True)
    return figures([(each, 0)]) | {"refit time over an add's": refit["fit"] / each}


def doubled(contender, split):
    """Queries after the second half of the rows came through `add`, in 100 batches."""
    first, second = np.array_split(split.X, 2)
    grown, fresh = fastknn.Index(first), fastknn.Index(split.X)
    for batch in np.array_split(second, 100):
        grown.add(batch)
    result, answer = measure(lambda: grown, lambda index: index.query(split.Q, K))
    reference, _ = measure(lambda: fresh, lambda index: index.query(split.Q, K))
    oracle.check_nearest(split, answer, strict=True)
    return result | {"query time over a fresh fit's": result["query"] / reference["query"]}


def removal(contender, split):
    """A tenth as many rows again, copies of the queries among them, are removed in one call."""
    extra = np.resize(split.Q, (len(split.X) // 10, split.X.shape[1]))
    index = fastknn.Index(np.vstack([split.X, extra]))
    start = perf_counter()
    index.remove(np.arange(len(split.X), len(index)))
    seconds = perf_counter() - start
    oracle.check_nearest(split, index.query(split.Q, K), strict=True)
    return figures([(seconds, 0)])


def mapped_load(contender, split):
    index = fastknn.Index(split.X)
    index.query(split.Q, K)
    with TemporaryDirectory() as folder:
        path = Path(folder) / "index"
        saving, _ = once(lambda: index.save(path))
        result, loaded = measure_call(lambda: fastknn.Index.load(path, mmap=True))
        oracle.check_nearest(split, loaded.query(split.Q, K), strict=True)
        del loaded  # Windows cannot delete a mapped file.
    return result | {"seconds to save": saving}


def on_dask(contender, split):
    """Two single-threaded worker processes, which read their rows from disk beforehand."""
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with TemporaryDirectory() as folder:
        da.to_npy_stack(folder, da.from_array(split.X, (-(-len(split.X) // 2), -1), name=False))
        with LocalCluster(host="127.0.0.1", **settings) as cluster, Client(cluster):
            X = da.from_npy_stack(folder, mmap_mode=None).persist()
            wait(X)

            def fit():
                return contender.estimator("NearestNeighbors", n_neighbors=K).fit(X)

            fit().kneighbors(split.Q)  # The workers load their kernels.
            result, answer = measure(fit, lambda model: model.kneighbors(split.Q))
    oracle.check_nearest(split, answer, strict=True)
    return result
