"""The inverted index: for each column, the rows that store a value there, and its code.

Rows have *positions*, in order of size, which are cut into blocks and those into strips. A common
column is a line of `dense` codes. Any other has a list of 32-bit words, with a run for each block
that it occurs in: a header (block, count), and then so many postings (code, place in the block).
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastknn.core.rows import SparseRows
from fastknn.core.sparse_formulas import sparse_row
from fastknn.engines.sparse.codes import code_of, code_scale
from fastknn.engines.sparse.overlaps import COSINE, PRODUCT, size_of
from fastknn.runtime.arrays import Array, Array1, Array2, aligned, frozen, padded
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Record
from fastknn.runtime.simd.memory import item, put
from fastknn.runtime.threads import TASK_WORK, checkpoint

BLOCK = 8192  # Its sums stay in the first-level cache.
STRIP = 256
COUNT_BITS = BLOCK.bit_length()
COUNT_MASK = (1 << COUNT_BITS) - 1
NO_COLUMN = -1
_DENSE_SHARE = 1 / 16  # A vector adds 16 codes in about the time of one posting.
_DENSE_CODES_A_VALUE = 4  # Keeps the memory in step with the stored values.
_FIRST_SLOTS = 2**17
VALUE_CYCLES = 20  # To build.
_VALUES_AT_ONCE = TASK_WORK // VALUE_CYCLES


class Postings(Record):
    kind: int  # Of metric.
    width: int
    longest: int  # The most values that a row stores.

    ids: Array1[np.int32]  # By position,
    sizes: Array1[np.float64]  # as these are.
    lowest_ids: Array1[np.int32]  # By strip.

    # A hash table, so that columns without values take no room.
    columns: Array1[np.int32]
    starts: Array1[np.int64]  # In `words`; or, if negative, the complement of a line of `dense`.
    words: Array1[np.uint32]
    dense: Array2[np.int16]


@helper
def slot_of(table: Array, column: int) -> int:
    """Where a column is in the hash table, or the free slot where it would go."""
    slot = (column * 0x9E3779B1 & 0xFFFFFFFF) * len(table) >> 32
    while item(table, slot) != column and item(table, slot) != NO_COLUMN:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@helper
def size_range(postings: Postings, start: int, length: int) -> tuple[float, float]:
    """The least and the largest size among `length` positions."""
    sizes = postings.sizes
    first, last = item(sizes, start), item(sizes, min(start + length, len(sizes)) - 1)
    return min(first, last), max(first, last)


@kernel
def measure_sparse_sizes(
    kind: int, width: int, offsets: Array, columns: Array, values: Array, out: Array
) -> None:
    for row in range(len(out)):
        start, stop = item(offsets, row), item(offsets, row + 1)
        put(out, row, size_of(kind, sparse_row(columns, values, start, stop, width)))


@kernel
def count_columns(columns: Array, table: Array, counts: Array, room: int) -> int:
    """Enter the columns, and return the room that is left, or -1 if it ran out."""
    for at in range(len(columns)):
        slot = slot_of(table, item(columns, at))
        if not item(counts, slot):
            room -= 1
            if room < 0:
                break
            put(table, slot, item(columns, at))
        put(counts, slot, item(counts, slot) + 1)
    return room


@kernel
def write_postings(
    postings: Postings,
    headers: Array,
    offsets: Array,
    columns: Array,
    values: Array,
    first: int,
    end: int,
) -> None:
    """Enter positions first:end. `headers` begins as `starts`, and follows each list's last run."""
    kind, table, words, dense = postings.kind, postings.columns, postings.words, postings.dense
    for position in range(first, end):
        row, block, place = item(postings.ids, position), position // BLOCK, position % BLOCK
        largest = size_range(postings, block * BLOCK, BLOCK)[1]
        scale = code_scale(kind, item(postings.sizes, position), largest)
        for at in range(item(offsets, row), item(offsets, row + 1)):
            slot = slot_of(table, item(columns, at))
            code, header = code_of(kind, np.float64(item(values, at)), scale), item(headers, slot)
            if header < 0:
                put(dense, ~header * dense.shape[1] + position, code)
                continue
            word: Any = np.int64(item(words, header))
            count = word & COUNT_MASK
            if word >> COUNT_BITS != block:
                header, count = header + 1 + count, 0
            put(headers, slot, header)
            put(words, header, block << COUNT_BITS | count + 1)
            put(words, header + 1 + count, code << 16 | place)


def _spans(offsets: Array) -> Iterator[tuple[int, int]]:
    """Runs of rows with few enough values for one call."""
    cuts = np.searchsorted(offsets, np.arange(offsets[0], offsets[-1], _VALUES_AT_ONCE)[1:])
    for span in itertools.pairwise([0, *cuts.tolist(), len(offsets) - 1]):
        checkpoint()
        yield span


def _column_table(rows: SparseRows) -> tuple[Array, Array]:
    """A hash table of the columns in use, at most half full, and how many values each has."""
    most = min(rows.shape[1], rows.size)
    slots = min(_FIRST_SLOTS, 1 << (2 * most).bit_length())
    while True:
        table, counts = np.full(slots, NO_COLUMN, np.int32), np.zeros(slots, np.int32)
        room = slots // 2
        for first, end in _spans(rows.offsets):
            columns = frozen(rows.columns[rows.offsets[first] : rows.offsets[end]])
            room = count_columns(columns, table, counts, room)
        if room >= 0:
            return table, counts
        slots *= 2


def _lay_out(counts: Array, n_rows: int) -> tuple[Array, Array, Array]:
    """`starts`, and zeroed `words` and `dense`, for columns with these counts."""
    common = np.flatnonzero(counts > _DENSE_SHARE * n_rows)
    most = _DENSE_CODES_A_VALUE * counts.sum() // padded(n_rows, STRIP)
    common = common[np.argsort(-counts[common], kind="stable")[:most]]
    # A word of 0 is an empty run of block 0. A list may begin with one, and always ends with one.
    headers = np.minimum(counts, (n_rows - 1) // BLOCK, dtype=np.int64) + 2
    lengths = np.where(counts > 0, counts + headers, 0)
    lengths[common] = 0
    starts = lengths.cumsum() - lengths
    starts[common] = ~np.arange(len(common))
    dense = aligned((len(common), padded(n_rows, STRIP)), np.int16)
    dense.fill(0)
    return starts, np.zeros(lengths.sum(), np.uint32), dense


def lowest_in_strips(ids: Array) -> Array:
    return np.minimum.reduceat(ids, np.arange(0, len(ids), STRIP))


def build_postings(rows: SparseRows, kind: int) -> Postings:
    n_rows, width = rows.shape
    offsets, columns, values = frozen(rows.offsets), frozen(rows.columns), frozen(rows.values)
    sizes, ids = np.empty(n_rows), np.arange(n_rows, dtype=np.int32)
    for first, end in _spans(offsets):
        measure_sparse_sizes(kind, width, offsets[first:], columns, values, sizes[first:end])
    if kind != COSINE:  # Long rows have the largest products, and short ones the least distances.
        ids = np.argsort(-sizes if kind == PRODUCT else sizes).astype(np.int32)
        sizes = sizes[ids]

    table, counts = _column_table(rows)
    lengths = np.diff(offsets)
    postings = Postings(
        kind,
        width,
        lengths.max(),
        ids,
        sizes,
        lowest_in_strips(ids),
        table,
        *_lay_out(counts, n_rows),
    )
    headers = postings.starts.copy()
    for first, end in _spans(np.r_[0, lengths[ids].cumsum()]):
        write_postings(postings, headers, offsets, columns, values, first, end)
    return postings
