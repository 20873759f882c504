"""What a sample of the rows says about the work that a query will take."""

import numpy as np

from fastknn.core.codecs.int8 import LARGEST_CODE
from fastknn.core.metrics import Metric
from fastknn.core.space import Space, embed
from fastknn.core.tables import SPARE_ROWS, as_panel, distance_table, product_table
from fastknn.runtime.arrays import Array

FEWEST_ROWS = 256
_PROBES, _SAMPLE = 48, 1024
_FAR = 5
_TYPICAL_K, _RANK = 10, 8


def sample_points(
    rows: Array, metric: Metric, space: Space, count: int, rng: np.random.Generator
) -> Array:
    chosen = rows.take(rng.choice(len(rows), count, replace=False), axis=0)
    return embed(chosen, metric, space)[:count]


class Survey:
    """The distances from a few rows, which stand for queries, to a sample of the others."""

    def __init__(self, rows: Array, metric: Metric, space: Space, rng: np.random.Generator) -> None:
        self.rows, self.width = len(rows), len(space.centre)
        size = min(_SAMPLE, max(self.rows // 8, FEWEST_ROWS - _PROBES))
        self._points = sample_points(rows, metric, space, _PROBES + size, rng)[:, : self.width]
        self._squares = self._table(self._points)
        near = np.sort(np.partition(self._squares, _RANK, axis=1)[:, :_RANK], axis=1) + 1e-30
        # In D real dimensions, squared distance grows as rank^(2 / D). That fits D, and then
        # carries each probe's distance in the sample over to its k-th among all rows.
        growth = float(np.minimum(np.log(near[:, -1:]) - np.log(near[:, :-1]), 3).mean())
        self.dimensions = 2 / max(growth, 2 / self.width)
        self._reach = near[:, -1:] * (_TYPICAL_K * size / (_RANK * self.rows)) ** (
            2 / self.dimensions
        )

    @staticmethod
    def _table(points: Array) -> Array:
        others = points[_PROBES:]
        table = distance_table(points[: _PROBES + SPARE_ROWS], as_panel(others, np.inf))
        return table[:_PROBES, : len(others)]

    def rows_within(self, reaches: float) -> float:
        """How many rows lie within so many times a typical query's k-th distance."""
        return self._count(self._squares, reaches)

    def rows_blurred(self) -> float:
        """How many rows too many the bytes of whole points let through."""
        squares = np.einsum("ij,ij->i", self._points, self._points) + 1e-30
        steps = np.abs(self._points).max(axis=1) / LARGEST_CODE
        # Rounding loses a twelfth of a squared step a column; `kernels/filters.py` has the charge.
        # A block takes its coarsest row's step, and two near points' squared lengths in a cell add
        # up to about one and a half times their squared distance.
        coarsest = float(np.sort(steps**2 / squares)[-len(steps) // 16])
        charge = 1.5 * (1 / 60 + max(5 * self.width * coarsest, 1 / 60))
        return self.rows_within(max(1 - charge, 0.01) ** -0.5) - self.rows_within(1)

    def rows_passing(self, axes: Array, sizes: list[int]) -> list[float]:
        """How many rows the leading axes let through, for each of rising `sizes`."""
        heads, squares, counts = product_table(self._points, axes), np.zeros_like(self._squares), []
        for start, stop in zip([0, *sizes], sizes, strict=False):
            squares += self._table(heads[:, start:stop])
            counts.append(self._count(squares, 1.03))  # Bytes err by about that much.
        return counts

    def length(self, axes: Array | None = None) -> float:
        """How many reaches long a query is, on the long side: whole, or along some `axes`."""
        probes = self._points[:_PROBES]
        probes = probes if axes is None else product_table(probes, axes)
        squares = np.einsum("ij,ij->i", probes, probes) / (self._reach[:, 0].astype(float) + 1e-60)
        return float(np.sort(squares)[3 * _PROBES // 4]) ** 0.5

    def has_far_group(self) -> bool:
        """Whether some rows lie close together, and many times as far from the origin.

        Such a group may be too small to have a probe, so this starts from the longest rows.
        """
        squares = np.einsum("ij,ij->i", self._points, self._points)
        order = np.argsort(-squares)
        longest = self._points[order[: _PROBES + SPARE_ROWS]]
        table = distance_table(longest, as_panel(self._points[order[: 4 * _PROBES]], np.inf))
        second_nearest = np.partition(table[:_PROBES], 2, axis=1)[:, 2]
        return bool((squares[order[:_PROBES]] > _FAR**2 * second_nearest).any())

    def _count(self, squares: Array, reaches: float) -> float:
        return self.rows * np.count_nonzero(squares <= self._reach * reaches**2) / squares.size
