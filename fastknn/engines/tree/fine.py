"""A tree in float64, for the queries that float32 cannot tell their neighbours apart for.

Those lie in a group that is far from the other rows, such as timestamps with zeros for "unknown",
or far from all rows. This tree is built only once such queries arrive.
"""

import numpy as np

from fastknn.core.collector import Collector, begin, finish, offer
from fastknn.core.margins import FINE_CLAMP, Margins
from fastknn.core.metrics import resolve_metric
from fastknn.core.norms import Norm, accumulate, to_power
from fastknn.core.rows import take, widened
from fastknn.core.space import Space, fit_space
from fastknn.engines.tree.build import build_forest, build_tree
from fastknn.engines.tree.leaves import point_length
from fastknn.engines.tree.lines import Walk
from fastknn.engines.tree.nodes import INNER, LEAF_SIZE, Tree
from fastknn.engines.tree.shapes import FAN_OUT, Boxes, powers_to_boxes
from fastknn.runtime.arrays import Array, Array1, Array2, Array3, Array4
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Record
from fastknn.runtime.simd.lanes import (
    bit_count,
    bits,
    lane_max,
    lane_min,
    lowest_bit,
    to_front,
    zero_doubles,
)
from fastknn.runtime.simd.memory import item, line_of, load8, on_stack, put, store
from fastknn.runtime.threads import checkpoint

_SAMPLE = 4096
_WIDEST_GAP = 2**8  # In lengths of a column's stretches that hold rows.
_LEAF_ROOM = LEAF_SIZE + 8


class FineTree(Record):
    children: Array3[np.int32]  # As in `Tree`,
    roots: Array1[np.int32]  # and as in `KeyBounds`.
    boxes: Array4[np.float64]
    columns: Array2[np.float64]
    ids: Array1[np.int32]
    depth: int
    margins: Margins


def fine_points(space: Space, rows: Array) -> Array:
    """As `Space.embed`, but in float64 and unpadded."""
    with np.errstate(over="ignore"):
        points = (space.lifted(widened(rows)) - space.centre) * space.scales
    return points.clip(-FINE_CLAMP, FINE_CLAMP, out=points)


def _without_wide_gaps(column: Array) -> Array:
    """The same order, with wide, empty stretches shortened so that float32 resolves the rest."""
    marks = np.unique(column[:: 1 + len(column) // _SAMPLE])
    if len(marks) < 3:
        return column - marks[0]
    gaps = np.diff(marks)
    widest = _WIDEST_GAP * len(gaps) * np.median(gaps)
    wide = np.flatnonzero(gaps > widest)
    if not len(wide):
        return column - marks[0]
    # Each stretch between the middles of two wide gaps moves as a whole.
    shifts = np.cumsum(np.r_[marks[0], gaps[wide] - widest])
    return column - shifts[np.searchsorted(marks[wide] + gaps[wide] / 2, column)]


@kernel
def fit_boxes(tree: FineTree) -> None:
    """Children come after their parents, so this goes backwards."""
    boxes, columns, width = tree.boxes, tree.columns, len(tree.columns)
    for child in range(len(boxes) * FAN_OUT - 1, -1, -1):
        first, size = np.int64(item(tree.children, 2 * child)), item(tree.children, 2 * child + 1)
        for j in range(width):
            low, high = np.inf, -np.inf
            if size == INNER:
                below = (first * width + j) * 2 * FAN_OUT
                low, high = lane_min(load8(boxes, below)), lane_max(load8(boxes, below + FAN_OUT))
            for at in range(j * columns.shape[1] + first, j * columns.shape[1] + first + size):
                low, high = min(low, item(columns, at)), max(high, item(columns, at))
            at = (child // FAN_OUT * width + j) * 2 * FAN_OUT + child % FAN_OUT
            put(boxes, at, low)
            put(boxes, at + FAN_OUT, high)


def build_fine_tree(space: Space, rows: Array, coarse: Tree, roots: Array) -> FineTree:
    """Over the rows of a tree, or of a forest with these `roots` for the keys.

    Any cuts will do, since the boxes are fitted afterwards.
    """
    distinct, tree_of_key = np.unique(roots if len(roots) else 0, return_inverse=True)
    sizes = coarse.sizes[distinct].sum(axis=1)
    ids = coarse.ids[: sizes.sum()]
    points = fine_points(space, take(rows, ids))
    closer = np.column_stack([*map(_without_wide_gaps, points.T)])
    plain = fit_space(closer, resolve_metric("euclidean", None, space.width))
    if len(roots):
        cuts, roots = build_forest(closer, plain, Boxes(), sizes, 1)
        roots = roots[tree_of_key]
    else:
        cuts = build_tree(closer, plain, Boxes(), 1)
    order = cuts.ids[: len(ids) + FAN_OUT]
    columns = np.ascontiguousarray(points.take(order, axis=0).T)
    margins, boxes = space.fine_margins(), np.empty(cuts.bounds.shape)
    tree = FineTree(cuts.children, roots, boxes, columns, ids[order], cuts.depth, margins)
    fit_boxes(tree)
    return tree


@helper
def _offer_leaf(
    norm: Norm,
    tree: FineTree,
    collector: Collector,
    query: int,
    point: Array,
    start: int,
    stop: int,
) -> None:
    limit = to_power(norm, collector.lists.states[0].prune_radius)
    ids, count = on_stack(np.int32, _LEAF_ROOM), 0
    for at in range(start, stop, 8):
        powers = zero_doubles()
        for j in range(len(point)):
            gaps = load8(tree.columns, j * tree.columns.shape[1] + at) - item(point, j)
            powers = accumulate(norm, powers, gaps)
        chosen = bits(powers <= limit) & ((1 << min(stop - at, 8)) - 1)
        store(ids, count, to_front(load8(tree.ids, at), chosen))
        count += bit_count(chosen)
    if count:
        offer(collector, 0, query, ids, count)


@helper
def _search_finely(
    norm: Norm,
    tree: FineTree,
    collector: Collector,
    query: int,
    point: Array,
    stack: Array,
    nodes: Array,
) -> int:
    """Answer one query, and return the leaves that it met. `stack` has each depth's bounds."""
    begin(collector, 0, query, point_length(norm, point))
    state, depth, leaves = collector.lists.states[0], 0, 0
    root = item(tree.roots, item(collector.query_keys, query)) if len(tree.roots) else 0
    put(nodes, 0, root)
    store(stack, 0, powers_to_boxes(norm, tree.boxes, root, point))
    while depth >= 0:
        powers = load8(stack, depth * FAN_OUT)
        least = lane_min(powers)
        if least == np.inf or least > to_power(norm, state.prune_radius):
            depth -= 1
            continue
        child = lowest_bit(bits(powers == least))
        put(stack, depth * FAN_OUT + child, np.inf)
        at = (item(nodes, depth) * FAN_OUT + child) * 2
        first, size = np.int64(item(tree.children, at)), item(tree.children, at + 1)
        if size == INNER:
            depth += 1
            put(nodes, depth, first)
            store(stack, depth * FAN_OUT, powers_to_boxes(norm, tree.boxes, first, point))
        else:
            _offer_leaf(norm, tree, collector, query, point, first, first + size)
            leaves += 1
    finish(collector, 0, query, tree.ids, 0)
    return leaves


@kernel
def walk_fine_tree(
    norm: Norm, tree: FineTree, walk: Walk, points: Array, stack: Array, nodes: Array
) -> bool:
    """As `walk_tree`. `points` has a line for each entry of the walk's order."""
    work = 0
    while walk.done < len(walk.order) and work <= walk.budget:
        query = np.int64(item(walk.order, walk.done))
        point = line_of(points, walk.done, points.shape[1])
        leaves = _search_finely(norm, tree, walk.collector, query, point, stack, nodes)
        work += 4 * LEAF_SIZE * leaves
        walk.done += 1
    walk.work += work
    return walk.done < len(walk.order)


def answer_finely(space: Space, tree: FineTree, walk: Walk, queries: Array) -> None:
    """Answer some of the queries of a walk's collector."""
    collector, coarse = walk.collector, walk.collector.margins
    fine_walk = walk._replace(order=queries, done=0)
    nodes = np.empty(tree.depth, np.int32)
    points, stack = fine_points(space, collector.queries[queries]), np.empty(tree.depth * FAN_OUT)
    collector.margins = tree.margins
    while walk_fine_tree(space.metric.norm, tree, fine_walk, points, stack, nodes):
        checkpoint()
    collector.margins, walk.work = coarse, fine_walk.work
