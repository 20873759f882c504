"""The least and the greatest key below each child of a tree, by which a walk skips it."""

import numpy as np

from fastknn.core.keys import NEVER
from fastknn.engines.tree.nodes import INNER, Tree, child_of
from fastknn.engines.tree.shapes import FAN_OUT
from fastknn.runtime.arrays import Array, Array1, Array2
from fastknn.runtime.jit import kernel
from fastknn.runtime.records import EMPTY, Record
from fastknn.runtime.simd.memory import item, put, values_of


class KeyBounds(Record):
    """All are empty where a walk does not prune by keys."""

    least: Array2[np.int32] = EMPTY  # (node, FAN_OUT)
    greatest: Array2[np.int32] = EMPTY
    least_of_points: Array1[np.int32] = EMPTY  # In leaf order. Padded.
    greatest_of_points: Array1[np.int32] = EMPTY
    # Where the tree is a forest with a tree for each key: its root. The first root has no rows.
    roots: Array1[np.int32] = EMPTY


@kernel
def bound_children(tree: Tree, bounds: KeyBounds) -> None:
    """Children come after their parents, so this goes backwards."""
    for child in range(bounds.least.size - 1, -1, -1):
        first, size = child_of(tree, child)
        lows, highs = bounds.least_of_points, bounds.greatest_of_points
        if size == INNER:
            lows, highs = values_of(bounds.least, np.int32), values_of(bounds.greatest, np.int32)
            first, size = first * FAN_OUT, np.int64(FAN_OUT)
        least, greatest = np.int32(2**31 - 1), np.int32(NEVER)
        for at in range(first, first + size):
            least, greatest = min(least, item(lows, at)), max(greatest, item(highs, at))
        put(bounds.least, child, least)
        put(bounds.greatest, child, greatest)


def key_bounds(tree: Tree, least: Array, greatest: Array) -> KeyBounds:
    """From the bounds on each row's keys."""
    of_children = np.empty((2, *tree.children.shape[:2]), np.int32)
    bounds = KeyBounds(
        of_children[0], of_children[1], least.take(tree.ids), greatest.take(tree.ids)
    )
    bound_children(tree, bounds)
    return bounds
