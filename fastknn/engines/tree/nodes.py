"""What a tree stores, and the step from a node to its children."""

from typing import Any

import numpy as np

from fastknn.core.norms import Norm
from fastknn.engines.tree.shapes import FAN_OUT, Shape
from fastknn.runtime.arrays import Array, Array1, Array2, Array3, Array4
from fastknn.runtime.jit import helper
from fastknn.runtime.records import Record
from fastknn.runtime.simd.lanes import lane_numbers
from fastknn.runtime.simd.memory import item
from fastknn.runtime.simd.vector import reinterpret

LEAF_SIZE = 64
INNER = -1  # The size of a child that is a node, not a leaf.


class Tree(Record):
    """Children come after their parents. A child's *place* is its node * FAN_OUT + its number."""

    children: Array3[np.int32]  # (node, FAN_OUT, 2): a leaf's start and size, or a node and INNER.
    sizes: Array2[np.int32]  # (node, FAN_OUT): the points below each child.
    bounds: Array4[np.float32]  # (node, column, 2, FAN_OUT)
    columns: Array2[np.float32]  # The points by column, in leaf order. Padded by a leaf.
    ids: Array1[np.int32]
    depth: int


@helper
def child_of(tree: Tree, place: int) -> tuple[Any, Any]:
    return np.int64(item(tree.children, 2 * place)), np.int64(item(tree.children, 2 * place + 1))


@helper
def child_codes(shape: Shape, norm: Norm, tree: Tree, node: int, point: Array) -> Any:
    """Each child's bound, rounded down, as an integer that ends in the child's number."""
    powers = shape.powers_to_children(norm, tree.bounds, node, point)
    return (reinterpret(powers, np.int32) & (2**31 - FAN_OUT)) | lane_numbers()
