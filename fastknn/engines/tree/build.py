"""Building the tree: each thread cuts whole subtrees, and then bounds their children."""

import itertools

import numpy as np

from fastknn.core.norms import L2, Norm
from fastknn.core.space import Space
from fastknn.engines.tree.cuts import copy_run, cut_run, longest_run, new_columns, run_of, set_run
from fastknn.engines.tree.nodes import INNER, LEAF_SIZE, Tree
from fastknn.engines.tree.shapes import FAN_OUT, Shape
from fastknn.engines.tree.top import Chunks, divide_rows, enter_rows, gather_part, part_count
from fastknn.runtime.arrays import Array, Array1, Array2, Array3, aligned
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.memory import item, on_stack, put
from fastknn.runtime.spans import cut_evenly
from fastknn.runtime.threads import divide, run, run_spans

_NODE_RUNS = 3 * FAN_OUT
_MOST_UNEVEN_LEVELS = (
    16  # Below these, runs are halved: on one-hot rows, a cut takes off only a few.
)
_PIECES = 2  # Tasks for each thread: subtrees are unequal, and none should wait long for the last.


class Subtrees(Record):
    """Those that one task builds, with their nodes numbered from 0."""

    chunks: Chunks
    front: Array2[np.float32]  # The whole tree's points and ids. Leaves end up here.
    back: Array2[np.float32]  # For one subtree, from its first point.
    normal: Array1[np.float32]  # Scratch space.
    runs: Array2[np.int32]  # For each node.
    children: Array3[np.int32]  # (node, FAN_OUT, 3): like runs, but the last is a node or 0.
    n_nodes: Counter = 0
    depth: Counter = 0


@helper
def _split_node(shape: Shape, subtrees: Subtrees, node: int, base: int, depth: int) -> None:
    """Cut its longest run until it has `FAN_OUT` children. The long ones become nodes."""
    front, back, normal = subtrees.front, subtrees.back, subtrees.normal
    runs = on_stack(np.int32, _NODE_RUNS)
    start, count, in_back = run_of(subtrees.runs, node)
    for child in range(FAN_OUT):
        set_run(runs, child, start, 0 if child else count, in_back)
    for new in range(1, FAN_OUT):
        old = longest_run(runs, 0, new)
        start, count, in_back = run_of(runs, old)
        if count <= LEAF_SIZE:
            break
        source, target = (back, front) if in_back else (front, back)
        at, to = (start - base, start) if in_back else (start, start - base)
        low, high, offset = shape.choose_plane(source, at, count, normal)
        below = cut_run(source, at, target, to, count, (normal, low, high, offset))
        below = below if 0 < below < count and depth <= _MOST_UNEVEN_LEVELS else count // 2
        set_run(runs, old, start, below, 1 - in_back)
        set_run(runs, new, start + below, count - below, 1 - in_back)
    for child in range(FAN_OUT):
        start, count, in_back = run_of(runs, child)
        if count > LEAF_SIZE:
            set_run(subtrees.runs, subtrees.n_nodes, start, count, in_back)
            subtrees.n_nodes += 1
        elif in_back:
            copy_run(back, start - base, front, start, count)
        inner = subtrees.n_nodes - 1 if count > LEAF_SIZE else 0
        set_run(subtrees.children, node * FAN_OUT + child, start, count, inner)


@kernel
def grow_subtrees(
    shape: Shape, subtrees: Subtrees, starts: Array, first: int, stop: int, roots: Array
) -> None:
    """Build those over the parts first:stop, a level at a time, and write their `roots`."""
    for part in range(first, stop):
        base, node, depth = item(starts, part), subtrees.n_nodes, 0
        gather_part(subtrees.chunks, part, subtrees.front, base)
        put(roots, part, node)
        set_run(subtrees.runs, node, base, item(starts, part + 1) - base, 0)
        subtrees.n_nodes += 1
        while node < subtrees.n_nodes:
            level, node, depth = range(node, subtrees.n_nodes), subtrees.n_nodes, depth + 1
            for each in level:
                _split_node(shape, subtrees, each, base, depth)
        subtrees.depth = max(subtrees.depth, depth)


@kernel
def enter_nodes(shape: Shape, norm: Norm, tree: Tree, first: int, children: Array) -> None:
    """Write and bound the nodes from `first`, whose `children` number nodes from there."""
    width = len(tree.columns)
    for own in range(len(children) * FAN_OUT - 1, -1, -1):
        place, (start, count, inner) = first * FAN_OUT + own, run_of(children, own)
        put(tree.children, 2 * place, first + inner if inner else start)
        put(tree.children, 2 * place + 1, INNER if inner else count)
        put(tree.sizes, place, count)
        to = place // FAN_OUT * width * 2 * FAN_OUT + place % FAN_OUT
        if not count:
            for at in range(to, to + width * 2 * FAN_OUT, 2 * FAN_OUT):
                put(tree.bounds, at, np.inf)
                put(tree.bounds, at + FAN_OUT, -np.inf)
        elif not (inner and shape.bound_by_children(tree.bounds, first + inner, to)):
            shape.bound(norm, tree.columns, start, start + count, tree.bounds, to)


def build_tree(rows: Array, space: Space, shape: Shape, n_jobs: int | None) -> Tree:
    parts = part_count(len(rows), space.width)
    if parts == 1:
        return build_forest(rows, space, shape, np.array([len(rows)]), n_jobs)[0]
    chunks = divide_rows(rows, space, shape, parts, n_jobs)
    sizes, n_top = chunks.runs[:, :, 1].sum(axis=0), (parts - 1) // (FAN_OUT - 1)
    front = new_columns(len(rows), space.width)
    tree, roots = _grow(space, shape, front, chunks, sizes, n_top, n_jobs)
    # The levels of the top: the root's children, and then the parts if those are not.
    levels = [sizes.reshape(FAN_OUT, -1).sum(axis=1), sizes][: 1 + (n_top > 1)]
    starts, sizes = np.hstack([np.cumsum(level) - level for level in levels]), np.hstack(levels)
    children = np.column_stack([starts, sizes, np.hstack([np.arange(1, n_top), roots])])
    enter_nodes(
        shape, _norm(space, shape), tree, 0, children.astype(np.int32).reshape(n_top, FAN_OUT, 3)
    )
    return tree._replace(depth=tree.depth + len(levels))


def build_forest(
    rows: Array, space: Space, shape: Shape, sizes: Array, n_jobs: int | None
) -> tuple[Tree, Array]:
    """Trees over so many consecutive rows each, and their roots."""
    front = new_columns(len(rows), space.width)
    work = 3 * (space.width + 1)
    run_spans(
        lambda span: enter_rows(space, rows, span, front, span.start), len(rows), work, n_jobs
    )
    return _grow(space, shape, front, Chunks(), sizes, 0, n_jobs)


def _norm(space: Space, shape: Shape) -> Norm:
    return space.metric.norm if shape.bounds_by_norm else L2()


def _grow(
    space: Space,
    shape: Shape,
    front: Array,
    chunks: Chunks,
    sizes: Array,
    n_top: int,
    n_jobs: int | None,
) -> tuple[Tree, Array]:
    """Subtrees over parts of these `sizes`, and their roots. The first `n_top` nodes are blank."""
    starts, roots = np.zeros(len(sizes) + 1, np.int64), np.empty(len(sizes), np.int32)
    np.cumsum(sizes, out=starts[1:])
    count, width = int(starts[-1]), space.width
    front[:, count:] = 0
    cuts = (count // (len(sizes) * LEAF_SIZE)).bit_length() + 2
    spans, threads = divide(count, 1.5 * (width + 3) * cuts, n_jobs)
    spans = cut_evenly(starts, len(spans) * (_PIECES if threads > 1 else 1))

    def grow(span: slice) -> tuple[Array, int]:
        # A node with all its children leaves at least one point to each of the other seven.
        most = (starts[span.stop] - starts[span.start]) // (FAN_OUT - 1) + span.stop - span.start
        runs, children = np.empty((most, 3), np.int32), np.empty((most, FAN_OUT, 3), np.int32)
        back, normal = new_columns(sizes[span].max(), width), np.empty(width, np.float32)
        subtrees = Subtrees(chunks, front, back, normal, runs, children)
        grow_subtrees(shape, subtrees, starts, span.start, span.stop, roots)
        return children[: subtrees.n_nodes].copy(), subtrees.depth

    children, depths = zip(*run(grow, spans, threads), strict=True)
    *firsts, nodes = itertools.accumulate(map(len, children), initial=n_top)
    tree = Tree(
        children=aligned((nodes, FAN_OUT, 2), np.int32),
        sizes=np.empty((nodes, FAN_OUT), np.int32),
        bounds=aligned((nodes, width, 2, FAN_OUT)),
        columns=front[:width],
        ids=front[width].view(np.int32),
        depth=max(depths),
    )

    def enter(task: int) -> None:
        enter_nodes(shape, _norm(space, shape), tree, firsts[task], children[task])
        roots[spans[task]] += firsts[task]

    run(enter, range(len(spans)), divide(count, 3 + width, n_jobs, most_threads=threads)[1])
    return tree, roots
