"""Cells with origins in float64, and the limit of a float32 tile on them.

Let a and b be a query and a row less their cell's origin, in radii of that cell, so that |b| <= 1.
Both are worked out in float64, as is |a|^2. Only the tile's |b|^2 - 2 a.b is left to float32, which
errs by under (h + 16)u (|b|^2 + 2|a||b|) over h columns. The row's term pays for twice as much of
|b|^2, as `codec.py` derives. So the query pays the less of |a|^2 and 2|a|: however far off it is,
the error in its distance is a tiny share of the cell's radius.

In the other norms, a far query is drawn in towards the cell, in a way that takes the same off its
distance to every row. Their tiles then pay for the casts as in `margins.py`.
"""

import math
from typing import Any

import numpy as np

from fastknn.core.margins import CLAMP, FINE_CLAMP, UNDERFLOW
from fastknn.core.norms import ROUNDING, Norm, accumulate, join_lanes, to_length
from fastknn.runtime.arrays import Array, Array1, Array2, padded
from fastknn.runtime.jit import helper, kernel, subroutine
from fastknn.runtime.records import EMPTY, Counter, Record
from fastknn.runtime.simd.lanes import lane_max, lane_sum, zero_doubles
from fastknn.runtime.simd.memory import item, load8, put, store
from fastknn.runtime.simd.vector import absolute, convert, maximum, minimum


class Origins(Record):
    """Empty where a scan has the usual points, which are less the median."""

    places: Array2[np.float64] = EMPTY  # For each cell, among the lifted rows.
    radii: Array1[np.float64] = EMPTY
    scales: Array1[np.float64] = EMPTY  # By column.
    p: float = 2.0  # Of the norm.
    queries: Array2[np.float64] = EMPTY  # Lifted.
    slacks: Array1[np.float64] = EMPTY  # For each query: what it adds to its prune radius.
    terms: Array1[np.float64] = EMPTY  # For each line: what its query takes off the limit.
    cell: Counter = 0  # The one that is being scanned.

    def limit(self, line: int, query: int, prune_radius: float) -> float:
        """As `Batch.limit`."""
        radius = (prune_radius + item(self.slacks, query)) / item(self.radii, self.cell) + UNDERFLOW
        if self.p == 2:
            return radius * radius - item(self.terms, line)
        return (radius - item(self.terms, line)) * (1 + (len(self.scales) + 16) * ROUNDING)


NO_ORIGINS = Origins()


@helper
def _clamped(value: Any, bound: float) -> Any:
    return minimum(maximum(value, -bound), bound)


@subroutine
def _embed_in_cell(
    origins: Origins, cell: int, rows: Array, row: int, points: Array, cut: float, bound: float
) -> tuple[float, float, float]:
    """Write a lifted row's point, with each value `cut` short and then kept within a `bound`.

    Return its powers in L1, L2 and LInf, from before the cast.
    """
    width, zoom = len(origins.scales), 1 / item(origins.radii, cell)
    sums, squares, largest = zero_doubles(), zero_doubles(), zero_doubles()
    for j in range(0, width, 8):
        gaps = load8(rows, row * width + j) - load8(origins.places, cell * width + j)
        values = _clamped(_clamped(gaps * load8(origins.scales, j), FINE_CLAMP) * zoom, CLAMP)
        values = _clamped(values - _clamped(values, cut), bound)
        store(points, row * points.shape[1] + j, convert(values, np.float32))
        sums, squares = sums + absolute(values), squares + values * values
        largest = maximum(largest, absolute(values))
    return lane_sum(sums), lane_sum(squares), lane_max(largest)


@kernel
def embed_in_cells(origins: Origins, cells: Array, rows: Array, points: Array) -> None:
    """Write the point of each lifted row, in its entry of `cells`."""
    for row in range(len(rows)):
        _embed_in_cell(origins, np.int64(item(cells, row)), rows, row, points, 0.0, CLAMP)


@helper
def _embed_query(origins: Origins, cell: int, query: int, points: Array) -> float:
    """Write a query's point, and return its term."""
    queries, share = origins.queries, (2 * len(origins.scales) + 32) * ROUNDING
    total, square, largest = _embed_in_cell(origins, cell, queries, query, points, 0.0, CLAMP)
    if origins.p == 2:
        return square - share * min(square, 2 * math.sqrt(square))
    if origins.p == 1:  # Beyond 1, a value adds as much to the distance from every row.
        near, _, _ = _embed_in_cell(origins, cell, queries, query, points, 0.0, 1.0)
        return total - near - share * near
    # The largest gap stays 2 or more. That of a value which is cut to under 1 stays below that.
    cut = max(largest - 3, 0.0)
    _, _, near = _embed_in_cell(origins, cell, queries, query, points, cut, CLAMP)
    return cut - share * near


@subroutine
def move_to_origin(origins: Origins, cell: int, ids: Array, count: int, points: Array) -> None:
    """Write the points and the terms that the first `count` queries of `ids` have in a cell."""
    origins.cell = cell
    for line in range(count):
        put(origins.terms, line, _embed_query(origins, cell, np.int64(item(ids, line)), points))


@kernel
def fill_gaps(norm: Norm, rows: Array, places: Array, scales: Array, table: Array) -> None:
    """The distance from each lifted row to each of some `places`."""
    width = len(scales)
    for row in range(len(rows)):
        for place in range(len(places)):
            powers = zero_doubles()
            for j in range(0, width, 8):
                gaps = load8(rows, row * width + j) - load8(places, place * width + j)
                powers = accumulate(norm, powers, _clamped(gaps * load8(scales, j), FINE_CLAMP))
            put(table, row * len(places) + place, to_length(norm, join_lanes(norm, powers)))


def in_eights(values: Array) -> Array:
    """In float64, with columns of zeros up to a multiple of eight: as the kernels here read."""
    width = values.shape[-1]
    wide = np.zeros((*values.shape[:-1], padded(width, 8)))
    wide[..., :width] = values
    return wide
