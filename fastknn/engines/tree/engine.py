"""The tree engine: planning it, and running its searches."""

import math
from typing import NamedTuple

import numpy as np

from fastknn.core.collector import COUNT
from fastknn.core.keys import RowKeys
from fastknn.core.norms import L1
from fastknn.core.rows import Rows, take
from fastknn.core.source import Source
from fastknn.core.space import Space
from fastknn.engines.costs import COSTS, TYPICAL_K, Work, building_cycles, measuring_cycles
from fastknn.engines.engine import BuildTask, Plan
from fastknn.engines.survey import Survey
from fastknn.engines.tree.build import build_forest, build_tree
from fastknn.engines.tree.count import count_in_tree
from fastknn.engines.tree.fine import answer_finely, build_fine_tree
from fastknn.engines.tree.homes import order_by_leaf
from fastknn.engines.tree.key_bounds import KeyBounds, key_bounds
from fastknn.engines.tree.lines import MOST_LINES, Walk, line_buffers
from fastknn.engines.tree.nodes import LEAF_SIZE, Tree
from fastknn.engines.tree.shapes import Shape
from fastknn.engines.tree.walk import walk_tree
from fastknn.runtime.arrays import Array
from fastknn.runtime.binding import bind
from fastknn.runtime.threads import TASK_WORK, checkpoint

_BLURRED_SHARE = 1 / 32  # A guess at the share of the rows that a blurred query measures.
_MOST_LISTED = 2**14  # Neighbours, on all lines together.
_LEAST_ORDERED = 256  # Fewer queries share too few leaves to gain from an order.
# A walk looks at the points within so many radii, and more where many columns share few
# dimensions, which boxes fit badly. They also fit badly around the diamond of the L1 norm.
_RADII, _RADII_A_COLUMN, _L1_FACTOR = 2.3, 0.1, 1.2


def plan_tree(shape: Shape, task: BuildTask, survey: Survey, to_beat: float) -> list[Plan]:
    if not task.has_space:
        return []
    count, width = survey.rows, survey.width
    radii = (_RADII + _RADII_A_COLUMN * width / survey.dimensions) * shape.spread
    seen = survey.rows_within(radii * (_L1_FACTOR if isinstance(task.metric.norm, L1) else 1))
    cuts = math.log2(1 + count / LEAF_SIZE)

    def build() -> TreeEngine:
        return TreeEngine(task.space, shape, build_tree(task.rows, task.space, shape, task.n_jobs))

    building = Work(tree_builds=1, cut_values=count * (width + 1) * cuts)
    querying = Work(
        tree_queries=1, leaf_rows=seen, leaf_values=seen * width, measured_values=TYPICAL_K * width
    )
    return [Plan(shape.algorithm, building, querying, build)]


class TreeEngine(NamedTuple):
    space: Space
    shape: Shape
    tree: Tree
    key_bounds: KeyBounds = KeyBounds()

    @property
    def algorithm(self) -> str:
        return self.shape.algorithm

    @property
    def is_scan(self) -> bool:
        return False

    def describe(self) -> str:
        return f"depth {self.tree.depth}"

    def renumbered(self, numbers: Array) -> "TreeEngine":
        return self._replace(tree=self.tree._replace(ids=numbers.take(self.tree.ids)))

    def approximations(self) -> None:
        return None

    def pruned_by(self, least: Array, greatest: Array) -> "TreeEngine":
        return self._replace(key_bounds=key_bounds(self.tree, least, greatest))

    def by_group(self, rows: Rows, keys: RowKeys, n_jobs: int | None) -> "TreeEngine":
        order, sizes = keys.order(), np.diff(keys.starts)
        tree_sizes = np.concatenate([[0], sizes[sizes > 0]])  # Keys without rows share the first.
        forest, roots = build_forest(take(rows, order), self.space, self.shape, tree_sizes, n_jobs)
        roots = roots[np.where(sizes > 0, np.cumsum(sizes > 0), 0)]
        return TreeEngine(self.space, self.shape, forest, KeyBounds(roots=roots)).renumbered(order)

    def point_cycles(self) -> float:
        """For each point that a walk looks at."""
        return COSTS.leaf_rows + self.space.width * COSTS.leaf_values

    def query_cycles(self) -> float:
        seen = min(len(self.tree.ids), TYPICAL_K * self.space.width**2)
        return COSTS.tree_queries + seen * self.point_cycles()

    def largest_batch(self, k: int) -> int:
        return max(1, min(2**16, 2**21 // self.space.width))

    def workspace(self, source: Source, n_queries: int, most_k: int) -> "TreeWorkspace":
        return TreeWorkspace(self, source, n_queries, most_k)


class TreeWorkspace:
    def __init__(self, engine: TreeEngine, source: Source, n_queries: int, most_k: int) -> None:
        self._space, self._shape, tree, bounds = engine
        self._norm, self._point_cycles = self._space.metric.norm, engine.point_cycles()
        self._source, self._count = source, n_queries
        self._is_lifted = self._space.metric.lift is not None
        lines = max(1, min(n_queries, MOST_LINES, _MOST_LISTED // most_k))
        self.collector = source.collector(self._space.margins, lines, most_k)
        self._walk = Walk(
            tree=tree,
            key_bounds=bounds,
            collector=self.collector,
            centre=self._space.centre,
            scales=self._space.scales,
            budget=int(TASK_WORK / self._point_cycles / source.metric.slowness),
            order=np.arange(n_queries, dtype=np.int32),
            deferred=np.empty(n_queries, np.int32),
            **line_buffers(tree, lines, most_k),
        )
        self._walk_tree = bind(walk_tree, self._shape, self._norm, self._walk)

    def search(self) -> int:
        walk, collector = self._walk, self.collector
        if self._is_lifted:
            walk.lifted = self._space.lifted(collector.queries)
        if self._count >= _LEAST_ORDERED:
            walk.order = self._order()
        walk.done = walk.work = 0
        if collector.goal == COUNT and self._counts_whole_nodes():
            stand_ins = self._space.stand_ins(collector.radii)
            while count_in_tree(self._shape, self._norm, walk, stand_ins):
                checkpoint()
        else:
            while self._walk_tree():
                checkpoint()
        if walk.n_deferred:
            self._answer_deferred()
        return int(walk.work * self._point_cycles)

    def _answer_deferred(self) -> None:
        walk, space = self._walk, self._space
        queries, walk.n_deferred = walk.deferred[: walk.n_deferred], 0
        tree, roots = walk.tree, walk.key_bounds.roots
        own_roots = roots[self.collector.query_keys[queries]] if len(roots) else 0 * queries
        fine_tree = self._source.fallback.repaid(
            measuring_cycles(tree.sizes[own_roots].sum() * _BLURRED_SHARE, space.width),
            3 * building_cycles(len(tree.ids), space.width),
            lambda: build_fine_tree(space, self._source.rows, tree, roots),
        )
        if fine_tree is not None:
            answer_finely(space, fine_tree, walk, queries)
            return
        patient = walk._replace(order=queries, deferred=queries[:0], done=0)
        while walk_tree(self._shape, self._norm, patient):
            checkpoint()
        walk.work = patient.work

    def _counts_whole_nodes(self) -> bool:
        """Whether each point that looks near enough is one eligible row that is."""
        collector = self.collector
        exceptions = collector.own, collector.alive, collector.next_copy, collector.row_keys
        return collector.is_tight and not any(map(len, exceptions))

    def _order(self) -> Array:
        if len(self._walk.key_bounds.roots):  # Each tree of a forest is small.
            return np.argsort(self.collector.query_keys).astype(np.int32)
        return order_by_leaf(self._shape, self._walk, self._count)
