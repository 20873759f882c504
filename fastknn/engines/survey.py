"""What a sample of the rows says about the work that a query will take.

Distances here are in *radii*: multiples of a typical query's distance to its k-th neighbour.
"""

import math
from typing import NamedTuple

import numpy as np

from fastknn.core.codecs.codec import Codec
from fastknn.core.rows import widened
from fastknn.core.space import Space
from fastknn.core.tables import distance_table
from fastknn.engines.costs import TYPICAL_K
from fastknn.runtime.arrays import Array
from fastknn.runtime.simd.vector import TILE_ROWS
from fastknn.runtime.threads import run_spans

PROBES, _SAMPLE = 48, 1024
FEWEST_ROWS = 256
_RANK = 8


class Survey:
    """A guess without looking at the rows: that they fill so many `dimensions` evenly."""

    probes: Probes | None = None

    def __init__(self, rows: int, width: int, dimensions: float) -> None:
        self.rows, self.width, self.dimensions = rows, width, dimensions

    def rows_within(self, radii: float) -> float:
        """How many rows lie within so many radii of a typical query."""
        return min(self.rows, TYPICAL_K * math.exp(min(self.dimensions * math.log(radii), 50)))

    def error_share(self, codec: Codec) -> float:
        """The share of a point's squared length that a codec charges, for a block's worst row."""
        return 2 * codec.relative_error


class Probes(NamedTuple):
    """A few rows that stand for queries, and a sample of the others."""

    queries: Array
    others: Array
    squared_radii: Array  # A column, with a line for each query.

    def share_within(self, squares: Array, radii: float) -> float:
        """Of a table of squared distances from the queries to the others."""
        return np.count_nonzero(squares <= self.squared_radii * radii**2) / squares.size


class SampleSurvey(Survey):
    """What the distances between sampled rows show."""

    probes: Probes

    def __init__(
        self, rows: Array, space: Space, rng: np.random.Generator, n_jobs: int | None
    ) -> None:
        count, size = len(rows), min(_SAMPLE, max(len(rows) // 8, FEWEST_ROWS - PROBES))
        sample = sample_points(rows, space, PROBES + size, rng, n_jobs)
        queries, others = sample[:PROBES], sample[PROBES:]
        self._squares = distance_table(queries, others, n_jobs)
        near = np.sort(np.partition(self._squares, _RANK, axis=1)[:, :_RANK], axis=1) + 1e-30
        # In D real dimensions, squared distance grows as rank^(2 / D). That fits D, and then
        # carries each probe's distance in the sample over to its k-th among all rows.
        growth = float(np.minimum(np.log(near[:, -1:]) - np.log(near[:, :-1]), 3).mean())
        super().__init__(count, space.width, 2 / max(growth, 2 / space.width))
        shrinking = (TYPICAL_K * size / (_RANK * count)) ** (2 / self.dimensions)
        self.probes = Probes(queries, others, near[:, -1:] * shrinking)
        self._within: dict[float, float] = {}

    def rows_within(self, radii: float) -> float:
        if radii not in self._within:
            self._within[radii] = self.rows * self.probes.share_within(self._squares, radii)
        return self._within[radii]

    def error_share(self, codec: Codec) -> float:
        shares = codec.error_shares(self.probes.others[: 8 * TILE_ROWS])
        return float(np.sort(shares)[-len(shares) // TILE_ROWS])


def sample_points(
    rows: Array, space: Space, count: int, rng: np.random.Generator, n_jobs: int | None
) -> Array:
    chosen = rng.choice(len(rows), count, replace=False)
    points = np.empty((count, space.width), np.float32)

    def embed(span: slice) -> None:
        space.embed_into(widened(rows.take(chosen[span], axis=0)), points[span])

    run_spans(embed, count, 100 + 4 * space.width, n_jobs)
    return points
