"""Collapsing equal sparse rows. Empty ones, for example, can be the nearest of every query."""

import math

import numpy as np

from fastknn.core.duplicates import NO_COPIES, link_duplicates
from fastknn.core.rows import SparseRows
from fastknn.engines.sparse.postings import spans
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.memory import item, put

_MIX, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
# A sampled row stands for about sqrt(n) / 4. Smaller groups take less time to measure than to find.
_LEAST_SAMPLED_COPIES = 5


@kernel
def hash_sparse_rows(offsets: Array, columns: Array, words: Array, out: Array) -> None:
    for row in range(len(out)):
        code = np.uint64(0)
        for at in range(item(offsets, row), item(offsets, row + 1)):
            code = ((code ^ np.uint64(item(columns, at))) * _MIX ^ item(words, at)) * _MIX
            code ^= code >> _HALF
        put(out, row, code)


@kernel
def cut_false_links(
    offsets: Array, columns: Array, words: Array, links: Array, span: tuple
) -> None:
    """Of rows in the `span` whose hashes alone are equal."""
    for row in range(span[0], span[1]):
        if item(links, row) < 0:
            continue
        start, other = item(offsets, row), item(offsets, item(links, row))
        length = item(offsets, row + 1) - start
        equal = item(offsets, item(links, row) + 1) - other == length
        for at in range(length * equal):
            equal &= item(columns, start + at) == item(columns, other + at)
            equal &= item(words, start + at) == item(words, other + at)
        if not equal:
            put(links, row, -1)


def _as_words(rows: SparseRows) -> tuple[Array, Array, Array]:
    """Offsets, columns, and the bits of the values."""
    words = rows.values.view(f"u{rows.dtype.itemsize}")
    return frozen(rows.offsets), frozen(rows.columns), frozen(words)


def _hashes(rows: SparseRows) -> Array:
    (offsets, columns, words), hashes = _as_words(rows), np.empty(len(rows), np.uint64)
    for first, end in spans(offsets):
        hash_sparse_rows(offsets[first:], columns, words, hashes[first:end])
    return hashes


def find_sparse_duplicates(rows: SparseRows, rng: np.random.Generator) -> Array:
    """Each row's next higher copy or -1, if a sample shows a large group of equal rows."""
    chosen = rng.choice(len(rows), min(len(rows), 4 * math.isqrt(len(rows))), False, shuffle=False)
    if np.unique(_hashes(rows[chosen]), return_counts=True)[1].max() < _LEAST_SAMPLED_COPIES:
        return NO_COPIES
    links = link_duplicates(_hashes(rows)[:, None])[0].copy()
    for span in spans(rows.offsets):
        cut_false_links(*_as_words(rows), links, span)
    return frozen(links)
