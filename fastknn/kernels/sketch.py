"""Whole points in small integers: the check between a head and the exact distance.

A point is kept as step * codes, with the length e of what that loses: one byte a column for a row,
and two for a query. Their distance is then that of the two sketches, give or take e for each. The
product of the codes is exact, and so are their squares in float64. The loss has a relative rounding
error like any float32 sum, and u|x| more from the scaling, which the collector's reach allows for.
"""

import math
from typing import NamedTuple

import numpy as np

from fastknn.kernels.jit import Array, helper, kernel
from fastknn.kernels.lanes import lane_max, lane_sum, pair_products, zero_doubles, zeros8, zeros16
from fastknn.kernels.memory import item, load8, load16, prefetch, put, store
from fastknn.kernels.norms import ROUNDING
from fastknn.kernels.vector import absolute, add_product, convert, maximum, reinterpret, rounded

SKETCH_TERMS = 3
_STEP, _LOSS, _SQUARE = range(SKETCH_TERMS)


class Sketches(NamedTuple):
    codes: Array  # (id, column). Columns are padded to sixteens.
    terms: Array  # (id, SKETCH_TERMS) in float64.


@kernel
def sketch_points(points: Array, sketches: Sketches, largest_code: int) -> None:
    width, codes = points.shape[1], sketches.codes
    for point in range(len(codes)):
        start, largest, losses, squares = point * width, zeros16(), zeros8(), zero_doubles()
        for at in range(start, start + width, 16):
            largest = maximum(largest, absolute(load16(points, at)))
        step = np.float32(max(lane_max(largest) / largest_code, 2.0**-60))
        for at in range(start, start + width, 8):
            whole = rounded(load8(points, at) * (1 / step))
            lost, wide = add_product(load8(points, at), whole, -step), convert(whole, np.float64)
            losses, squares = add_product(losses, lost, lost), add_product(squares, wide, wide)
            store(codes, at, convert(convert(whole, np.int32), codes.dtype))
        at, loss = point * SKETCH_TERMS, math.sqrt(lane_sum(losses))
        put(sketches.terms, at + _STEP, step)
        put(sketches.terms, at + _LOSS, loss * (1 + 2 * (width + 8) * ROUNDING))
        put(sketches.terms, at + _SQUARE, lane_sum(squares) * step * step)


@helper
def fetch_sketch(sketches: Sketches, point: int) -> None:
    width = sketches.codes.shape[1]
    prefetch(sketches.terms, point * SKETCH_TERMS + _LOSS)
    for at in range(point * width, (point + 1) * width, 64):
        prefetch(sketches.codes, at)


@helper
def sketch_gap(rows: Sketches, row: int, queries: Sketches, query: int) -> tuple[float, float]:
    """The distance between the sketches of a row and a query, and how far off it can be."""
    width, sums = rows.codes.shape[1], reinterpret(zeros8(), np.int32)
    for j in range(0, width, 16):
        codes = convert(load16(rows.codes, row * width + j), np.int16)
        sums = sums + pair_products(codes, load16(queries.codes, query * width + j))
    x, q = row * SKETCH_TERMS, query * SKETCH_TERMS
    product = item(rows.terms, x + _STEP) * item(queries.terms, q + _STEP) * lane_sum(sums)
    squares = item(rows.terms, x + _SQUARE) + item(queries.terms, q + _SQUARE)
    doubt = item(rows.terms, x + _LOSS) + item(queries.terms, q + _LOSS)
    # The difference of the two sums errs by 2^-50 of them, and so its root by 2^-25 of theirs.
    return math.sqrt(max(squares - 2 * product, 0.0)), doubt + math.sqrt(squares) * 2.0**-25
