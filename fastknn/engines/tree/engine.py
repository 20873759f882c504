"""The tree engine: an 8-way tree of boxes or balls, for few real dimensions."""

import functools

import numpy as np

from fastknn.core.collector import Collector
from fastknn.core.metrics import Metric
from fastknn.core.shortlist import SPARE, new_shortlist
from fastknn.core.space import Space, aligned, embed_into, padded
from fastknn.engines.tree.build import FAN_OUT, Balls, Boxes, Level, split_nodes
from fastknn.engines.tree.walk import INNER, Tree, Walk, find_leaves, walk_tree
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.steps import Do
from fastknn.runtime.threads import TASK_WORK, run_spans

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
        embed_into(stores[0], span.start, (1, stride), rows[span], metric, space)
        stores[1][:, span] = 0  # The root is cut on one thread, which should not wait for pages.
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
            np.zeros((len(runs), FAN_OUT, 3), np.int32),
            np.zeros((len(runs), width, 2, FAN_OUT), np.float32),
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
    boxes = np.concatenate(bounds, out=aligned((nodes, width, 2, FAN_OUT)))
    columns, ids = frozen(stores[0][:width]), frozen(stores[0][width].view(np.int32))
    return Tree(
        shape,
        metric.norm,
        frozen(np.concatenate(children)),
        frozen(boxes),
        columns,
        ids,
        len(bounds),
    )


class TreeEngine:
    together = False

    def __init__(self, tree: Tree, metric: Metric, space: Space) -> None:
        self._tree, self._metric, self._space = tree, metric, space
        width = len(space.centre)
        self._cycles = (width + 6) / 3  # For each point that a walk looks at.
        self.work: float = self._cycles * min(len(tree.ids), 15 * width**2) + 1000

    def describe(self) -> str:
        return f"depth {self._tree.depth}"

    def largest_batch(self, k: int) -> int:
        return max(1, min(2**16, 2**21 // len(self._space.centre)))

    def search(self, collector: Collector, do: Do) -> None:
        tree, count, width = self._tree, len(collector.queries), len(self._space.centre)
        points, order = np.empty((count, width), np.float32), np.arange(count)
        embed_into(points, 0, (width, 1), collector.queries, self._metric, self._space, do)
        if count >= _LEAST_ORDERED:
            do(self._order_by_leaf, points, order)
        needed = collector.rows_for_bound
        room = 2 * needed + LEAF_SIZE if needed else min(collector.goal.k, 1024) // 2
        shortlist = new_shortlist(room + room // 4 + LEAF_SIZE + SPARE)
        stack = np.empty(tree.depth * FAN_OUT, np.int32), np.empty(tree.depth, np.int32)
        walk = Walk(*stack, shortlist, room, np.zeros(1, np.int64))
        budget = int(TASK_WORK / self._cycles / self._metric.slowness)
        do(walk_tree, tree, points, order, collector, walk, budget)

    def _order_by_leaf(self, points: Array, order: Array) -> None:
        places = np.empty(len(points), np.uint16)
        find_leaves(self._tree, points, max(len(self._tree.ids).bit_length() - 16, 0), places)
        order[:] = np.argsort(places, kind="stable")
