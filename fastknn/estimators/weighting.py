"""From neighbours to weighted votes: the one weighting path."""

import itertools
import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from fastknn.kernels.jit import Array, frozen
from fastknn.kernels.vote import DISTANCE, GAUSSIAN, UNIFORM, any_weightless, weigh_neighbors
from fastknn.search.threads import run_spans

RULES = {None: UNIFORM, "uniform": UNIFORM, "distance": DISTANCE, "gaussian": GAUSSIAN}
# The default Gaussian width, as a share of the k-th distance. docs/prediction.md says why.
GAUSSIAN_SHARE = 0.4


class Votes(NamedTuple):
    """The neighbours of query `q` are `rows[offsets[q]:offsets[q + 1]]`. All are `frozen`."""

    rows: Array
    weights: Array | None  # Beside `rows`, not normalised. None stands for equal weights.
    offsets: Array

    @property
    def n_queries(self) -> int:
        return len(self.offsets) - 1

    @property
    def mean_size(self) -> float:
        """The mean number of neighbours of a query."""
        return len(self.rows) / max(1, self.n_queries)


def check_weighting(weights: Any, bandwidth: Any = None) -> None:
    """Raise unless `weigh` takes these settings."""
    if not (callable(weights) or (isinstance(weights, str | None) and weights in RULES)):
        raise ValueError(
            f"weights must be 'uniform', 'distance', 'gaussian' or a callable, got {weights!r}"
        )
    if bandwidth is not None and not (
        isinstance(bandwidth, numbers.Real) and 0 < float(bandwidth) < math.inf
    ):
        raise ValueError(f"bandwidth must be None or a positive number, got {bandwidth!r}")


def weigh(
    distances: Array,
    rows: Array,
    weights: Any = "uniform",
    bandwidth: float | None = None,
    row_weights: Array | None = None,
    *,
    offsets: Array | None = None,
    n_jobs: int | None = 1,
) -> Votes:
    """Weigh neighbours by their distances, times the `row_weights` of their training rows.

    `distances` and `rows` have one line a query, nearest first, or are flat with `offsets`.
    A query whose neighbours all weigh zero raises a ValueError.
    """
    if offsets is None:
        offsets = np.arange(0, rows.size + 1, rows.shape[1])
    votes = Votes(frozen(rows.ravel(), np.int64), None, frozen(offsets, np.int64))
    if row_weights is None and weights in ("uniform", None):
        return votes
    check_weighting(weights, bandwidth)
    if callable(weights):
        found = _by_callable(weights, distances, votes, row_weights)
    else:
        found = _by_rule(RULES[weights], bandwidth, distances, votes, row_weights, n_jobs)
    if any_weightless(found, votes.offsets):
        raise ValueError(
            "All neighbors of some sample is getting zero weights: use more neighbours, or "
            "change weights, sample_weight or class_weight"
        )
    return Votes(votes.rows, found, votes.offsets)


def _by_rule(
    rule: int,
    bandwidth: float | None,
    distances: Array,
    votes: Votes,
    row_weights: Array | None,
    n_jobs: int | None,
) -> Array:
    flat, found = frozen(distances.ravel(), np.float64), np.empty(len(votes.rows))
    by_row = None if row_weights is None else frozen(row_weights, np.float64)
    width, share = (0.0, GAUSSIAN_SHARE) if bandwidth is None else (float(bandwidth), 0.0)

    def fill(span: slice) -> None:
        offsets = votes.offsets[span.start : span.stop + 1]
        if not weigh_neighbors(flat, votes.rows, offsets, by_row, rule, width, share, found):
            raise ValueError("the metric gave a negative distance: weights must be a callable")

    run_spans(fill, votes.n_queries, 20 * votes.mean_size, n_jobs)
    return frozen(found)


def _by_callable(function: Any, distances: Array, votes: Votes, row_weights: Array | None) -> Array:
    sizes = np.diff(votes.offsets)
    if distances.ndim == 2:
        found = np.asarray(function(distances.copy()), np.float64)
    else:
        parts = function(split(distances.copy(), votes.offsets))
        found = np.concatenate([np.ravel(part) for part in parts]).astype(np.float64)
    if found.shape != distances.shape:
        raise ValueError(
            f"the weights callable must return one weight a distance: got shape {found.shape} "
            f"for {distances.shape}"
        )
    if not (found >= 0).all():
        raise ValueError("the weights callable returned a negative weight or NaN")
    found = found.ravel()
    factors = 1.0 if row_weights is None else row_weights[votes.rows]
    # As with exact matches under "distance", infinite weights share the whole vote.
    infinite = np.isinf(found)
    if infinite.any():
        query = np.repeat(np.arange(votes.n_queries), sizes)
        decided = np.isin(query, query[infinite & (factors > 0)])
        found = np.where(decided | infinite, infinite, found)
    return frozen(found * factors)


def split(values: Array, offsets: Array) -> Array:
    """An object array of each query's part of `values`: scikit-learn's form of radius results."""
    bounds = offsets.tolist()
    parts = (values[start:stop] for start, stop in itertools.pairwise(bounds))
    return np.fromiter(parts, object, len(bounds) - 1)


def checked_sample_weight(sample_weight: Any, n_rows: int) -> Array:
    """A float64 copy of `sample_weight`, with one finite, non-negative weight a row."""
    try:
        weights = np.array(sample_weight, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}") from error
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite and not negative")
    return weights
