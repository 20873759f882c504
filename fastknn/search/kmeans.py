"""Lloyd's k-means, as a public function."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from fastknn.cluster.assignment import Assigner
from fastknn.cluster.lloyd import Clustering
from fastknn.cluster.seeding import plus_plus_centres, random_centres
from fastknn.core.metrics import resolve_metric
from fastknn.core.rows import widened
from fastknn.core.space import fit_space
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.threads import check_n_jobs
from fastknn.search.checks import as_matrix, check_count, checked_rows
from fastknn.search.options import seed_of


class KMeansResult(NamedTuple):
    """The outcome of `kmeans`."""

    centers: Array
    labels: Array
    inertia: float
    n_iter: int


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
    rows = widened(checked_rows(X, "X", n_jobs, copy=False))
    if n_clusters > len(rows):
        raise ValueError(f"n_clusters is {n_clusters}, but X has only {len(rows)} rows")
    space = fit_space(rows, resolve_metric("euclidean", None, rows.shape[1]))
    clustering = Clustering(
        rows, space.embed, Assigner(n_clusters, space.width, space.margins, exact=True), n_jobs
    )
    if not isinstance(init, str):
        centres = frozen(checked_rows(as_matrix(init, "init"), "init", 1), np.float64)
        if centres.shape != (shape := (n_clusters, rows.shape[1])):
            raise ValueError(f"init must have shape {shape}, but has {centres.shape}")
    elif seed := {"k-means++": plus_plus_centres, "random": random_centres}.get(init):
        centres = seed(clustering, np.random.default_rng(seed_of(random_state)))
    else:
        raise ValueError(f"init must be 'k-means++', 'random' or an array, got {init!r}")

    least_move = tol and tol * rows[:: 1 + len(rows) // 2048].var(axis=0, dtype=np.float64).mean()
    n_iter, move = 0, math.inf
    while True:
        clustering.assign(centres)
        if n_iter == max_iter or (move <= least_move and clustering.is_full()):
            inertia = float(clustering.squares.sum())
            return KMeansResult(centres.copy(), clustering.labels, inertia, n_iter)
        clustering.fill_empty()
        moved = clustering.means(centres)
        n_iter, move, centres = n_iter + 1, np.square(moved - centres).sum(), moved
