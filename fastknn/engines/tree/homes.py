"""Ordering queries by where they fall in the tree, so that the cache holds what the next needs."""

import numpy as np

from fastknn.core.norms import L2
from fastknn.engines.tree.lines import MOST_LINES, Walk, embed_query
from fastknn.engines.tree.nodes import INNER, LEAF_SIZE, child_codes, child_of
from fastknn.engines.tree.shapes import FAN_OUT, Shape
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.lanes import lane_min
from fastknn.runtime.simd.memory import item, line_of, on_stack, put

_L2 = L2()
_HOME_POINTS = 2 * LEAF_SIZE  # An order within fewer points gains nothing.


def home_levels(n_points: int, n_queries: int) -> int:
    """How far down a query's *home* is. There are `FAN_OUT ** levels` homes."""
    return max(1, (min(n_points // _HOME_POINTS, n_queries).bit_length() - 1) // 3)


@kernel
def find_homes(shape: Shape, walk: Walk, levels: int, first: int, homes: Array) -> None:
    """Number the paths that queries from `first` take to their nearest children.

    They take each step on all lines together, since a line at a time would wait.
    """
    tree, width = walk.tree, len(walk.centre)
    nodes, children = on_stack(np.int32, MOST_LINES), on_stack(np.int32, MOST_LINES)
    for start in range(0, len(homes), len(walk.lines)):
        n_lines = min(len(walk.lines), len(homes) - start)
        for line in range(n_lines):
            embed_query(walk, first + start + line, line_of(walk.points, line, width))
            put(nodes, line, 0)
            put(homes, start + line, 0)
        for _ in range(levels):
            for line in range(n_lines):
                node, point = np.int64(item(nodes, line)), line_of(walk.points, line, width)
                put(children, line, lane_min(child_codes(shape, _L2, tree, node, point)))
            for line in range(n_lines):
                node, child = np.int64(item(nodes, line)), item(children, line) & (FAN_OUT - 1)
                below, size = child_of(tree, node * FAN_OUT + child)
                put(nodes, line, below if size == INNER else node)
                put(homes, start + line, item(homes, start + line) * FAN_OUT + child)
