"""Searching the tree: depth first, nearest child first.

One query's walk is a chain of steps that each wait for the last, with branches that no CPU can
predict. So some dozens of queries walk at once, each on a *line*. In each round, the lines are
sorted into queues by the step that they need, and each queue is run by a loop without branches.
"""

import numpy as np

from fastknn.core.collector import (
    begin,
    deposit,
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
from fastknn.core.norms import Norm, to_length, to_power
from fastknn.core.shortlist import (
    NO_LIMIT,
    keep_between,
    kth_bound,
)
from fastknn.engines.tree.leaves import measure_leaf, point_length, push_leaf
from fastknn.engines.tree.lines import (
    FLOOR,
    MOST_UNBOUNDED,
    SORTED,
    Walk,
    defers,
    embed_query,
)
from fastknn.engines.tree.nodes import INNER, LEAF_SIZE, child_codes, child_of
from fastknn.engines.tree.shapes import FAN_OUT, Shape
from fastknn.runtime.jit import helper, wide_kernel
from fastknn.runtime.simd.lanes import bit_count, bits, highest_bit, zeros16
from fastknn.runtime.simd.masks import each_bit
from fastknn.runtime.simd.memory import (
    item,
    items_from,
    line_of,
    load8,
    load16,
    prefetch,
    store,
)
from fastknn.runtime.simd.order import ascending, descending, least_of_both
from fastknn.runtime.simd.vector import convert, minimum, reinterpret, where


@helper
def _follow_prune_radius(norm: Norm, walk: Walk, line: int) -> None:
    radius = walk.collector.lists.states[line].prune_radius
    walk.lines[line].limit = min(to_power(norm, radius), NO_LIMIT)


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
    _follow_prune_radius(norm, walk, line)


@helper
def _bound_children(shape: Shape, norm: Norm, walk: Walk, line: int) -> None:
    """Put the codes of a node's children on top of the stack, with -1 for those of no use."""
    state, bounds = walk.lines[line], walk.key_bounds
    node, point = np.int64(state.start), line_of(walk.points, line, len(walk.centre))
    prefetch(walk.tree.children, node * 2 * FAN_OUT)
    codes = child_codes(shape, norm, walk.tree, node, point)
    is_near = reinterpret(codes & -FAN_OUT, np.float32) <= state.limit
    if len(bounds.least):
        least, greatest = (
            load8(bounds.least, node * FAN_OUT),
            load8(bounds.greatest, node * FAN_OUT),
        )
        keys = keys_for(walk.collector, np.int64(state.query))
        is_near = is_near & may_pass(keys, least, greatest)
    store(walk.stacks.ids, state.top, where(is_near, codes, (codes & 0) - 1))
    state.size = bit_count(bits(is_near))


@helper
def _stack_children(walk: Walk, line: int) -> None:
    """Turn those codes into entries, with the nearest child last."""
    state, stacks = walk.lines[line], walk.stacks
    top, codes = np.int64(state.top), descending(load8(stacks.ids, state.top))
    state.top += state.size
    store(stacks.ids, top, (codes & (FAN_OUT - 1)) + state.start * FAN_OUT)
    store(stacks.values, top, reinterpret(codes & -FAN_OUT, np.float32))


@helper
def _pop(walk: Walk, line: int) -> bool:
    """Drop entries down to the last that is still near enough, or else `FLOOR` of them.

    Return whether one was found. It is then just above the top.
    """
    state = walk.lines[line]
    near = bits(load16(walk.stacks.values, state.top - FLOOR) <= state.limit)
    state.top += highest_bit(near | 1) - FLOOR
    return near != 0


@helper
def _go_to_child(walk: Walk, line: int) -> bool:
    """Return whether the child that was popped is a node."""
    state = walk.lines[line]
    start, size = child_of(walk.tree, np.int64(item(walk.stacks.ids, state.top)))
    state.start, state.size = start, size
    return size == INNER


@helper
def _scan_leaf(norm: Norm, walk: Walk, line: int) -> bool:
    """Return whether any of its points is near enough."""
    state, point = walk.lines[line], line_of(walk.points, line, len(walk.centre))
    powers = measure_leaf(norm, walk.tree, np.int64(state.start), np.int64(state.size), point)
    store(walk.leaf_powers, line * LEAF_SIZE, powers)
    return bits(powers <= state.limit) != 0


@helper
def _merge_least(walk: Walk, line: int) -> None:
    """The least of every four powers stands for them: a little loose, but with no branch."""
    powers, at = walk.leaf_powers, line * LEAF_SIZE
    least = minimum(
        minimum(load16(powers, at), load16(powers, at + 16)),
        minimum(load16(powers, at + 32), load16(powers, at + 48)),
    )
    # As integers, positive floats keep their order, and are compared sooner.
    known = reinterpret(load16(walk.least_powers, line * SORTED), np.int32)
    merged = least_of_both(known, ascending(reinterpret(least, np.int32)))
    store(walk.least_powers, line * SORTED, reinterpret(merged, np.float32))


@helper
def _tighten(norm: Norm, walk: Walk, line: int, kth_power: float) -> None:
    tighten_bound(walk.collector, line, to_length(norm, kth_power), walk.lines[line].length)
    _follow_prune_radius(norm, walk, line)


@helper
def _shortlist_leaf(walk: Walk, line: int) -> bool:
    """Return whether the shortlist is due to be trimmed."""
    state, collector = walk.lines[line], walk.collector
    query, before = np.int64(state.query), np.int64(state.end)
    powers = line_of(walk.leaf_powers, line, LEAF_SIZE)
    state.end = push_leaf(
        walk.tree,
        walk.key_bounds,
        collector,
        query,
        np.int64(state.start),
        powers,
        state.limit,
        walk.shortlists,
        before,
    )
    if selects_rows(collector):
        state.end = keep_eligible(collector, query, walk.shortlists, before, np.int64(state.end))
    return state.end >= state.due


@helper
def _drop_distant(walk: Walk, line: int) -> int:
    """Keep the entries of the shortlist that are within the limit, and return their number."""
    state, start = walk.lines[line], line * walk.shortlist_size
    state.end = keep_between(walk.shortlists, start, np.int64(state.end), -1.0, state.limit, start)
    return state.end - start


@helper
def _trim(norm: Norm, walk: Walk, line: int, rank: int, least_due: int) -> int:
    """Shorten a shortlist by its own k-th power, or else by measuring it. Return the work."""
    state, collector, start = walk.lines[line], walk.collector, line * walk.shortlist_size
    query, count, work = np.int64(state.query), state.end - start, 0
    room = 2 * rank + LEAF_SIZE if rank else 0
    if rank:
        _tighten(norm, walk, line, kth_bound(walk.shortlists.values, start, start + count, rank))
        count = _drop_distant(walk, line)
    if count > room:
        if defers(norm, walk, line, query, np.int64(state.start), np.int64(state.size)):
            state.query, state.limit = -1, -1.0
        else:
            offer(collector, line, query, items_from(walk.shortlists.ids, start), count)
            _follow_prune_radius(norm, walk, line)
        state.end, count, work = start, 0, 32 * count
    # The next trim waits for a quarter more, but no longer than the shortlist has room for.
    state.due = start + min(max(count + count // 4 + 1, least_due), max(room, least_due) + 1)
    return work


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
            _bound_children(shape, norm, walk, line)
        for line in each_bit(at_nodes):
            _stack_children(walk, line)
        if not walking or work > stop_at:
            break

        arrived = at_nodes = near = due = 0
        for line in each_bit(walking):
            arrived |= np.int64(_pop(walk, line)) << line
        for line in each_bit(walking & ~arrived):
            walking ^= np.int64(lines[line].top <= line * walk.stack_size + FLOOR) << line
        for line in each_bit(arrived):
            at_nodes |= np.int64(_go_to_child(walk, line)) << line
        work += LEAF_SIZE * bit_count(arrived & ~at_nodes)
        for line in each_bit(arrived & ~at_nodes):
            near |= np.int64(_scan_leaf(norm, walk, line)) << line
        if by_leaf:
            for line in each_bit(near):
                _merge_least(walk, line)
            for line in each_bit(near):
                _tighten(norm, walk, line, item(walk.least_powers, line * SORTED + rank - 1))
        for line in each_bit(near):
            due |= np.int64(_shortlist_leaf(walk, line)) << line
        for line in each_bit(due):
            work += _trim(norm, walk, line, rank, least_due)
    walk.work, walk.walking = work, walking
    return walking == 0


@helper
def _finish_lines(walk: Walk, n_lines: int) -> None:
    """Measure the shortlists, and answer. Each step is taken on all lines, so that none waits."""
    collector = walk.collector
    for line in range(n_lines):
        ids = items_from(walk.shortlists.ids, line * walk.shortlist_size)
        prefetch_rows(collector, ids, _drop_distant(walk, line))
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
