"""The inverted index: for each column, the rows that store a value there, and its code.

Rows have *positions*, in order of size, which are cut into blocks and those into strips. A common
column is a line of `dense` codes. Any other has a list of 32-bit words, with a run for each block
that it occurs in: a header (block, count), and then so many postings (code, place in the block).
A word of 0 ends the list.
"""

import numpy as np

from fastknn.runtime.arrays import Array, Array1, Array2
from fastknn.runtime.jit import helper
from fastknn.runtime.records import Record
from fastknn.runtime.simd.memory import item

BLOCK = 16384  # Its sums stay in the first-level cache.
STRIP = 256
COUNT_BITS = BLOCK.bit_length()
COUNT_MASK = (1 << COUNT_BITS) - 1


class Postings(Record):
    kind: int  # Of metric.
    width: int
    longest: int  # The most values that a row stores.

    ids: Array1[np.int32]  # By position,
    sizes: Array1[np.float64]  # as these are. Under cosine they do not matter, and are left out.
    lowest_ids: Array1[np.int32]  # By strip,
    first_sizes: Array1[np.float64]  # as these are, with the very last size after them.

    columns: Array1[np.int32]  # The table for `slot_of`.
    # By slot: a place in `words`, the complement of a line of `dense`, or 0 if no row uses it.
    starts: Array1[np.int64]
    words: Array1[np.uint32]
    dense: Array2[np.int16]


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


def lowest_in_strips(ids: Array) -> Array:
    return np.minimum.reduceat(ids, np.arange(0, len(ids), STRIP))
