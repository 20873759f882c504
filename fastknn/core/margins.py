"""The float32 space that filters work in, and how far a filter must look in it.

A row becomes a point: its values less a centre, times a scale, clamped. Clamping never lengthens
a distance. The cast moves a point by at most u = 2^-24 times its length. A neighbour within r of
a query of length a is no longer than a + r, so their two points are at most r + u(2a + r) apart:
outliers widen nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from fastknn.core.norms import Norm, accumulate, join_lanes, to_length
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.lanes import zeros16
from fastknn.runtime.simd.memory import item, load16, put

CLAMP = 2.0**40  # Squares of such values, summed over all columns, still fit in float32.
UNDERFLOW = 2.0**-40  # A length whose square dwarfs all that float32 can lose to underflow.


class Margins(NamedTuple):
    """How a reported distance r limits the gap between two points, as a filter computes it.

    The gap is at most `growth * (stretch * r + slack + rounding * query's length)`, where a
    `squared` metric puts the root of r for r.
    """

    stretch: float
    squared: bool
    slack: float
    rounding: float
    growth: float


@kernel
def embed_rows(
    rows: Array, centre: Array, scales: Array, out: Array, at: int, row_step: int, column_step: int
) -> None:
    """Write the point of each row into `out` from `at`, in the layout that the steps give."""
    width = rows.shape[1]
    for row in range(rows.shape[0]):
        for j in range(width):
            value = (np.float64(item(rows, row * width + j)) - item(centre, j)) * item(scales, j)
            put(out, at + row * row_step + j * column_step, min(max(value, -CLAMP), CLAMP))


@helper
def prune_radius_for(margins: Margins, distance: float, slack: float) -> float:
    """The longest gap that a filter can show for a distance. `slack` is the query's in all."""
    length = math.sqrt(distance) if margins.squared else distance
    return margins.growth * (margins.stretch * length + slack)


@kernel
def point_lengths(norm: Norm, points: Array, start: int, stop: int, out: Array) -> None:
    """The lengths of points in columns start:stop, which are multiples of 16."""
    width = points.shape[1]
    for point in range(len(out)):
        powers = zeros16()
        for at in range(point * width + start, point * width + stop, 16):
            powers = accumulate(norm, powers, load16(points, at))
        put(out, point, to_length(norm, join_lanes(norm, powers)))
