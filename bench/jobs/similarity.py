"""Exact search of packed bits, and of dense rows by inner product."""

from functools import partial

import numpy as np

from bench import oracle
from bench.data import FEWEST_QUERIES, FEWEST_ROWS, Split
from bench.other_rows import Rows
from bench.targets import faster, figure
from bench.timing import measure_batch, measure_memory

K, SIMILARITY = 10, 0.8
PATIENCE = 1.0  # Seconds, past which a peer is timed on a part of the queries.
CHECKED = np.arange(8)  # Every contender answers these queries.


def distances(Q, X, metric):
    if metric == "inner_product":
        return np.array([-np.einsum("ij,j->i", X, q, dtype=np.float64) for q in Q])
    differing = np.array([np.bitwise_count(X ^ q).sum(axis=1) for q in Q])
    if metric == "hamming":
        return differing / (8 * X.shape[1])
    return differing / np.array([np.bitwise_count(X | q).sum(axis=1) for q in Q])


def make_split(arrays, scale, metric, queries, times=1):
    """A set's own queries, or else its first rows. If `queries` is None, all rows are queries."""
    X, count = arrays["X"], max(int((queries or 0) * scale), FEWEST_QUERIES)
    Q, X = (arrays["Q"][:count], X) if "Q" in arrays else (X[:count], X[count if queries else 0 :])
    X = X[: max(int(len(X) * scale), FEWEST_ROWS)]
    if times > 1:  # New rows like the real ones: each joins the halves of two of them.
        rng, (left, right) = np.random.default_rng(0), np.hsplit(X, 2)
        X = np.vstack([X, *(np.hstack([left, rng.permutation(right)]) for _ in range(times - 1))])
    return Split(X, None, Q if queries else X, None, metric, None)


def _index(contender, X, metric):
    if not contender.ours:
        return contender.build(contender, X, metric)
    return _Ours(contender, X, metric)


class _Ours:
    def __init__(self, contender, X, metric):
        params = None if metric == "inner_product" else {"n_bits": 8 * X.shape[1]}
        self.index = contender.library.Index(X, metric, metric_params=params)

    def nearest(self, Q, k):
        return self.index.query(Q, k)[1]

    def within(self, Q, radius):
        return self.index.query_radius(Q, radius, sort=False)[1]


def _timed(contender, split, ask):
    fit = partial(_index, contender, split.X, split.metric)
    return measure_batch(fit, ask, split.Q, None if contender.ours else PATIENCE)


def _check_nearest(split, rows, strict, without_own=False):
    table = distances(split.Q[CHECKED], split.X, split.metric)
    if without_own:
        table[CHECKED, CHECKED] = np.inf
    for line, found in zip(table, rows, strict=False):
        oracle.check_close(np.sort(line[found]), np.sort(line)[: len(found)], strict)


def nearest(contender, split, k=K):
    result, rows = _timed(contender, split, lambda index, Q: index.nearest(Q, k))
    _check_nearest(split, rows, contender.ours)
    return result


def self_query(contender, split):
    if not contender.ours:  # Peers cannot leave a row out, and dropping it is not timed.
        return nearest(contender, split, K + 1)
    result, rows = _timed(contender, split, lambda index, _: index.nearest(None, K))
    _check_nearest(split, rows, strict=True, without_own=True)
    return result


def _similar_radius(split):
    """Products have no unit, so a long row's with itself stands for a similarity of 1."""
    if split.metric != "inner_product":
        return 1 - SIMILARITY
    return -SIMILARITY * float(np.percentile(np.square(split.X).sum(axis=1), 99))


def similar_pairs(contender, split):
    radius = _similar_radius(split)
    result, found = _timed(contender, split, lambda index, Q: index.within(Q, radius))
    gaps = distances(split.Q[CHECKED], split.X, split.metric) - radius
    edge = abs(radius) * (1e-9 if contender.ours else oracle.PEER_ROUNDING)
    for gap, rows in zip(gaps, found, strict=False):
        assert set(np.flatnonzero(gap <= -edge)) <= set(rows) <= set(np.flatnonzero(gap <= edge))
    return result


def footprint(contender, split):
    """Time and memory, against those for the first tenth of the rows."""

    def run(X):
        fit = partial(_Ours, contender, X, split.metric)
        return measure_memory(fit, lambda index: index.nearest(split.Q, K))

    run(split.X)  # A virtual machine is slow to hand out memory that it has never used.
    tenth, _ = run(split.X[: len(split.X) // 10])
    result, rows = run(split.X)
    _check_nearest(split, rows, strict=True)
    return result | {
        "memory over the rows'": result["held"] * 1e6 / split.X.nbytes,
        "fit time over a tenth's": result["fit"] / tenth["fit"],
        "query time over a tenth's": result["query"] / tenth["query"],
    }


def workloads(source, metric, peers, times, queries=10_000):
    """Those of one set, where `times` is the speed-up that it should show at the usual k."""

    def rows(**options):
        return Rows(source, partial(make_split, metric=metric, **options))

    def race(job, **options):
        return dict.fromkeys(["fastknn", *peers], partial(job, **options))

    held_out, every_row, name = rows(queries=queries), rows(queries=None), f"other/{source}"
    growth = [figure(f"{what} time over a tenth's", most=15) for what in ("fit", "query")]
    growth.append(figure("memory over the rows'"))
    return {
        name: (held_out, race(nearest), faster(times)),
        f"{name}-1": (held_out, race(nearest, k=1), faster(2)),
        f"{name}-100": (held_out, race(nearest, k=100), faster(2)),
        f"{name}-self": (every_row, race(self_query), faster(2)),
        f"{name}-pairs": (every_row, race(similar_pairs), faster(2)),
        f"{name}-tenfold": (rows(queries=2000, times=10), {"fastknn": footprint}, *growth),
    }
