"""Rows as bit planes: in blocks of 512, with a plane for each column."""

import math

import numpy as np

from fastknn.engines.bits.logic import BLOCK_ROWS, PLANE_WORDS, shift_down, shift_up, xor
from fastknn.runtime.arrays import Array, Array1, Array2, aligned
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Record
from fastknn.runtime.simd.lanes import bit_count
from fastknn.runtime.simd.memory import item, load8, put, store
from fastknn.runtime.threads import run_spans

PARTS = 8  # Of a block: 64 rows each, which take one byte of every word of a plane.
_SAMPLE = 255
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


@kernel
def write_planes(words: Array, flips: Array, ids: Array, out: Array) -> None:
    """Fill a line of `out` for each of `ids`. Place p becomes bit p // 8 of word p % 8."""
    width = len(flips)
    for block in range(len(ids)):
        for j in range(width):
            start = block * out.shape[1] + j * BLOCK_ROWS
            for place in range(BLOCK_ROWS):
                row = item(ids, block * BLOCK_ROWS + place)
                word = item(words, row * width + j) ^ item(flips, j) if row >= 0 else 0
                put(out, start + place, word)
            _transpose(out, start)


def build_planes(words: Array, flips: Array, n_jobs: int | None) -> Planes:
    """Of rows of int64 `words`."""
    count, width = words.shape
    sizes = np.empty(count, np.int64)
    run_spans(lambda span: count_set_bits(words[span], flips, sizes[span]), count, width, n_jobs)
    # NumPy sorts short integers in linear time.
    order = np.argsort(sizes.astype(np.min_scalar_type(64 * width)), kind="stable")
    # A scan in order of size would keep finding nearer rows, so the blocks are scattered.
    blocks = -(-count // BLOCK_ROWS)
    firsts = np.argsort((np.arange(blocks) - blocks // 2) * _GOLDEN_SECTION % 1) * BLOCK_ROWS
    ids = np.full(blocks * BLOCK_ROWS, -1, np.int32)
    ids[:count] = order
    ids = ids.reshape(blocks, BLOCK_ROWS)[firsts // BLOCK_ROWS]

    out = aligned((blocks, width * BLOCK_ROWS + PLANE_WORDS), np.int64)
    out[:, -PLANE_WORDS:] = 0
    work = 8 * width * BLOCK_ROWS
    run_spans(lambda span: write_planes(words, flips, ids[span], out[span]), blocks, work, n_jobs)
    marks = np.append(np.arange(0, BLOCK_ROWS, BLOCK_ROWS // PARTS), BLOCK_ROWS - 1)
    return Planes(
        words=out,
        flips=flips,
        ids=ids,
        lowest_ids=ids.min(axis=1, where=ids >= 0, initial=count),
        sizes=sizes[order[np.minimum(firsts[:, None] + marks, count - 1)]],
    )
