"""Whole points in one byte a column: the check between a head and the exact distance.

A point x is kept as step * codes, with the length e of what that loses, so the distance from a
query q is at least |q - step * codes| - e. Both lengths have a relative rounding error like any
float32 sum, and the product errs by u|x|: the collector's reach allows for all three.
"""

import math
from typing import NamedTuple

import numpy as np

from fastknn.kernels.jit import Array, helper, kernel
from fastknn.kernels.lanes import lane_max, lane_sum, zeros16
from fastknn.kernels.memory import item, load16, prefetch, put, store
from fastknn.kernels.norms import ROUNDING
from fastknn.kernels.vector import absolute, add_product, convert, maximum, rounded


class Sketches(NamedTuple):
    codes: Array  # (id, column) in int8. Columns are padded to sixteens.
    terms: Array  # (id, 2): step and e.


@kernel
def sketch_points(points: Array, sketches: Sketches) -> None:
    width = points.shape[1]
    for point in range(len(sketches.codes)):
        start, largest, errors = point * width, zeros16(), zeros16()
        for at in range(start, start + width, 16):
            largest = maximum(largest, absolute(load16(points, at)))
        step = np.float32(max(lane_max(largest) / 127, 2.0**-60))
        for at in range(start, start + width, 16):
            whole = rounded(load16(points, at) * (1 / step))
            lost = add_product(load16(points, at), whole, -step)
            errors = add_product(errors, lost, lost)
            store(sketches.codes, at, convert(convert(whole, np.int32), np.int8))
        put(sketches.terms, 2 * point, step)
        error = math.sqrt(lane_sum(errors)) * (1 + 2 * (width + 8) * ROUNDING)
        put(sketches.terms, 2 * point + 1, error)


@helper
def fetch_sketch(sketches: Sketches, point: int) -> None:
    width = sketches.codes.shape[1]
    prefetch(sketches.terms, 2 * point)
    for at in range(point * width, (point + 1) * width, 64):
        prefetch(sketches.codes, at)


@helper
def sketch_bound(sketches: Sketches, point: int, queries: Array, query: int) -> float:
    """A lower bound on the distance between a sketched point and a query's point."""
    width, minus_step = sketches.codes.shape[1], -item(sketches.terms, 2 * point)
    squares = others = zeros16()
    for j in range(0, width, 16):
        codes = convert(load16(sketches.codes, point * width + j), np.float32)
        gaps = add_product(load16(queries, query * width + j), codes, minus_step)
        squares, others = others, add_product(squares, gaps, gaps)  # Two chains, to hide latency.
    return math.sqrt(lane_sum(squares + others)) - item(sketches.terms, 2 * point + 1)
