"""Keys that say which rows a query may report, and bounds on them by which engines prune.

A key is a rank: an integer from 0 up. A query's key and a *relation* to it make a `KeyFilter`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.memory import item, put

ANY, SAME, OTHER, BEFORE = range(4)  # The relations of an eligible row's key to the query's.
NEVER = -1  # The key of a row that no query may report.
_HIGHEST = 2**31 - 1
# A line of `copy_skips`: the copy that a skip lands on, how many it passes, and their keys' bounds.
LANDING, LENGTH, LEAST, GREATEST = range(4)
NO_SKIPS = frozen(np.empty((0, 4), np.int32))


class KeyFilter(NamedTuple):
    """Keys from `low` to `high` pass, unless they are `banned`."""

    low: int
    high: int
    banned: int


@helper
def key_filter(relation: int, key: int) -> KeyFilter:
    high = key if relation == SAME else key - 1 if relation == BEFORE else _HIGHEST
    return KeyFilter(key if relation == SAME else 0, high, key if relation == OTHER else NEVER)


@helper
def may_pass(keys: KeyFilter, least: Any, greatest: Any) -> Any:
    """Whether some key from `least` to `greatest` passes: for numbers, or lane by lane."""
    overlaps = (greatest > keys.low - 1) & (least <= keys.high)
    return overlaps & ((least != keys.banned) | (greatest != keys.banned))


class RowKeys(NamedTuple):
    """The key of each indexed row."""

    keys: Array
    relation: int
    starts: Array  # For each key and one more: how many rows have a lower one, other than NEVER.

    @classmethod
    def of(cls, keys: Array, n_keys: int, relation: int) -> RowKeys:
        counts = np.bincount(keys + 1, minlength=n_keys + 2)  # A query's key may be one past them.
        counts[0] = 0
        return cls(keys, relation, np.cumsum(counts))

    def eligible_counts(self, query_keys: Array) -> Array:
        before, through, total = (
            self.starts[query_keys],
            self.starts[query_keys + 1],
            self.starts[-1],
        )
        return {SAME: through - before, OTHER: total - (through - before), BEFORE: before}[
            self.relation
        ]

    def order(self) -> Array:
        """The rows by key, so that `starts` says where each key's begin."""
        order = np.empty(self.starts[-1], np.int32)
        place_by_key(self.keys, self.starts.copy(), order)
        return order

    def bounds(self, next_copy: Array) -> tuple[Array, Array]:
        """The least and the greatest key of each row and its later copies. None of them passes any
        filter where all are NEVER."""
        least, greatest = np.where(self.keys == NEVER, np.int32(_HIGHEST), self.keys), self.keys
        if len(next_copy):
            greatest = greatest.copy()
            bound_copies(next_copy, least, greatest)
        return least, greatest

    def copy_skips(self, next_copy: Array) -> Array:
        """Skips along the chains of equal rows, to pass n ineligible copies in log n steps."""
        least, greatest = self.bounds(next_copy[:0])
        skips = np.stack([next_copy, np.ones_like(next_copy), least, greatest], axis=1)
        join_skips(skips)
        return frozen(skips)


@kernel
def place_by_key(keys: Array, ends: Array, order: Array) -> None:
    for row in range(len(keys)):
        key = item(keys, row)
        if key != NEVER:
            put(order, item(ends, key), row)
            put(ends, key, item(ends, key) + 1)


@kernel
def bound_copies(next_copy: Array, least: Array, greatest: Array) -> None:
    for row in range(len(next_copy) - 1, -1, -1):
        later = item(next_copy, row)
        if later >= 0:
            put(least, row, min(item(least, row), item(least, later)))
            put(greatest, row, max(item(greatest, row), item(greatest, later)))


@kernel
def join_skips(skips: Array) -> None:
    """Where the next two skips are equally long, a row's own takes them in (Myers, 1983)."""
    for row in range(len(skips) - 1, -1, -1):
        first = skips[row, LANDING]
        second = skips[first, LANDING] if first >= 0 else first
        if second >= 0 and skips[first, LENGTH] == skips[second, LENGTH]:
            for later in (first, second):
                skips[row, LANDING] = skips[later, LANDING]
                skips[row, LENGTH] += skips[later, LENGTH]
                skips[row, LEAST] = min(skips[row, LEAST], skips[later, LEAST])
                skips[row, GREATEST] = max(skips[row, GREATEST], skips[later, GREATEST])
