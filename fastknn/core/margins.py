"""How far a filter must look, in float32, to miss no row within a distance.

A row becomes a *point*: its values less a centre, times a scale, clamped. Clamping never lengthens
a distance. The cast moves a point by at most u = 2^-24 times its length. A neighbour within r of
a query of length a is no longer than a + r, so their two points are at most r + u(2a + r) apart:
outliers widen nothing.
"""

import math

from fastknn.core.norms import ROUNDING
from fastknn.runtime.jit import helper
from fastknn.runtime.records import Record

CLAMP = 2.0**40  # Squares of such values, summed over all columns, still fit in float32.
UNDERFLOW = 2.0**-40  # A length whose square dwarfs all that float32 can lose to underflow.
# The same two for points in float64, and sixteen of its roundings: the formula's own are as large.
FINE_CLAMP, FINE_UNDERFLOW, FINE_ROUNDING = 1e140, 1e-150, 2.0**-49


class Margins(Record):
    """How a reported distance r limits the gap between two points, as a filter computes it.

    The gap is at most `growth * (stretch * r + slack + rounding * query's length)`, where a
    `squared` metric puts the root of r for r.
    """

    stretch: float = 1.0
    squared: bool = False
    slack: float = 0.0
    rounding: float = 0.0
    growth: float = 1.0


def cast_margins(width: int, rounding: float = ROUNDING, underflow: float = UNDERFLOW) -> Margins:
    """For rows that are only cast, by default to float32.

    The cast costs u(2a + r), and a float32 power of w columns (w + 4)u. The formula's own error,
    and that of the limits made from a prune radius, fit in what is added to those.
    """
    return Margins(slack=underflow, rounding=4 * rounding, growth=1 + (width + 16) * rounding)


@helper
def prune_radius_for(margins: Margins, distance: float, slack: float) -> float:
    """The longest gap that a filter can show for a distance. `slack` is the query's in all."""
    length = math.sqrt(distance) if margins.squared else distance
    return margins.growth * (margins.stretch * length + slack)
