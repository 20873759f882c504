"""Lloyd's k-means, as a public function."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from fastknn.cluster.lloyd import Assignment, encode_centres, relabel
from fastknn.cluster.means import cluster_means
from fastknn.core.metrics import resolve_metric
from fastknn.core.norms import L2
from fastknn.core.space import embed, fit_space, lengths_of, padded
from fastknn.core.tables import SPARE_ROWS, as_panel, distance_table
from fastknn.engines.ivf.cells import default_codec, new_encoded, pack
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.simd.vector import TILE_ROWS
from fastknn.runtime.threads import check_n_jobs, run_spans
from fastknn.search.checks import as_matrix, check_count, checked_rows
from fastknn.search.options import seed_of


class KMeansResult(NamedTuple):
    """The outcome of `kmeans`."""

    centers: Array
    labels: Array
    inertia: float
    n_iter: int


class _Clustering:
    """The rows, packed for a tile filter, with their labels and exact squared distances."""

    def __init__(self, rows: Array, n_jobs: int | None) -> None:
        count, width = rows.shape
        self.rows, self.n_jobs = rows, n_jobs
        self.metric = resolve_metric("euclidean", None, width)
        self.space = fit_space(rows, self.metric)
        self.squares, lengths = np.empty(count), np.empty(count, np.float32)

        def points_of(ids: Array) -> Array:
            points = self.points(rows[ids[0] : ids[-1] + 1] if ids[-1] < count - 1 else rows[ids])
            lengths[ids] = lengths_of(points, L2())[: len(ids)]
            return points

        labels = np.zeros(padded(count, TILE_ROWS), np.int32)
        alike, origin = np.zeros(count, np.float32), np.zeros((1, width), np.float32)
        panel = pack(points_of, labels[:count], alike, origin, default_codec(L2()), n_jobs)
        self._panel = panel._replace(squares=panel.squares.copy(), shared=panel.shared.copy())
        self.labels = labels[:count]
        self._state = Assignment(
            rows, lengths, panel.squares, labels, self.squares, self.space.margins
        )

    def points(self, rows: Array) -> Array:
        return embed(rows, self.metric, self.space)

    def assign(self, centres: Array) -> None:
        """Give each row its nearest centre."""
        count, encoded = len(self.rows), new_encoded(self._panel, len(centres))
        encode_centres(self._panel, self.points(centres), encoded, len(centres))

        def label(blocks: slice) -> None:
            start, stop = blocks.start * TILE_ROWS, min(blocks.stop * TILE_ROWS, count)
            relabel(self._state, self._panel, centres, encoded, start, stop)

        work = TILE_ROWS * (centres.size / 32 + len(centres) + centres.shape[1] + 30)
        run_spans(label, len(self._panel.ids), work, self.n_jobs)

    def is_full(self, clusters: int) -> bool:
        """Whether every cluster has a row, or no row could do better in an empty one."""
        return bool(np.bincount(self.labels, minlength=clusters).all() or not self.squares.any())

    def fill_empty(self, clusters: int) -> None:
        """Move the rows that are farthest from their centres into any empty clusters."""
        sizes = np.bincount(self.labels, minlength=clusters)
        if len(empty := np.flatnonzero(sizes == 0)):
            farthest = np.argpartition(-self.squares, len(empty) - 1)[: len(empty)]
            for cluster, row in zip(empty, farthest, strict=True):
                if self.squares[row] > 0 and sizes[self.labels[row]] > 1:
                    sizes[self.labels[row]] -= 1
                    self.labels[row] = cluster

    def random_rows(self, clusters: int, rng: np.random.Generator) -> Array:
        return frozen(self.rows[rng.choice(len(self.rows), clusters, replace=False)], np.float64)

    def plus_plus(self, clusters: int, rng: np.random.Generator) -> Array:
        """Greedy k-means++, on a weighted sample of large data."""
        rows, weights, size = self.rows, np.ones(len(self.rows)), 4096 + 32 * clusters
        if len(rows) > 2 * size:
            # Rows far from random centres are drawn more often, so no small, remote group is lost.
            self.assign(self.random_rows(clusters, rng))
            odds = 1 + self.squares / (self.squares.mean() or 1)
            drawn, times = np.unique(
                rng.choice(len(rows), size, p=odds / odds.sum()), False, False, True
            )
            rows, weights = rows[drawn], times / odds[drawn]
        points = self.points(rows)
        panel = as_panel(points[: len(rows), : rows.shape[1]], np.inf)
        nearest, chosen = np.full(len(rows), np.inf, np.float32), []
        odds, trials = weights, 2 + int(math.log(clusters))
        for _ in range(clusters):
            cumulative = np.cumsum(odds)
            tried = np.searchsorted(cumulative, rng.random(trials + SPARE_ROWS) * cumulative[-1])
            squares = np.minimum(
                distance_table(points[tried], panel)[:trials, : len(rows)], nearest
            )
            best = np.einsum("ij,j->i", squares, weights).argmin()
            chosen.append(tried[best])
            nearest = squares[best]
            odds = weights * nearest
        return frozen(rows[chosen], np.float64)


def kmeans(
    X: Any,
    n_clusters: int,
    init: Any = "k-means++",
    max_iter: int = 100,
    tol: float = 1e-4,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> KMeansResult:
    """Cluster the rows of `X` by Lloyd's algorithm. The result does not depend on `n_jobs`.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
    n_clusters : int
        At most the number of rows. An empty cluster takes the row that is farthest from its
        centre, and stays empty only when there are fewer distinct rows than clusters.
    init : "k-means++", "random" or array-like of shape (n_clusters, n_columns)
    max_iter : int
        The most times that the centres move.
    tol : float
        Stop when the centres' squared moves sum to at most this share of a column's mean variance.
    n_jobs : int, optional
        Threads. None uses every core that the process may use.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None

    Returns
    -------
    KMeansResult
        `centers` in float64; `labels`, each row's nearest centre, or the first of them;
        `inertia`, the sum of squared distances to those; and `n_iter`.

    Examples
    --------
    >>> kmeans([[0], [1], [10], [11]], 2, init=[[0], [10]]).centers.ravel().tolist()
    [0.5, 10.5]
    """
    check_n_jobs(n_jobs)
    n_clusters, max_iter = check_count(n_clusters, "n_clusters"), check_count(max_iter, "max_iter")
    if not (isinstance(tol, numbers.Real) and float(tol) >= 0):
        raise ValueError(f"tol must be a number from 0 up, got {tol!r}")
    rows = checked_rows(X, "X", n_jobs, copy=False)
    if n_clusters > len(rows):
        raise ValueError(f"n_clusters is {n_clusters}, but X has only {len(rows)} rows")
    clustering, rng = _Clustering(rows, n_jobs), np.random.default_rng(seed_of(random_state))
    if not isinstance(init, str):
        centres = frozen(checked_rows(as_matrix(init, "init"), "init", 1), np.float64)
        if centres.shape != (shape := (n_clusters, rows.shape[1])):
            raise ValueError(f"init must have shape {shape}, but has {centres.shape}")
    elif start := {"k-means++": clustering.plus_plus, "random": clustering.random_rows}.get(init):
        centres = start(n_clusters, rng)
    else:
        raise ValueError(f"init must be 'k-means++', 'random' or an array, got {init!r}")

    least_move = tol and tol * rows[:: 1 + len(rows) // 2048].var(axis=0, dtype=np.float64).mean()
    n_iter, move = 0, math.inf
    while True:
        clustering.assign(centres)
        if n_iter == max_iter or (move <= least_move and clustering.is_full(n_clusters)):
            inertia = float(clustering.squares.sum())
            return KMeansResult(centres.copy(), clustering.labels, inertia, n_iter)
        clustering.fill_empty(n_clusters)
        moved = cluster_means(rows, clustering.labels, centres, n_jobs)
        n_iter, move, centres = n_iter + 1, np.square(moved - centres).sum(), moved
