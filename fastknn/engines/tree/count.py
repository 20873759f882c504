"""Counting the rows within a radius. Nodes and points surely within it are not measured."""

from typing import Any

import numpy as np

from fastknn.core.collector import Collector, begin, finish, offer
from fastknn.core.margins import CLAMP
from fastknn.core.norms import Norm, to_power
from fastknn.core.shortlist import NO_LIMIT, keep_between
from fastknn.engines.tree.leaves import measure_leaf, point_length, push_leaf
from fastknn.engines.tree.lines import Walk, defers, embed_query
from fastknn.engines.tree.nodes import INNER, LEAF_SIZE, child_of
from fastknn.engines.tree.shapes import FAN_OUT, Shape
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, wide_kernel
from fastknn.runtime.simd.lanes import bits, lane_sum
from fastknn.runtime.simd.masks import each_bit
from fastknn.runtime.simd.memory import item, line_of, load8, put, store
from fastknn.runtime.simd.vector import where


@helper
def _inner_radius(collector: Collector, stand_in: float, length: float) -> float:
    """The longest gap that proves a row within a radius, whose length in the space is `stand_in`.

    The row's true gap exceeds the one shown by one margin at most, and its reported distance that
    by one more. Points that may be clamped prove nothing.
    """
    growth, slack = collector.margins.growth, collector.lists.states[0].slack
    return min((stand_in / growth - slack) / growth - slack, CLAMP / 4 - length)


@helper
def _count(shape: Shape, norm: Norm, walk: Walk, query: int, stand_in: float) -> int:
    """Answer one query, and return the work done."""
    tree, collector, shortlist, stack = walk.tree, walk.collector, walk.shortlists, walk.stacks.ids
    point = line_of(walk.points, 0, len(walk.centre))
    powers = line_of(walk.leaf_powers, 0, LEAF_SIZE)
    embed_query(walk, query, point)
    length = point_length(norm, point)
    begin(collector, 0, query, length)
    outer = min(to_power(norm, collector.lists.states[0].prune_radius), NO_LIMIT)
    inner = _inner_radius(collector, stand_in, length)
    inner = to_power(norm, inner) if inner > 0 else -1.0
    waiting, within, doubtful, work = 1, 0, 0, 0
    put(stack, 0, 0)
    while waiting:
        waiting -= 1
        node: Any = np.int64(item(stack, waiting))
        whole = shape.powers_to_farthest(norm, tree.bounds, node, point) <= inner
        within += lane_sum(where(whole, load8(tree.sizes, node * FAN_OUT), 0))
        near = shape.powers_to_children(norm, tree.bounds, node, point) <= outer
        work += 4 * FAN_OUT
        for child in each_bit(bits(near) & ~bits(whole)):
            first, size = child_of(tree, node * FAN_OUT + child)
            if size == INNER:
                put(stack, waiting, first)
                waiting += 1
                continue
            store(powers, 0, measure_leaf(norm, tree, first, size, point))
            end = push_leaf(
                tree, walk.key_bounds, collector, query, first, powers, outer, shortlist, doubtful
            )
            doubtful = keep_between(shortlist, doubtful, end, inner, outer, doubtful)
            within, work = within + end - doubtful, work + size
            if doubtful > LEAF_SIZE:
                if defers(norm, walk, 0, query, first, size):
                    return work
                offer(collector, 0, query, shortlist.ids, doubtful)
                work, doubtful = work + 32 * doubtful, 0
    finish(collector, 0, query, shortlist.ids, doubtful)
    put(collector.counts, query, item(collector.counts, query) + within)
    return work


@wide_kernel
def count_in_tree(shape: Shape, norm: Norm, walk: Walk, stand_ins: Array) -> bool:
    """As `walk_tree`, where every point is one eligible row. `stand_ins` are for the radii."""
    work = 0
    while walk.done < len(walk.order) and work <= walk.budget:
        query = np.int64(item(walk.order, walk.done))
        work += _count(shape, norm, walk, query, item(stand_ins, query))
        walk.done += 1
    walk.work += work
    return walk.done < len(walk.order)
