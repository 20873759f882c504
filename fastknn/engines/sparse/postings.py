"""The inverted index: for each column, the rows that store a value there, and its code.

Rows have *positions*, in order of size, which are cut into blocks and those into strips. A common
column is a line of `dense` codes. Any other has a list of 32-bit words, with a run for each block
that it occurs in: a header (block, count), and then so many postings (code, place in the block).
"""

import itertools
from collections.abc import Iterator

import numpy as np

from fastknn.core.rows import SparseRows
from fastknn.core.sparse_formulas import prefetch_row, sparse_row
from fastknn.engines.sparse.codes import code_of, code_scale
from fastknn.engines.sparse.overlaps import COSINE, PRODUCT, size_of
from fastknn.runtime.arrays import Array, Array1, Array2, aligned, frozen, padded
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Record
from fastknn.runtime.simd.memory import item, prefetch, put
from fastknn.runtime.threads import TASK_WORK, checkpoint

BLOCK = 16384  # Its sums stay in the first-level cache.
STRIP = 256
COUNT_BITS = BLOCK.bit_length()
COUNT_MASK = (1 << COUNT_BITS) - 1
NO_COLUMN = -1
_DENSE_SHARE = 1 / 10  # So many dense codes take about as long to add as one posting.
_DENSE_CODES_A_VALUE = 4  # Keeps the memory in step with the stored values.
_SPARE_WORDS = 16  # Runs are read in whole vectors.
_LEAD = 6  # Rows that are fetched while one is entered.
_FIRST_SLOTS = 2**17
VALUE_CYCLES = 20  # To build.
_VALUES_AT_ONCE = TASK_WORK // VALUE_CYCLES


class Postings(Record):
    kind: int  # Of metric.
    width: int
    longest: int  # The most values that a row stores.

    ids: Array1[np.int32]  # By position,
    sizes: Array1[np.float64]  # as these are. Under cosine they do not matter, and are left out.
    lowest_ids: Array1[np.int32]  # By strip,
    first_sizes: Array1[np.float64]  # as these are, with the very last size after them.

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
def size_at(postings: Postings, position: int) -> float:
    return item(postings.sizes, position) if len(postings.sizes) else 1.0


@helper
def size_range(postings: Postings, start: int, length: int) -> tuple[float, float]:
    """The least and the largest size in the whole strips at start:start + length."""
    sizes = postings.first_sizes
    first = item(sizes, start // STRIP)
    last = item(sizes, min((start + length) // STRIP, len(sizes) - 1))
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
    postings: Postings, runs: Array, rows: tuple[Array, ...], first: int, end: int
) -> None:
    """Enter positions first:end of `rows`, which are offsets, columns, values and sizes.

    For each slot, `runs` has where its last header is, and a copy of that which is quicker to read.
    """
    kind, table, words, dense = postings.kind, postings.columns, postings.words, postings.dense
    offsets, columns, values, sizes = rows
    for position in range(first, end):
        if position + 2 * _LEAD < end:  # Rows in order of size lie anywhere.
            prefetch(offsets, item(postings.ids, position + 2 * _LEAD))
            prefetch(sizes, item(postings.ids, position + 2 * _LEAD))
            prefetch_row(offsets, columns, values, item(postings.ids, position + _LEAD))
        row, block, place = item(postings.ids, position), position // BLOCK, position % BLOCK
        scale = code_scale(kind, item(sizes, row), size_range(postings, block * BLOCK, BLOCK)[1])
        for at in range(item(offsets, row), item(offsets, row + 1)):
            run = 2 * slot_of(table, item(columns, at))
            code = code_of(kind, np.float64(item(values, at)), scale)
            start, header = item(runs, run), item(runs, run + 1)
            if start < 0:
                put(dense, ~start * dense.shape[1] + position, code)
                continue
            is_new = header >> COUNT_BITS != block
            start += is_new * (1 + (header & COUNT_MASK))
            header = max(header, block << COUNT_BITS) + 1
            put(runs, run, start)
            put(runs, run + 1, header)
            put(words, start, header)
            put(words, start + (header & COUNT_MASK), code << 16 | place)


def spans(offsets: Array) -> Iterator[tuple[int, int]]:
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
        for first, end in spans(rows.offsets):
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
    return starts, np.zeros(lengths.sum() + _SPARE_WORDS, np.uint32), dense


def lowest_in_strips(ids: Array) -> Array:
    return np.minimum.reduceat(ids, np.arange(0, len(ids), STRIP))


def build_postings(rows: SparseRows, kind: int) -> Postings:
    n_rows, width = rows.shape
    offsets, columns, values = frozen(rows.offsets), frozen(rows.columns), frozen(rows.values)
    sizes, ids = np.empty(n_rows), np.arange(n_rows, dtype=np.int32)
    for first, end in spans(offsets):
        measure_sparse_sizes(kind, width, offsets[first:], columns, values, sizes[first:end])
    in_order, first_sizes, lengths = np.empty(0), np.ones(n_rows // STRIP + 2), np.diff(offsets)
    if kind != COSINE:  # Long rows have the largest products, and short ones the least distances.
        ids = np.argsort(-sizes if kind == PRODUCT else sizes).astype(np.int32)
        in_order = sizes[ids]
        first_sizes = np.r_[in_order[::STRIP], in_order[-1]]

    table, counts = _column_table(rows)
    starts, words, dense = _lay_out(counts, n_rows)
    postings = Postings(
        kind=kind,
        width=width,
        longest=lengths.max(),
        ids=ids,
        sizes=in_order,
        lowest_ids=lowest_in_strips(ids),
        first_sizes=first_sizes,
        columns=table,
        starts=starts,
        words=words,
        dense=dense,
    )
    runs = np.column_stack([starts, np.zeros_like(starts)])
    for first, end in spans(np.r_[0, lengths.take(ids).cumsum()]):
        write_postings(postings, runs, (offsets, columns, values, sizes), first, end)
    return postings
