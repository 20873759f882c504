"""Searching the tree: depth first, nearest child first."""

from typing import Any

import numpy as np

from fastknn.core.collector import (
    Collector,
    begin,
    finish,
    offer,
    prefetch_query,
    prefetch_rows,
    rows_for_bound,
    tighten_bound,
)
from fastknn.core.norms import Norm, accumulate, to_length, to_power
from fastknn.core.shortlist import NO_LIMIT, SPARE, Shortlist, keep_between, kth_bound, push
from fastknn.engines.tree.build import INNER, LEAF_SIZE, Tree
from fastknn.engines.tree.shapes import FAN_OUT, Shape
from fastknn.runtime.arrays import Array, Array1, Array2
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.lanes import bits, lane, lane_min, lane_numbers, zeros8
from fastknn.runtime.simd.memory import item, line_of, load8, prefetch, put, store
from fastknn.runtime.simd.vector import reinterpret, where

_VISITED = 2**31 - 1
_MOST_UNBOUNDED = 512  # Rows that wait to be measured where filters bound nothing from above.


class Walk(Record):
    """The queries on their way through a tree."""

    tree: Tree
    collector: Collector
    points: Array2[np.float32]
    order: Array1[np.int64]  # In which to answer them.
    keys: Array1[np.int32]  # For each depth, the children's bounds,
    nodes: Array1[np.int32]  # and the node that they belong to.
    shortlist: Shortlist
    budget: int  # Of one call, in points looked at.
    done: Counter = 0  # Queries.
    work: Counter = 0  # Points looked at.


def shortlist_size(most_k: int) -> int:
    room = max(2 * (most_k + 1) + LEAF_SIZE, _MOST_UNBOUNDED)
    return room + room // 4 + LEAF_SIZE + SPARE


@helper
def _child_keys(shape: Shape, norm: Norm, tree: Tree, node: int, point: Array) -> Any:
    """Each child's bound, rounded down, as an integer that ends in the child's number."""
    powers = shape.powers_to_children(norm, tree.bounds, node, point)
    return (reinterpret(powers, np.int32) & (_VISITED & -FAN_OUT)) | lane_numbers()


@helper
def _key_of(limit: float) -> int:
    """The highest key that is within `limit`."""
    return lane(reinterpret(zeros8() + limit, np.int32), 0) | (FAN_OUT - 1)


@kernel
def find_leaves(
    shape: Shape, norm: Norm, tree: Tree, points: Array, shift: int, out: Array
) -> None:
    """Where each point's nearest leaf starts, shifted down: an order that the cache likes."""
    for query in range(len(points)):
        first, size, point = 0, INNER, line_of(points, query, points.shape[1])
        while size == INNER:
            child = lane_min(_child_keys(shape, norm, tree, first, point)) & (FAN_OUT - 1)
            at = (first * FAN_OUT + child) * 2
            first, size = item(tree.children, at), item(tree.children, at + 1)
        put(out, query, first >> shift)


@helper
def _scan_leaf(
    norm: Norm, walk: Walk, start: int, stop: int, point: Array, limit: float, end: int
) -> int:
    """Add the leaf's points within `limit` to the shortlist's `end`, and return its new end."""
    columns, ids, shortlist = walk.tree.columns, walk.tree.ids, walk.shortlist
    stride = columns.shape[1]
    for at in range(start, stop, 16):
        left = right = zeros8()
        for j in range(len(point)):
            left = accumulate(norm, left, load8(columns, j * stride + at) - item(point, j))
            right = accumulate(norm, right, load8(columns, j * stride + at + 8) - item(point, j))
        chosen = (bits(left <= limit) | bits(right <= limit) << 8) & ((1 << min(stop - at, 16)) - 1)
        end = push(shortlist, end, left, load8(ids, at), chosen & 0xFF)
        end = push(shortlist, end, right, load8(ids, at + 8), chosen >> 8)
    return end


@helper
def _search(shape: Shape, norm: Norm, walk: Walk, query: int) -> int:
    """Answer one query, and return the work done."""
    tree, collector, shortlist = walk.tree, walk.collector, walk.shortlist
    point, power = line_of(walk.points, query, walk.points.shape[1]), np.float32(0)
    for j in range(len(point)):
        power = accumulate(norm, power, item(point, j))
    length, state, rank = (
        to_length(norm, power),
        collector.lists.states[0],
        rows_for_bound(collector),
    )
    # The most entries that the shortlist may carry on to another leaf.
    room = 2 * rank + LEAF_SIZE if rank else min(collector.k // 2, _MOST_UNBOUNDED)
    begin(collector, 0, query, length)
    limit = min(to_power(norm, state.prune_radius), NO_LIMIT)
    depth, node, keys = 0, 0, _child_keys(shape, norm, tree, 0, point)
    count, checked, work = 0, 0, 0
    while depth >= 0:
        key = lane_min(keys)
        if key > _key_of(limit):
            depth -= 1
            if depth >= 0:
                node, keys = item(walk.nodes, depth), load8(walk.keys, depth * FAN_OUT)
                continue
        else:
            keys = where(keys == key, _VISITED, keys)
            at = (node * FAN_OUT + (key & (FAN_OUT - 1))) * 2
            first, size = item(tree.children, at), item(tree.children, at + 1)
            if size == INNER:
                put(walk.nodes, depth, node)
                store(walk.keys, depth * FAN_OUT, keys)
                depth, node, keys = depth + 1, first, _child_keys(shape, norm, tree, first, point)
                work += 4 * FAN_OUT
                continue
            count = _scan_leaf(norm, walk, first, first + size, point, limit, count)
            work += size
            if count <= checked + checked // 4:
                continue
        if 0 < rank <= count and count > checked:
            kth = kth_bound(shortlist.values, 0, count, rank)
            tighten_bound(collector, 0, to_length(norm, kth), length)
            limit = min(limit, to_power(norm, state.prune_radius))
            count = keep_between(shortlist, 0, count, -1.0, limit, 0)
            prefetch_rows(collector, shortlist.ids, count)
            checked = count
        if depth >= 0 and count > room:
            offer(collector, 0, query, shortlist.ids, count)
            work += 32 * count
            limit, count, checked = min(limit, to_power(norm, state.prune_radius)), 0, 0
    finish(collector, 0, query, shortlist.ids, count)
    return work + 64 * count


@kernel
def walk_tree(shape: Shape, norm: Norm, walk: Walk) -> bool:
    """Answer queries until the work passes the budget. Return whether any are left."""
    points, order, work = walk.points, walk.order, 0
    while walk.done < len(order) and work <= walk.budget:
        later = item(order, min(walk.done + 2, len(order) - 1))
        prefetch(points, later * points.shape[1])
        prefetch(points, (later + 1) * points.shape[1] - 1)
        prefetch_query(walk.collector, later)
        work += _search(shape, norm, walk, item(order, walk.done))
        walk.done += 1
    walk.work += work
    return walk.done < len(order)
