"""Searching the tree: depth first, nearest child first."""

from typing import Any

import numpy as np

from fastknn.core.collector import (
    Collector,
    abandon,
    begin,
    finish,
    keep_eligible,
    keys_for,
    offer,
    prefetch_query,
    prefetch_rows,
    rows_for_bound,
    selects_rows,
    tighten_bound,
)
from fastknn.core.keys import may_pass
from fastknn.core.norms import Norm, accumulate, to_length, to_power
from fastknn.core.shortlist import NO_LIMIT, SPARE, Shortlist, keep_between, kth_bound, push
from fastknn.engines.tree.build import INNER, LEAF_SIZE, Tree
from fastknn.engines.tree.key_bounds import KeyBounds
from fastknn.engines.tree.shapes import FAN_OUT, Shape
from fastknn.runtime.arrays import Array, Array1, Array2
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.lanes import bits, lane, lane_min, lane_numbers, zeros8
from fastknn.runtime.simd.memory import item, line_of, load8, load16, prefetch, put, store
from fastknn.runtime.simd.vector import reinterpret, where

_LEAVES_A_TEST = 4  # So many are met between two tests for blur.
_VISITED = 2**31 - 1
_MOST_UNBOUNDED = 512  # Rows that wait to be measured where filters bound nothing from above.


class Walk(Record):
    """The queries on their way through a tree."""

    tree: Tree
    key_bounds: KeyBounds
    collector: Collector
    points: Array2[np.float32]
    order: Array1[np.int64]  # In which to answer them.
    codes: Array1[np.int32]  # For each depth, the children's bounds,
    nodes: Array1[np.int32]  # and the node that they belong to.
    shortlist: Shortlist
    budget: int  # Of one call, in points looked at.
    deferred: Array1[np.int64]  # Queries that are given up as blurred. If empty, none is.
    n_deferred: Counter = 0
    done: Counter = 0  # Queries.
    work: Counter = 0  # Points looked at.


def shortlist_size(most_k: int) -> int:
    room = max(2 * (most_k + 1) + LEAF_SIZE, _MOST_UNBOUNDED)
    return room + room // 4 + LEAF_SIZE + SPARE


@helper
def _child_codes(shape: Shape, norm: Norm, tree: Tree, node: int, point: Array) -> Any:
    """Each child's bound, rounded down, as an integer that ends in the child's number."""
    powers = shape.powers_to_children(norm, tree.bounds, node, point)
    return (reinterpret(powers, np.int32) & (_VISITED & -FAN_OUT)) | lane_numbers()


@helper
def _eligible_children(
    shape: Shape, norm: Norm, walk: Walk, node: int, query: int, point: Array
) -> Any:
    """`_child_codes`, with those children marked as visited that hold no eligible key."""
    codes, bounds = _child_codes(shape, norm, walk.tree, node, point), walk.key_bounds
    if not len(bounds.least):
        return codes
    least, greatest = load8(bounds.least, node * FAN_OUT), load8(bounds.greatest, node * FAN_OUT)
    return where(may_pass(keys_for(walk.collector, query), least, greatest), codes, _VISITED)


@helper
def point_length(norm: Norm, point: Array) -> Any:
    power = item(point, 0) - item(point, 0)  # Zero, in the precision of the point.
    for j in range(len(point)):
        power = accumulate(norm, power, item(point, j))
    return to_length(norm, power)


@helper
def _code_of(limit: float) -> int:
    """The highest code that is within `limit`."""
    return lane(reinterpret(zeros8() + limit, np.int32), 0) | (FAN_OUT - 1)


@kernel
def find_leaves(
    shape: Shape, norm: Norm, tree: Tree, points: Array, shift: int, out: Array
) -> None:
    """Where each point's nearest leaf starts, shifted down: an order that the cache likes."""
    for query in range(len(points)):
        first, size, point = 0, INNER, line_of(points, query, points.shape[1])
        while size == INNER:
            child = lane_min(_child_codes(shape, norm, tree, first, point)) & (FAN_OUT - 1)
            at = (first * FAN_OUT + child) * 2
            first, size = item(tree.children, at), item(tree.children, at + 1)
        put(out, query, first >> shift)


@helper
def scan_leaf(
    norm: Norm, walk: Walk, start: int, stop: int, query: int, point: Array, limit: float, end: int
) -> int:
    """Add the leaf's points within `limit` to the shortlist's `end`, and return its new end."""
    columns, ids, shortlist = walk.tree.columns, walk.tree.ids, walk.shortlist
    stride, bounds = columns.shape[1], walk.key_bounds
    for at in range(start, stop, 16):
        left = right = zeros8()
        for j in range(len(point)):
            left = accumulate(norm, left, load8(columns, j * stride + at) - item(point, j))
            right = accumulate(norm, right, load8(columns, j * stride + at + 8) - item(point, j))
        chosen = (bits(left <= limit) | bits(right <= limit) << 8) & ((1 << min(stop - at, 16)) - 1)
        if len(bounds.least):
            least, greatest = (
                load16(bounds.least_of_points, at),
                load16(bounds.greatest_of_points, at),
            )
            chosen &= bits(may_pass(keys_for(walk.collector, query), least, greatest))
        end = push(shortlist, end, left, load8(ids, at), chosen & 0xFF)
        end = push(shortlist, end, right, load8(ids, at + 8), chosen >> 8)
    return end


@helper
def _is_blurred(norm: Norm, walk: Walk, start: int, stop: int, point: Array) -> bool:
    """Whether the margins of float32 are wider than a leaf, judging by three of its points."""
    columns, collector = walk.tree.columns, walk.collector
    away = across = np.float32(0)
    for j in range(len(point)):
        first = item(columns, j * columns.shape[1] + start)
        away = accumulate(norm, away, first - item(point, j))
        for other in ((start + stop) // 2, stop - 1):
            across = accumulate(norm, across, first - item(columns, j * columns.shape[1] + other))
    margin = collector.lists.states[0].slack + (collector.margins.growth - 1) * to_length(
        norm, away
    )
    return margin > to_length(norm, across) and stop - start > 2


@helper
def _search(shape: Shape, norm: Norm, walk: Walk, query: int) -> int:
    """Answer one query, and return the work done."""
    tree, collector, shortlist = walk.tree, walk.collector, walk.shortlist
    point = line_of(walk.points, query, walk.points.shape[1])
    length, state, rank = (
        point_length(norm, point),
        collector.lists.states[0],
        rows_for_bound(collector),
    )
    # The most entries that the shortlist may carry on to another leaf.
    room = 2 * rank + LEAF_SIZE if rank else min(collector.k // 2, _MOST_UNBOUNDED)
    begin(collector, 0, query, length)
    limit = min(to_power(norm, state.prune_radius), NO_LIMIT)
    roots = walk.key_bounds.roots
    node = np.int64(item(roots, item(collector.query_keys, query))) if len(roots) else 0
    depth, codes = 0, _eligible_children(shape, norm, walk, node, query, point)
    count, checked, work, leaves = 0, 0, 0, 0
    while depth >= 0:
        code = lane_min(codes)
        if code > _code_of(limit):
            depth -= 1
            if depth >= 0:
                node, codes = item(walk.nodes, depth), load8(walk.codes, depth * FAN_OUT)
                continue
        else:
            codes = where(codes == code, _VISITED, codes)
            at = (node * FAN_OUT + (code & (FAN_OUT - 1))) * 2
            first, size = item(tree.children, at), item(tree.children, at + 1)
            if size == INNER:
                put(walk.nodes, depth, node)
                store(walk.codes, depth * FAN_OUT, codes)
                depth, node = depth + 1, np.int64(first)
                codes = _eligible_children(shape, norm, walk, node, query, point)
                work += 4 * FAN_OUT
                continue
            leaves += 1
            asks = leaves % _LEAVES_A_TEST == 0 and len(walk.deferred) > 0
            if asks and _is_blurred(norm, walk, np.int64(first), first + size, point):
                abandon(collector, query)
                put(walk.deferred, walk.n_deferred, query)
                walk.n_deferred += 1
                return work
            before, count = (
                count,
                scan_leaf(norm, walk, first, first + size, query, point, limit, count),
            )
            if count > before and selects_rows(collector):
                count = keep_eligible(collector, query, shortlist, before, count)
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
