"""Routing: from a query's squared distances to the centres, to a bound on each cell's rows.

A query's *home* is the cell of its nearest centre.
"""

import math
from collections.abc import Callable

import numpy as np

from fastknn.core.margins import UNDERFLOW
from fastknn.core.norms import ROUNDING, LInf, Norm
from fastknn.engines.ivf.cells import Quantiser
from fastknn.runtime.arrays import Array
from fastknn.runtime.binding import bind
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.memory import item, put

_CACHED_LINES = 32


@kernel
def bound_cells(
    table: Array,
    homes: Array,
    distances: Array,
    radii: Array,
    gaps: Array,
    rounding: float,
    unit: float,
) -> None:
    """Turn the table into bounds on the cells' rows, times `unit`. NaN stays so.

    `distances` comes in as the squared distance to each query's home centre, and is left with how
    far its home's rows can be.

    No row is nearer than its centre less the cell's radius. And rows sit with their nearest centre,
    so they lie beyond the bisector of the gap to the centre of the query's home. Every float32 sum
    here, and those that chose the rows' centres, errs by the share `rounding` at most. Where the
    bound matters, a neighbour is at most twice as far from either centre as the query is from the
    cell's. So the difference of squares errs by under 10 `rounding` times the larger one.
    """
    width, low, high = table.shape[1], np.float32(1 - rounding), np.float32(1 + rounding)
    lower = np.float32(1 - 10 * rounding)
    for query in range(len(homes)):
        start, home = query * width, min(item(homes, query), len(radii) - 1)
        nearest = item(distances, query)
        put(distances, query, math.sqrt(nearest) + item(radii, home))
        for cell in range(len(radii)):
            square = item(table, start + cell)
            bound = math.sqrt(square) * low - item(radii, cell) * high
            if len(gaps):
                gap = item(gaps, home * len(radii) + cell) * high + np.float32(UNDERFLOW)
                bisector = (square * lower - nearest) / (gap + gap)
                bound = bisector if bisector > bound else bound
            put(table, start + cell, bound * np.float32(unit))


@kernel
def list_by_cell(table: Array, homes: Array, by_cell: Array, order: Array, ends: Array) -> None:
    """Copy the queries' lines of the table to columns of `by_cell`, and `order` them by home.

    `ends` is scratch space, with an entry for each column of the table.
    """
    width, stride = table.shape[1], by_cell.shape[1]
    for first in range(0, len(homes), _CACHED_LINES):
        for cell in range(len(by_cell)):
            for query in range(first, min(first + _CACHED_LINES, len(homes))):
                put(by_cell, cell * stride + query, item(table, query * width + cell))
    for cell in range(width):
        put(ends, cell, 0)
    for home in homes:
        put(ends, home, item(ends, home) + 1)
    for cell in range(1, width):
        put(ends, cell, item(ends, cell) + item(ends, cell - 1))
    for query in range(len(homes) - 1, -1, -1):
        home = item(homes, query)
        put(ends, home, item(ends, home) - 1)
        put(order, item(ends, home), query)


def euclidean_unit(norm: Norm, width: int) -> float:
    """The least length in `norm` of a vector whose Euclidean length is 1."""
    return width**-0.5 if isinstance(norm, LInf) else 1.0


def bound_by_quantiser(
    quantiser: Quantiser, norm: Norm, table: Array, homes: Array, distances: Array
) -> Callable[[], None]:
    """`bound_cells`, in the lengths of `norm`, ready to be called."""
    width, radii, gaps = quantiser.centres.shape[1], quantiser.radii, quantiser.gaps
    rounding, unit = (width + 8) * ROUNDING, euclidean_unit(norm, width)
    return bind(bound_cells, table, homes, distances, radii, gaps, rounding, unit)
