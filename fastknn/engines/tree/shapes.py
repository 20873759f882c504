"""The two shapes of a tree's nodes: how each is cut, bounded, and measured from a query.

Points are stored by column; while they are cut, their ids are one more column. A node's bounds have
the shape (column, 2, FAN_OUT). An empty child has infinity and then minus infinity.
"""

from typing import Any, ClassVar

import numpy as np

from fastknn.core.norms import ROUNDING, Norm, accumulate, to_length, to_power
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper
from fastknn.runtime.records import Record
from fastknn.runtime.simd.lanes import (
    bit_count,
    bits,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    zeros8,
)
from fastknn.runtime.simd.memory import item, load8, put
from fastknn.runtime.simd.vector import absolute, add_product, maximum, minimum, where

FAN_OUT = 8


@helper
def _sample_stride(count: int) -> int:
    """How far apart the vectors are that a cut is chosen from: two to eight of them."""
    return max(24, (count - 8) // 7)


@helper
def _widest_axis(columns: Array, start: int, count: int) -> tuple[int, Any]:
    """The column that varies most in a sample of the run, and the sample's mean there."""
    axis, cut, widest = 0, np.float32(0), np.float32(-1)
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
def plane_heights(columns: Array, at: int, normal: Array, low: int, high: int) -> Any:
    """Eight points' products with columns low:high of `normal`."""
    heights = load8(columns, low * columns.shape[1] + at) * item(normal, low)
    for j in range(low + 1, high):
        heights = add_product(heights, load8(columns, j * columns.shape[1] + at), item(normal, j))
    return heights


@helper
def powers_to_boxes(norm: Norm, bounds: Array, node: int, point: Array) -> Any:
    """In the precision of `bounds`."""
    powers = where(lane_numbers() < 0, load8(bounds, 0), 0)
    for j in range(len(point)):
        value, at = item(point, j), (node * len(point) + j) * 2 * FAN_OUT
        nearest = minimum(maximum(load8(bounds, at), value), load8(bounds, at + FAN_OUT))
        powers = accumulate(norm, powers, nearest - value)
    return powers


class Shape(Record):
    """How a tree divides space."""

    algorithm: ClassVar[str]
    bounds_by_norm: ClassVar[bool]  # Whether what is stored depends on the norm.
    spread: ClassVar[float]  # How much farther than a box a node lets a query look, roughly.

    def choose_plane(self, columns: Array, start: int, count: int, normal: Array) -> Any:
        """Write columns low:high of a cutting plane's `normal`; return low, high and its offset."""
        raise NotImplementedError

    def bound(
        self, norm: Norm, columns: Array, start: int, stop: int, bounds: Array, to: int
    ) -> None:
        """Write the bounds of a run of points, from the flat offset `to`."""
        raise NotImplementedError

    def bound_by_children(self, bounds: Array, node: int, to: int) -> bool:
        """The same from the bounds of the node that holds them, if that is as tight."""
        return False

    def powers_to_children(self, norm: Norm, bounds: Array, node: int, point: Array) -> Any:
        """For each child, a lower bound on the norm's power from the point to its rows."""
        raise NotImplementedError

    def powers_to_farthest(self, norm: Norm, bounds: Array, node: int, point: Array) -> Any:
        """The same, but an upper bound."""
        raise NotImplementedError


class Boxes(Shape):
    """Axis cuts. A child is bounded by the lowest and highest value of each column."""

    algorithm, bounds_by_norm, spread = "kd_tree", False, 1.0

    def choose_plane(self, columns: Array, start: int, count: int, normal: Array) -> Any:
        axis, cut = _widest_axis(columns, start, count)
        normal[axis] = 1
        return axis, axis + 1, cut

    def bound(
        self, norm: Norm, columns: Array, start: int, stop: int, bounds: Array, to: int
    ) -> None:
        for j in range(len(columns)):
            line = j * columns.shape[1]
            low = high = zeros8() + item(columns, line + start)
            for at in range(start, stop, 8):
                values = where(lane_numbers() < stop - at, load8(columns, line + at), low)
                low, high = minimum(low, values), maximum(high, values)
            put(bounds, to + 2 * FAN_OUT * j, lane_min(low))
            put(bounds, to + 2 * FAN_OUT * j + FAN_OUT, lane_max(high))

    def bound_by_children(self, bounds: Array, node: int, to: int) -> bool:
        size = bounds.shape[1] * 2 * FAN_OUT
        for at in range(0, size, 2 * FAN_OUT):
            put(bounds, to + at, lane_min(load8(bounds, node * size + at)))
            put(bounds, to + at + FAN_OUT, lane_max(load8(bounds, node * size + at + FAN_OUT)))
        return True

    def powers_to_children(self, norm: Norm, bounds: Array, node: int, point: Array) -> Any:
        return powers_to_boxes(norm, bounds, node, point)

    def powers_to_farthest(self, norm: Norm, bounds: Array, node: int, point: Array) -> Any:
        powers = zeros8()
        for j in range(len(point)):
            value, at = item(point, j), (node * len(point) + j) * 2 * FAN_OUT
            below, above = load8(bounds, at) - value, load8(bounds, at + FAN_OUT) - value
            powers = accumulate(norm, powers, maximum(absolute(below), absolute(above)))
        return powers


class Balls(Shape):
    """2-means cuts. A child is bounded by its centre, and a radius kept with the first column."""

    algorithm, bounds_by_norm, spread = "ball_tree", True, 2.0

    def choose_plane(self, columns: Array, start: int, count: int, normal: Array) -> Any:
        """Refine the axis cut by two of Lloyd's steps on the sample."""
        low, cut = _widest_axis(columns, start, count)
        high, width, stride = low + 1, columns.shape[0] - 1, _sample_stride(count)
        normal[low] = 1
        for _ in range(2):
            sides, shift = 0, 0
            for at in range(start, start + count - 7, stride):
                sides |= bits(plane_heights(columns, at, normal, low, high) <= cut) << shift
                shift += 8
            below = bit_count(sides)
            if below == 0 or below == shift:
                break
            low, high, cut = 0, width, np.float32(0)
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
                cut += np.float32(normal[j] * (above + means) / 2)
        return low, high, cut

    def bound(
        self, norm: Norm, columns: Array, start: int, stop: int, bounds: Array, to: int
    ) -> None:
        width, stride = columns.shape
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
        # This sum and the query's distance to the centre each err by up to (width + 4) roundings.
        # That distance is at most the radius plus the prune radius, which has its own margin.
        put(
            bounds,
            to + FAN_OUT,
            to_length(norm, lane_max(farthest)) * (1 + 2 * (width + 8) * ROUNDING),
        )

    def lengths_to_centres(self, norm: Norm, bounds: Array, node: int, point: Array) -> Any:
        """And the children's radii."""
        powers, start = zeros8(), node * len(point) * 2 * FAN_OUT
        for j in range(len(point)):
            powers = accumulate(
                norm, powers, load8(bounds, start + j * 2 * FAN_OUT) - item(point, j)
            )
        return to_length(norm, powers), load8(bounds, start + FAN_OUT)

    def powers_to_children(self, norm: Norm, bounds: Array, node: int, point: Array) -> Any:
        lengths, radii = self.lengths_to_centres(norm, bounds, node, point)
        return to_power(norm, maximum(lengths - radii, 0))

    def powers_to_farthest(self, norm: Norm, bounds: Array, node: int, point: Array) -> Any:
        lengths, radii = self.lengths_to_centres(norm, bounds, node, point)
        return to_power(norm, lengths + radii)
