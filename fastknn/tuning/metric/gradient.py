"""The kernel of metric learning: the loss of a soft vote, with its gradient.

Points are float32, and padded with zeros to a multiple of `TILE_ROWS` columns.
"""

import math

from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.lanes import lane_sum, zeros16
from fastknn.runtime.simd.memory import load16, store
from fastknn.runtime.simd.vector import TILE_ROWS, add_product

SMOOTHING = 0.01  # Added to squared distances, whose root has no slope at zero.
LEAST_SHARE = 0.03  # Added to the right class's share, so that a wrong label costs little.


@helper
def smooth_distance(points: Array, a: int, b: int) -> float:
    width, squares = points.shape[1], zeros16()
    for column in range(0, width, TILE_ROWS):
        gap = load16(points, a * width + column) - load16(points, b * width + column)
        squares = add_product(squares, gap, gap)
    return math.sqrt(lane_sum(squares) + SMOOTHING)


@helper
def add_pair_gradient(points: Array, a: int, b: int, factor: float, gradient: Array) -> None:
    """Add the gradient of `factor` times half the squared distance of two points."""
    width = points.shape[1]
    for column in range(0, width, TILE_ROWS):
        at_a, at_b = a * width + column, b * width + column
        pull = (load16(points, at_a) - load16(points, at_b)) * factor
        store(gradient, at_a, load16(gradient, at_a) + pull)
        store(gradient, at_b, load16(gradient, at_b) - pull)


@kernel
def soft_vote_gradient(
    points: Array,
    y: Array,
    weights: Array,
    has_classes: bool,
    queries: Array,
    neighbors: Array,
    scratch: Array,
    losses: Array,
    gradient: Array,
) -> None:
    """Write each query's weighted loss, and add its gradient by the points to `gradient`.

    A neighbour votes with its weight times exp(-distance). The loss is minus the logarithm of the
    right class's share, as in NCA, or the error of the mean value to the power of 1.5: under
    MLKR's square, a few wild rows would steer each step.

    `queries` and `neighbors` are numbers of points, and `scratch` has 3 lines of k.
    """
    k = neighbors.shape[1]
    distances, votes, answers = scratch[0], scratch[1], scratch[2]
    for line in range(len(queries)):
        query, nearest = queries[line], math.inf
        for at in range(k):
            distances[at] = smooth_distance(points, query, neighbors[line, at])
            if distances[at] < nearest:
                nearest = distances[at]
        total, estimate = 0.0, 0.0
        for at in range(k):
            row = neighbors[line, at]
            votes[at] = weights[row] * math.exp(nearest - distances[at])
            answers[at] = 1.0 * (y[row] == y[query]) if has_classes else y[row]
            total += votes[at]
            estimate += votes[at] * answers[at]
        estimate /= total
        if has_classes:
            loss, slope = -math.log(estimate + LEAST_SHARE), -1 / (estimate + LEAST_SHARE)
        else:
            error = estimate - y[query]
            root = math.sqrt(abs(error))
            loss, slope = abs(error) * root, 1.5 * math.copysign(root, error)
        losses[line] = weights[query] * loss
        for at in range(k):
            by_distance = weights[query] * slope * votes[at] / total * (estimate - answers[at])
            if abs(by_distance) > 1e-12:  # Less would be subnormal in float32 sums, and slow.
                factor = by_distance / distances[at]
                add_pair_gradient(points, query, neighbors[line, at], factor, gradient)
