"""From neighbours to weighted votes: the one weighting path."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastknn.estimators.voting.kernels import (
    DISTANCE,
    GAUSSIAN,
    NEGATIVE_DISTANCE,
    NO_WEIGHT,
    UNIFORM,
    weigh_neighbors,
)
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.threads import run_spans
from fastknn.search.radius import split

RULES = {None: UNIFORM, "uniform": UNIFORM, "distance": DISTANCE, "gaussian": GAUSSIAN}
# The default Gaussian width, as a share of the k-th distance. docs/prediction.md says why.
GAUSSIAN_SHARE = 0.35
ALL_WEIGHTLESS = "sample_weight and class_weight leave all weights at zero"
_FAULTS = {
    NEGATIVE_DISTANCE: "The metric gave a negative distance: weights must be uniform or a callable",
    NO_WEIGHT: "Some query has no neighbors that vote: they all have zero weights, or lie at no "
    "known distance (NaN).",
}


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
        return len(self.rows) / (len(self.offsets) - 1 or 1)

    @property
    def is_empty(self) -> Array:
        """Which queries have no neighbours."""
        return np.diff(self.offsets) == 0

    def lines(self, span: slice = slice(None)) -> tuple[Array, Array]:
        """Rows and weights with one line a query in `span`. Each must have k neighbours."""
        rows = self.rows.reshape(self.n_queries, -1)[span]
        if self.weights is None:
            return rows, np.ones(rows.shape)
        return rows, self.weights.reshape(self.n_queries, -1)[span]


def check_weighting(weights: Any, bandwidth: Any = None, signed: bool = False) -> None:
    """Raise unless `weigh` takes these settings, also for `signed` distances if they are."""
    if not (callable(weights) or (isinstance(weights, str | None) and weights in RULES)):
        raise ValueError(
            f"weights must be 'uniform', 'distance', 'gaussian' or a callable, got {weights!r}"
        )
    if signed and weights in ("distance", "gaussian"):
        raise ValueError(
            f"weights={weights!r} needs distances from zero up, but inner_product gives negative "
            "ones: use 'uniform', or a callable such as numpy.exp of the negated distances"
        )
    if bandwidth is not None and not (
        isinstance(bandwidth, numbers.Real) and 0 < float(bandwidth) < math.inf
    ):
        raise ValueError(f"bandwidth must be None or a positive number, got {bandwidth!r}")


def check_option(name: str, value: Any, options: tuple[Any, ...]) -> None:
    """Raise unless the setting `name` is one of the `options`."""
    if not (np.isscalar(value) and value in options):
        raise ValueError(f"{name} must be {' or '.join(map(repr, options))}, got {value!r}")


def weigh(
    distances: Array,
    rows: Array,
    weights: Any = "uniform",
    bandwidth: float | None = None,
    row_weights: Array | Callable[[Array], Array] | None = None,
    *,
    offsets: Array | None = None,
    places: Array | None = None,
    n_jobs: int | None = 1,
) -> Votes:
    """Weigh neighbours by their distances, times the `row_weights` of their training rows.

    `distances` and `rows` have one line a query, nearest first, or are flat with `offsets`.
    `row_weights` has one value a training row, or is a function of row numbers.
    `places` multiplies each neighbour's vote, for rows that share a place.
    A neighbour at distance NaN has no vote, and a query with no votes raises a ValueError.
    """
    if offsets is not None:  # NaN lies in no radius. In a line, it sorts last.
        offsets, has_unknown = frozen(offsets, np.int64), False
    elif len(rows) == 1:  # For one query, each call of NumPy shows in the time.
        offsets, has_unknown = _single_offsets(rows.size), math.isnan(distances[0, -1])
    else:
        offsets = frozen(np.arange(0, rows.size + 1, rows.shape[1]), np.int64)
        has_unknown = bool(np.isnan(distances[:, -1]).any())
    if has_unknown:
        rows = np.maximum(rows, 0)  # Kernels read the target of an empty place too.
    votes = Votes(frozen(rows.ravel(), np.int64), None, offsets)
    if row_weights is None and places is None and weights in ("uniform", None) and not has_unknown:
        return votes
    check_weighting(weights, bandwidth)
    factors = None if places is None else frozen(places.ravel(), np.float64)
    if row_weights is not None:
        look_up = row_weights if callable(row_weights) else row_weights.take
        by_row = look_up(votes.rows)
        factors = frozen(by_row if factors is None else by_row * factors, np.float64)
    if has_unknown:
        known = ~np.isnan(distances.ravel())
        if not known[votes.offsets[:-1]].all():
            raise ValueError(_FAULTS[NO_WEIGHT])
        factors = frozen(known if factors is None else known * factors, np.float64)
    if callable(weights):
        if has_unknown:  # A callable need not expect NaN.
            distances = np.fmax.accumulate(distances, axis=1)
        weights, factors = "uniform", _called(weights, distances, votes.offsets, factors)
    flat, found = frozen(distances.ravel(), np.float64), np.empty(rows.size)
    width, share = (0.0, GAUSSIAN_SHARE) if bandwidth is None else (float(bandwidth), 0.0)

    def fill(span: slice) -> None:
        bounds = votes.offsets[span.start : span.stop + 1]
        if fault := weigh_neighbors(flat, factors, bounds, RULES[weights], width, share, found):
            raise ValueError(_FAULTS[fault])

    run_spans(fill, votes.n_queries, 20 * votes.mean_size, n_jobs)
    return Votes(votes.rows, frozen(found), votes.offsets)


@functools.lru_cache
def _single_offsets(k: int) -> Array:
    return frozen([0, k], np.int64)


def _called(function: Any, distances: Array, offsets: Array, factors: Array | None) -> Array:
    """The weights that the user's `function` gives, checked, flat and times `factors`."""
    if distances.ndim == 2:
        found = np.asarray(function(distances.copy()), np.float64)
    else:
        parts = function(split(distances.copy(), offsets))
        found = np.concatenate([np.ravel(part) for part in parts]).astype(np.float64)
    if found.shape != distances.shape:
        raise ValueError(
            f"The weights callable must return one weight a distance: got shape {found.shape} "
            f"for {distances.shape}"
        )
    if not (found >= 0).all():
        raise ValueError("The weights callable returned a negative weight or NaN")
    found = found.ravel() if factors is None else np.where(factors > 0, found.ravel(), 0)
    # As with exact matches under "distance", infinite weights share the whole vote.
    infinite = np.isinf(found)
    if infinite.any():
        query = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        found = np.where(np.isin(query, query[infinite]), infinite, found)
    return frozen(found if factors is None else found * factors)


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
