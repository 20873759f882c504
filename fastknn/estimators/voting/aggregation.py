"""From weighted votes to predictions.

`labels` holds class numbers and `targets` real values, with one line a training row and, for
several outputs, one column an output. Results have as many dimensions as they do.
"""

import numpy as np

from fastknn.estimators.voting.kernels import average_targets, elect_classes, share_classes
from fastknn.estimators.voting.weighting import Votes
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.threads import run_spans


def _columns(values: Array, dtype: type) -> Array:
    return frozen(values[:, None] if values.ndim == 1 else values, dtype)


def elect(
    votes: Votes,
    labels: Array,
    n_classes: int,
    nearest_wins: bool = False,
    n_jobs: int | None = 1,
    distances: Array | None = None,
) -> Array:
    """The heaviest class of each query, or -1 where it has no neighbours.

    `labels` are int32 below `n_classes`. A tie goes to the lowest class, or with `nearest_wins`
    to the tied class that has the nearest neighbour. Given the neighbours' `distances`, the lowest
    class wins among equally near ones; otherwise the lowest row does.
    """
    columns = _columns(labels, np.int32)
    flat = None if distances is None else frozen(distances.ravel())
    winners = np.empty((votes.n_queries, columns.shape[1]), np.intp)

    def fill(span: slice) -> None:
        offsets, tally = votes.offsets[span.start : span.stop + 1], np.zeros(n_classes)
        elect_classes(
            votes.rows, votes.weights, offsets, columns, nearest_wins, flat, tally, winners[span]
        )

    run_spans(fill, len(winners), 15 * votes.mean_size * columns.shape[1], n_jobs)
    return winners.ravel() if labels.ndim == 1 else winners


def class_shares(
    votes: Votes, labels: Array, n_classes: int, output: int = 0, n_jobs: int | None = 1
) -> Array:
    """Each class's share of each query's weight, for one output. Zeros with no neighbours."""
    columns, shares = _columns(labels, np.int32), np.zeros((votes.n_queries, n_classes))

    def fill(span: slice) -> None:
        offsets = votes.offsets[span.start : span.stop + 1]
        share_classes(votes.rows, votes.weights, offsets, columns, output, shares[span])

    run_spans(fill, len(shares), 10 * (votes.mean_size + n_classes), n_jobs)
    return shares


def average(votes: Votes, targets: Array, n_jobs: int | None = 1) -> Array:
    """The weighted mean of each query's float64 `targets`, or NaN where it has no neighbours."""
    columns = _columns(targets, np.float64)
    means = np.empty((votes.n_queries, columns.shape[1]))

    def fill(span: slice) -> None:
        offsets = votes.offsets[span.start : span.stop + 1]
        average_targets(votes.rows, votes.weights, offsets, columns, means[span])

    run_spans(fill, len(means), 10 * votes.mean_size * columns.shape[1], n_jobs)
    return means.ravel() if targets.ndim == 1 else means
