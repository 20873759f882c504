"""Refine codes: whole points in small integers, the check between a PCA prefix and the formula.

A point is kept as scale * codes, with the length e of what that loses: one byte a column for a row,
and two for a query. Their distance is then that of the two coded points, give or take e for each.
The loss has a relative rounding error like any float32 sum, and u|x| more from the scaling, which
the prune radius allows for. The product of the codes is exact, and their squares nearly so: the
squared distance errs by under 2^-50 of the squares, and its root by 2^-25 of the lengths.

A line holds a point's codes, padded to 32s, and then three float64 that share its cache lines.
"""

import math
from typing import Any

import numpy as np

from fastknn.core.norms import ROUNDING
from fastknn.runtime.arrays import Array, padded
from fastknn.runtime.jit import helper, wide_kernel
from fastknn.runtime.simd.lanes import (
    lane_max,
    lane_sum,
    pair_products,
    zero_doubles,
    zeros16,
)
from fastknn.runtime.simd.memory import item, load16, load32, put, store, values_of
from fastknn.runtime.simd.vector import (
    absolute,
    add_product,
    convert,
    maximum,
    reinterpret,
    rounded,
)

TAIL_BYTES = 32
NO_REFINE_CODES = np.empty((0, 0), np.int8)
LARGEST_ROW_CODE = 127
_SCALE, _LOSS, _SQUARE = -3, -2, -1  # From the end of a line.


@helper
def _end(lines: Array, point: int) -> int:
    """Where a point's line ends, counted in float64."""
    return (point + 1) * (lines.strides[0] >> 3)


@wide_kernel
def write_refine_codes(points: Array, lines: Array, largest_code: int) -> None:
    width, terms = points.shape[1], values_of(lines, np.float64)
    for point in range(len(lines)):
        start, largest, losses, squares = point * width, zeros16(), zeros16(), zero_doubles()
        for j in range(0, width, 16):
            largest = maximum(largest, absolute(load16(points, start + j)))
        scale = np.float32(max(lane_max(largest) / largest_code, 2.0**-60))
        for j in range(0, width, 16):
            values = load16(points, start + j)
            whole = rounded(values * (1 / scale))
            lost, codes = add_product(values, whole, -scale), convert(whole, np.int32)
            losses, shorts = add_product(losses, lost, lost), convert(codes, np.int16)
            squares = squares + convert(pair_products(shorts, shorts), np.float64)
            store(lines, point * lines.shape[1] + j, convert(codes, lines.dtype))
        if width & 16:
            store(lines, point * lines.shape[1] + width, convert(zeros16(), lines.dtype))
        end, square = _end(lines, point), lane_sum(squares) * scale * scale
        loss = math.sqrt(lane_sum(losses)) * (1 + 2 * (width + 8) * ROUNDING)
        put(terms, end + _SCALE, scale)
        put(terms, end + _LOSS, loss + math.sqrt(square) * 2.0**-25)
        put(terms, end + _SQUARE, square)


@helper
def refine_distance(rows: Array, row: int, queries: Array, query: int) -> tuple[float, float]:
    """The squared distance of a coded row and query, and how far off its root can be."""
    sums, width = reinterpret(zeros16(), np.int32), rows.shape[1] - TAIL_BYTES
    own, theirs = row * rows.shape[1], query * queries.shape[1]
    for j in range(0, width, 32):
        codes = convert(load32(rows, own + j), np.int16)
        sums = sums + pair_products(codes, convert(load32(queries, theirs + j), np.int16))
    X, x = values_of(rows, np.float64), _end(rows, row)
    Q, q = values_of(queries, np.float64), _end(queries, query)
    product = item(X, x + _SCALE) * item(Q, q + _SCALE) * lane_sum(sums)
    square = item(X, x + _SQUARE) + item(Q, q + _SQUARE) - 2 * product
    return max(square, 0.0), item(X, x + _LOSS) + item(Q, q + _LOSS)


def new_refine_codes(count: int, width: int, dtype: Any) -> Array:
    """Lines for so many points: in int8 for rows, and in int16 for queries."""
    return np.empty((count, padded(width, 32) + TAIL_BYTES // np.dtype(dtype).itemsize), dtype)


def largest_query_code(width: int) -> int:
    """A sum of products with a row's codes must fit in 32 bits."""
    return min(2**24 // padded(width, 16), 2**15 - 1)
