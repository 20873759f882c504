"""The first centres of a clustering."""

import math

import numpy as np

from fastknn.cluster.lloyd import Clustering
from fastknn.core.codecs.float32 import L2Gaps
from fastknn.core.space import SPARE_ROWS
from fastknn.core.tables import as_blocks, fill_table
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.simd.vector import TILE_ROWS


def random_centres(clustering: Clustering, rng: np.random.Generator) -> Array:
    chosen = rng.choice(len(clustering.rows), clustering.clusters, replace=False)
    return frozen(clustering.rows[chosen, : clustering.width], np.float64)


def plus_plus_centres(clustering: Clustering, rng: np.random.Generator) -> Array:
    """Greedy k-means++, on a weighted sample of large data."""
    rows, clusters = clustering.rows, clustering.clusters
    weights, size = np.ones(len(rows)), 4096 + 32 * clusters
    if len(rows) > 2 * size:
        # Rows far from random centres are drawn more often, so no small, remote group is lost.
        clustering.assign(random_centres(clustering, rng))
        odds = 1 + clustering.squares / (clustering.squares.mean() or 1)
        draws = rng.choice(len(rows), size, p=odds / odds.sum())
        drawn, times = np.unique(draws, return_counts=True)
        rows, weights = rows[drawn], times / odds[drawn]
    points = clustering.embed(rows)
    blocks = as_blocks(points[: len(rows), : clustering.width], np.inf)
    nearest, chosen = np.full(len(rows), np.inf, np.float32), []
    odds, trials = weights, 2 + int(math.log(clusters))
    table = np.empty((trials + SPARE_ROWS, len(blocks) * TILE_ROWS), np.float32)
    for _ in range(clusters):
        cumulative = np.cumsum(odds)
        tried = np.searchsorted(cumulative, rng.random(len(table)) * cumulative[-1])
        fill_table(L2Gaps(), points[tried], blocks, table)
        squares = np.minimum(table[:trials, : len(rows)], nearest)
        best = np.einsum("ij,j->i", squares, weights).argmin()
        chosen.append(tried[best])
        nearest = squares[best]
        odds = weights * nearest
    return frozen(rows[chosen, : clustering.width], np.float64)
