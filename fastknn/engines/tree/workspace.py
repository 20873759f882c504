"""One search of a tree: ordering the queries, and walking them on one thread or on several."""

from typing import NamedTuple

import numpy as np

from fastknn.core.collector import COUNT
from fastknn.core.source import Source
from fastknn.core.space import Space
from fastknn.engines.costs import COSTS, TYPICAL_K, building_cycles, measuring_cycles
from fastknn.engines.tree.count import count_in_tree
from fastknn.engines.tree.fine import answer_finely, build_fine_tree
from fastknn.engines.tree.homes import find_homes, home_levels
from fastknn.engines.tree.key_bounds import KeyBounds
from fastknn.engines.tree.lines import MOST_LINES, Walk, line_buffers
from fastknn.engines.tree.nodes import Tree
from fastknn.engines.tree.shapes import FAN_OUT, Shape
from fastknn.engines.tree.walk import walk_tree
from fastknn.runtime.arrays import Array
from fastknn.runtime.binding import bind
from fastknn.runtime.sorting import sort_by_keys
from fastknn.runtime.spans import shrinking_spans
from fastknn.runtime.threads import TASK_WORK, checkpoint, divide, run

_BLURRED_SHARE = 1 / 32  # A guess at the share of the rows that a blurred query measures.
_MOST_LISTED = 2**14  # Neighbours, on all lines together.
_LEAST_ORDERED = 256  # Fewer queries share too few leaves to gain from an order.


class TreeSearch(NamedTuple):
    """A tree, and the threads that share each batch."""

    space: Space
    shape: Shape
    tree: Tree
    key_bounds: KeyBounds
    threads: int

    def point_cycles(self) -> float:
        """For each point that a walk looks at."""
        return COSTS.leaf_rows + self.space.width * COSTS.leaf_values

    def query_cycles(self) -> float:
        seen = min(len(self.tree.ids), TYPICAL_K * self.space.width**2)
        return COSTS.tree_queries + seen * self.point_cycles()

    def largest_batch(self, k: int) -> int:
        """The more queries there are, the more leaves they share."""
        return max(1, min(2**20, 2**22 // self.space.width))

    def workspace(self, source: Source, n_queries: int, most_k: int) -> Walker | OrderedWalks:
        if n_queries < _LEAST_ORDERED and self.threads == 1:
            order = np.arange(n_queries, dtype=np.int32)
            return Walker(self, source, order, most_k, is_alone=True)
        return OrderedWalks(self, source, n_queries, most_k)


class Walker:
    """The buffers of one thread, which answers the queries in its walk's `order`.

    Unless it `is_alone`, its walk must be given the `lifted` queries, which others need too.
    """

    def __init__(
        self, search: TreeSearch, source: Source, order: Array, most_k: int, is_alone: bool
    ) -> None:
        self._space, self._shape, tree, bounds, _ = search
        self._norm, self._source = self._space.metric.norm, source
        self._lifts = is_alone and self._space.metric.lift is not None
        self._point_cycles = search.point_cycles()
        lines = max(1, min(len(order), MOST_LINES, _MOST_LISTED // most_k))
        self.collector = source.collector(self._space.margins, lines, most_k)
        self.walk = Walk(
            tree=tree,
            key_bounds=bounds,
            collector=self.collector,
            centre=self._space.centre,
            scales=self._space.scales,
            budget=int(TASK_WORK / self._point_cycles / source.metric.slowness),
            order=order,
            deferred=np.empty_like(order),
            **line_buffers(tree, lines, most_k),
        )
        self._walk_tree = bind(walk_tree, self._shape, self._norm, self.walk)

    def search(self) -> int:
        walk, collector = self.walk, self.collector
        if self._lifts:
            walk.lifted = self._space.lifted(collector.queries)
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
        walk, space = self.walk, self._space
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


class OrderedWalks:
    """Threads divide the queries once those are in order, so each keeps to a part of the tree."""

    def __init__(self, search: TreeSearch, source: Source, n_queries: int, most_k: int) -> None:
        self._search, self._count = search, n_queries
        self._spans = shrinking_spans(n_queries, search.threads, 4 * MOST_LINES)
        longest = np.empty(self._spans[0].stop, np.int32)  # Each search gives its own order.
        self._walkers = [
            Walker(search, source, longest, most_k, is_alone=False) for _ in range(search.threads)
        ]
        self.collector = self._walkers[0].collector

    def search(self) -> int:
        idle, threads = self._walkers.copy(), len(self._walkers)
        for walker in idle[1:]:
            walker.collector.reset(like=self.collector)
        order = self._order()

        def answer(span: slice) -> int:
            walker = idle.pop()
            walker.walk.order = order[span]
            cycles = walker.search()
            idle.append(walker)
            return cycles

        return sum(run(answer, self._spans, threads))

    def _order(self) -> Array:
        """Also gives the walks their `lifted` queries."""
        (space, shape, tree, bounds, _), queries = self._search, self.collector.queries
        walks, count = [walker.walk for walker in self._walkers], self._count
        if space.metric.lift is not None:
            lifted = space.lifted(queries, len(walks))
            for walk in walks:
                walk.lifted = lifted
        if len(bounds.roots):  # Each tree of a forest is small.
            return np.argsort(self.collector.query_keys).astype(np.int32)
        levels, homes = home_levels(len(tree.ids), count), np.empty(count, np.int32)
        threads = divide(count, levels * (20 + 5 * space.width), len(walks))[1]

        def find(thread: int) -> None:
            start, stop = count * thread // threads, count * (thread + 1) // threads
            find_homes(shape, walks[thread], levels, start, homes[start:stop])

        run(find, range(threads), threads)
        return sort_by_keys(homes, FAN_OUT**levels, len(walks))[0]
