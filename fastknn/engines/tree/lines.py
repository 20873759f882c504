"""The queries on their way through a tree. Each has a *line*: its point, stack and shortlist."""

from typing import Annotated, Any

import numpy as np

from fastknn.core.collector import (
    Collector,
    can_restart,
)
from fastknn.core.norms import Norm
from fastknn.core.shortlist import (
    SPARE,
    Shortlist,
    new_shortlist,
)
from fastknn.core.space import embed_row
from fastknn.engines.tree.key_bounds import KeyBounds
from fastknn.engines.tree.leaves import is_blurred
from fastknn.engines.tree.nodes import LEAF_SIZE, Tree
from fastknn.engines.tree.shapes import FAN_OUT
from fastknn.runtime.arrays import Array, Array1, Array2, aligned
from fastknn.runtime.jit import helper
from fastknn.runtime.records import EMPTY, Counter, Record
from fastknn.runtime.simd.memory import (
    line_of,
    put,
)

MOST_LINES = 32
MOST_UNBOUNDED = 512  # Rows that wait to be measured where filters bound nothing from above.
FLOOR = 16  # Infinite entries under each stack, which is read so many at a time.
SORTED = 16  # Up to this rank, one sorted vector keeps track of the k-th power.

LINE = np.dtype(
    [
        ("query", "i4"),
        ("top", "i4"),  # Where its stack ends,
        ("end", "i4"),  # and its shortlist.
        ("due", "i4"),  # The `end` from which the shortlist is worth trimming.
        ("start", "i4"),  # The child that it has come to, as in `Tree.children`.
        ("size", "i4"),  # While a node is opened: how many of its children are near enough.
        ("limit", "f4"),  # The power of the prune radius.
        ("length", "f4"),  # Of its point.
    ]
)


class Walk(Record):
    """The queries on their way through a tree."""

    tree: Tree
    key_bounds: KeyBounds
    collector: Collector
    centre: Array1[np.float64]  # Of the space,
    scales: Array1[np.float64]
    budget: int  # Of one call, in points looked at.
    order: Array1[np.int32]  # In which to answer the queries.
    deferred: Array1[np.int32]  # Queries that are given up as blurred. If empty, none is.

    # Each of these has a part for each line.
    lines: Annotated[Array, LINE]
    points: Array2[np.float32]
    stacks: Shortlist  # Children to visit, the nearest last: their bounds, and places in the tree.
    shortlists: Shortlist
    leaf_powers: Array2[np.float32]
    least_powers: Array2[np.float32]  # Of any `SORTED` points so far, ascending.
    stack_size: int
    shortlist_size: int

    lifted: Array2[np.float64] = EMPTY  # The queries, if the metric changes them for the space.
    n_deferred: Counter = 0
    done: Counter = 0  # Queries that have been given a line.
    in_flight: Counter = 0  # Lines in use when a call ran out of its budget,
    walking: Counter = 0  # and a bit for each of them that had not ended.
    work: Counter = 0  # Points looked at.


def line_buffers(tree: Tree, lines: int, most_k: int) -> dict[str, Any]:
    """The fields of a `Walk` that have a part for each line."""
    # As `trim_shortlist` leaves it at most. One more leaf may then come.
    room = max(2 * (most_k + 1) + LEAF_SIZE, MOST_UNBOUNDED)
    stack, shortlist = FLOOR + (tree.depth + 1) * FAN_OUT, room + LEAF_SIZE + SPARE
    return {
        "lines": np.empty(lines, LINE),
        "points": np.empty((lines, len(tree.columns)), np.float32),
        "stacks": new_shortlist(lines * stack),
        "shortlists": new_shortlist(lines * shortlist),
        "leaf_powers": aligned((lines, LEAF_SIZE)),
        "least_powers": np.empty((lines, SORTED), np.float32),
        "stack_size": stack,
        "shortlist_size": shortlist,
    }


@helper
def embed_query(walk: Walk, query: int, point: Array) -> None:
    queries = walk.lifted if len(walk.lifted) else walk.collector.queries
    embed_row(line_of(queries, query, len(point)), walk.centre, walk.scales, point)


@helper
def defers(norm: Norm, walk: Walk, line: int, query: int, start: int, size: int) -> bool:
    """Give a query up if it may be, and if the leaf that it has come to is blurred for it."""
    collector, point = walk.collector, line_of(walk.points, line, len(walk.centre))
    if not (len(walk.deferred) and can_restart(collector, query)):
        return False
    if not is_blurred(norm, walk.tree, collector, line, start, size, point):
        return False
    put(walk.deferred, walk.n_deferred, query)
    walk.n_deferred += 1
    return True
