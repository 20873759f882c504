"""Rows as bit planes: in blocks of 512, with a plane for each column."""

import math

import numpy as np

from fastknn.engines.bits.logic import BLOCK_ROWS, PLANE_WORDS, filled, shift_down, shift_up, xor
from fastknn.runtime.arrays import Array, Array1, Array2, aligned
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Record
from fastknn.runtime.simd.lanes import bit_count
from fastknn.runtime.simd.memory import item, load8, prefetch, put, store
from fastknn.runtime.sorting import sort_by_keys
from fastknn.runtime.threads import run_spans

PARTS = 8  # Of a block: 64 rows each, which take one byte of every word of a plane.
_SAMPLE = 255
_WORDS_AT_ONCE = 8  # Of a row: a cache line.
_LEAD = 24  # Rows that are fetched while one is copied.
_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


class Planes(Record):
    """A row's *size* is its number of set bits. The rows of a block have like sizes."""

    # A line for each block: the planes of its columns, and an empty one that pads a query.
    words: Array2[np.int64]
    flips: Array1[np.int64]  # The columns that are inverted, in rows and queries alike.
    ids: Array2[np.int32]  # (block, 512), where -1 is padding.
    lowest_ids: Array1[np.int32]  # By block.
    # (block, part): the size of each part's first row, and then that of the block's last.
    sizes: Array2[np.int64]


def usual_bits(words: Array) -> Array:
    """The row that has each column's commoner value, judging by a sample."""
    sample = np.ascontiguousarray(words[:: 1 + len(words) // _SAMPLE])
    return np.packbits(np.unpackbits(sample.view(np.uint8), axis=1).mean(axis=0) > 0.5).view(
        np.int64
    )


@kernel
def count_set_bits(words: Array, flips: Array, sizes: Array) -> int:
    """Write the size of each row, and return their sum."""
    width, total = len(flips), 0
    for row in range(len(sizes)):
        size = 0
        for j in range(width):
            size += bit_count(item(words, row * width + j) ^ item(flips, j))
        put(sizes, row, size)
        total += size
    return total


@helper
def _transpose(out: Array, start: int) -> None:
    """Transpose the 64 x 64 bits in each lane of 64 planes, by swapping ever smaller corners."""
    half, mask = 32, 0xFFFFFFFF
    while half:
        for pair in range(32):
            low = start + (pair + (pair & -half)) * PLANE_WORDS
            high = low + half * PLANE_WORDS
            a, b = load8(out, low), load8(out, high)
            change = xor(shift_down(a, half), b) & mask
            store(out, low, xor(a, shift_up(change, half)))
            store(out, high, xor(b, change))
        half >>= 1
        mask ^= mask << half


@helper
def _describe_block(planes: Planes, block: int, order: Array, sizes: Array) -> None:
    """Fill in the ids and sizes of a block of the rows in `order`."""
    lowest = item(order, 0)
    for place in range(BLOCK_ROWS):
        row = item(order, min(place, len(order) - 1))
        put(planes.ids, block * BLOCK_ROWS + place, row if place < len(order) else -1)
        lowest = min(lowest, row)
    put(planes.lowest_ids, block, lowest)
    for part in range(PARTS + 1):
        row = item(order, min(part * (BLOCK_ROWS // PARTS), len(order) - 1))
        put(planes.sizes, block * (PARTS + 1) + part, item(sizes, row))


@kernel
def write_planes(
    planes: Planes, first: int, starts: Array, words: Array, order: Array, sizes: Array
) -> None:
    """Fill blocks from `first`, with the rows from each of `starts` in `order`.

    Place p becomes bit p // 8 of word p % 8.
    """
    flips, out, width = planes.flips, planes.words, len(planes.flips)
    for number in range(len(starts)):
        rows = order[item(starts, number) : item(starts, number) + BLOCK_ROWS]
        _describe_block(planes, first + number, rows, sizes)
        start = (first + number) * out.shape[1]
        for low in range(0, width, _WORDS_AT_ONCE):
            high = min(low + _WORDS_AT_ONCE, width)
            for place in range(BLOCK_ROWS):
                later = item(rows, min(place + _LEAD, len(rows) - 1)) * width
                prefetch(words, later + low)
                prefetch(words, later + high - 1)
                at = item(rows, min(place, len(rows) - 1)) * width
                for j in range(low, high):
                    word = item(words, at + j) ^ item(flips, j)
                    put(out, start + j * BLOCK_ROWS + place, word * (place < len(rows)))
            for j in range(low, high):
                _transpose(out, start + j * BLOCK_ROWS)
        store(out, start + width * BLOCK_ROWS, filled(0))


def build_planes(words: Array, flips: Array, n_jobs: int | None) -> Planes:
    """Of rows of int64 `words`."""
    (count, width), sizes = words.shape, np.empty(len(words), np.int32)
    run_spans(
        lambda span: count_set_bits(words[span], flips, sizes[span]), count, 4 + 2 * width, n_jobs
    )
    order, _ = sort_by_keys(sizes, 64 * width + 1, n_jobs)
    # A scan in order of size would keep finding nearer rows, so the blocks are scattered.
    blocks = -(-count // BLOCK_ROWS)
    starts = np.argsort((np.arange(blocks) - blocks // 2) * _GOLDEN_SECTION % 1) * BLOCK_ROWS
    planes = Planes(
        words=aligned((blocks, width * BLOCK_ROWS + PLANE_WORDS), np.int64),
        flips=flips,
        ids=np.empty((blocks, BLOCK_ROWS), np.int32),
        lowest_ids=np.empty(blocks, np.int32),
        sizes=np.empty((blocks, PARTS + 1), np.int64),
    )

    def write(span: slice) -> None:
        write_planes(planes, span.start, starts[span], words, order, sizes)

    run_spans(write, blocks, (10 + 8 * width) * BLOCK_ROWS, n_jobs)
    return planes
