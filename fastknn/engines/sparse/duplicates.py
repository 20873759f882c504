"""Collapsing equal sparse rows. Empty ones, for example, can be the nearest of every query."""

import math

import numpy as np

from fastknn.core.duplicates import NO_COPIES, link_hashes, mixed
from fastknn.core.rows import SparseRows
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.memory import item, put
from fastknn.runtime.spans import run_by_offsets

_VALUE_CYCLES = 10
# A sampled row stands for about sqrt(n) / 4. Smaller groups take less time to measure than to find.
_LEAST_SAMPLED_COPIES = 5


@kernel
def hash_sparse_rows(offsets: Array, columns: Array, words: Array, out: Array) -> None:
    for row in range(len(out)):
        code = np.uint64(0)
        for at in range(item(offsets, row), item(offsets, row + 1)):
            code = mixed(mixed(code, item(columns, at)), item(words, at))
        put(out, row, mixed(code, 0))


@kernel
def cut_false_links(
    offsets: Array, columns: Array, words: Array, links: Array, first: int, end: int
) -> None:
    """Of rows first:end whose hashes alone are equal."""
    for row in range(first, end):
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


def _hashes(rows: SparseRows, n_jobs: int | None) -> Array:
    (offsets, columns, words), hashes = _as_words(rows), np.empty(len(rows), np.uint64)

    def fill(span: slice) -> None:
        hash_sparse_rows(offsets[span.start :], columns, words, hashes[span])

    run_by_offsets(fill, offsets, _VALUE_CYCLES, n_jobs)
    return hashes


def find_sparse_duplicates(rows: SparseRows, rng: np.random.Generator, n_jobs: int | None) -> Array:
    """Each row's next higher copy or -1, if a sample shows a large group of equal rows."""
    chosen = rng.choice(len(rows), min(len(rows), 4 * math.isqrt(len(rows))), False, shuffle=False)
    sample = np.sort(_hashes(rows.take(chosen, n_jobs), n_jobs))
    if not (sample[_LEAST_SAMPLED_COPIES - 1 :] == sample[: 1 - _LEAST_SAMPLED_COPIES]).any():
        return NO_COPIES
    links, stored = link_hashes(_hashes(rows, n_jobs), n_jobs), _as_words(rows)

    def confirm(span: slice) -> None:
        cut_false_links(*stored, links, span.start, span.stop)

    run_by_offsets(confirm, rows.offsets, _VALUE_CYCLES, n_jobs)
    return frozen(links)
