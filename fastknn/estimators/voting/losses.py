"""Scoring every k in one pass over each query's neighbours.

`rows` has one line a query, nearest first, and `weights` runs beside it, flat, as in `kernels`.
Place k - 1 of the result is for the first k neighbours, summed in the order of a prediction. It
means nothing if they all weigh zero for some query.
"""

from fastknn.estimators.voting.kernels import weight_of
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import kernel


@kernel
def sum_misses(
    rows: Array,
    weights: Array | None,
    labels: Array,
    truth: Array,
    importance: Array,
    nearest_wins: bool,
    tally: Array,
    rank: Array,
    missed: Array,
    misses: Array,
) -> None:
    """Add to `misses` the `importance` of each query that gets any of its `truth` wrong.

    The scratch arrays start as zeros: `tally` and `rank` for each class, and `missed` for each k.
    """
    most = rows.shape[1]
    for query in range(len(rows)):
        for output in range(labels.shape[1]):
            leader = -1
            for at in range(most):
                label = labels[rows[query, at], output]
                weight = weight_of(weights, query * most + at)
                if weight > 0:
                    if tally[label] == 0:
                        rank[label] = at if nearest_wins else label
                    tally[label] += weight
                    # Only this class has gained, so only it can take the lead.
                    if (
                        leader < 0
                        or tally[label] > tally[leader]
                        or (tally[label] == tally[leader] and rank[label] < rank[leader])
                    ):
                        leader = label
                if leader != truth[query, output]:
                    missed[at] = importance[query]
            for at in range(most):
                tally[labels[rows[query, at], output]] = 0.0
        for at in range(most):
            misses[at] += missed[at]
            missed[at] = 0.0


@kernel
def sum_squared_errors(
    rows: Array,
    weights: Array | None,
    targets: Array,
    truth: Array,
    importance: Array,
    errors: Array,
) -> None:
    """Add to `errors[k - 1, output]` each query's squared error, times its `importance`."""
    most = rows.shape[1]
    for query in range(len(rows)):
        for output in range(targets.shape[1]):
            weighted, total = 0.0, 0.0
            for at in range(most):
                weight = weight_of(weights, query * most + at)
                weighted += weight * targets[rows[query, at], output]
                total += weight
                error = truth[query, output] - weighted / total
                errors[at, output] += importance[query] * (error * error)
