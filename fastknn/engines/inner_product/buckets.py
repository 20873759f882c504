"""Rows in *buckets* of like length, the longest first, as the cells of a codec's panel.

A row's point is the row over its bucket's greatest length, and a query's is the query over its own.
So no point is longer than 1 whatever the rows' scales, and a codec's error, which it charges to
squared lengths, is a fixed share of the greatest product that the bucket could give.
"""

import math
from functools import partial

import numpy as np

from fastknn.core.codecs.codec import SLAB_BLOCKS, Codec, Panel, RowTerms
from fastknn.core.codecs.panels import PackBlocks, new_panel, pack_blocks
from fastknn.core.rows import widened
from fastknn.core.space import new_points
from fastknn.runtime.arrays import Array, Array1, Array2, Array3, frozen, padded
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Record
from fastknn.runtime.sample_sort import sort_by_values
from fastknn.runtime.simd.lanes import lane_min, lane_sum, zero_doubles
from fastknn.runtime.simd.memory import item, line_of, load8, load16, prefetch, put
from fastknn.runtime.simd.vector import TILE_ROWS, add_product, convert
from fastknn.runtime.threads import run_spans

# No row but a zero one counts as shorter. What underflow takes from a sum of squares or of
# products is then nothing beside two lengths multiplied.
SHORTEST = 2.0**-480
_FIRST_BLOCKS = 4
_BUCKET_WORDS = 3072  # With 64 bytes for each, a bucket stays in a core's own cache.
_LEAD, _PREFETCHED_VALUES = 8, 128  # Of so many rows ahead. The CPU fetches the rest by itself.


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


@helper
def _divide_row(rows: Array, row: int, length: float, point: Array) -> None:
    """The length is 0 only for a zero row."""
    width, factor = rows.shape[1], 1 / max(length, SHORTEST)
    for j in range(width):
        put(point, j, item(rows, row * width + j) * factor)


@kernel
def divide_rows(rows: Array, lengths: Array, points: Array) -> None:
    for row in range(len(rows)):
        _divide_row(rows, row, item(lengths, row), line_of(points, row, points.shape[1]))


class Packing(Record):
    """What one thread needs to fill blocks of the buckets."""

    buckets: Buckets
    order: Array1[np.int32]  # The rows, the longest first,
    lengths: Array1[np.float64]  # and their lengths.
    units: Array1[np.float64]  # By block: its bucket's greatest length.
    pack: PackBlocks
    cell: Array1[np.int64]  # Any will do, as all origins are zero.
    points: Array2[np.float32]  # Scratch space for a block,
    codes: Array3[np.float32]  # and for a line.


@kernel
def fill_buckets(packing: Packing, rows: Array, first: int, end: int) -> None:
    """Fill blocks first:end. The last row pads its block, with a term that never passes."""
    panel, terms, points = packing.buckets.panel, packing.buckets.terms, packing.points
    order, last, width = packing.order, len(packing.order) - 1, rows.shape[1]
    for block in range(first, end):
        start, unit = block * TILE_ROWS, max(item(packing.units, block), SHORTEST)
        for at in range(start, start + TILE_ROWS):
            row, later = item(order, min(at, last)), item(order, min(at + _LEAD, last))
            for j in range(0, min(width, _PREFETCHED_VALUES) + 7, 8):
                prefetch(rows, later * width + min(j, width - 1))
            _divide_row(rows, row, unit, line_of(points, at - start, points.shape[1]))
            put(panel.ids, at, row)
        packing.pack(panel, terms, block, packing.cell, points, packing.codes)
        for at in range(start, start + TILE_ROWS):
            term = item(terms.values, at) - (item(packing.lengths, min(at, last)) / unit) ** 2
            put(terms.values, at, term if at <= last else np.inf)
        put(terms.least, block, lane_min(load16(terms.values, start)))


def _bucket_sizes(count: int, words: int) -> Array:
    """Early buckets are small, as lengths fall fastest there and many queries need no others."""
    most, starts = TILE_ROWS * min(max(_BUCKET_WORDS // words, 1), SLAB_BLOCKS), [0]
    while (size := TILE_ROWS * max(starts[-1] // (2 * TILE_ROWS), _FIRST_BLOCKS)) < most:
        starts.append(starts[-1] + size)
    ends = np.concatenate([starts, np.arange(starts[-1] + most, count, most)])
    return np.diff(ends[ends < count], append=count)


def build_buckets(rows: Array, codec: Codec, n_jobs: int | None) -> Buckets:
    rows, (count, width), lengths = frozen(widened(rows)), rows.shape, np.empty(len(rows))
    run_spans(lambda span: row_lengths(rows[span], lengths[span]), count, 10 + width, n_jobs)
    order, in_order = sort_by_values(lengths, n_jobs, descending=True)
    sizes = _bucket_sizes(count, codec.words(width))
    greatest, blocks = in_order[np.cumsum(sizes) - sizes], -(-sizes // TILE_ROWS)
    units, origins = greatest.repeat(blocks), np.zeros((len(sizes), padded(width, 8)), np.float32)
    ids, first_block = np.empty((len(units), TILE_ROWS), np.int32), np.append(0, blocks.cumsum())
    buckets = Buckets(*new_panel(codec, width, ids, first_block, origins), sizes, greatest)

    def fill(span: slice) -> None:
        packing = Packing(
            buckets=buckets,
            order=order,
            lengths=in_order,
            units=units,
            pack=partial(pack_blocks, codec),
            cell=np.zeros(1, np.int64),
            points=new_points(TILE_ROWS, width),
            codes=codec.new_codes(1, origins.shape[1]),
        )
        fill_buckets(packing, rows, span.start, span.stop)

    run_spans(fill, len(units), TILE_ROWS * (3 * width + 100), n_jobs)
    return buckets
