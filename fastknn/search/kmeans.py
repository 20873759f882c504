"""Lloyd's k-means, as a public function."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastknn.kernels.jit import Array, frozen
from fastknn.kernels.lloyd import squares_to_centres
from fastknn.kernels.norms import Squares
from fastknn.search.checks import as_matrix, check_count, checked_rows
from fastknn.search.engines.cells import default_filter, plain_cells
from fastknn.search.engines.copies import NO_COPIES
from fastknn.search.engines.lloyd import lloyd_step, means
from fastknn.search.engines.space import embed, fit_space
from fastknn.search.engines.structure import Structure
from fastknn.search.engines.tables import SPARE_ROWS, as_panel, distance_table, nearest_centres
from fastknn.search.metrics import resolve_metric
from fastknn.search.options import seed_of
from fastknn.search.searcher import Request, Searcher
from fastknn.search.threads import check_n_jobs, run_spans

# From this many values in the centres, an 8-bit search among them beats a float32 table.
_SEARCHED_CENTRES = 2**15


class KMeansResult(NamedTuple):
    """The outcome of `kmeans`."""

    centers: Array
    labels: Array
    inertia: float
    n_iter: int


class _Clustering:
    """The rows, and the ways of measuring them against centres."""

    def __init__(self, rows: Array, n_jobs: int | None) -> None:
        self.rows, self.n_jobs = rows, n_jobs
        self.metric = resolve_metric("euclidean", None, rows.shape[1])
        self.space = fit_space(rows, self.metric)

    def points(self, rows: Array) -> Array:
        return embed(rows, self.metric, self.space)

    def panel(self, rows: Array) -> Array:
        return as_panel(self.points(rows)[: len(rows), : rows.shape[1]], np.inf)

    def labeller(self, centres: Array) -> Callable[[slice], Array]:
        if centres.size < _SEARCHED_CENTRES:
            panel = self.panel(centres)
            return lambda span: nearest_centres(self.points(self.rows[span]), panel)[0]
        cells = plain_cells(centres, self.metric, self.space, default_filter(Squares()), 1)
        structure = Structure("brute", 0, self.space, NO_COPIES, cells)
        searcher = Searcher(centres, self.metric, structure)
        return lambda span: searcher.nearest(Request(self.rows[span], 1), 1)[1][:, 0]

    def step(self, centres: Array) -> tuple[Array, Array, Array]:
        return lloyd_step(self.rows, len(self.rows), centres, self.labeller, self.n_jobs)

    def squares(self, labels: Array, centres: Array) -> Array:
        out = np.empty(len(labels))

        def measure(span: slice) -> None:
            squares_to_centres(self.rows[span], labels[span], centres, out[span])

        run_spans(measure, len(out), centres.shape[1] + 10, self.n_jobs)
        return out

    def fill_empty(self, labels: Array, centres: Array, sums: Array, sizes: Array) -> None:
        """Move the rows that are farthest from their centres into the empty clusters."""
        empty, squares = np.flatnonzero(sizes == 0), self.squares(labels, centres)
        farthest = np.argpartition(-squares, len(empty) - 1)[: len(empty)]
        for cluster, row in zip(empty, farthest, strict=True):
            if squares[row] > 0 and sizes[labels[row]] > 1:
                sums[labels[row]] -= self.rows[row]
                sizes[labels[row]] -= 1
                sums[cluster], sizes[cluster] = self.rows[row], 1

    def random_rows(self, clusters: int, rng: np.random.Generator) -> Array:
        return frozen(self.rows[rng.choice(len(self.rows), clusters, replace=False)], np.float64)

    def plus_plus(self, clusters: int, rng: np.random.Generator) -> Array:
        """Greedy k-means++, on a weighted sample of large data."""
        rows, weights, size = self.rows, np.ones(len(self.rows)), 4096 + 32 * clusters
        if len(rows) > 2 * size:
            # Rows far from random centres are drawn more often, so no small, remote group is lost.
            rough = self.random_rows(clusters, rng)
            squares = self.squares(self.step(rough)[0], rough)
            odds = 1 + squares / (squares.mean() or 1)
            drawn, times = np.unique(
                rng.choice(len(rows), size, p=odds / odds.sum()), False, False, True
            )
            rows, weights = rows[drawn], times / odds[drawn]
        points, panel = self.points(rows), self.panel(rows)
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
        `centers` in float64; `labels`, each row's nearest centre to float32 precision or better;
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
        labels, sums, sizes = clustering.step(centres)
        if n_iter == max_iter or move <= least_move:
            inertia = float(clustering.squares(labels, centres).sum())
            return KMeansResult(centres.copy(), labels, inertia, n_iter)
        if not sizes.all():
            clustering.fill_empty(labels, centres, sums, sizes)
        moved = means(sums, sizes, centres)
        n_iter, move, centres = n_iter + 1, np.square(moved - centres).sum(), moved
