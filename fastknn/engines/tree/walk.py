"""Searching the 8-way tree: depth first, nearest child first."""

from typing import Any, NamedTuple

import numpy as np

from fastknn.core.collector import (
    Collector,
    begin,
    expect_query,
    expect_rows,
    finish,
    offer,
    tighten_bound,
)
from fastknn.core.norms import Norm, accumulate, to_length, to_power
from fastknn.core.shortlist import NO_LIMIT, Shortlist, keep_between, kth_bound, push
from fastknn.engines.tree.build import FAN_OUT, Balls, Boxes
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel, variants
from fastknn.runtime.simd.lanes import bits, lane, lane_min, lane_numbers, zeros8
from fastknn.runtime.simd.memory import item, load8, prefetch, put, store
from fastknn.runtime.simd.vector import maximum, reinterpret, where

INNER = -1  # The size of a child that is a node, not a leaf.
_VISITED = 2**31 - 1


class Tree(NamedTuple):
    shape: Boxes | Balls
    norm: Norm
    children: (
        Array  # (node, FAN_OUT, 2): a leaf's first point and size, or a node's number and INNER.
    )
    bounds: Array  # (node, column, 2, FAN_OUT)
    columns: Array  # The points by column, in leaf order. Padded.
    ids: Array
    depth: int


class Walk(NamedTuple):
    """Scratch space, and how to use it."""

    keys: Array  # For each depth, the children's bounds,
    nodes: Array  # and the node that they belong to.
    shortlist: Shortlist
    room: int  # The most entries that the shortlist may carry on to another leaf.
    done: Array  # How many queries have been answered.


def _to_boxes(shape: Boxes, tree: Tree, node: int, points: Array, point: int) -> Any:
    powers, width = zeros8(), points.shape[1]
    for j in range(width):
        value, at = item(points, point + j), (node * width + j) * 2 * FAN_OUT
        below, above = load8(tree.bounds, at) - value, load8(tree.bounds, at + FAN_OUT) - value
        powers = accumulate(tree.norm, powers, maximum(maximum(below, zeros8() - above), 0))
    return powers


def _to_balls(shape: Balls, tree: Tree, node: int, points: Array, point: int) -> Any:
    powers, start = zeros8(), node * points.shape[1] * 2 * FAN_OUT
    for j in range(points.shape[1]):
        gaps = load8(tree.bounds, start + j * 2 * FAN_OUT) - item(points, point + j)
        powers = accumulate(tree.norm, powers, gaps)
    outside = to_length(tree.norm, powers) - load8(tree.bounds, start + FAN_OUT)
    return to_power(tree.norm, maximum(outside, 0))


_to_children = variants({Boxes: _to_boxes, Balls: _to_balls})


@helper
def _child_keys(tree: Tree, node: int, points: Array, point: int) -> Any:
    """Each child's bound, rounded down, as an integer that ends in the child's number."""
    powers = _to_children(tree.shape, tree, node, points, point)
    return (reinterpret(powers, np.int32) & (_VISITED & -FAN_OUT)) | lane_numbers()


@helper
def _key_of(limit: float) -> int:
    """The highest key that is within `limit`."""
    return lane(reinterpret(zeros8() + limit, np.int32), 0) | (FAN_OUT - 1)


@kernel
def find_leaves(tree: Tree, points: Array, shift: int, places: Array) -> None:
    """Where each point's nearest leaf starts, shifted down: an order that the cache likes."""
    for query in range(len(points)):
        first, size = 0, INNER
        while size == INNER:
            child = lane_min(_child_keys(tree, first, points, query * points.shape[1])) & (
                FAN_OUT - 1
            )
            at = (first * FAN_OUT + child) * 2
            first, size = item(tree.children, at), item(tree.children, at + 1)
        places[query] = first >> shift


@helper
def _scan_leaf(
    tree: Tree, leaf: Any, points: Array, point: int, limit: float, shortlist: Shortlist, end: int
) -> int:
    """Add the leaf's points within `limit` to the shortlist's `end`, and return its new end."""
    start, stop = leaf
    columns, width, stride = tree.columns, points.shape[1], tree.columns.shape[1]
    for at in range(start, stop, 16):
        left = right = zeros8()
        for j in range(width):
            value = item(points, point + j)
            left = accumulate(tree.norm, left, load8(columns, j * stride + at) - value)
            right = accumulate(tree.norm, right, load8(columns, j * stride + at + 8) - value)
        chosen = (bits(left <= limit) | bits(right <= limit) << 8) & ((1 << min(stop - at, 16)) - 1)
        end = push(shortlist, end, left, load8(tree.ids, at), chosen & 0xFF)
        end = push(shortlist, end, right, load8(tree.ids, at + 8), chosen >> 8)
    return end


@helper
def _search(tree: Tree, points: Array, query: int, collector: Collector, walk: Walk) -> int:
    """Answer one query, and return the work done, in points looked at."""
    norm, shortlist, state = tree.norm, walk.shortlist, collector.lists.states[0]
    point, power = query * points.shape[1], np.float32(0)
    for j in range(points.shape[1]):
        power = accumulate(norm, power, item(points, point + j))
    length = to_length(norm, power)
    begin(collector, 0, query, length)
    limit = min(to_power(norm, state.prune_radius), NO_LIMIT)
    depth, node, keys = 0, 0, _child_keys(tree, 0, points, point)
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
                depth, node, keys = depth + 1, first, _child_keys(tree, first, points, point)
                work += 4 * FAN_OUT
                continue
            count = _scan_leaf(tree, (first, first + size), points, point, limit, shortlist, count)
            work += size
            if count <= checked + checked // 4:
                continue
        if 0 < collector.rows_for_bound <= count and count > checked:
            kth = kth_bound(shortlist.values, 0, count, collector.rows_for_bound)
            tighten_bound(collector, 0, to_length(norm, kth), length)
            limit = min(limit, to_power(norm, state.prune_radius))
            count = keep_between(shortlist, 0, count, -1.0, limit, 0)
            expect_rows(collector, shortlist.ids, 0, count)
            checked = count
        if depth >= 0 and count > walk.room:
            offer(collector, 0, query, shortlist.ids, count)
            work += 32 * count
            limit, count, checked = min(limit, to_power(norm, state.prune_radius)), 0, 0
    finish(collector, 0, query, shortlist.ids, count)
    return work + 64 * count


@kernel
def walk_tree(
    tree: Tree, points: Array, order: Array, collector: Collector, walk: Walk, budget: int
) -> bool:
    """Answer the queries in `order`, until the work passes `budget`. Return if any are left."""
    work = 0
    for number in range(walk.done[0], len(order)):
        if work > budget:
            walk.done[0] = number
            return True
        later = order[min(number + 2, len(order) - 1)]
        prefetch(points, later * points.shape[1])
        prefetch(points, (later + 1) * points.shape[1] - 1)
        expect_query(collector, later)
        work += _search(tree, points, order[number], collector, walk)
    walk.done[0] = 0
    return False
