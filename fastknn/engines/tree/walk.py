"""Searching the tree: depth first, nearest child first.

One query's walk is a chain of steps that each wait for the last, with branches that no CPU can
predict. So some dozens of queries walk at once, each on a *line*. In each round, masks say which
lines need each step, and a loop without branches takes it on all of them. Steps are short, so that
the CPU can work on many lines at a time.
"""

import numpy as np

from fastknn.core.collector import (
    begin,
    deposit,
    finish,
    prefetch_query,
    prefetch_rows,
    rows_for_bound,
    selects_rows,
)
from fastknn.core.norms import Norm
from fastknn.engines.tree.leaf_steps import (
    drop_distant,
    follow_prune_radius,
    merge_least,
    scan_leaf,
    shortlist_leaf,
    tighten_limit,
    trim_shortlist,
)
from fastknn.engines.tree.leaves import point_length
from fastknn.engines.tree.lines import (
    FLOOR,
    MOST_UNBOUNDED,
    SORTED,
    Walk,
    embed_query,
)
from fastknn.engines.tree.node_steps import code_children, go_to_child, pop_near, stack_children
from fastknn.engines.tree.nodes import LEAF_SIZE
from fastknn.engines.tree.shapes import FAN_OUT, Shape
from fastknn.runtime.jit import helper, wide_kernel
from fastknn.runtime.simd.lanes import bit_count, zeros16
from fastknn.runtime.simd.masks import each_bit
from fastknn.runtime.simd.memory import (
    item,
    items_from,
    line_of,
    store,
)
from fastknn.runtime.simd.vector import convert


@helper
def _start(norm: Norm, walk: Walk, line: int, query: int) -> None:
    state, roots, floor = walk.lines[line], walk.key_bounds.roots, line * walk.stack_size
    point = line_of(walk.points, line, len(walk.centre))
    embed_query(walk, query, point)
    state.query, state.length = query, point_length(norm, point)
    state.start = item(roots, item(walk.collector.query_keys, query)) if len(roots) else 0
    state.top, state.end = floor + FLOOR, line * walk.shortlist_size
    store(walk.stacks.values, floor, zeros16() + np.inf)
    store(walk.stacks.ids, floor, convert(zeros16(), np.int32))
    store(walk.least_powers, line * SORTED, zeros16() + np.inf)
    begin(walk.collector, line, query, state.length)
    follow_prune_radius(norm, walk, line)


@helper
def _walk_lines(shape: Shape, norm: Norm, walk: Walk, n_lines: int, stop_at: int) -> bool:
    """Take the lines on until `walk.work` passes `stop_at`. Return whether all have ended."""
    collector, lines = walk.collector, walk.lines
    rank = rows_for_bound(collector)
    by_leaf = 0 < rank <= SORTED and not selects_rows(collector)
    # A shortlist is first trimmed when that can shorten the limit. Leaves may do so on their own.
    least_due = LEAF_SIZE if by_leaf else rank or min(collector.k // 2, MOST_UNBOUNDED) + 1
    walking, at_nodes, work = walk.walking, 0, walk.work
    if not walking:
        walking = at_nodes = (1 << n_lines) - 1
        for line in range(n_lines):
            lines[line].due = lines[line].end + least_due
    while True:
        work += 4 * FAN_OUT * bit_count(at_nodes)
        for line in each_bit(at_nodes):
            code_children(shape, norm, walk, line)
        for line in each_bit(at_nodes):
            stack_children(walk, line)
        if not walking or work > stop_at:
            break

        arrived = at_nodes = near = due = 0
        for line in each_bit(walking):
            arrived |= np.int64(pop_near(walk, line)) << line
        for line in each_bit(walking & ~arrived):
            walking ^= np.int64(lines[line].top <= line * walk.stack_size + FLOOR) << line
        for line in each_bit(arrived):
            at_nodes |= np.int64(go_to_child(walk, line)) << line
        work += LEAF_SIZE * bit_count(arrived & ~at_nodes)
        for line in each_bit(arrived & ~at_nodes):
            near |= np.int64(scan_leaf(norm, walk, line)) << line
        if by_leaf:
            for line in each_bit(near):
                merge_least(walk, line)
            for line in each_bit(near):
                tighten_limit(norm, walk, line, item(walk.least_powers, line * SORTED + rank - 1))
        for line in each_bit(near):
            due |= np.int64(shortlist_leaf(walk, line)) << line
        for line in each_bit(due):
            work += trim_shortlist(norm, walk, line, rank, least_due)
    walk.work, walk.walking = work, walking
    return walking == 0


@helper
def _finish_lines(walk: Walk, n_lines: int) -> None:
    """Measure the shortlists, and answer. Each step is taken on all lines, so that none waits."""
    collector = walk.collector
    for line in range(n_lines):
        ids = items_from(walk.shortlists.ids, line * walk.shortlist_size)
        prefetch_rows(collector, ids, drop_distant(walk, line))
        # The walk has pushed the place of the answer out of the cache again.
        prefetch_query(collector, max(np.int64(walk.lines[line].query), 0))
    for line in range(n_lines):
        state, start = walk.lines[line], line * walk.shortlist_size
        ids, count = items_from(walk.shortlists.ids, start), state.end - start
        if state.query >= 0:
            deposit(collector, line, np.int64(state.query), ids, count)
        walk.work += 64 * count
    for line in range(n_lines):
        if walk.lines[line].query >= 0:
            finish(collector, line, np.int64(walk.lines[line].query), walk.shortlists.ids, 0)


@wide_kernel
def walk_tree(shape: Shape, norm: Norm, walk: Walk) -> bool:
    """Answer queries until the work passes the budget. Return whether any are left."""
    stop_at = walk.work + walk.budget
    while walk.in_flight or walk.done < len(walk.order):
        n_lines = walk.in_flight
        if not n_lines:
            n_lines = min(len(walk.lines), len(walk.order) - walk.done)
            for line in range(n_lines):
                _start(norm, walk, line, np.int64(item(walk.order, walk.done + line)))
            walk.done += n_lines
            for later in range(walk.done, min(walk.done + n_lines, len(walk.order))):
                prefetch_query(walk.collector, np.int64(item(walk.order, later)))
        if not _walk_lines(shape, norm, walk, n_lines, stop_at):
            walk.in_flight = n_lines
            return True
        walk.in_flight = 0
        _finish_lines(walk, n_lines)
    return False
