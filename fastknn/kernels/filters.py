"""The filters of a cell: how rows are packed for one, and the bound that it gives for a tile.

For Euclidean distance, let a and b be the heads of a query and a row, less their cell's centre:

    distance^2 >= |a|^2 + (|b|^2 - 2 a.b)

A tile computes the bracket, and |a|^2 moves into the query's limit. Every error in a.b is charged
to the two squared lengths, each for its own point, so a tile pays nothing for margins and an
outlier loosens no bound but its own.

- Over h columns, float32 errs by under (2h + 32)u (|a|^2 + |b|^2): 4u from centring, hu from the
  squared lengths, hu from the product as 2|a||b| <= |a|^2 + |b|^2, and a few u from joining them.
- Bytes hold a' = a - e and b' = b - f, so a.b - a'.b' = a.f + e.b'. For any n > 0, twice that is
  at most n|a|^2 + |f|^2 / n + |e|^2 / n + n|b'|^2. This is tightest where n = |e| / |a|.

An approximate search gives back some of the second charge, and adds some of the squared *rests*,
the parts of the two points that their heads leave out.

The other norms sum plain differences, whose rounding the collector's reach allows for.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastknn.kernels.bytetile import LARGEST_CODE, byte_tile, fill_starts, quantise
from fastknn.kernels.jit import Array, helper, kernel, variants
from fastknn.kernels.lanes import lane_sum, zeros8
from fastknn.kernels.memory import item, load8, load16, put, spread, store
from fastknn.kernels.norms import ROUNDING, Maxima, Sums
from fastknn.kernels.tile import Products, float_tile
from fastknn.kernels.vector import TILE_ROWS, add_product, where


class Bytes(NamedTuple):
    """Products of 8-bit codes."""


Filter = Bytes | Products | Sums | Maxima

# A row's terms: its squared length less all charges, a code's size, the bytes' charge, its rest.
ROW_TERMS = 4
SQUARE, STEP, CHARGE, REST = range(ROW_TERMS)


class Panel(NamedTuple):
    """Rows in blocks of 16. Each cell has whole blocks, padded with rows that never pass."""

    filter: Filter
    words: Array  # (block, word, 16): values, or codes.
    starts: Array  # (block, segment, 16), for bytes.
    terms: Array  # (block, ROW_TERMS, 16)
    ids: Array  # (block, 16)
    first_block: Array  # For each cell, and one more for the end.
    origins: Array  # (cell, column): what is taken from points. Columns are padded to eights.


class Points(NamedTuple):
    """Rows or queries as the filters see them."""

    heads: Array
    rests: Array  # Squared lengths.


class Encoded(NamedTuple):
    """Points encoded for one cell, a line each, with spare lines for a tile."""

    codes: Array
    squares: Array
    factors: Array  # Of the products.
    charge: float  # The share of the bytes' charge that is given back,
    rest: float  # and the share of the rests that is added. Zeros keep the bound.


def _encode_bytes(kind: Bytes, panel: Panel, cell: int, point: Any, to: Any) -> Any:
    square, step, lost = quantise(point, (panel.origins, cell * panel.origins.shape[1]), to)
    # |b'|^2 <= (1 + n)|b|^2 + (1 + 1/n)|f|^2, so one charge serves rows and queries.
    n = np.float32(min(math.sqrt(panel.origins.shape[1]) / 650, 1 / 64))
    return square, step, (n * square + lost * (1 / n)) * (1 + n + n)


def _encode_floats(kind: Filter, panel: Panel, cell: int, point: Any, to: Any) -> Any:
    (points, at), (codes, line, _) = point, to
    squares, width = zeros8(), panel.origins.shape[1]
    for j in range(0, width, 8):
        values = load8(points, at + j) - load8(panel.origins, cell * width + j)
        squares = add_product(squares, values, values)
        store(codes, line * width + j, values)
    return lane_sum(squares), 1.0, 0.0


_encode = variants(
    {Bytes: _encode_bytes, Products: _encode_floats, Sums: _encode_floats, Maxima: _encode_floats}
)


@helper
def _encode_point(panel: Panel, cell: int, points: Points, point: int, to: Any) -> Any:
    """Write a point's words, and return its first three terms."""
    at = point * points.heads.shape[1]
    square, step, charge = _encode(panel.filter, panel, cell, (points.heads, at), to)
    return square * (1 - (2 * panel.origins.shape[1] + 32) * ROUNDING) - charge, step, charge


def _no_starts(kind: Filter, panel: Panel, block: int) -> None:
    pass


def _byte_starts(kind: Bytes, panel: Panel, block: int) -> None:
    fill_starts(panel.words, panel.starts, block)


_finish_block = variants(
    {Bytes: _byte_starts, Products: _no_starts, Sums: _no_starts, Maxima: _no_starts}
)


@kernel
def pack_blocks(panel: Panel, first: int, cells: Array, points: Points, codes: Array) -> None:
    """Fill blocks from `first`, one for each of `cells`, with 16 points each.

    `codes` is scratch space for one line.
    """
    words = panel.words.shape[1]
    for point in range(len(cells) * TILE_ROWS):
        block, place = first + point // TILE_ROWS, point % TILE_ROWS
        square, step, charge = _encode_point(
            panel, cells[block - first], points, point, (codes, 0, 0)
        )
        for word in range(words):
            put(panel.words, (block * words + word) * TILE_ROWS + place, item(codes, word))
        at = block * ROW_TERMS * TILE_ROWS + place
        put(panel.terms, at + SQUARE * TILE_ROWS, square)
        put(panel.terms, at + STEP * TILE_ROWS, step)
        put(panel.terms, at + CHARGE * TILE_ROWS, charge)
        put(panel.terms, at + REST * TILE_ROWS, item(points.rests, point))
        if place == TILE_ROWS - 1:
            _finish_block(panel.filter, panel, block)


@helper
def encode_query(
    panel: Panel, cell: int, queries: Points, query: int, encoded: Encoded, line: int
) -> None:
    to = (encoded.codes, line, LARGEST_CODE)
    square, step, charge = _encode_point(panel, cell, queries, query, to)
    square += encoded.charge * charge + encoded.rest * item(queries.rests, query)
    put(encoded.squares, line, square)
    put(encoded.factors, line, -2 * step)


@helper
def _row_term(panel: Panel, block: int, term: int) -> Any:
    return load16(panel.terms, (block * ROW_TERMS + term) * TILE_ROWS)


@helper
def _bracket(panel: Panel, block: int, encoded: Encoded, first: int, products: Any) -> Any:
    squares = _row_term(panel, block, SQUARE)
    squares = add_product(squares, _row_term(panel, block, CHARGE), encoded.charge)
    squares = add_product(squares, _row_term(panel, block, REST), encoded.rest)
    return add_product(squares, products, spread(encoded.factors, first, 1))


def _byte_bounds(kind: Bytes, panel: Panel, block: int, encoded: Encoded, first: int) -> Any:
    products = byte_tile(encoded.codes, first, panel.words, panel.starts, block)
    return _bracket(panel, block, encoded, first, products * _row_term(panel, block, STEP))


def _product_bounds(kind: Products, panel: Panel, block: int, encoded: Encoded, first: int) -> Any:
    columns = (0, panel.words.shape[1])
    products = float_tile(kind, encoded.codes, first, panel.words, block, columns)
    return _bracket(panel, block, encoded, first, products)


def _gap_bounds(norm: Filter, panel: Panel, block: int, encoded: Encoded, first: int) -> Any:
    powers = float_tile(norm, encoded.codes, first, panel.words, block, (0, panel.words.shape[1]))
    return where(_row_term(panel, block, SQUARE) < np.inf, powers, np.inf)


def _bracket_limit(kind: Filter, encoded: Encoded, line: int, reach: float) -> float:
    return reach * reach - item(encoded.squares, line)


def _gap_limit(norm: Filter, encoded: Encoded, line: int, reach: float) -> float:
    return reach


# The values of six lines of `encoded` against a block, and the value that a reach lets through.
tile_bounds = variants(
    {Bytes: _byte_bounds, Products: _product_bounds, Sums: _gap_bounds, Maxima: _gap_bounds}
)
tile_limit = variants(
    {Bytes: _bracket_limit, Products: _bracket_limit, Sums: _gap_limit, Maxima: _gap_limit}
)
