"""Collapsing equal rows, so that a query does not visit every copy of its neighbours."""

import math
from typing import Any

import numpy as np

from fastknn.core.rows import BitRows
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.memory import item
from fastknn.runtime.threads import TASK_WORK

NO_COPIES = frozen(np.empty(0, np.int32))
_FEW_VALUES = 2000  # Sorting this many costs less than hashing is worth.
_MIX = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


@helper
def _word(words: Array, at: int, also_zero: Any) -> Any:
    word = np.uint64(item(words, at))
    return word * np.uint64(word != also_zero)


@kernel
def link_copies(
    words: Array, also_zero: Any, start: int, stop: int, table: Array, links: Array
) -> None:
    """Link each of rows start:stop to its next higher copy, or -1, and to its highest copy.

    `words` holds the rows' bits, where `also_zero` counts as 0.
    Spans must come highest first, with one hash `table` of -1s whose
    size is a power of two. `links` has a line for each kind of link.
    """
    width, wrap = words.shape[1], len(table) - 1
    for row in range(stop - 1, start - 1, -1):
        code = np.uint64(0)
        for j in range(width):
            code = (code ^ _word(words, row * width + j, also_zero)) * _MIX
            code ^= code >> _HALF
        slot = np.int64(code * _MIX >> _HALF) & wrap
        while table[slot] >= 0:
            other, j = table[slot] * width, 0
            while j < width and (
                _word(words, other + j, also_zero) == _word(words, row * width + j, also_zero)
            ):
                j += 1
            if j == width:
                break
            slot = (slot + 1) & wrap
        higher, table[slot] = table[slot], row
        links[0, row], links[1, row] = higher, row if higher < 0 else links[1, higher]


def link_duplicates(rows: Array) -> Array:
    """Two lines: each C-ordered row's next higher copy or -1, and its highest copy."""
    is_float = rows.dtype.kind == "f"
    size = rows.itemsize if is_float else math.gcd(rows.shape[1] * rows.itemsize, 8)
    words, minus_zero = frozen(rows.view(f"u{size}")), np.uint64(is_float << 8 * size - 1)
    table = np.full(1 << (3 * len(rows) // 2).bit_length(), -1, np.int32)
    links, length = (
        np.empty((2, len(rows)), np.int32),
        max(1, TASK_WORK // (200 + 6 * words.shape[1])),
    )
    for stop in range(len(rows), 0, -length):
        link_copies(words, minus_zero, max(0, stop - length), stop, table, links)
    return links


def lowest_copies(next_copy: Array) -> Array:
    """One row for each distinct value, in order."""
    is_lowest = np.ones(len(next_copy) + 1, bool)
    is_lowest[next_copy.astype(np.intp)] = False
    return np.flatnonzero(is_lowest[:-1]).astype(np.int32)


def find_duplicates(rows: Array | BitRows, rng: np.random.Generator) -> Array:
    """Each row's next higher copy or -1, if a sample shows that a typical row has a copy."""
    rows = rows.words if isinstance(rows, BitRows) else rows
    # If it has c copies, 4 sqrt(n) random rows hold about 8c equal pairs.
    chosen = rng.choice(len(rows), min(len(rows), 4 * math.isqrt(len(rows))), False, shuffle=False)
    sample = rows.take(chosen, axis=0) + 0  # Adding turns -0.0 into 0.0.
    distinct = set(sample.view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist())
    return (
        frozen(link_duplicates(rows)[0].copy()) if len(sample) - len(distinct) >= 8 else NO_COPIES
    )


def distinct_values(column: Array) -> tuple[Array, Array | slice]:
    """Values, as few as is worth it and in any order, and the index that restores `column`."""
    if len(column) <= _FEW_VALUES:
        return column, slice(None)
    if column.dtype.kind in "OT":
        items = column.tolist()
        numbered = {item: code for code, item in enumerate(dict.fromkeys(items))}
        codes = np.fromiter(map(numbered.__getitem__, items), np.int32, len(items))
        return np.fromiter(numbered, object).astype(column.dtype), codes
    higher, highest = link_duplicates(
        np.ascontiguousarray(column).view(np.uint8).reshape(len(column), -1)
    )
    distinct, codes = np.flatnonzero(higher < 0), np.empty(len(column), np.int32)
    codes[distinct] = np.arange(len(distinct))
    return column[distinct], codes.take(highest)
