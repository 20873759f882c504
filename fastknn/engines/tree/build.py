"""Building the 8-way tree, one level at a time.

Points are stored by column, with their ids as one more column. A cut moves a run of them into the
other of two such arrays, eight at a time and without branches.
"""

from typing import Any, NamedTuple

import numpy as np

from fastknn.core.norms import ROUNDING, Norm, accumulate, to_length
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel, variants
from fastknn.runtime.simd.lanes import (
    bit_count,
    bits,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    to_front,
    zeros8,
)
from fastknn.runtime.simd.memory import item, load8, put, store
from fastknn.runtime.simd.vector import add_product, maximum, minimum, where

FAN_OUT = 8


class Boxes(NamedTuple):
    """Axis cuts. A child is bounded by the lowest and highest value of each column."""


class Balls(NamedTuple):
    """2-means cuts. A child is bounded by its centre, and a radius kept with the first column."""


class Level(NamedTuple):
    """The nodes of one depth."""

    runs: Array  # (node, 3): its first point, its count of points, and which array holds them.
    children: Array  # (node, FAN_OUT, 3): the same for each child. Zeroed at first.
    bounds: Array  # (node, column, 2, FAN_OUT)


@helper
def _sample_stride(count: int) -> int:
    """How far apart the vectors are that a cut is chosen from: two to eight of them."""
    return max(24, (count - 8) // 7)


@helper
def _widest_axis(columns: Array, start: int, count: int) -> tuple[int, float]:
    """The column that varies most in a sample of the run, and the sample's mean there."""
    axis, cut, widest = 0, 0.0, -1.0
    stride = _sample_stride(count)
    share = np.float32(1 / (8 * ((count - 8) // stride + 1)))
    for j in range(columns.shape[0] - 1):
        at = j * columns.shape[1] + start
        first, sums, squares = item(columns, at), zeros8(), zeros8()
        for sample in range(at, at + count - 7, stride):
            values = load8(columns, sample) - first
            sums, squares = sums + values, add_product(squares, values, values)
        mean = lane_sum(sums) * share
        variance = lane_sum(squares) * share - mean * mean
        if variance > widest:
            axis, cut, widest = j, first + mean, variance
    return axis, cut


@helper
def _heights(columns: Array, at: int, normal: Array, low: int, high: int) -> Any:
    """Eight points' products with columns low:high of `normal`."""
    heights = load8(columns, low * columns.shape[1] + at) * item(normal, low)
    for j in range(low + 1, high):
        heights = add_product(heights, load8(columns, j * columns.shape[1] + at), item(normal, j))
    return heights


def _axis_plane(shape: Boxes, columns: Array, start: int, count: int, normal: Array) -> Any:
    axis, cut = _widest_axis(columns, start, count)
    normal[axis] = 1
    return axis, axis + 1, cut


def _two_means_plane(shape: Balls, columns: Array, start: int, count: int, normal: Array) -> Any:
    """Refine the axis cut by two of Lloyd's steps on the sample."""
    low, cut = _widest_axis(columns, start, count)
    high, width, stride = low + 1, columns.shape[0] - 1, _sample_stride(count)
    normal[low] = 1
    for _ in range(2):
        sides, shift = 0, 0
        for at in range(start, start + count - 7, stride):
            sides |= bits(_heights(columns, at, normal, low, high) <= cut) << shift
            shift += 8
        below = bit_count(sides)
        if below == 0 or below == shift:
            break
        low, high, cut = 0, width, 0.0
        for j in range(width):
            means, above, number = 0.0, 0.0, 0
            for at in range(start, start + count - 7, stride):
                for point in range(at, at + 8):
                    side = sides >> number & 1
                    means += side * columns[j, point]
                    above += (1 - side) * columns[j, point]
                    number += 1
            means, above = means / below, above / (shift - below)
            normal[j] = above - means
            cut += normal[j] * (above + means) / 2
    return low, high, cut


def _bound_box(shape: Boxes, norm: Norm, columns: Array, run: Any, bounds: Array, to: int) -> None:
    start, stop = run
    for j in range(columns.shape[0] - 1):
        line = j * columns.shape[1]
        low = high = zeros8() + item(columns, line + start)
        for at in range(start, stop, 8):
            values = where(lane_numbers() < stop - at, load8(columns, line + at), low)
            low, high = minimum(low, values), maximum(high, values)
        put(bounds, to + 2 * FAN_OUT * j, lane_min(low))
        put(bounds, to + 2 * FAN_OUT * j + FAN_OUT, lane_max(high))


def _bound_ball(shape: Balls, norm: Norm, columns: Array, run: Any, bounds: Array, to: int) -> None:
    start, stop = run
    width, stride = columns.shape[0] - 1, columns.shape[1]
    for j in range(width):
        first, sums = item(columns, j * stride + start), zeros8()
        for at in range(start, stop, 8):
            sums = sums + where(
                lane_numbers() < stop - at, load8(columns, j * stride + at) - first, 0
            )
        put(bounds, to + 2 * FAN_OUT * j, first + lane_sum(sums) / (stop - start))
    farthest = zeros8()
    for at in range(start, stop, 8):
        powers = zeros8()
        for j in range(width):
            gaps = load8(columns, j * stride + at) - item(bounds, to + 2 * FAN_OUT * j)
            powers = accumulate(norm, powers, gaps)
        farthest = maximum(farthest, where(lane_numbers() < stop - at, powers, 0))
    # This sum and the query's distance to the centre each err by up to (width + 4) roundings. That
    # distance is at most the radius plus the reach, which has a margin of its own.
    put(
        bounds, to + FAN_OUT, to_length(norm, lane_max(farthest)) * (1 + 2 * (width + 8) * ROUNDING)
    )


_choose_plane = variants({Boxes: _axis_plane, Balls: _two_means_plane})
_bound_child = variants({Boxes: _bound_box, Balls: _bound_ball})


@helper
def _cut(shape: Any, source: Array, target: Array, start: int, count: int, normal: Array) -> int:
    """Move a run of 16 or more to `target`, in two non-empty sides; return the first one's size."""
    low, high, cut = _choose_plane(shape, source, start, count, normal)
    left, right, at, step = start, start + count, start, (count - 1) % 8 + 1
    while at < start + count:
        # Both ends get the whole vector; what does not belong there is overwritten later. The odd
        # points go first, with the lanes past them between the two sides.
        below = bits(_heights(source, at, normal, low, high) <= cut) | (0xFF << step & 0xFF)
        for line in range(0, source.size, source.shape[1]):
            values = to_front(load8(source, line + at), below)
            store(target, line + left, values)
            store(target, line + right - 8, values)
        above = 8 - bit_count(below)
        left, right, at, step = left + step - above, right - above, at + step, 8
    return left - start if start < left < start + count else count // 2


@kernel
def split_nodes(
    shape: Boxes | Balls, norm: Norm, stores: Any, level: Level, leaf_size: int, normal: Array
) -> None:
    """Cut each node's largest part until it has `FAN_OUT` children, and bound them.

    Leaves end up in the first of the two `stores`. `normal` is scratch space.
    """
    children, width = level.children, len(normal)
    for node in range(len(children)):
        for field in range(3):
            children[node, 0, field] = level.runs[node, field]
        for new in range(1, FAN_OUT):
            old = 0
            for child in range(1, new):
                old = child if children[node, child, 1] > children[node, old, 1] else old
            start, count = np.int64(children[node, old, 0]), np.int64(children[node, old, 1])
            if count <= leaf_size:
                break
            side = children[node, old, 2]
            size = _cut(shape, stores[side], stores[1 - side], start, count, normal)
            children[node, new, 0], children[node, new, 1] = start + size, count - size
            children[node, old, 1] = size
            children[node, old, 2] = children[node, new, 2] = 1 - side
        for child in range(FAN_OUT):
            start, count = np.int64(children[node, child, 0]), np.int64(children[node, child, 1])
            columns, to = stores[children[node, child, 2]], node * width * 2 * FAN_OUT + child
            if not count:
                put(level.bounds, to, np.inf)
                continue
            _bound_child(shape, norm, columns, (start, start + count), level.bounds, to)
            if count <= leaf_size and children[node, child, 2]:
                _copy_run(columns, stores[0], start, count)


@helper
def _copy_run(source: Array, target: Array, start: int, count: int) -> None:
    """Copy a run and nothing beside it, which another thread may own."""
    for line in range(start, source.size, source.shape[1]):
        if count < 8:
            for at in range(line, line + count):
                put(target, at, item(source, at))
        else:
            for at in range(line, line + count, 8):
                inside = min(at, line + count - 8)
                store(target, inside, load8(source, inside))
