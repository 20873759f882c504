"""Cutting a run of points in two.

Points are stored by column, with their ids as one more column. A cut moves a run into the other of
two arrays, `front` and `back`. A *run* is a first point, a count, and whether `back` holds them.
"""

from typing import Any

import numpy as np

from fastknn.engines.tree.shapes import plane_heights
from fastknn.runtime.arrays import Array, aligned, padded
from fastknn.runtime.jit import helper
from fastknn.runtime.simd.lanes import bit_count, bits, to_front
from fastknn.runtime.simd.memory import item, load8, put, store

LEAST_CUT = 16  # Shorter runs leave no room for the vectors of `cut_run`.


def column_length(count: int) -> int:
    """An odd number of cache lines keeps the columns of a leaf in different cache sets."""
    return padded(count + 64, 32) + 16


def new_columns(count: int, width: int) -> Array:
    return aligned((width + 1, column_length(count)))


@helper
def run_of(runs: Array, number: int) -> tuple[Any, Any, Any]:
    at = 3 * number
    return np.int64(item(runs, at)), np.int64(item(runs, at + 1)), np.int64(item(runs, at + 2))


@helper
def set_run(runs: Array, number: int, start: int, count: int, in_back: int) -> None:
    put(runs, 3 * number, start)
    put(runs, 3 * number + 1, count)
    put(runs, 3 * number + 2, in_back)


@helper
def longest_run(runs: Array, first: int, stop: int) -> int:
    longest = first
    for number in range(first + 1, stop):
        longest = number if item(runs, 3 * number + 1) > item(runs, 3 * longest + 1) else longest
    return longest


@helper
def cut_run(source: Array, start: int, target: Array, to: int, count: int, plane: Any) -> int:
    """Move a run to `target`, those below the plane first, and return how many they are."""
    normal, low, high, offset = plane
    left, right, at, taken = to, to + count, start, (count - 1) % 8 + 1
    while at < start + count:
        # Both ends get the whole vector; what does not belong there is overwritten later. The odd
        # points go first, with the lanes past them between the two sides.
        heights = plane_heights(source, at, normal, low, high)
        below = bits(heights <= offset) | (0xFF << taken & 0xFF)
        for j in range(len(source)):
            values = to_front(load8(source, j * source.shape[1] + at), below)
            store(target, j * target.shape[1] + left, values)
            store(target, j * target.shape[1] + right - 8, values)
        above = 8 - bit_count(below)
        left, right, at, taken = left + taken - above, right - above, at + taken, 8
    return left - to


@helper
def copy_run(source: Array, start: int, target: Array, to: int, count: int) -> None:
    """Copy a run and nothing beside it, which another thread may own."""
    for j in range(len(source)):
        old, new = j * source.shape[1] + start, j * target.shape[1] + to
        if count < 8:
            for at in range(count):
                put(target, new + at, item(source, old + at))
        else:
            for at in range(0, count, 8):
                inside = min(at, count - 8)
                store(target, new + inside, load8(source, old + inside))
