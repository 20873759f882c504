"""Looking at the points of a leaf, all at once."""

from typing import Any

import numpy as np

from fastknn.core.collector import Collector, keys_for
from fastknn.core.keys import may_pass
from fastknn.core.norms import Norm, accumulate, to_length
from fastknn.core.shortlist import Shortlist, push16
from fastknn.engines.tree.key_bounds import KeyBounds
from fastknn.engines.tree.nodes import LEAF_SIZE, Tree
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper
from fastknn.runtime.simd.lanes import bits, lane_numbers64, zeros64
from fastknn.runtime.simd.memory import item, load16, load64
from fastknn.runtime.simd.vector import where


@helper
def point_length(norm: Norm, point: Array) -> Any:
    power = item(point, 0) - item(point, 0)  # Zero, in the precision of the point.
    for j in range(len(point)):
        power = accumulate(norm, power, item(point, j))
    return to_length(norm, power)


@helper
def measure_leaf(norm: Norm, tree: Tree, start: int, size: int, point: Array) -> Any:
    """The powers from a point to those of a leaf, and infinity up to `LEAF_SIZE`."""
    powers, stride = zeros64(), tree.columns.shape[1]
    for j in range(len(point)):
        powers = accumulate(norm, powers, load64(tree.columns, j * stride + start) - item(point, j))
    return where(lane_numbers64() < size, powers, np.inf)


@helper
def push_leaf(
    tree: Tree,
    bounds: KeyBounds,
    collector: Collector,
    query: int,
    start: int,
    powers: Array,
    limit: float,
    shortlist: Shortlist,
    end: int,
) -> int:
    """Add the leaf's points within `limit` to the shortlist's `end`, and return its new end."""
    for at in range(0, LEAF_SIZE, 16):
        chosen = bits(load16(powers, at) <= limit)
        if len(bounds.least):
            least = load16(bounds.least_of_points, start + at)
            greatest = load16(bounds.greatest_of_points, start + at)
            chosen &= bits(may_pass(keys_for(collector, query), least, greatest))
        end = push16(shortlist, end, powers, at, tree.ids, start + at, chosen)
    return end


@helper
def is_blurred(
    norm: Norm, tree: Tree, collector: Collector, line: int, start: int, size: int, point: Array
) -> bool:
    """Whether the margins of float32 are wider than a leaf, judging by three of its points."""
    columns = tree.columns
    away = across = np.float32(0)
    for j in range(len(point)):
        at = j * columns.shape[1] + start
        away = accumulate(norm, away, item(columns, at) - item(point, j))
        across = accumulate(norm, across, item(columns, at) - item(columns, at + size // 2))
        across = accumulate(norm, across, item(columns, at) - item(columns, at + size - 1))
    slack, growth = collector.lists.states[line].slack, collector.margins.growth
    return slack + (growth - 1) * to_length(norm, away) > to_length(norm, across) and size > 2
