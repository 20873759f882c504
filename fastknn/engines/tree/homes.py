"""Ordering queries by the leaves that they fall in, so that the cache holds what the next needs."""

import numpy as np

from fastknn.core.norms import L2
from fastknn.engines.tree.lines import MOST_LINES, Walk, embed_query
from fastknn.engines.tree.nodes import INNER, child_codes, child_of
from fastknn.engines.tree.shapes import FAN_OUT, Shape
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.lanes import lane_min, lowest_bit
from fastknn.runtime.simd.memory import item, line_of, on_stack, put
from fastknn.runtime.sorting import sort_by_keys

_L2 = L2()


@helper
def _descend(shape: Shape, walk: Walk, n_lines: int, starts: Array) -> None:
    """Take each line's point from the node in `starts` to its nearest leaf, and write its start."""
    tree, inner = walk.tree, (1 << n_lines) - 1
    while inner:
        waiting = inner
        while waiting:
            line, waiting = lowest_bit(waiting), waiting & (waiting - 1)
            node, point = np.int64(item(starts, line)), line_of(walk.points, line, len(walk.centre))
            child = lane_min(child_codes(shape, _L2, tree, node, point)) & (FAN_OUT - 1)
            start, size = child_of(tree, node * FAN_OUT + child)
            put(starts, line, start)
            inner ^= np.int64(size != INNER) << line


@kernel
def find_leaves(shape: Shape, walk: Walk, shift: int, out: Array) -> None:
    """Where each query's nearest leaf starts, shifted down. A line at a time would wait."""
    starts = on_stack(np.int32, MOST_LINES)
    for first in range(0, len(out), len(walk.lines)):
        n_lines = min(len(walk.lines), len(out) - first)
        for line in range(n_lines):
            embed_query(walk, first + line, line_of(walk.points, line, len(walk.centre)))
            put(starts, line, 0)
        _descend(shape, walk, n_lines, starts)
        for line in range(n_lines):
            put(out, first + line, item(starts, line) >> shift)


def order_by_leaf(shape: Shape, walk: Walk, n_queries: int) -> Array:
    n_points = len(walk.tree.ids)
    shift = max((n_points // n_queries).bit_length(), 5)
    homes = np.empty(n_queries, np.int32)
    find_leaves(shape, walk, shift, homes)
    return sort_by_keys(homes, (n_points >> shift) + 1, 1)[0]
