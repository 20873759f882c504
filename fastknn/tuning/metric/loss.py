"""The neighbour graph, and the loss of a soft vote on it."""

from typing import NamedTuple

import numpy as np

from fastknn.core.select import select_nearest
from fastknn.core.space import as_points
from fastknn.core.tables import distance_table
from fastknn.runtime.arrays import Array, frozen
from fastknn.search.index import Index
from fastknn.tuning.examples import Examples
from fastknn.tuning.metric.gradient import soft_vote_gradient

N_NEIGHBORS = 32  # Farther rows have next to no vote, so they need no gradient.
_MOST_SCANNED_PAIRS = 2**16  # So few are all measured sooner than an index is built and asked.


class Graph(NamedTuple):
    """Some queries, each with its nearest voters. Both are numbers of points."""

    examples: Examples
    queries: Array
    neighbors: Array

    def take(self, lines: Array | slice) -> Graph:
        return Graph(self.examples, self.queries[lines], self.neighbors[lines])

    def losses_and_gradient(self, points: Array) -> tuple[Array, Array]:
        """Each query's weighted loss, and the gradient of their sum by the points."""
        examples, wide = self.examples, frozen(as_points(points))
        losses, gradient = np.empty(len(self.queries)), np.zeros(wide.shape, np.float32)
        soft_vote_gradient(
            wide,
            frozen(examples.y, np.float64),
            frozen(examples.weights, np.float64),
            examples.has_classes,
            frozen(self.queries, np.int64),
            frozen(self.neighbors, np.int64),
            np.empty((3, self.neighbors.shape[1])),
            losses,
            gradient,
        )
        return losses, gradient[: len(points), : points.shape[1]]


def search_graph(
    points: Array, examples: Examples, n_voters: int, n_jobs: int | None
) -> tuple[Graph, Array]:
    """The graph in which the first points are voters and the rest queries, and its distances."""
    voters, queries, k = points[:n_voters], points[n_voters:], min(N_NEIGHBORS, n_voters)
    if len(voters) * len(queries) <= _MOST_SCANNED_PAIRS:
        squares, neighbors = select_nearest(distance_table(queries, voters), None, k)
        distances = np.sqrt(squares)
    else:
        distances, neighbors = Index(voters, n_jobs=n_jobs).query(queries, k)
    return Graph(examples, np.arange(n_voters, len(points)), neighbors), distances
