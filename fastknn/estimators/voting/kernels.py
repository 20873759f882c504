"""Weighing neighbours, and combining their labels or targets.

The neighbours of query `q` are `rows[offsets[q]:offsets[q + 1]]`, so the same loops serve
k-nearest and radius results. `weights` runs beside `rows`; None stands for equal weights.
"""

import math

from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel

UNIFORM, DISTANCE, GAUSSIAN = range(3)
NEGATIVE_DISTANCE, NO_WEIGHT = 1, 2


@helper
def weight_of(weights: Array | None, at: int) -> float:
    if weights is None:
        return 1.0
    return weights[at]


@helper
def equally_near(distances: Array | None, one: int, other: int) -> bool:
    if distances is None:
        return False
    return distances[one] == distances[other]


@helper
def unit_for(size: float) -> float:
    """A divisor that keeps sums of weights in range: 1 where possible, so that ties stay ties."""
    return 1.0 if 1e-50 < size < 1e50 else size


@helper
def closeness(rule: int, distance: float, nearest: float, width: float) -> float:
    """A neighbour's weight, up to a factor that all neighbours of its query share."""
    if rule == UNIFORM:
        return 1.0
    if distance != distance:
        return 0.0
    if rule == DISTANCE:
        if nearest == 0:
            return 1.0 * (distance == 0)
        return unit_for(nearest) / distance
    if distance == nearest:
        return 1.0
    # Relative to the nearest neighbour's, so that the weights cannot all underflow.
    return math.exp(-0.5 * ((distance - nearest) / width) * ((distance + nearest) / width))


@kernel
def weigh_neighbors(
    distances: Array,
    factors: Array | None,
    offsets: Array,
    rule: int,
    width: float,
    width_share: float,
    weights: Array,
) -> int:
    """Fill `weights` with closeness times `factors`. Return 0, or the first fault that is met.

    A Gaussian's width is `width` plus `width_share` of the query's farthest distance.
    """
    for query in range(len(offsets) - 1):
        start, stop = offsets[query], offsets[query + 1]
        nearest, farthest, heaviest, total = math.inf, 0.0, 0.0, 0.0
        for at in range(start, stop):
            if distances[at] < nearest and weight_of(factors, at) > 0:
                nearest = distances[at]
            if distances[at] > farthest:
                farthest = distances[at]
            if weight_of(factors, at) > heaviest:
                heaviest = weight_of(factors, at)
        if nearest < 0 and rule != UNIFORM:
            return NEGATIVE_DISTANCE
        for at in range(start, stop):
            weight = weight_of(factors, at) / unit_for(heaviest)
            if weight > 0:
                weight *= closeness(rule, distances[at], nearest, width + width_share * farthest)
            weights[at] = weight
            total += weight
        if stop > start and not total > 0:
            return NO_WEIGHT
    return 0


@kernel
def elect_classes(
    rows: Array,
    weights: Array | None,
    offsets: Array,
    labels: Array,
    nearest_wins: bool,
    distances: Array | None,
    tally: Array,
    winners: Array,
) -> None:
    """Write each query's heaviest class for each column of `labels`, or -1 with no neighbours.

    A tie goes to the lowest class, or with `nearest_wins` to the class met first: given
    `distances`, to the lowest of those met equally near. `tally` is all zeros before and after;
    only the neighbours' classes are touched, however many there are.
    """
    for query in range(len(offsets) - 1):
        start, stop = offsets[query], offsets[query + 1]
        for output in range(labels.shape[1]):
            for at in range(start, stop):
                tally[labels[rows[at], output]] += weight_of(weights, at)
            winner, most, met_at = -1, 0.0, start
            for at in range(start, stop):
                if weight_of(weights, at) > 0:
                    label = labels[rows[at], output]
                    total, tally[label] = tally[label], 0.0
                    by_class = not nearest_wins or equally_near(distances, at, met_at)
                    if total > most or (total == most and label < winner and by_class):
                        winner, most, met_at = label, total, at
            winners[query, output] = winner


@kernel
def share_classes(
    rows: Array, weights: Array | None, offsets: Array, labels: Array, output: int, shares: Array
) -> None:
    """Write each class's share of each query's weight into `shares`, which starts as zeros."""
    for query in range(len(offsets) - 1):
        total = 0.0
        for at in range(offsets[query], offsets[query + 1]):
            shares[query, labels[rows[at], output]] += weight_of(weights, at)
        # Summed by class, so that no share can round to more than 1.
        for label in range(shares.shape[1]):
            total += shares[query, label]
        if total > 0:
            for label in range(shares.shape[1]):
                shares[query, label] /= total


@kernel
def average_targets(
    rows: Array, weights: Array | None, offsets: Array, targets: Array, means: Array
) -> None:
    """Write each query's weighted mean of each column of `targets`, or NaN with no neighbours."""
    for query in range(len(offsets) - 1):
        for output in range(targets.shape[1]):
            weighted, total = 0.0, 0.0
            for at in range(offsets[query], offsets[query + 1]):
                weighted += weight_of(weights, at) * targets[rows[at], output]
                total += weight_of(weights, at)
            means[query, output] = weighted / total
