"""How k neighbours' targets are spread: deviations, ranges, quantiles and calibrated intervals.

`targets` has one line a training row. Its columns, if any, are the last axis of each result.
"""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastknn.estimators.voting.weighting import Votes
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import run_spans

_SPAN_VALUES = 2**17  # Neighbours' targets that a thread holds at a time.


def _summarise(
    summary: Callable[[slice, Array, Array], Array],
    votes: Votes,
    targets: Array,
    n_jobs: int | None,
) -> Array:
    """`summary(span, values, weights)` over all queries, with the neighbours on axis 1."""

    def part(span: slice) -> Array:
        rows, weights = votes.lines(span)
        # With the neighbours innermost in memory, sums round alike for any number of queries.
        values = np.moveaxis(np.ascontiguousarray(np.moveaxis(targets[rows], 1, -1)), -1, 1)
        return summary(span, values, weights if targets.ndim == 1 else weights[:, :, None])

    size = int(votes.mean_size) * targets[0].size
    longest = max(1, _SPAN_VALUES // size)
    return np.concatenate(run_spans(part, votes.n_queries, 30 * size, n_jobs, longest))


def deviation(votes: Votes, targets: Array, means: Array, n_jobs: int | None = 1) -> Array:
    """The weighted standard deviation of each query's targets around its mean."""

    def summary(span: slice, values: Array, weights: Array) -> Array:
        squares = (values - means[span, None]) ** 2
        return np.sqrt((squares * weights).sum(axis=1) / weights.sum(axis=1))

    return _summarise(summary, votes, targets, n_jobs)


def checked_range(low: Any, high: Any, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The ends of a range as float64 arrays of `shape`."""
    try:
        low, high = (np.broadcast_to(np.asarray(end, np.float64), shape) for end in (low, high))
    except (TypeError, ValueError) as error:
        raise ValueError(f"low and high must be numbers that broadcast to {shape}") from error
    if not (low <= high).all():
        raise ValueError("low must not be above high, and neither may be NaN")
    return low, high


def share_between(
    votes: Votes, targets: Array, low: Array, high: Array, n_jobs: int | None = 1
) -> Array:
    """The share of each query's weight on targets from its `low` to its `high`."""

    def summary(span: slice, values: Array, weights: Array) -> Array:
        inside = (values >= low[span, None]) & (values <= high[span, None])
        within, beyond = (weights * inside).sum(axis=1), (weights * ~inside).sum(axis=1)
        return within / (within + beyond)

    return _summarise(summary, votes, targets, n_jobs)


def checked_levels(quantiles: Any) -> Array:
    """`quantiles` as a float64 number or vector."""
    levels = np.asarray(quantiles)
    if (
        levels.dtype.kind not in "fiu"
        or levels.ndim > 1
        or not ((levels >= 0) & (levels <= 1)).all()
    ):
        raise ValueError(f"quantiles must be numbers from 0 to 1, got {quantiles!r}")
    return levels.astype(np.float64)


def quantiles(votes: Votes, targets: Array, levels: Array, n_jobs: int | None = 1) -> Array:
    """Each query's lowest target whose cumulative share of the weight reaches each level.

    This is `numpy.quantile` with `method="inverted_cdf"`, which loops over queries in Python.
    """

    def summary(span: slice, values: Array, weights: Array) -> Array:
        order = values.argsort(axis=1)
        shares = np.take_along_axis(weights, order, 1).cumsum(axis=1)
        shares /= shares[:, -1:].copy()
        shares[shares == 0] = -1  # Level 0 is the lowest target that has weight.
        places = np.empty((len(values), len(levels), *values.shape[2:]), np.intp)
        for at, level in enumerate(levels):
            places[:, at] = (shares < level).sum(axis=1)
        return np.take_along_axis(values, np.take_along_axis(order, places, 1), 1)

    return _summarise(summary, votes, targets, n_jobs)


def check_coverage(coverage: Any) -> None:
    if not (isinstance(coverage, numbers.Real) and 0 < float(coverage) < 1):
        raise ValueError(f"coverage must be a number between 0 and 1, got {coverage!r}")


class Calibration(NamedTuple):
    """Leave-one-out errors in units of the neighbours' deviation plus `floor`, sorted."""

    scores: Array
    floor: Array

    def factor(self, coverage: float) -> Array:
        """The score that a new row stays within, with probability `coverage`."""
        # The new row is one more draw among the scores: the conformal rank.
        rank = max(1, math.ceil(round((len(self.scores) + 1) * coverage, 9)))
        if rank > len(self.scores):
            raise ValueError(
                f"coverage={coverage} needs more than the {len(self.scores)} rows that calibrate "
                f"this model, which allow at most {len(self.scores) / (len(self.scores) + 1):.4g}"
            )
        return self.scores[rank - 1]


def calibrate(errors: Array, deviations: Array) -> Calibration:
    """Learn from absolute leave-one-out `errors`, and the `deviations` that came with them."""
    # A few neighbours can agree by chance, so no interval may rest on their deviation alone.
    floor = errors.mean(axis=0) / 2
    scores = np.divide(errors, deviations + floor, out=np.zeros_like(errors), where=errors > 0)
    return Calibration(np.sort(scores, axis=0), floor)
