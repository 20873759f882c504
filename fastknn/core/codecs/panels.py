"""Packing rows into a panel and scanning it: the loops around a codec, written once for all."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastknn.core.codecs.codec import (
    SPARE_BLOCKS,
    TILE_VALUES,
    Codec,
    EncodedQueries,
    Panel,
    RowTerms,
    Tile,
)
from fastknn.core.norms import ROUNDING
from fastknn.core.shortlist import NO_LIMIT
from fastknn.core.space import SPARE_ROWS
from fastknn.runtime.arrays import Array, Array1, Array2, Array3, aligned, frozen, padded
from fastknn.runtime.jit import helper, kernel, wide_kernel
from fastknn.runtime.simd.lanes import bits, lane_min
from fastknn.runtime.simd.memory import (
    item,
    line_of,
    load8,
    load16,
    on_stack,
    prefetch,
    put,
    store,
    store_tile,
)
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS
from fastknn.runtime.threads import run_spans

_TOGETHER = 8

# The kernels below as callbacks, once a codec is bound to them.
Encode = Callable[
    [EncodedQueries, Array1[np.float32], Array2[np.float32], Array1[np.int32], int], None
]
PackBlocks = Callable[
    [Panel, RowTerms, int, Array1[np.int64], Array2[np.float32], Array3[np.float32]], None
]
FilterSlab = Callable[[Tile, int, int, int], None]
FillValues = Callable[[Panel, RowTerms, EncodedQueries, int, int, Array2[np.float32]], None]


@helper
def _shrunk(square: Any, columns: int) -> Any:
    """Less what float32 can lose, as `codec.py` derives."""
    return square * np.float32(1 - (2 * columns + 32) * ROUNDING)


@kernel
def lay_out_ids(
    order: Array, ends: Array, cells: Array, first: int, stop: int, panel: Panel
) -> None:
    """Of blocks first:stop. Each cell ends in `order` at its `ends`, and repeats its last row."""
    for block in range(first, stop):
        cell = item(cells, block)
        start = item(ends, cell - 1) if cell else 0
        start += (block - item(panel.first_block, cell)) * TILE_ROWS
        for place in range(TILE_ROWS):
            row = item(order, min(start + place, item(ends, cell) - 1))
            put(panel.ids, block * TILE_ROWS + place, row)


@wide_kernel
def pack_blocks(
    codec: Codec,
    panel: Panel,
    terms: RowTerms,
    first: int,
    cells: Array,
    points: Array,
    codes: Array,
) -> None:
    """Fill blocks from `first`, one for each of `cells`, with 16 points each.

    `codes` is scratch space for one line.
    """
    words, columns = panel.words, panel.origins.shape[1]
    for number in range(len(cells)):
        block, origin = first + number, line_of(panel.origins, item(cells, number), columns)
        at, scale = block * TILE_ROWS, np.float32(0)
        for place in range(TILE_ROWS):
            square, finest = codec.size(
                line_of(points, number * TILE_ROWS + place, columns), origin
            )
            put(terms.values, at + place, square)
            scale = max(scale, finest)
        for place in range(TILE_ROWS):
            point = line_of(points, number * TILE_ROWS + place, columns)
            loss, square = (
                codec.write(point, origin, scale, codes, 0, 0),
                item(terms.values, at + place),
            )
            for word in range(words.shape[1]):
                put(words, (block * words.shape[1] + word) * TILE_ROWS + place, item(codes, word))
            term = _shrunk(square, columns) - codec.charge(square, loss, columns)
            put(terms.values, at + place, term)
        put(panel.scales, block, scale)
        put(terms.least, block, lane_min(load16(terms.values, at)))
        codec.finish_block(panel, block)


@wide_kernel
def encode_queries(
    codec: Codec, queries: EncodedQueries, origin: Array, points: Array, ids: Array, count: int
) -> None:
    """Encode the points with the first `count` ids, less `origin`.

    A few points take each step together, since the second waits for the end of the first.
    """
    columns = queries.columns
    for first in range(0, count, _TOGETHER):
        for line in range(first, min(first + _TOGETHER, count)):
            later = item(ids, min(line + _TOGETHER, count - 1))
            for j in range(0, columns, 16):
                prefetch(points, later * points.shape[1] + j)
            square, scale = codec.size(line_of(points, item(ids, line), columns), origin)
            put(queries.squares, line, square)
            put(queries.scales, line, scale)
        for line in range(first, min(first + _TOGETHER, count)):
            point, square = line_of(points, item(ids, line), columns), item(queries.squares, line)
            scale = item(queries.scales, line)
            loss = codec.write(point, origin, scale, queries.codes, line, codec.query_offset)
            charge = codec.charge(square, loss, columns) * queries.charged
            put(queries.terms, line, _shrunk(square, columns) - charge)


@helper
def _shortlist_all(codec: Codec, tile: Tile, first: int, start: int, stop: int) -> None:
    """For lines that have no limit yet, or are spare."""
    stored, passed = on_stack(np.float32, TILE_VALUES), tile.passed
    for block in range(start, stop):
        values = codec.values(tile.panel, tile.terms, tile.queries, first, block)
        store_tile(stored, 0, values, TILE_ROWS)
        ids = load16(tile.panel.ids, block * TILE_ROWS)
        for line in range(TILE_QUERIES):
            at = item(tile.ends, line) + (block - start) * TILE_ROWS
            store(passed.values, at, load16(stored, line * TILE_ROWS))
            store(passed.ids, at, ids)
    for line in range(TILE_QUERIES):
        if item(tile.limits, line) > 0:
            put(tile.ends, line, item(tile.ends, line) + (stop - start) * TILE_ROWS)


@wide_kernel
def filter_slab(codec: Codec, tile: Tile, first: int, start: int, stop: int) -> None:
    """Shortlist the rows of blocks start:stop that pass, for six queries from `first`."""
    limits = load8(tile.limits, 0)
    is_open = 0 if len(tile.row_limits) else bits(limits == NO_LIMIT)
    if is_open and (is_open | bits(limits == -np.inf)) == 2**TILE_QUERIES - 1:
        _shortlist_all(codec, tile, first, start, stop - 1)  # The last block may hold padding.
        start = stop - 1
    codec.filter(tile, first, start, stop)


@wide_kernel
def fill_values(
    codec: Codec,
    panel: Panel,
    terms: RowTerms,
    queries: EncodedQueries,
    start: int,
    stop: int,
    table: Array,
) -> None:
    """Write the values of queries start:stop for all rows of the panel. `table` has spare lines."""
    for first in range(start, stop, TILE_QUERIES):
        for block in range(len(panel.ids)):
            values = codec.values(panel, terms, queries, first, block)
            store_tile(
                table, (first - start) * table.shape[1] + block * TILE_ROWS, values, table.shape[1]
            )


def new_queries(codec: Codec, count: int, columns: int, charged: bool = True) -> EncodedQueries:
    codes = codec.new_codes(count + SPARE_ROWS, columns)
    return EncodedQueries(columns, charged, codes, *np.zeros((3, count + 8), np.float32))


def new_panel(
    codec: Codec, width: int, ids: Array, first_block: Array, origins: Array
) -> tuple[Panel, RowTerms]:
    """With room for `pack_blocks` to fill a block for each line of `ids`."""
    blocks = len(ids)
    words, starts = (
        aligned((blocks, n, TILE_ROWS)) for n in (codec.words(width), codec.segments(width))
    )
    scales, least = np.ones((2, blocks + SPARE_BLOCKS), np.float32)
    panel = Panel(words, starts, scales, ids, first_block, origins)
    return panel, RowTerms(aligned((blocks, TILE_ROWS)), least)


def pack(
    codec: Codec,
    points_of: Callable[[Array], Array],
    order: Array,
    sizes: Array,
    origins: Array,
    n_jobs: int | None,
) -> tuple[Panel, RowTerms]:
    """Pack the points whose ids are in `order` into cells of the given `sizes`, none of them 0.

    `points_of` takes ids. Rows of like length should be neighbours, as a block has one scale.
    """
    cells, width = origins.shape
    ends, first_block = np.cumsum(sizes), np.zeros(cells + 1, np.int64)
    first_block[1:] = np.cumsum(-(-sizes // TILE_ROWS))
    blocks, cell_of = first_block[-1], np.repeat(np.arange(cells), np.diff(first_block))
    ids, order = np.empty((blocks, TILE_ROWS), np.int32), frozen(order, np.int32)
    wide_origins = np.zeros((cells, padded(width, 8)), np.float32)
    if codec.is_euclidean:
        wide_origins[:, :width] = origins
    panel, terms = new_panel(codec, width, ids, first_block, wide_origins)

    def fill(span: slice) -> None:
        lay_out_ids(order, ends, cell_of, span.start, span.stop, panel)
        points, codes = points_of(ids[span].ravel()), codec.new_codes(1, wide_origins.shape[1])
        pack_blocks(codec, panel, terms, span.start, cell_of[span], points, codes)

    run_spans(fill, blocks, TILE_ROWS * (2 * width + 100), n_jobs, max(1, 2**15 // width))
    last, is_padding = first_block[1:] - 1, np.arange(TILE_ROWS) > (sizes[:, None] - 1) % TILE_ROWS
    terms.values[last] = np.where(is_padding, np.inf, terms.values[last])
    return panel, terms
