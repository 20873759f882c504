"""Collapsing equal rows, so that a query does not visit every copy of its neighbours."""

import math

import numpy as np

from fastknn.core.hashing import link_copies
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.threads import TASK_WORK

NO_COPIES = frozen(np.empty(0, np.int32))


def link_duplicates(rows: Array) -> Array:
    """Two lines: each C-ordered row's next higher copy or -1, and its highest copy."""
    is_float = rows.dtype.kind == "f"
    size = rows.itemsize if is_float else math.gcd(rows.shape[1] * rows.itemsize, 8)
    words, minus_zero = frozen(rows.view(f"u{size}")), np.uint64(is_float << 8 * size - 1)
    table = np.full(1 << (3 * len(rows) // 2).bit_length(), -1, np.int32)
    links, step = (
        np.empty((2, len(rows)), np.int32),
        max(1, TASK_WORK // (200 + 6 * words.shape[1])),
    )
    for stop in range(len(rows), 0, -step):
        link_copies(words, minus_zero, max(0, stop - step), stop, table, links)
    return links


def lowest_copies(next_copy: Array) -> Array:
    """One row for each distinct value, in order."""
    is_lowest = np.ones(len(next_copy) + 1, bool)
    is_lowest[next_copy.astype(np.intp)] = False
    return np.flatnonzero(is_lowest[:-1]).astype(np.int32)


def find_duplicates(rows: Array, rng: np.random.Generator) -> Array:
    """Each row's next higher copy or -1, if a sample shows that a typical row has a copy."""
    # If it has c copies, 4 sqrt(n) random rows hold about 8c equal pairs.
    chosen = rng.choice(len(rows), min(len(rows), 4 * math.isqrt(len(rows))), False, shuffle=False)
    sample = rows.take(chosen, axis=0) + 0  # Adding turns -0.0 into 0.0.
    distinct = set(sample.view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist())
    return (
        frozen(link_duplicates(rows)[0].copy()) if len(sample) - len(distinct) >= 8 else NO_COPIES
    )
