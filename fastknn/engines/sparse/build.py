"""Building the inverted index.

Each thread takes a *piece* of the values. It counts the words that it has for each list, which
tells it where in that list to write. So the lists are the same however the values are divided.
"""

import itertools
from typing import Any

import numpy as np

from fastknn.core.rows import SparseRows
from fastknn.core.sparse_formulas import first_from, sparse_row
from fastknn.engines.sparse.codes import code_of, code_scale
from fastknn.engines.sparse.columns import column_table, slot_of
from fastknn.engines.sparse.overlaps import COSINE, PRODUCT, size_of
from fastknn.engines.sparse.postings import (
    BLOCK,
    COUNT_BITS,
    STRIP,
    Postings,
    lowest_in_strips,
    size_range,
)
from fastknn.runtime.arrays import Array, Array1, aligned, frozen, padded
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.sample_sort import sort_by_values
from fastknn.runtime.simd.memory import item, prefetch, put
from fastknn.runtime.spans import cut_evenly, run_by_offsets
from fastknn.runtime.threads import TASK_WORK, checkpoint, divide, run, run_spans

VALUE_CYCLES = 20  # To build.
_DENSE_SHARE = 1 / 10  # So many dense codes take about as long to add as one posting.
_DENSE_CODES_A_VALUE = 4  # Keeps the memory in step with the stored values.
_SPARE_WORDS = 16  # Runs are read in whole vectors, and fetched a cache line ahead.
_LEAD = 12  # Rows that are fetched while one is entered.
_LEAST_SHARE_OF_A_ROW = 32  # So many values repay searching a row for a piece's columns.


class Piece(Record):
    """The values at positions first:end, in columns low:high. `first` begins a block."""

    offsets: Array1[np.int64]
    columns: Array1[np.int32]
    ids: Array1[np.int32]
    first: int
    end: int
    low: int
    high: int
    is_cut: bool  # Whether some columns are left out.
    budget: int  # Values for one call.


@helper
def _stored(piece: Piece, position: int) -> tuple[int, int]:
    """Where the piece's values at a position are."""
    row = item(piece.ids, position)
    start, stop = item(piece.offsets, row), item(piece.offsets, row + 1)
    if piece.is_cut:
        start = first_from(piece.columns, start, stop, piece.low)
        stop = first_from(piece.columns, start, stop, piece.high)
    return start, stop


@helper
def _fetch_ahead(piece: Piece, position: int, stored: Array) -> None:
    """Rows in order of size lie anywhere."""
    if position + 2 * _LEAD < piece.end:
        prefetch(piece.offsets, item(piece.ids, position + 2 * _LEAD))
        row = item(piece.ids, position + _LEAD)
        start, stop = item(piece.offsets, row), item(piece.offsets, row + 1)
        if start < stop:
            prefetch(stored, start)
            prefetch(stored, stop - 1)


@kernel
def measure_sparse_sizes(
    kind: int, width: int, offsets: Array, columns: Array, values: Array, out: Array
) -> int:
    """Return the most values that a row stores."""
    longest = 0
    for row in range(len(out)):
        start, stop = item(offsets, row), item(offsets, row + 1)
        put(out, row, size_of(kind, sparse_row(columns, values, start, stop, width)))
        longest = max(longest, stop - start)
    return longest


@kernel
def count_words(piece: Piece, table: Array, counts: Array, blocks: Array, position: int) -> int:
    """Count on from a position, and return the one reached. `blocks` has each slot's last."""
    columns, end, done = piece.columns, piece.end, 0
    if position == piece.first:
        counts[:], blocks[:] = 0, -1
    while position < end and done < piece.budget:
        _fetch_ahead(piece, position, columns)
        (start, stop), block = _stored(piece, position), position // BLOCK
        for at in range(start, stop):
            slot = slot_of(table, item(columns, at))
            put(counts, slot, item(counts, slot) + 1 + (item(blocks, slot) != block))
            put(blocks, slot, block)
        position, done = position + 1, done + stop - start
    return position


class Cursors(Record):
    """Where one piece has come to in each list."""

    # By slot: twice the place of the next posting, plus 1 if its run is open. Or a dense `start`.
    ends: Array1[np.int64]
    open_slots: Array1[np.int32]  # Those with a run in this block,
    open_ends: Array1[np.int64]  # and their `ends` before it.
    n_open: Counter = 0


@helper
def _close_runs(cursors: Cursors, n_open: int, words: Array, block: int) -> None:
    """Write the headers of a block, and leave room for the next ones."""
    for at in range(n_open):
        slot, first = item(cursors.open_slots, at), item(cursors.open_ends, at) >> 1
        end = item(cursors.ends, slot) >> 1
        put(words, first - 1, block << COUNT_BITS | end - first)
        put(cursors.ends, slot, 2 * (end + 1))


@helper
def _start_cursors(ends: Array, starts: Array) -> None:
    """`ends` come as the numbers of words that earlier pieces have in each list."""
    for slot in range(len(ends)):
        start = item(starts, slot)
        put(ends, slot, start if start < 0 else 2 * (start + item(ends, slot) + 1))


@kernel
def write_postings(
    piece: Piece, postings: Postings, values: Array, sizes: Array, cursors: Cursors, position: int
) -> int:
    """Write on from a position, and return the one reached. `sizes` go by position."""
    kind, table, words, dense = postings.kind, postings.columns, postings.words, postings.dense
    ends, open_slots, open_ends = cursors.ends, cursors.open_slots, cursors.open_ends
    columns, n_open, done = piece.columns, cursors.n_open, 0
    if position == piece.first:
        _start_cursors(ends, postings.starts)
    while position < piece.end and done < piece.budget:
        _fetch_ahead(piece, position, columns)
        _fetch_ahead(piece, position, values)
        (start, stop), block = _stored(piece, position), position // BLOCK
        largest = size_range(postings, block * BLOCK, BLOCK)[1]
        scale = code_scale(kind, item(sizes, position), largest)
        for at in range(start, stop):
            slot = slot_of(table, item(columns, at))
            code, end = code_of(kind, np.float64(item(values, at)), scale), item(ends, slot)
            if end < 0:
                put(dense, ~end * dense.shape[1] + position, code)
                continue
            put(open_slots, n_open, slot)
            put(open_ends, n_open, end)
            n_open += ~end & 1
            put(ends, slot, end + 2 | 1)
            put(words, end >> 1, code << 16 | position % BLOCK)
            prefetch(words, (end >> 1) + _SPARE_WORDS)
        position, done = position + 1, done + stop - start
        if position % BLOCK == 0 or position == piece.end:
            _close_runs(cursors, n_open, words, block)
            n_open = 0
    cursors.n_open = n_open
    return position


def _finish(resumable: Any, piece: Piece, *arguments: Any) -> None:
    position = piece.first
    while position < piece.end:
        checkpoint()
        position = resumable(piece, *arguments, position)


def _by_size(rows: SparseRows, kind: int, n_jobs: int | None) -> tuple[Array, Array, int]:
    """The row at each position, its size, and the most values that any row stores."""
    offsets, columns, values = frozen(rows.offsets), frozen(rows.columns), frozen(rows.values)
    ids, sizes = np.empty(len(rows), np.int32), np.empty(len(rows))

    def measure(span: slice) -> int:
        if kind == COSINE:
            ids[span] = np.arange(span.start, span.stop, dtype=np.int32)
        starts = offsets[span.start :]
        return measure_sparse_sizes(kind, rows.width, starts, columns, values, sizes[span])

    longest = max(run_by_offsets(measure, offsets, 6, n_jobs))
    if kind != COSINE:  # Long rows have the largest products, and short ones the least distances.
        ids, sizes = sort_by_values(sizes, n_jobs, descending=kind == PRODUCT)
    return ids, sizes, longest


def _pieces(rows: SparseRows, ids: Array, threads: int) -> list[Piece]:
    """Whole blocks; but where those are few and rows are long, also ranges of columns."""
    offsets, columns, cuts = frozen(rows.offsets), frozen(rows.columns), [0, rows.width]
    n_ranges = min(threads, rows.size // (_LEAST_SHARE_OF_A_ROW * len(rows)))
    if n_ranges > 1 and len(rows) < 4 * BLOCK * threads:
        sample = np.sort(np.random.default_rng(0).choice(columns[rows.stored], 256 * n_ranges))
        cuts[1:1] = sample[256::256].tolist()
    sampled = ids[::STRIP]
    work = np.add.reduceat(
        offsets[sampled + 1] - offsets[sampled] + 1, np.arange(0, len(sampled), BLOCK // STRIP)
    )
    spans = cut_evenly(np.append(0, work.cumsum()), threads // (len(cuts) - 1))
    return [
        Piece(
            offsets, columns, ids, first, end, low, high, len(cuts) > 2, TASK_WORK // VALUE_CYCLES
        )
        for first, end in ((BLOCK * s.start, min(BLOCK * s.stop, len(rows))) for s in spans)
        for low, high in itertools.pairwise(cuts)
    ]


def _lay_out(counts: Array, rows: SparseRows, n_jobs: int | None) -> tuple[Array, Array, Array]:
    """`starts`, and zeroed `words` and `dense`, for lists of so many words."""
    common, stride = np.flatnonzero(counts > _DENSE_SHARE * len(rows)), padded(len(rows), STRIP)
    most = _DENSE_CODES_A_VALUE * rows.size // stride
    common = common[np.argsort(-counts[common], kind="stable")[:most]]
    is_used = counts > 0
    lengths = counts + is_used
    lengths[common] = 0
    ends = lengths.cumsum()
    starts = (ends - counts) * is_used  # The word before each list ends the one before.
    starts[common] = ~np.arange(len(common))
    dense = aligned((len(common), stride), np.int16)
    words = np.empty(ends[-1] + 1 + _SPARE_WORDS, np.uint32)
    # Every piece writes all over both, so with `numpy.zeros` the first would fault every page in.
    parts = [
        flat[span]
        for flat in (words, dense.ravel())
        for span in divide(flat.size, flat.itemsize, n_jobs)[0]
    ]
    run(lambda part: part.fill(0), parts, divide(words.nbytes + dense.nbytes, 1, n_jobs)[1])
    return starts, words, dense


def build_postings(rows: SparseRows, kind: int, n_jobs: int | None) -> Postings:
    ids, sizes, longest = _by_size(rows, kind, n_jobs)
    table = column_table(rows, n_jobs)
    slots = len(table) or rows.width
    # Each piece keeps a few numbers for every slot.
    threads = divide(rows.size + 1, VALUE_CYCLES, n_jobs, most_threads=2 + rows.size // slots)[1]
    pieces = _pieces(rows, ids, threads)
    counts = np.empty((len(pieces) + 1, slots), np.int64)  # In the end, of all earlier pieces.
    counts[0] = 0
    # Taken at once, since threads that take and free memory hold the GIL.
    spare_slots = np.empty((len(pieces), slots + 1), np.int32)
    spare_ends = np.empty(spare_slots.shape, np.int64)

    def count(number: int) -> None:
        _finish(count_words, pieces[number], table, counts[number + 1], spare_slots[number])

    def add_up(span: slice) -> None:
        np.add.accumulate(counts[:, span], out=counts[:, span])

    run(count, range(len(pieces)), threads)
    run_spans(add_up, slots, 10 * len(counts), n_jobs)
    starts, words, dense = _lay_out(counts[-1], rows, n_jobs)
    first_sizes = np.append(sizes[::STRIP], sizes[-1])
    postings = Postings(
        kind=kind,
        width=rows.width,
        longest=longest,
        ids=ids,
        sizes=np.empty(0) if kind == COSINE else sizes,
        lowest_ids=lowest_in_strips(ids),
        first_sizes=np.ones_like(first_sizes) if kind == COSINE else first_sizes,
        columns=table,
        starts=starts,
        words=words,
        dense=dense,
    )
    cursors = [Cursors(*lines) for lines in zip(counts[:-1], spare_slots, spare_ends, strict=True)]
    values = frozen(rows.values)

    def write(number: int) -> None:
        _finish(write_postings, pieces[number], postings, values, sizes, cursors[number])

    run(write, range(len(pieces)), threads)
    return postings
