"""Which rows of two cells can be neighbours, judging by the bisector between their centres.

A row's *depth* is how far it lies behind the bisector, on its own side. Two rows on opposite sides
are at least the sum of their depths apart. A query alone knows only its own depth, so this rules
out several times as many pairs as routing does.

The bound holds along any unit axis. With w columns, float32 gives the axis a length within
(w + 8)u of 1, and a product with it errs by under (w + 8)u of the other vector's length. Those
vectors are the gap between the centres, and each point less its own centre, which is no longer than
the cell's radius. So the sum of two depths errs by under 2(w + 8)u of the gap and both radii, and
twice that is taken off.
"""

import math
from typing import Any

import numpy as np

from fastknn.core.margins import UNDERFLOW
from fastknn.core.norms import ROUNDING
from fastknn.runtime.arrays import Array, Array1, Array2
from fastknn.runtime.jit import helper
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.lanes import lane_sum, zeros8
from fastknn.runtime.simd.memory import item, load8, on_stack, prefetch, put, store
from fastknn.runtime.simd.vector import add_product

NO_ROWS: Any = np.float32(np.inf), np.float32(np.inf)  # Their least depth and excess.
_BUCKETS = 64


class Groups(Record):
    """All rows, in groups: a cell, or a fair share of a large one."""

    starts: Array1[np.int64]  # The place of each group's first row, and one more for the end.
    points: Array2[np.float32]  # By place: prefixes, or whole points.
    centres: Array2[np.float32]  # Of each group's cell, padded to eights. A flat scan has none.
    radii: Array1[np.float32]
    unit: float  # The least length, in the metric's norm, of a Euclidean length of 1.


class Side(Record):
    """One of two groups that meet. A row's *excess* is its depth less its prune radius."""

    depths: Array1[np.float32]  # Of each of its rows,
    excesses: Array1[np.float32]
    rows: Array1[np.int32]  # and of those that may have or be a neighbour, their numbers in it
    places: Array1[np.int32]  # and their places, by rising excess.
    start: Counter = 0  # The place of its first row.
    size: Counter = 0


def new_side(size: int) -> Side:
    return Side(*np.empty((2, size), np.float32), *np.empty((2, size), np.int32))


@helper
def may_meet(some: tuple[float, float], others: tuple[float, float]) -> bool:
    """Whether rows on opposite sides can be neighbours, by the least depth and excess of each."""
    return (some[0] + others[1] <= 0) | (some[1] + others[0] <= 0)


@helper
def with_row(least: tuple[float, float], side: Side, place: int) -> tuple[float, float]:
    """A least depth and excess that also cover the row in `place`."""
    row = place - side.start
    return min(least[0], item(side.depths, row)), min(least[1], item(side.excesses, row))


@helper
def find_axis(groups: Groups, one: int, other: int, axis: Array) -> float:
    """Write the direction from one centre to the other, and return the least depth of both."""
    centres, width, squares = groups.centres, len(axis), zeros8()
    for j in range(0, width, 8):
        step = load8(centres, other * width + j) - load8(centres, one * width + j)
        squares = add_product(squares, step, step)
        store(axis, j, step)
    gap = math.sqrt(lane_sum(squares))
    gap = gap if gap > UNDERFLOW else 0.0
    for j in range(0, width, 8):
        store(axis, j, load8(axis, j) * (1 / gap if gap else 0.0))
    extent = gap + item(groups.radii, one) + item(groups.radii, other)
    return gap / 2 - 2 * (width + 8) * ROUNDING * extent


@helper
def measure_depths(
    groups: Groups, group: int, axis: Array, sign: float, middle: float, radii: Array, side: Side
) -> tuple[float, float]:
    """For a group whose centre has the depth `middle`, and from which `sign * axis` points away.

    Return the least depth and excess.
    """
    points, centres, width, least = groups.points, groups.centres, len(axis), NO_ROWS
    side.start = start = item(groups.starts, group)
    side.size = item(groups.starts, group + 1) - start
    for place in range(start, start + side.size):
        later, sums = min(place + 8, len(points) - 1) * points.shape[1], zeros8()
        for j in range(0, points.shape[1] if width else 0, 16):  # Also for packing and encoding.
            prefetch(points, later + j)
        for j in range(0, width, 8):
            offset = load8(points, place * points.shape[1] + j) - load8(centres, group * width + j)
            sums = add_product(sums, offset, load8(axis, j))
        depth = (middle - sign * lane_sum(sums)) * groups.unit
        put(side.depths, place - start, depth)
        put(side.excesses, place - start, depth - item(radii, place))
        least = with_row(least, side, place)
    return least


@helper
def _sort_key(side: Side, row: int) -> float:
    return min(item(side.excesses, row), item(side.depths, row))  # A closed row has no radius.


@helper
def line_up(side: Side, others: tuple[float, float]) -> int:
    """Fill a side's `places`, given the least depth and excess of the other; return how many."""
    count, low, high = 0, math.inf, -math.inf
    for row in range(side.size):
        put(side.rows, count, row)
        count += may_meet((item(side.depths, row), item(side.excesses, row)), others)
    for at in range(count):
        key = _sort_key(side, item(side.rows, at))
        low, high = min(low, key), max(high, key)
    # A counting sort. It is stable, so rows of like length stay together as far as they can.
    ends, scale = on_stack(np.int32, _BUCKETS), (_BUCKETS - 1) / max(high - low, UNDERFLOW)
    for bucket in range(_BUCKETS):
        put(ends, bucket, 0)
    for at in range(count):
        bucket = int((_sort_key(side, item(side.rows, at)) - low) * scale)
        put(ends, bucket, item(ends, bucket) + 1)
    total = 0
    for bucket in range(_BUCKETS):
        total += item(ends, bucket)
        put(ends, bucket, total - item(ends, bucket))
    for at in range(count):
        row = item(side.rows, at)
        bucket = int((_sort_key(side, row) - low) * scale)
        put(side.places, item(ends, bucket), side.start + row)
        put(ends, bucket, item(ends, bucket) + 1)
    return count
