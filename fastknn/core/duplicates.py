"""Collapsing equal rows, so that a query does not visit every copy of its neighbours.

Rows are *linked*: each to its next higher copy, or to -1. Equal hashes make the links, and a link
between rows that then prove unequal is cut.
"""

import math
from typing import Any

import numpy as np

from fastknn.core.rows import BitRows
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.memory import item, prefetch, put
from fastknn.runtime.sorting import sort_by_keys
from fastknn.runtime.spans import run_by_offsets
from fastknn.runtime.threads import run_spans

NO_COPIES = frozen(np.empty(0, np.int32))
_FEW_VALUES = 2000  # Sorting this many costs less than hashing is worth.
_MIX, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
_BUCKET_ROWS, _MOST_BUCKET_BITS = 4096, 10  # A bucket's hash table stays in cache.
_LEAD = 32  # Rows that are fetched ahead.


@helper
def mixed(code: Any, word: Any) -> Any:
    """A hash code with one more word in it."""
    code = (code ^ np.uint64(word)) * _MIX
    return code ^ code >> _HALF


@helper
def _word(words: Array, at: int, also_zero: Any) -> Any:
    word = np.uint64(item(words, at))
    return word * np.uint64(word != also_zero)


@kernel
def hash_rows(words: Array, also_zero: Any, hashes: Array) -> None:
    """`words` holds the rows' bits, where `also_zero` counts as 0."""
    width = words.shape[1]
    for row in range(len(words)):
        code = np.uint64(0)
        for at in range(row * width, (row + 1) * width):
            code = mixed(code, _word(words, at, also_zero))
        put(hashes, row, mixed(code, 0))


@kernel
def link_buckets(hashes: Array, order: Array, starts: Array, table: Array, links: Array) -> None:
    """Link the rows of each bucket, which ascend in `order`. `table` is scratch space."""
    for bucket in range(len(starts) - 1):
        first, stop, slots = item(starts, bucket), item(starts, bucket + 1), 1
        while slots < 2 * (stop - first):
            slots *= 2
        for at in range(slots):
            put(table, at, -1)
        for at in range(stop - 1, first - 1, -1):
            prefetch(hashes, item(order, max(at - _LEAD, 0)))
            row = item(order, at)
            code = item(hashes, row)
            slot = np.int64(code) & (slots - 1)
            higher = item(table, slot)
            while (higher >= 0) & (item(hashes, max(higher, 0)) != code):
                slot = (slot + 1) & (slots - 1)
                higher = item(table, slot)
            put(links, row, higher)
            put(table, slot, row)


@kernel
def cut_unequal(words: Array, also_zero: Any, start: int, stop: int, links: Array) -> None:
    width = words.shape[1]
    for row in range(start, stop):
        later = max(item(links, min(row + _LEAD, stop - 1)), 0) * width
        prefetch(words, later)
        prefetch(words, later + width - 1)
        other = max(item(links, row), row)
        for j in range(width):
            own, theirs = item(words, row * width + j), item(words, other * width + j)
            if own != theirs and (own | theirs) != also_zero:
                put(links, row, -1)
                break


def link_hashes(hashes: Array, n_jobs: int | None) -> Array:
    """The links between equal, well mixed uint64 `hashes`."""
    count = len(hashes)
    bits = min((count // _BUCKET_ROWS).bit_length(), _MOST_BUCKET_BITS)
    buckets, links = np.empty(count, np.int32), np.empty(count, np.int32)

    def find_buckets(span: slice) -> None:
        np.right_shift(hashes[span], 64 - bits, out=buckets[span], casting="unsafe")

    run_spans(find_buckets, count, 2, n_jobs)
    order, starts = sort_by_keys(buckets, 2**bits, n_jobs)

    def link(span: slice) -> None:
        own = starts[span.start : span.stop + 1]
        table = np.empty(4 * np.diff(own).max() + 1, np.int32)
        link_buckets(hashes, order, own, table, links)

    run_by_offsets(link, starts, 20, n_jobs)
    return links


def _as_words(rows: Array) -> tuple[Array, Any]:
    """The bits of C-ordered rows, and those of minus zero."""
    is_float = rows.dtype.kind == "f"
    size = rows.itemsize if is_float else math.gcd(rows.shape[1] * rows.itemsize, 8)
    return frozen(rows.view(f"u{size}")), np.uint64(is_float << 8 * size - 1)


def _hashes(rows: Array, n_jobs: int | None) -> Array:
    (words, minus_zero), hashes = _as_words(rows), np.empty(len(rows), np.uint64)
    work = 5 + 4 * words.shape[1]
    run_spans(
        lambda span: hash_rows(words[span], minus_zero, hashes[span]), len(rows), work, n_jobs
    )
    return hashes


def link_duplicates(rows: Array, n_jobs: int | None = 1) -> Array:
    """The links between equal C-ordered rows."""
    (words, minus_zero), links = _as_words(rows), link_hashes(_hashes(rows, n_jobs), n_jobs)

    def confirm(span: slice) -> None:
        cut_unequal(words, minus_zero, span.start, span.stop, links)

    run_spans(confirm, len(rows), 8 + 2 * words.shape[1], n_jobs)
    return links


def has_many_copies(rows: Array, rng: np.random.Generator, n_jobs: int | None) -> bool:
    """Whether a sample of a matrix, in any layout, shows that a typical row has a copy."""
    # If it has c copies, 4 sqrt(n) random rows hold about 8c equal pairs.
    chosen = rng.choice(len(rows), min(len(rows), 4 * math.isqrt(len(rows))), False, shuffle=False)
    sample = np.sort(_hashes(np.ascontiguousarray(rows[chosen]), n_jobs))
    return bool(np.count_nonzero(sample[1:] == sample[:-1]) >= 8)


def find_duplicates(rows: Array | BitRows, rng: np.random.Generator, n_jobs: int | None) -> Array:
    """The links, if the rows have many copies."""
    rows = rows.words if isinstance(rows, BitRows) else rows
    return (
        frozen(link_duplicates(rows, n_jobs)) if has_many_copies(rows, rng, n_jobs) else NO_COPIES
    )


@kernel
def strike_copies(links: Array, is_lowest: Array) -> None:
    """`is_lowest` starts with a place for the links of -1, which spares a branch."""
    for row in range(len(links)):
        put(is_lowest, item(links, row) + 1, 0)


def lowest_copies(links: Array) -> Array:
    """One row for each distinct value, in order."""
    is_lowest = np.ones(len(links) + 1, np.uint8)
    strike_copies(links, is_lowest)
    return np.flatnonzero(is_lowest[1:].view(bool)).astype(np.int32)


@kernel
def number_values(links: Array, count: int, numbers: Array) -> None:
    for row in range(len(links) - 1, -1, -1):
        higher = item(links, row)
        count -= higher < 0
        put(numbers, row, count)
        put(numbers, row, item(numbers, max(higher, row)))


def distinct_rows(rows: Array, n_jobs: int | None = 1) -> tuple[Array, Array]:
    """The highest of each set of equal C-ordered rows, and each row's place among those."""
    links, numbers = link_duplicates(rows, n_jobs), np.empty(len(rows), np.int32)
    distinct = np.flatnonzero(links < 0)
    number_values(links, len(distinct), numbers)
    return distinct, numbers


def distinct_values(column: Array) -> tuple[Array, Array | slice]:
    """Values, as few as is worth it and in any order, and the index that restores `column`."""
    if len(column) <= _FEW_VALUES:
        return column, slice(None)
    if column.dtype.kind in "OT":
        items = column.tolist()
        numbered = {item: code for code, item in enumerate(dict.fromkeys(items))}
        codes = np.fromiter(map(numbered.__getitem__, items), np.int32, len(items))
        return np.fromiter(numbered, object).astype(column.dtype), codes
    octets = np.ascontiguousarray(column).view(np.uint8).reshape(len(column), -1)
    distinct, codes = distinct_rows(octets)
    return column[distinct], codes
