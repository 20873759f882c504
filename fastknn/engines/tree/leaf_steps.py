"""A line's steps at a leaf: measuring its points, tightening the limit, and shortlisting."""

import numpy as np

from fastknn.core.collector import (
    keep_eligible,
    offer,
    selects_rows,
    tighten_bound,
)
from fastknn.core.norms import Norm, to_length, to_power
from fastknn.core.shortlist import (
    NO_LIMIT,
    keep_between,
    kth_bound,
)
from fastknn.engines.tree.leaves import measure_leaf, push_leaf
from fastknn.engines.tree.lines import (
    SORTED,
    Walk,
    defers,
)
from fastknn.engines.tree.nodes import LEAF_SIZE
from fastknn.runtime.jit import helper
from fastknn.runtime.simd.lanes import bits
from fastknn.runtime.simd.memory import (
    items_from,
    line_of,
    load16,
    store,
)
from fastknn.runtime.simd.order import ascending, least_of_both
from fastknn.runtime.simd.vector import minimum, reinterpret


@helper
def follow_prune_radius(norm: Norm, walk: Walk, line: int) -> None:
    radius = walk.collector.lists.states[line].prune_radius
    walk.lines[line].limit = min(to_power(norm, radius), NO_LIMIT)


@helper
def scan_leaf(norm: Norm, walk: Walk, line: int) -> bool:
    """Return whether any of its points is near enough."""
    state, point = walk.lines[line], line_of(walk.points, line, len(walk.centre))
    powers = measure_leaf(norm, walk.tree, np.int64(state.start), np.int64(state.size), point)
    store(walk.leaf_powers, line * LEAF_SIZE, powers)
    return bits(powers <= state.limit) != 0


@helper
def merge_least(walk: Walk, line: int) -> None:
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
def tighten_limit(norm: Norm, walk: Walk, line: int, kth_power: float) -> None:
    tighten_bound(walk.collector, line, to_length(norm, kth_power), walk.lines[line].length)
    follow_prune_radius(norm, walk, line)


@helper
def shortlist_leaf(walk: Walk, line: int) -> bool:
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
def drop_distant(walk: Walk, line: int) -> int:
    """Keep the entries of the shortlist that are within the limit, and return their number."""
    state, start = walk.lines[line], line * walk.shortlist_size
    state.end = keep_between(walk.shortlists, start, np.int64(state.end), -1.0, state.limit, start)
    return state.end - start


@helper
def trim_shortlist(norm: Norm, walk: Walk, line: int, rank: int, least_due: int) -> int:
    """Shorten a shortlist by its own k-th power, or else by measuring it. Return the work."""
    state, collector, start = walk.lines[line], walk.collector, line * walk.shortlist_size
    query, count, work = np.int64(state.query), state.end - start, 0
    room = 2 * rank + LEAF_SIZE if rank else 0
    if rank:
        tighten_limit(
            norm, walk, line, kth_bound(walk.shortlists.values, start, start + count, rank)
        )
        count = drop_distant(walk, line)
    if count > room:
        if defers(norm, walk, line, query, np.int64(state.start), np.int64(state.size)):
            state.query, state.limit = -1, -1.0
        else:
            offer(collector, line, query, items_from(walk.shortlists.ids, start), count)
            follow_prune_radius(norm, walk, line)
        state.end, count, work = start, 0, 32 * count
    # The next trim waits for a quarter more, but no longer than the shortlist has room for.
    state.due = start + min(max(count + count // 4 + 1, least_due), max(room, least_due) + 1)
    return work
