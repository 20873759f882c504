"""The tree engine: planning it, and what it offers to a search."""

import math
from typing import NamedTuple

import numpy as np

from fastknn.core.keys import RowKeys
from fastknn.core.norms import L1
from fastknn.core.rows import Rows, take
from fastknn.core.source import Source
from fastknn.core.space import Space
from fastknn.engines.costs import TYPICAL_K, Work
from fastknn.engines.engine import BuildTask, Plan, Workspace
from fastknn.engines.survey import Survey
from fastknn.engines.tree.build import build_forest, build_tree
from fastknn.engines.tree.key_bounds import KeyBounds, key_bounds
from fastknn.engines.tree.nodes import LEAF_SIZE, Tree
from fastknn.engines.tree.shapes import Shape
from fastknn.engines.tree.workspace import TreeSearch
from fastknn.runtime.arrays import Array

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
    values = (seen + LEAF_SIZE) * width  # A query's point and its nodes cost about one more leaf.
    querying = Work(
        tree_queries=1, leaf_rows=seen, leaf_values=values, measured_values=TYPICAL_K * width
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

    def renumbered(self, numbers: Array) -> TreeEngine:
        return self._replace(tree=self.tree._replace(ids=numbers.take(self.tree.ids)))

    def approximations(self) -> None:
        return None

    def pruned_by(self, least: Array, greatest: Array) -> TreeEngine:
        return self._replace(key_bounds=key_bounds(self.tree, least, greatest))

    def by_group(self, rows: Rows, keys: RowKeys, n_jobs: int | None) -> TreeEngine:
        order, sizes = keys.order(), np.diff(keys.starts)
        tree_sizes = np.concatenate([[0], sizes[sizes > 0]])  # Keys without rows share the first.
        forest, roots = build_forest(take(rows, order), self.space, self.shape, tree_sizes, n_jobs)
        roots = roots[np.where(sizes > 0, np.cumsum(sizes > 0), 0)]
        return TreeEngine(self.space, self.shape, forest, KeyBounds(roots=roots)).renumbered(order)

    def query_cycles(self) -> float:
        return self.shared_by(1).query_cycles()

    def largest_batch(self, k: int) -> int:
        return self.shared_by(1).largest_batch(k)

    def workspace(self, source: Source, n_queries: int, most_k: int) -> Workspace:
        return self.shared_by(1).workspace(source, n_queries, most_k)

    def shared_by(self, threads: int) -> TreeSearch:
        return TreeSearch(self.space, self.shape, self.tree, self.key_bounds, threads)
