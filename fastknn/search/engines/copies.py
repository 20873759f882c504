"""Collapsing equal rows, so that a query does not visit every copy of its neighbours."""

import math
from typing import NamedTuple

import numpy as np

from fastknn.kernels.copies import link_copies
from fastknn.kernels.jit import Array, frozen
from fastknn.search.threads import TASK_WORK


class Copies(NamedTuple):
    """Both are empty where rows are not collapsed."""

    first: Array  # The lowest copy of each distinct row, in order.
    next: Array  # Each row's next higher copy, or -1.


NO_COPIES = Copies(*[frozen(np.empty(0, np.int32))] * 2)


def _link(rows: Array) -> Copies:
    words = frozen(rows.view(f"u{math.gcd(rows.shape[1] * rows.itemsize, 8)}"))
    table = np.full(1 << (3 * len(rows) // 2).bit_length(), -1, np.int32)
    next_copy = np.empty(len(rows), np.int32)
    step = max(1, TASK_WORK // (200 + 6 * words.shape[1]))
    for stop in range(len(rows), 0, -step):
        link_copies(words, max(0, stop - step), stop, table, next_copy)
    is_first = np.ones(len(rows) + 1, bool)
    is_first[next_copy] = False
    return Copies(frozen(np.flatnonzero(is_first[:-1]), np.int32), frozen(next_copy))


def find_copies(rows: Array, rng: np.random.Generator) -> Copies:
    """Link equal rows, if a sample shows that a typical row has a copy or more."""
    # If it has c copies, 4 sqrt(n) random rows hold about 8c equal pairs.
    chosen = rng.choice(len(rows), min(len(rows), 4 * math.isqrt(len(rows))), False, shuffle=False)
    sample = np.ascontiguousarray(rows[chosen])
    distinct = set(sample.view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist())
    return _link(rows) if len(sample) - len(distinct) >= 8 else NO_COPIES
