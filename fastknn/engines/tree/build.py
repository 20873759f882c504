"""Building the tree, one level at a time.

A cut moves a run of points into the other of two arrays, eight at a time and without branches.
"""

from functools import partial
from typing import Any

import numpy as np

from fastknn.core.norms import L2, Norm
from fastknn.core.rows import widened
from fastknn.core.space import Space
from fastknn.engines.tree.shapes import FAN_OUT, Shape, plane_heights
from fastknn.runtime.arrays import Array, Array1, Array2, Array3, Array4, aligned, padded
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Record
from fastknn.runtime.simd.lanes import bit_count, bits, to_front
from fastknn.runtime.simd.memory import item, load8, put, store
from fastknn.runtime.threads import run_spans

LEAF_SIZE = 64
INNER = -1  # The size of a child that is a node, not a leaf.


class Tree(Record):
    children: Array3[np.int32]  # (node, FAN_OUT, 2): a leaf's start and size, or a node and INNER.
    sizes: Array2[np.int32]  # (node, FAN_OUT): the points below each child.
    bounds: Array4[np.float32]  # (node, column, 2, FAN_OUT)
    columns: Array2[np.float32]  # The points by column, in leaf order. Padded.
    ids: Array1[np.int32]
    depth: int


class Level(Record):
    """The nodes of one depth. A *run* is a first point, a count, and whether `back` holds them."""

    front: Array2[np.float32]  # The points by column, and their ids. Leaves end up here.
    back: Array2[np.float32]
    runs: Array2[np.int32]  # For each node.
    children: Array3[np.int32]  # For each node and child, a run. Zeroed at first.
    bounds: Array4[np.float32]


@helper
def _cut(shape: Shape, source: Array, target: Array, start: int, count: int, normal: Array) -> int:
    """Move a run of 16 or more to `target`, in two non-empty sides; return the first one's size."""
    low, high, cut = shape.choose_plane(source, start, count, normal)
    left, right, at, taken = start, start + count, start, (count - 1) % 8 + 1
    while at < start + count:
        # Both ends get the whole vector; what does not belong there is overwritten later. The odd
        # points go first, with the lanes past them between the two sides.
        below = bits(plane_heights(source, at, normal, low, high) <= cut) | (0xFF << taken & 0xFF)
        for line in range(0, source.size, source.shape[1]):
            values = to_front(load8(source, line + at), below)
            store(target, line + left, values)
            store(target, line + right - 8, values)
        above = 8 - bit_count(below)
        left, right, at, taken = left + taken - above, right - above, at + taken, 8
    return left - start if start < left < start + count else count // 2


@helper
def _copy_run(source: Array, target: Array, start: int, count: int) -> None:
    """Copy a run and nothing beside it, which another thread may own."""
    for line in range(start, source.size, source.shape[1]):
        if count < 8:
            for at in range(line, line + count):
                put(target, at, item(source, at))
        else:
            for at in range(line, line + count, 8):
                inside = min(at, line + count - 8)
                store(target, inside, load8(source, inside))


@helper
def _run_of(runs: Array, child: int) -> Any:
    return np.int64(item(runs, 3 * child)), np.int64(item(runs, 3 * child + 1)), runs[child, 2]


@kernel
def split_nodes(
    shape: Shape, norm: Norm, level: Level, first: int, stop: int, normal: Array
) -> None:
    """Cut the largest part of each of nodes first:stop until it has `FAN_OUT` children, and bound
    them. `normal` is scratch space."""
    front, back, width = level.front, level.back, len(normal)
    for node in range(first, stop):
        runs = level.children[node]
        for field in range(3):
            put(runs, field, item(level.runs, 3 * node + field))
        for new in range(1, FAN_OUT):
            old = 0
            for child in range(1, new):
                old = child if runs[child, 1] > runs[old, 1] else old
            start, count, in_back = _run_of(runs, old)
            if count <= LEAF_SIZE:
                break
            source, target = (back, front) if in_back else (front, back)
            size = _cut(shape, source, target, start, count, normal)
            runs[old, 1], runs[old, 2] = size, 1 - in_back
            runs[new, 0], runs[new, 1], runs[new, 2] = start + size, count - size, 1 - in_back
        for child in range(FAN_OUT):
            start, count, in_back = _run_of(runs, child)
            to = node * width * 2 * FAN_OUT + child
            if not count:
                put(level.bounds, to, np.inf)
                continue
            shape.bound(norm, back if in_back else front, start, start + count, level.bounds, to)
            if count <= LEAF_SIZE and in_back:
                _copy_run(back, front, start, count)


def build_tree(
    rows: Array, space: Space, shape: Shape, n_jobs: int | None, root_sizes: Array | None = None
) -> Tree:
    """One tree; or a forest, whose first nodes are roots over so many consecutive rows each."""
    count, width = len(rows), space.width
    norm = space.metric.norm if shape.bounds_by_norm else L2()
    # An odd number of cache lines keeps the columns of a leaf in different cache sets.
    stride = padded(count + 16, 32) + 16
    front, back = (np.empty((width + 1, stride), np.float32) for _ in range(2))
    front[:, count:] = 0

    def enter(span: slice) -> None:
        space.embed_into(front, span.start, 1, stride, widened(rows[span]))
        back[:, span] = 0  # The root is cut on one thread, which should not wait for pages.
        front[width, span].view(np.int32)[:] = np.arange(span.start, span.stop, dtype=np.int32)

    def split(level: Level, span: slice) -> None:
        split_nodes(shape, norm, level, span.start, span.stop, np.empty(width, np.float32))

    run_spans(enter, count, 4 * (width + 1), n_jobs)
    runs = np.array([[0, count, 0]], np.int32)
    if root_sizes is not None:
        starts = np.cumsum(root_sizes) - root_sizes
        runs = np.column_stack([starts, root_sizes, 0 * starts]).astype(np.int32)
    nodes, children, sizes, bounds = len(runs), [], [], []
    while len(runs):
        children.append(np.zeros((len(runs), FAN_OUT, 3), np.int32))
        bounds.append(np.zeros((len(runs), width, 2, FAN_OUT), np.float32))
        level = Level(front, back, runs, children[-1], bounds[-1])
        work = 3 * (width + 2) * int(runs[:, 1].sum()) / len(runs)
        run_spans(partial(split, level), len(runs), work, n_jobs)
        made = level.children.reshape(-1, 3)
        sizes.append(level.children[:, :, 1].copy())
        inner = np.flatnonzero(made[:, 1] > LEAF_SIZE)
        runs = made[inner]
        made[inner, 0], made[inner, 1] = np.arange(nodes, nodes + len(inner)), INNER
        nodes += len(inner)
    return Tree(
        children=np.concatenate([level[:, :, :2] for level in children]),
        sizes=np.concatenate(sizes),
        bounds=np.concatenate(bounds, out=aligned((nodes, width, 2, FAN_OUT))),
        columns=front[:width],
        ids=front[width].view(np.int32),
        depth=len(bounds),
    )
