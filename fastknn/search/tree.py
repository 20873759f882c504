"""The tree engine: an 8-way tree of boxes or balls, for few real dimensions."""

import functools

import numpy as np

from fastknn.kernels.collector import Collector
from fastknn.kernels.jit import Array, frozen
from fastknn.kernels.shortlist import SPARE, new_shortlist
from fastknn.kernels.split import WAYS, Balls, Boxes, Level, split_nodes
from fastknn.kernels.walk import INNER, Tree, Walk, find_leaves, walk_tree
from fastknn.search.metrics import Metric
from fastknn.search.space import Space, embed_into, padded
from fastknn.search.threads import TASK_WORK, checkpoint, run_spans

LEAF_SIZE = 64
_LEAST_ORDERED = 256  # Fewer queries share too few leaves to gain from an order.


def build_tree(
    rows: Array, metric: Metric, space: Space, shape: Boxes | Balls, n_jobs: int | None
) -> Tree:
    count, width = len(rows), len(space.centre)
    # An odd number of cache lines keeps the columns of a leaf in different cache sets.
    stride = padded(count + 16, 32) + 16
    stores = tuple(np.empty((width + 1, stride), np.float32) for _ in range(2))
    stores[0][:, count:] = 0

    def enter(span: slice) -> None:
        embed_into(stores[0].reshape(-1)[span.start :], (1, stride), rows[span], metric, space)
        stores[0][width, span].view(np.int32)[:] = np.arange(span.start, span.stop, dtype=np.int32)

    def split(level: Level, span: slice) -> None:
        part = Level(*(array[span] for array in level))
        split_nodes(shape, metric.norm, stores, part, LEAF_SIZE, np.empty(width, np.float32))

    run_spans(enter, count, 4 * (width + 1), n_jobs)
    runs, nodes = np.array([[0, count, 0]], np.int32), 1
    children, bounds = [], []
    while len(runs):
        level = Level(
            runs,
            np.zeros((len(runs), WAYS, 3), np.int32),
            np.zeros((len(runs), width, 2, WAYS), np.float32),
        )
        work = 3 * (width + 2) * int(runs[:, 1].sum()) / len(runs)
        run_spans(functools.partial(split, level), len(runs), work, n_jobs)
        made = level.children.reshape(-1, 3)
        inner = np.flatnonzero(made[:, 1] > LEAF_SIZE)
        runs = made[inner]
        made[inner, 0], made[inner, 1] = np.arange(nodes, nodes + len(inner)), INNER
        nodes += len(inner)
        children.append(level.children[:, :, :2])
        bounds.append(level.bounds)
    joined = (frozen(np.concatenate(arrays)) for arrays in (children, bounds))
    columns, ids = frozen(stores[0][:width]), frozen(stores[0][width].view(np.int32))
    return Tree(shape, metric.norm, *joined, columns, ids, len(children))


def new_walk(tree: Tree, k: int, needed: int) -> Walk:
    """Scratch space for finding `k` rows. `needed` is as in `Walk`."""
    room = 2 * needed + LEAF_SIZE if needed else min(k, 1024) // 2
    return Walk(
        np.empty(tree.depth * WAYS, np.int32),
        np.empty(tree.depth, np.int32),
        new_shortlist(room + room // 4 + LEAF_SIZE + SPARE),
        needed,
        room,
    )


def search_tree(
    tree: Tree, metric: Metric, space: Space, collector: Collector, needed: int
) -> float:
    """Answer the collector's queries, and return the work that it took, in cycles."""
    count, width = len(collector.queries), len(space.centre)
    points = np.empty((count, width), np.float32)
    embed_into(points.reshape(-1), (width, 1), collector.queries, metric, space)
    if count < _LEAST_ORDERED:
        order = np.arange(count)
    else:
        places = np.empty(count, np.uint16)
        find_leaves(tree, points, max(tree.columns.shape[1].bit_length() - 16, 0), places)
        order = np.argsort(places, kind="stable")
    walk, total, cycles = new_walk(tree, collector.goal.k, needed), 0, (width + 6) / 6
    while len(order):
        checkpoint()
        done, work = walk_tree(tree, points, order, collector, walk, int(TASK_WORK / cycles))
        order, total = order[done:], total + work
    return total * cycles
