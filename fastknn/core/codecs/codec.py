"""The filters of a cell: how rows are packed for one, and the bound that it gives for a tile.

For Euclidean distance, let a and b be the heads of a query and a row, less their cell's centre:

    distance^2 >= |a|^2 + (|b|^2 - 2 a.b)

A tile computes the bracket, and |a|^2 moves into the query's limit. Every error in a.b is charged
to the two squared lengths, each for its own point, so a tile pays nothing for margins and an
outlier loosens no bounds but those of its block.

- Over h columns, float32 errs by under (2h + 32)u (|a|^2 + |b|^2): 4u from centring, hu from the
  squared lengths, hu from the product as 2|a||b| <= |a|^2 + |b|^2, and a few u from joining them.
- Bytes hold a' = a - e and b' = b - f, so a.b - a'.b' = a.f + e.b'. For any n > 0, twice that is
  at most n|a|^2 + |f|^2 / n + |e|^2 / n + n|b'|^2. This is tightest where n = |e| / |a|.

The other norms sum plain differences, whose rounding the collector's reach allows for.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastknn.core.codecs.float32 import Products, float_tile
from fastknn.core.codecs.int8 import (
    LARGEST_CODE,
    byte_segment,
    byte_tile,
    fill_starts,
    finest_step,
    quantise,
)
from fastknn.core.norms import L1, ROUNDING, LInf
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel, variants
from fastknn.runtime.simd.lanes import any_above, lane_min, lane_sum, lines_within, zeros8
from fastknn.runtime.simd.memory import item, load8, load16, put, spread, store, store_tile
from fastknn.runtime.simd.vector import (
    TILE_QUERIES,
    TILE_ROWS,
    add_product,
    convert,
    maximum,
    minimum,
    where,
)


class Int8(NamedTuple):
    """Products of 8-bit codes."""


Codec = Int8 | Products | L1 | LInf

SLAB_BLOCKS = 64  # At most this many blocks are scanned before the limits are tightened.
TILE_VALUES, SLAB_LINES = TILE_QUERIES * TILE_ROWS, SLAB_BLOCKS * 8  # The sizes in a `Tile`.


class Panel(NamedTuple):
    """Rows in blocks of 16. Each cell has whole blocks, padded with rows that never pass.

    A cell's rows are in order of length, so those of a block are alike.
    """

    filter: Codec
    words: Array  # (block, word, 16): values, or codes.
    starts: Array  # (block, segment, 16), for bytes.
    squares: Array  # (block, 16): squared lengths, less all charges.
    shared: Array  # (block, 2): the step of its codes, and the least of its `squares`.
    ids: Array  # (block, 16)
    first_block: Array  # For each cell, and one more for the end.
    # (cell, column): what is taken from points. Columns are padded to eights. Tiles read only the
    # words of these columns.
    origins: Array


class Encoded(NamedTuple):
    """Points encoded for one cell, a line each, with spare lines for a tile."""

    codes: Array
    squares: Array
    steps: Array
    charged: bool  # Whether `squares` pay the bytes' charge: a bound does, an estimate does not.


class Tile(NamedTuple):
    """Six lines of `Encoded`, from `first`, against one block. Arrays are padded to eights."""

    first: int
    limits: Array
    needed: Array  # (block of the slab, line), for bytes: a product that a row must exceed.
    values: Array


def _size_bytes(kind: Int8, point: Any, origin: Any) -> Any:
    return finest_step(point, origin)


def _size_floats(kind: Codec, point: Any, origin: Any) -> Any:
    (points, at), (origins, start), squares = point, origin, zeros8()
    for j in range(0, origins.shape[1], 8):
        values = load8(points, at + j) - load8(origins, start + j)
        squares = add_product(squares, values, values)
    return lane_sum(squares), np.float32(1)


def _write_bytes(kind: Int8, point: Any, origin: Any, size: Any, to: Any) -> Any:
    (square, step), (origins, _) = size, origin
    n = np.float32(min(math.sqrt(origins.shape[1]) / 600, 1 / 60))
    # |b'|^2 <= (1 + n)|b|^2 + (1 + 1/n)|f|^2, so one charge serves rows and queries.
    return (n * square + quantise(point, origin, step, to) / n) * np.float32(1 + n + n)


def _write_floats(kind: Codec, point: Any, origin: Any, size: Any, to: Any) -> Any:
    (points, at), (origins, start), (codes, line, _) = point, origin, to
    for j in range(0, origins.shape[1], 8):
        store(codes, line * codes.shape[1] + j, load8(points, at + j) - load8(origins, start + j))
    return np.float32(0)


def _by_filter(for_bytes: Any, for_products: Any, for_gaps: Any) -> Any:
    return variants({Int8: for_bytes, Products: for_products, L1: for_gaps, LInf: for_gaps})


# A point's squared length and its step; and its charge, once its words are written.
_size = _by_filter(_size_bytes, _size_floats, _size_floats)
_write = _by_filter(_write_bytes, _write_floats, _write_floats)


@helper
def _shrunk(square: Any, width: int) -> Any:
    return square * np.float32(1 - (2 * width + 32) * ROUNDING)


def _no_starts(kind: Codec, panel: Panel, block: int) -> None:
    pass


def _byte_starts(kind: Int8, panel: Panel, block: int) -> None:
    fill_starts(panel.words, panel.starts, block)


_finish_block = _by_filter(_byte_starts, _no_starts, _no_starts)


@kernel
def pack_blocks(panel: Panel, first: int, cells: Array, heads: Array, codes: Array) -> None:
    """Fill blocks from `first`, one for each of `cells`, with 16 points each.

    `codes` is scratch space for one line.
    """
    squares, words, width = panel.squares, panel.words, panel.origins.shape[1]
    for number in range(len(cells)):
        block, origin = first + number, (panel.origins, cells[number] * width)
        at, step = block * TILE_ROWS, np.float32(0)
        for place in range(TILE_ROWS):
            point = (heads, (number * TILE_ROWS + place) * heads.shape[1])
            square, finest = _size(panel.filter, point, origin)
            put(squares, at + place, square)
            step = max(step, finest)
        for place in range(TILE_ROWS):
            point = (heads, (number * TILE_ROWS + place) * heads.shape[1])
            square = item(squares, at + place)
            charge = _write(panel.filter, point, origin, (square, step), (codes, 0, 0))
            for word in range(words.shape[1]):
                put(words, (block * words.shape[1] + word) * TILE_ROWS + place, item(codes, word))
            put(squares, at + place, _shrunk(square, width) - charge)
        put(panel.shared, 2 * block, step)
        put(panel.shared, 2 * block + 1, lane_min(load16(squares, at)))
        _finish_block(panel.filter, panel, block)


@helper
def encode_query(
    panel: Panel, cell: int, queries: Array, query: int, encoded: Encoded, line: int
) -> None:
    width = panel.origins.shape[1]
    point, origin = (queries, query * queries.shape[1]), (panel.origins, cell * width)
    size = _size(panel.filter, point, origin)
    charge = _write(panel.filter, point, origin, size, (encoded.codes, line, LARGEST_CODE))
    put(encoded.squares, line, _shrunk(size[0], width) - charge * encoded.charged)
    put(encoded.steps, line, size[1])


@helper
def _keep_if_any(values: Any, tile: Tile) -> int:
    lines = lines_within(values, spread(tile.limits, 0, 1))
    if lines:
        store_tile(tile.values, 0, values, TILE_ROWS)
    return lines


@helper
def _factors(panel: Panel, block: int, encoded: Encoded, tile: Tile) -> Any:
    """For each line, what a product of codes adds to the bracket."""
    return load8(encoded.steps, tile.first) * (np.float32(-2) * item(panel.shared, 2 * block))


def _needed_products(kind: Int8, panel: Panel, blocks: Any, encoded: Encoded, tile: Tile) -> None:
    """Nearly all tiles fail, so their test stays in integers: can the shortest row pass?"""
    start, stop = blocks
    for block in range(start, stop):
        room = load8(tile.limits, 0) - item(panel.shared, 2 * block + 1)
        needed = minimum(maximum(room / _factors(panel, block, encoded, tile), -(2**30)), 2**30)
        store(tile.needed, block % SLAB_BLOCKS * 8, convert(needed, np.int32) - 2)


def _nothing_needed(kind: Codec, panel: Panel, blocks: Any, encoded: Encoded, tile: Tile) -> None:
    pass


def _byte_bounds(kind: Int8, panel: Panel, block: int, encoded: Encoded, tile: Tile) -> int:
    if len(encoded.codes) == 1:  # Apart to the end, so that short sums stay in registers.
        products = byte_segment(encoded.codes, tile.first, panel.words, panel.starts, block, 0)
        return _keep_products(products, panel, block, encoded, tile)
    products = byte_tile(encoded.codes, tile.first, panel.words, panel.starts, block)
    return _keep_products(products, panel, block, encoded, tile)


@helper
def _keep_products(products: Any, panel: Panel, block: int, encoded: Encoded, tile: Tile) -> int:
    if not any_above(products, spread(tile.needed, block % SLAB_BLOCKS * 8, 1)):
        return 0
    store(tile.values, 0, _factors(panel, block, encoded, tile))
    squares = load16(panel.squares, block * TILE_ROWS)
    values = add_product(squares, convert(products, np.float32), spread(tile.values, 0, 1))
    return _keep_if_any(values, tile)


def _product_bounds(kind: Products, panel: Panel, block: int, encoded: Encoded, tile: Tile) -> int:
    columns = (0, min(panel.words.shape[1], panel.origins.shape[1]))
    products = float_tile(kind, encoded.codes, tile.first, panel.words, block, columns)
    return _keep_if_any(add_product(load16(panel.squares, block * TILE_ROWS), products, -2), tile)


def _gap_bounds(norm: Codec, panel: Panel, block: int, encoded: Encoded, tile: Tile) -> int:
    columns = (0, panel.words.shape[1])
    powers = float_tile(norm, encoded.codes, tile.first, panel.words, block, columns)
    is_row = load16(panel.squares, block * TILE_ROWS) < np.inf
    return _keep_if_any(where(is_row, powers, np.inf), tile)


def _bracket_limit(kind: Codec, encoded: Encoded, line: int, reach: float) -> float:
    return reach * reach - item(encoded.squares, line)


def _gap_limit(norm: Codec, encoded: Encoded, line: int, reach: float) -> float:
    return reach


# Call this once the limits are set for a slab of blocks.
prepare_slab = _by_filter(_needed_products, _nothing_needed, _nothing_needed)
# The `lines_within` their limits for some row of a block. If any are, the tile holds the values.
tile_bounds = _by_filter(_byte_bounds, _product_bounds, _gap_bounds)
# The limit that a reach sets for a line of `Encoded`.
tile_limit = _by_filter(_bracket_limit, _bracket_limit, _gap_limit)
