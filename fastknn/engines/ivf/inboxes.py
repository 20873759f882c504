"""In a self-join, any thread may find a neighbour for any row. It waits in that row's inbox.

Rows are known by their *places* here, in which those of a cell lie together. An inbox is a linked
list, so it takes only the memory that it needs.
"""

from typing import Annotated, Any

import numpy as np
from numba import types

from fastknn.core.collector import Collector, begin, finish, offer
from fastknn.core.shortlist import SPARE, Shortlist, keep_between, kth_bound
from fastknn.core.topk import resume
from fastknn.runtime.arrays import Array, Array1
from fastknn.runtime.jit import helper, instruction, kernel
from fastknn.runtime.records import Record
from fastknn.runtime.simd.memory import item, line_of, on_stack, prefetch, put

# A row that a filter let through, a lower bound on the gap between the two points, and the next.
FINDING = np.dtype([("id", "i4"), ("gap", "f4"), ("next", "i4")])
END = -1
CLOSED = -np.inf  # The prune radius of a row that is left to the ordinary search.
_TOGETHER = 32


class Inboxes(Record):
    ids: Array1[np.int32]  # Of the row in each place.
    lengths: Array1[np.float32]  # Of its whole point.
    prune_radii: Array1[np.float64]
    heads: Array1[np.int32]  # Its latest finding.
    counts: Array1[np.int32]  # About how many wait: threads that race may lose some of the count.
    room: int  # An inbox with more is closed for good, as is one that `findings` has no space for.
    findings: Annotated[Array, FINDING]
    used: Array1[np.int64]  # One number: how many of those are taken.
    due_at: int  # No meeting starts once so many are.


def new_inboxes(ids: Array, k: int, in_meetings: int) -> Inboxes:
    """For the rows `ids`, of which so many may be `in_meetings` when the inboxes become due."""
    count, due_at = len(ids), len(ids) * k
    return Inboxes(
        ids=ids,
        lengths=np.empty(count, np.float32),
        prune_radii=np.empty(count),
        heads=np.full(count, END, np.int32),
        counts=np.zeros(count, np.int32),
        room=8 * k + 256,
        findings=np.empty(min(due_at + in_meetings * (4 * k + 32), 2**31 - 1), FINDING),
        used=np.zeros(1, np.int64),
        due_at=due_at,
    )


def _atomic(operation: str, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.atomic_rmw(operation, builder.gep(data, [args[1]]), args[2], "monotonic")

    return array.dtype(array, types.intp, array.dtype), generate


@instruction
def _fetch_add(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Add to an entry and return what it was, in one step that no other thread can enter."""
    return _atomic("add", array)


@instruction
def _exchange(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Replace an entry, in the same way."""
    return _atomic("xchg", array)


@helper
def post(inboxes: Inboxes, places: Array, found: Shortlist, count: int) -> None:
    """Put each of the first `count` rows that were `found` in the inbox of its place."""
    first = _fetch_add(inboxes.used, 0, count)
    for at in range(count):
        place = item(places, at)
        put(inboxes.counts, place, item(inboxes.counts, place) + 1)
        if item(inboxes.counts, place) > inboxes.room or first + at >= len(inboxes.findings):
            put(inboxes.prune_radii, place, CLOSED)
        else:
            finding = inboxes.findings[first + at]
            finding.next = _exchange(inboxes.heads, place, first + at)
            finding.id, finding.gap = item(found.ids, at), item(found.values, at)


@helper
def _fetch_inboxes(inboxes: Inboxes, places: Array, start: int) -> None:
    """Walk the next few lists side by side: one alone waits for memory at each step."""
    links, count = on_stack(np.int32, _TOGETHER), min(_TOGETHER, len(places) - start)
    for at in range(count):
        put(links, at, item(inboxes.heads, item(places, start + at)))
    while count:
        kept = 0
        for at in range(count):
            prefetch(inboxes.findings, item(links, at))
            link = inboxes.findings[item(links, at)].next
            put(links, kept, link)
            kept += link != END
        count = kept


@kernel
def empty_inboxes(
    inboxes: Inboxes, places: Array, collector: Collector, found: Shortlist, picks: Array
) -> None:
    """Improve the answers that the collector holds for the rows in `places`, and their radii.

    Each must have findings. The collector's `radii` are the k-th distances so far. `found` has two
    runs, and `picks` is the second.
    """
    k, lists, second_run = collector.k, collector.lists, len(picks)
    state, share = lists.states[0], k // 2 + 1
    few = share + 2 + 512 // (64 + collector.width)  # Choosing among these would save nothing.
    for query in range(len(places)):
        if query % _TOGETHER == 0:
            _fetch_inboxes(inboxes, places, query)
        place = item(places, query)
        begin(collector, 0, query, item(inboxes.lengths, place))
        known, rows = line_of(collector.distances, query, k), line_of(collector.rows, query, k)
        resume(lists, 0, known, rows)
        count, link = 0, item(inboxes.heads, place)
        while link != END or count > few:
            while link != END and count < second_run - SPARE:
                finding = inboxes.findings[link]
                put(found.values, count, finding.gap)
                put(found.ids, count, finding.id)
                count, link = count + 1, finding.next
            if count > few:  # The most promising go first, and may rule out the others.
                cut = kth_bound(found.values, 0, count, share)
                chosen = keep_between(found, 0, count, -np.inf, cut, second_run) - second_run
                offer(collector, 0, query, picks, chosen)
                count = keep_between(found, 0, count, cut, state.prune_radius, 0)
        finish(collector, 0, query, found.ids, count)
        put(inboxes.prune_radii, place, state.prune_radius)
