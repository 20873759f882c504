"""Rows in *buckets* of like length, the longest first, as the cells of a codec's panel.

A row's point is the row over its bucket's greatest length, and a query's is the query over its own.
So no point is longer than 1 whatever the rows' scales, and a codec's error, which it charges to
squared lengths, is a fixed share of the greatest product that the bucket could give.
"""

import math

import numpy as np

from fastknn.core.codecs.codec import SLAB_BLOCKS, Codec, Panel, RowTerms
from fastknn.core.codecs.panels import pack
from fastknn.core.rows import widened
from fastknn.core.space import new_points
from fastknn.runtime.arrays import Array, Array1
from fastknn.runtime.jit import kernel
from fastknn.runtime.records import Record
from fastknn.runtime.sample_sort import sort_by_values
from fastknn.runtime.simd.lanes import lane_sum, zero_doubles
from fastknn.runtime.simd.memory import item, load8, put
from fastknn.runtime.simd.vector import TILE_ROWS, add_product, convert
from fastknn.runtime.threads import run_spans

# No row but a zero one counts as shorter. What underflow takes from a sum of squares or of
# products is then nothing beside two lengths multiplied.
SHORTEST = 2.0**-480
_FIRST_BLOCKS = 4
_BUCKET_WORDS = 3072  # With 64 bytes for each, a bucket stays in a core's own cache.


class Buckets(Record):
    panel: Panel
    terms: RowTerms  # Less the squared lengths, so that a tile's value bounds -2 a.b.
    sizes: Array1[np.int64]
    lengths: Array1[np.float64]  # The greatest in each.


@kernel
def row_lengths(rows: Array, lengths: Array) -> None:
    width = rows.shape[1]
    whole = width - width % 8
    for row in range(len(rows)):
        start, squares = row * width, zero_doubles()
        for at in range(start, start + whole, 8):
            values = convert(load8(rows, at), np.float64)
            squares = add_product(squares, values, values)
        square = lane_sum(squares)
        for at in range(start + whole, start + width):
            square += np.float64(item(rows, at)) ** 2
        length = math.sqrt(square)
        if length < SHORTEST:
            for at in range(start, start + width):
                if item(rows, at) != 0:
                    length = SHORTEST
        put(lengths, row, length)


@kernel
def divide_rows(rows: Array, lengths: Array, points: Array) -> None:
    """Write each row over a length, which is 0 only for a zero row."""
    width = rows.shape[1]
    for row in range(len(rows)):
        factor = 1 / max(item(lengths, row), SHORTEST)
        for j in range(width):
            put(points, row * points.shape[1] + j, item(rows, row * width + j) * factor)


def _bucket_sizes(count: int, words: int) -> Array:
    """Early buckets are small, as lengths fall fastest there and many queries need no others."""
    most, starts = TILE_ROWS * min(max(_BUCKET_WORDS // words, 1), SLAB_BLOCKS), [0]
    while (size := TILE_ROWS * max(starts[-1] // (2 * TILE_ROWS), _FIRST_BLOCKS)) < most:
        starts.append(starts[-1] + size)
    ends = np.concatenate([starts, np.arange(starts[-1] + most, count, most)])
    return np.diff(ends[ends < count], append=count)


def build_buckets(rows: Array, codec: Codec, n_jobs: int | None) -> Buckets:
    (count, width), lengths = rows.shape, np.empty(len(rows))
    run_spans(
        lambda span: row_lengths(widened(rows[span]), lengths[span]), count, 8 * width, n_jobs
    )
    order, in_order = sort_by_values(lengths, n_jobs, descending=True)
    sizes = _bucket_sizes(count, codec.words(width))
    greatest = in_order[np.cumsum(sizes) - sizes]
    block_units, units = greatest.repeat(-(-sizes // TILE_ROWS)), np.empty(count)

    def spread_units(span: slice) -> None:
        ids = order[span.start * TILE_ROWS : span.stop * TILE_ROWS]
        units[ids] = block_units[span].repeat(TILE_ROWS)[: len(ids)]

    def points_of(ids: Array) -> Array:
        points = new_points(len(ids), width)
        divide_rows(widened(rows.take(ids, axis=0)), units.take(ids), points)
        return points

    def take_off_lengths(span: slice) -> None:
        shares = lengths.take(panel.ids[span]) / np.maximum(block_units[span, None], SHORTEST)
        terms.values[span] -= np.square(shares)
        terms.values[span].min(axis=1, out=terms.least[span])

    run_spans(spread_units, len(block_units), 10 * TILE_ROWS, n_jobs)
    panel, terms = pack(codec, points_of, order, sizes, np.zeros((len(sizes), width)), n_jobs)
    run_spans(take_off_lengths, len(block_units), 20 * TILE_ROWS, n_jobs)
    return Buckets(panel, terms, sizes, greatest)
