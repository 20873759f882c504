"""A line's steps at a node: stacking its children, and going on to the next of them."""

import numpy as np

from fastknn.core.collector import (
    keys_for,
)
from fastknn.core.keys import may_pass
from fastknn.core.norms import Norm
from fastknn.engines.tree.lines import (
    FLOOR,
    Walk,
)
from fastknn.engines.tree.nodes import INNER, child_codes, child_of
from fastknn.engines.tree.shapes import FAN_OUT, Shape
from fastknn.runtime.jit import helper
from fastknn.runtime.simd.lanes import bit_count, bits, highest_bit
from fastknn.runtime.simd.memory import (
    item,
    line_of,
    load8,
    load16,
    prefetch,
    store,
)
from fastknn.runtime.simd.order import descending
from fastknn.runtime.simd.vector import reinterpret, where


@helper
def code_children(shape: Shape, norm: Norm, walk: Walk, line: int) -> None:
    """Put the codes of a node's children on top of the stack, with -1 for those of no use."""
    state, bounds = walk.lines[line], walk.key_bounds
    node, point = np.int64(state.start), line_of(walk.points, line, len(walk.centre))
    prefetch(walk.tree.children, node * 2 * FAN_OUT)
    codes = child_codes(shape, norm, walk.tree, node, point)
    is_near = reinterpret(codes & -FAN_OUT, np.float32) <= state.limit
    if len(bounds.least):
        least, greatest = (
            load8(bounds.least, node * FAN_OUT),
            load8(bounds.greatest, node * FAN_OUT),
        )
        keys = keys_for(walk.collector, np.int64(state.query))
        is_near = is_near & may_pass(keys, least, greatest)
    store(walk.stacks.ids, state.top, where(is_near, codes, (codes & 0) - 1))
    state.size = bit_count(bits(is_near))


@helper
def stack_children(walk: Walk, line: int) -> None:
    """Turn those codes into entries, with the nearest child last."""
    state, stacks = walk.lines[line], walk.stacks
    top, codes = np.int64(state.top), descending(load8(stacks.ids, state.top))
    state.top += state.size
    store(stacks.ids, top, (codes & (FAN_OUT - 1)) + state.start * FAN_OUT)
    store(stacks.values, top, reinterpret(codes & -FAN_OUT, np.float32))


@helper
def pop_near(walk: Walk, line: int) -> bool:
    """Drop entries down to the last that is still near enough, or else `FLOOR` of them.

    Return whether one was found. It is then just above the top.
    """
    state = walk.lines[line]
    near = bits(load16(walk.stacks.values, state.top - FLOOR) <= state.limit)
    state.top += highest_bit(near | 1) - FLOOR
    return near != 0


@helper
def go_to_child(walk: Walk, line: int) -> bool:
    """Return whether the child that was popped is a node."""
    state = walk.lines[line]
    start, size = child_of(walk.tree, np.int64(item(walk.stacks.ids, state.top)))
    state.start, state.size = start, size
    return size == INNER
