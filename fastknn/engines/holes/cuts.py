"""Cutting a run of rows with holes in two, again and again, until each part fits in a block.

Rows of one pattern of holes are cut along columns, as in a k-d tree. Rows of mixed patterns are cut
along principal axes, to which one hole matters little.
"""

import math

import numpy as np

from fastknn.core.partial_sort import PADDING, sort_between
from fastknn.runtime.arrays import Array, Array1, Array2
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Record
from fastknn.runtime.simd.memory import item, line_of, on_stack, put

BLOCK = 64  # Rows that are scanned together.
_SAMPLE = 16  # Rows that choose a cut.
_POWER_STEPS = 2
_ALONG_AXIS = -1


class Cuts(Record):
    """The cut at each `middle` of an order has the line `middle // BLOCK`."""

    columns: Array1[np.int64]  # Or `_ALONG_AXIS`.
    centres: Array2[np.float64]
    axes: Array2[np.float64]
    heights: Array1[np.float64]  # Of the first row after the cut,
    rows: Array1[np.int64]  # and its number, which settles ties.


def new_cuts(count: int, width: int) -> Cuts:
    lines = count // BLOCK + 1
    columns, rows = np.empty((2, lines), np.int64)
    return Cuts(columns, *np.empty((2, lines, width)), np.empty(lines), rows)


@helper
def middle_of(start: int, stop: int) -> int:
    """Whole blocks lie before it."""
    return start + (stop - start + BLOCK - 1) // (2 * BLOCK) * BLOCK


@helper
def _offset(point: Array, centre: Array, j: int) -> float:
    """A hole counts as lying at the centre."""
    offset = item(point, j) - item(centre, j)
    return 0.0 if math.isnan(offset) else offset


@helper
def _height(point: Array, centre: Array, axis: Array) -> float:
    height = 0.0
    for j in range(len(point)):
        height += _offset(point, centre, j) * item(axis, j)
    return height


@helper
def _widest_column(points: Array, order: Array, sample: range, centre: Array) -> int:
    """Of some places in `order`. Their mean goes into `centre`."""
    width, widest, most = points.shape[1], 0, 0.0
    for j in range(width):
        total = squares = count = 0.0
        for at in sample:
            value = np.float64(item(points, item(order, at) * width + j))
            if not math.isnan(value):
                total, squares, count = total + value, squares + value * value, count + 1
        put(centre, j, total / max(count, 1))
        spread = squares - total * item(centre, j)
        if spread > most:
            widest, most = j, spread
    return widest


@helper
def _power_step(
    points: Array, order: Array, sample: range, centre: Array, axis: Array, turned: Array
) -> None:
    """Turn an axis towards the principal one of the sample."""
    turned[:], largest = 0, 1e-300
    for at in sample:
        point = line_of(points, item(order, at), len(axis))
        height = _height(point, centre, axis)
        for j in range(len(axis)):
            put(turned, j, item(turned, j) + height * _offset(point, centre, j))
    for j in range(len(axis)):
        largest = max(largest, abs(item(turned, j)))
    for j in range(len(axis)):
        put(axis, j, item(turned, j) / largest)


@helper
def height_over(cuts: Cuts, cut: int, point: Array) -> float:
    column, centre = item(cuts.columns, cut), line_of(cuts.centres, cut, len(point))
    if column != _ALONG_AXIS:
        return _offset(point, centre, column)
    return _height(point, centre, line_of(cuts.axes, cut, len(point)))


@helper
def _aim(cuts: Cuts, cut: int, points: Array, order: Array, sample: range, is_mixed: bool) -> None:
    width = points.shape[1]
    centre, axis = line_of(cuts.centres, cut, width), line_of(cuts.axes, cut, width)
    widest = _widest_column(points, order, sample, centre)
    put(cuts.columns, cut, _ALONG_AXIS if is_mixed else widest)
    if is_mixed:
        axis[:] = 0
        put(axis, widest, 1)
        spare = line_of(cuts.axes, 0, len(axis))  # No middle lies in the first block.
        for _ in range(_POWER_STEPS):
            _power_step(points, order, sample, centre, axis, spare)


@kernel
def cut_runs(
    points: Array, order: Array, ends: Array, first_mixed: int, heights: Array, cuts: Cuts
) -> None:
    """Arrange `order` between each two `ends`. Runs from the number `first_mixed` on are mixed."""
    stops, width = on_stack(np.int64, 64), points.shape[1]  # Of the parts that wait.
    for run in range(len(ends) - 1):
        start, waiting = item(ends, run), 1
        put(stops, 0, item(ends, run + 1))
        while waiting:
            stop = item(stops, waiting - 1)
            if stop - start <= BLOCK:
                start, waiting = stop, waiting - 1
                continue
            middle = middle_of(start, stop)
            cut, sample = middle // BLOCK, range(start, stop, (stop - start) // _SAMPLE)
            _aim(cuts, cut, points, order, sample, run >= first_mixed)
            for at in range(start, stop):
                put(heights, at, height_over(cuts, cut, line_of(points, item(order, at), width)))
            sort_between(heights, order, start, stop, middle, middle + 1, True)
            put(cuts.heights, cut, item(heights, middle))
            put(cuts.rows, cut, item(order, middle))
            put(stops, waiting, middle)
            waiting += 1


def cut_into_blocks(
    points: Array, rows: Array, ends: Array, first_mixed: int
) -> tuple[Array, Cuts]:
    """`rows` as `cut_runs` arranges them, and the cuts."""
    order, heights = np.zeros(len(rows) + PADDING, np.int64), np.zeros(len(rows) + PADDING)
    order[: len(rows)], cuts = rows, new_cuts(len(rows), points.shape[1])
    cut_runs(points, order, ends, first_mixed, heights, cuts)
    return order[: len(rows)], cuts
