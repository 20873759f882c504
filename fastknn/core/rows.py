"""The three forms of rows (a dense array, sparse rows, packed bits) and the ways between them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy import sparse  # Slow to import, and needed only by `to_scipy`.

from fastknn.core.csr import gather_runs, set_bits
from fastknn.runtime.arrays import Array, frozen, padded
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.lanes import bits
from fastknn.runtime.simd.memory import item, load8, load16, load64, prefetch, put, store
from fastknn.runtime.spans import run_by_offsets
from fastknn.runtime.threads import divide, run, run_spans

_WORD_BITS = 64
# Swaps that reverse the bits of each byte of a word.
_BYTE_MIRROR = (1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)
_FETCHED_BYTES = 2048  # Ahead of a copy.
_PIECE_BYTES = 2**22  # Converted at once, so that temporary arrays stay small.


@dataclass(eq=False)
class SparseRows:
    """A CSR matrix that is cheap to slice, and that can be filled from the top like an array.

    A row's columns are sorted and distinct, and no value is zero.
    """

    offsets: Array  # int64. They need not start at 0.
    columns: Array  # int32
    values: Array
    width: int
    as_matrix: bool = False  # Whether SciPy's form of it is a `csr_matrix`, not a `csr_array`.

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def stored(self) -> slice:
        """Where the columns and values of these rows are."""
        return slice(int(self.offsets[0]), int(self.offsets[-1]))

    @property
    def size(self) -> int:
        """The number of stored values."""
        return int(self.offsets[-1] - self.offsets[0])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, chosen: Any) -> SparseRows:
        """A view of a span, or a copy of the rows that ids or a mask choose."""
        if not isinstance(chosen, slice) or chosen.step is not None:
            return self.take(chosen, 1)
        start, stop, _ = chosen.indices(len(self))
        offsets = self.offsets[start : max(start, stop) + 1]
        return SparseRows(offsets, self.columns, self.values, self.width, self.as_matrix)

    def take(self, chosen: Any, n_jobs: int | None) -> SparseRows:
        """A copy of the rows that ids, a mask or a slice choose."""
        starts = np.ascontiguousarray(self.offsets[:-1][chosen])
        offsets = np.zeros(len(starts) + 1, np.int64)
        np.cumsum(self.offsets[1:][chosen] - starts, out=offsets[1:])
        columns, values = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], self.dtype)
        word = f"u{self.dtype.itemsize}"

        def gather(span: slice) -> None:
            for source, out, kind in (self.columns, columns, "u4"), (self.values, values, word):
                gather_runs(
                    frozen(source).view(kind), starts[span], offsets[span.start :], out.view(kind)
                )

        run_by_offsets(gather, offsets, 10, n_jobs)
        return SparseRows(offsets, columns, values, self.width, self.as_matrix)

    def __setitem__(self, span: slice, rows: SparseRows) -> None:
        """Write the rows that follow those already written. Views of those are not disturbed."""
        first = span.start or 0
        start = int(self.offsets[first])
        stop = start + rows.size
        if stop > len(self.values):
            self.columns, self.values = (
                _grown(a, start, stop + start) for a in (self.columns, self.values)
            )
        self.columns[start:stop], self.values[start:stop] = (
            rows.columns[rows.stored],
            rows.values[rows.stored],
        )
        self.offsets[first + 1 : first + len(rows) + 1] = rows.offsets[1:] + (
            start - rows.offsets[0]
        )

    def compact(self, dtype: Any = None) -> SparseRows:
        """The same rows in arrays that hold nothing else."""
        values = self.values[self.stored].astype(dtype or self.dtype, copy=False)
        offsets = self.offsets - self.offsets[0] if self.offsets[0] else self.offsets
        return SparseRows(offsets, self.columns[self.stored], values, self.width, self.as_matrix)

    def row_of_each_value(self) -> Array:
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))


@dataclass(eq=False)
class BitRows:
    """Rows of bits, in the order of `numpy.packbits`, padded with zeros to whole words."""

    words: Array  # uint64
    n_bits: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.words), self.n_bits

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, chosen: Any) -> BitRows:
        return BitRows(self.words[chosen], self.n_bits)


Rows = Any  # One of the three forms. What a user gives and an index stores is dense or sparse.


def joined(pieces: list[SparseRows], dtype: Any, n_jobs: int | None) -> SparseRows:
    """A copy of the rows of all `pieces`."""
    firsts = np.cumsum([0, *map(len, pieces)])
    offsets = np.empty(firsts[-1] + 1, np.int64)
    offsets[firsts] = np.cumsum([0, *(piece.size for piece in pieces)])
    columns, values = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], dtype)
    rows = SparseRows(offsets, columns, values, pieces[0].width, pieces[0].as_matrix)

    def write(number: int) -> None:
        rows[firsts[number] :] = pieces[number]

    run(write, range(len(pieces)), divide(rows.size, 5, n_jobs)[1])
    return rows


def to_scipy(rows: SparseRows) -> Any:
    """A read-only CSR matrix, which shares the values."""
    rows = rows.compact()
    container = sparse.csr_matrix if rows.as_matrix else sparse.csr_array
    offsets = rows.offsets.astype(np.int32 if rows.size < 2**31 else np.int64)
    return container((frozen(rows.values), frozen(rows.columns), offsets), rows.shape)


def _grown(array: Array, filled: int, size: int) -> Array:
    larger = np.empty(size, array.dtype)
    larger[:filled] = array[:filled]
    return larger


def empty_like(rows: Rows, count: int, dtype: Any) -> Rows:
    """Room for `count` rows of the same form, which is dense or sparse."""
    if not isinstance(rows, SparseRows):
        return np.empty((count, rows.shape[1]), dtype)
    offsets = np.zeros(count + 1, np.int64)
    return SparseRows(
        offsets, np.empty(0, np.int32), np.empty(0, dtype), rows.width, rows.as_matrix
    )


@kernel
def gather_lines(source: Array, ids: Array, target: Array) -> None:
    """`target[:] = source[ids]`, of bytes. NumPy would wait for each line in turn."""
    size = source.shape[1]
    lead = 2 + _FETCHED_BYTES // (size + 64)
    for line in range(len(ids)):
        later = item(ids, min(line + lead, len(ids) - 1)) * size
        for at in range(later, later + min(size, _FETCHED_BYTES), 64):
            prefetch(source, at)
        prefetch(source, later + size - 1)
        start, to = item(ids, line) * size, line * size
        if size >= 64:
            for at in range(0, size, 64):
                store(target, to + min(at, size - 64), load64(source, start + min(at, size - 64)))
        elif size >= 8:
            for at in range(0, size, 8):
                store(target, to + min(at, size - 8), load8(source, start + min(at, size - 8)))
        else:
            for at in range(size):
                put(target, to + at, item(source, start + at))


def take(rows: Rows, ids: Array, n_jobs: int | None = 1) -> Rows:
    if isinstance(rows, SparseRows):
        return rows.take(ids, n_jobs)
    if isinstance(rows, BitRows):
        return BitRows(take(rows.words, ids, n_jobs), rows.n_bits)
    rows, ids = frozen(rows), frozen(ids, np.int32)
    taken = np.empty((len(ids), rows.shape[1]), rows.dtype)
    source, target = rows.view(np.uint8), taken.view(np.uint8)
    work = 20 + source.shape[1] / 4
    run_spans(lambda span: gather_lines(source, ids[span], target[span]), len(ids), work, n_jobs)
    return taken


def values_in(rows: Rows) -> Array:
    """What dense or sparse rows store, as a matrix."""
    return rows.values[None, rows.stored] if isinstance(rows, SparseRows) else rows


def rows_in_piece(rows: Rows) -> int:
    """How many dense or sparse rows to convert at once."""
    return max(1, _PIECE_BYTES * len(rows) // max(rows.size * rows.dtype.itemsize, 1))


def run_pieces[Result](
    function: Callable[[slice], Result], rows: Rows, n_jobs: int | None
) -> list[Result]:
    """`function` of spans of dense or sparse rows, each few enough to convert at once."""
    work = rows.size / max(len(rows), 1) * rows.dtype.itemsize
    return run_spans(function, len(rows), work, n_jobs, rows_in_piece(rows))


def to_dense(rows: Rows, dtype: Any, n_jobs: int | None = 1) -> Array:
    if type(rows) is not SparseRows:
        return np.ascontiguousarray(rows, dtype)
    dense = np.zeros(rows.shape, dtype)

    def fill(span: slice) -> None:
        piece = rows[span].compact()
        dense[span][piece.row_of_each_value(), piece.columns] = piece.values

    run_pieces(fill, rows, n_jobs)
    return dense


def to_sparse(rows: Rows) -> SparseRows:
    if isinstance(rows, SparseRows):
        return rows
    owners, columns = np.nonzero(rows)
    offsets = np.searchsorted(owners, np.arange(len(rows) + 1))
    values = rows[owners, columns]
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    return SparseRows(offsets, columns.astype(np.int32), values, rows.shape[1])


@kernel
def pack_bytes(flags: Array, words: Array) -> None:
    """`numpy.packbits`, which holds the GIL."""
    width = flags.shape[1]
    for row in range(len(flags)):
        for number in range(words.shape[1]):
            first, word = row * width + _WORD_BITS * number, 0
            length = min(_WORD_BITS, width - _WORD_BITS * number)
            for place in range(0, length & -16, 16):
                word |= bits(load16(flags, first + place) != 0) << place
            for place in range(length & -16, length):
                word |= (item(flags, first + place) != 0) << place
            for shift, mask in _BYTE_MIRROR:
                word = (word & mask) << shift | (word >> shift) & mask
            put(words, row * words.shape[1] + number, word)


def to_bits(rows: Rows, n_jobs: int | None = 1) -> BitRows:
    """A bit for each value of dense or sparse rows, which is set unless the value is zero."""
    octets = _zero_octets(*rows.shape)

    def pack_span(span: slice) -> None:
        piece = rows[span]
        if isinstance(piece, SparseRows):
            set_bits(frozen(piece.offsets), frozen(piece.columns), octets[span])
        else:
            flags = piece if piece.itemsize == 1 else piece != 0
            pack_bytes(frozen(flags).view(np.uint8), octets[span].view(np.int64))

    run_pieces(pack_span, rows, n_jobs)
    return BitRows(octets.view(np.uint64), rows.shape[1])


def from_packed(packed: Array, n_bits: int) -> BitRows:
    """The output of `numpy.packbits`, less any bits past `n_bits`."""
    if n_bits % _WORD_BITS == 0 and packed.dtype == np.uint8:
        return BitRows(np.require(packed.view(np.uint64), requirements="A"), n_bits)
    octets, used = _zero_octets(len(packed), n_bits), packed.shape[1]
    octets[:, :used] = packed
    octets[:, used - 1] &= (0xFF << -n_bits % 8) & 0xFF
    return BitRows(octets.view(np.uint64), n_bits)


def _zero_octets(count: int, n_bits: int) -> Array:
    return np.zeros((count, padded(n_bits, _WORD_BITS) // 8), np.uint8)


def is_binary(rows: Rows, n_jobs: int | None = 1) -> bool:
    """Whether dense or sparse rows hold only zeros and ones."""

    def holds(span: slice) -> bool:
        values = values_in(rows[span])
        if rows.dtype.kind == "u":
            return bool(values.max(initial=0) <= 1)
        return bool(((values == 0) | (values == 1)).all())

    # Most other rows show it at once.
    return rows.dtype == bool or (holds(slice(16)) and all(run_pieces(holds, rows, n_jobs)))


@helper
def widen_halves(halves: Array, start: int, out: Array) -> None:
    """Fill float32 `out` from the bits of float16, which numba cannot read as numbers."""
    for at in range(out.size):
        half = np.uint32(item(halves, start + at))
        size = np.uint32(half & 0x7FFF)
        exponent_shift = 224 if size >= 0x7C00 else 112  # Infinity and NaN stay so.
        normal = np.uint32((size << 13) + (exponent_shift << 23)).view(np.float32)
        value = normal if size >= 0x400 else np.float32(np.int32(size)) * np.float32(2**-24)
        put(out, at, -value if half >> 15 else value)


@kernel
def widen_matrix(halves: Array, out: Array) -> None:
    widen_halves(halves, 0, out)


def widened(rows: Array) -> Array:
    """Dense rows as kernels read them: in C order, and with float16 as float32."""
    rows = np.ascontiguousarray(rows, rows.dtype.newbyteorder("="))
    if rows.dtype != np.float16:
        return rows.view(np.uint8) if rows.dtype == bool else rows
    out = np.empty(rows.shape, np.float32)
    widen_matrix(rows.view(np.uint16), out)
    return out
