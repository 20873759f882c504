"""The filters of a cell: how rows are packed for one, and the bound that it gives for a tile.

For Euclidean distance, let a and b be a query and a row less their cell's centre, and let s and t
be the lengths of their *rests*, the parts that a head leaves out. Then

    distance^2 >= |a|^2 + s^2 + (|b|^2 + t^2 - 2 a.b - 2 s t)

A tile computes the bracket, and the query's own terms move into its limit. Over h columns, float32
errs by under (2h + 32)u (|a|^2 + |b|^2) in all: 4u from centring, hu from the squared lengths, hu
from the product as |a||b| <= (|a|^2 + |b|^2) / 2, and a few u from joining the terms. So both
squared lengths are shrunk by that share.

With bytes, a = step_a (A + e_a) and b = step_b (B + e_b), for codes A and B. By Cauchy-Schwarz,

    a.b <= step_a step_b (A.B + |A + e_a| |e_b| + |e_a| |B|)

Each point has a step of its own, so an outlier coarsens nothing else. In steps, |e_b| and |B| vary
little, and the cell's largest stand for them.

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

# A row has the first three terms, and a query all four.
SQUARE, STEP, REST, ERROR = range(4)
ROW_TERMS, QUERY_TERMS = 3, 4


class Panel(NamedTuple):
    """Rows in blocks of 16. Each cell has whole blocks, padded with rows that never pass."""

    filter: Filter
    words: Array  # (block, word, 16): values, or codes.
    starts: Array  # (block, segment, 16), for bytes.
    terms: Array  # (block, ROW_TERMS, 16)
    ids: Array  # (block, 16)
    first_block: Array  # For each cell, and one more for the end.
    origins: Array  # (cell, column): what is taken from points. Columns are padded to eights.
    largest: Array  # (cell, 2): |e_b| and |B|.


class Points(NamedTuple):
    """Rows or queries as the filters see them."""

    heads: Array  # Columns are padded to eights.
    rests: Array  # (point, 2): at least the rest's length, and at most its square.


def _encode_bytes(kind: Bytes, points: Array, at: int, panel: Panel, cell: int, to: Any) -> Any:
    codes, line, offset = to
    origin = cell * panel.origins.shape[1]
    return quantise(points, at, panel.origins, origin, codes, line * codes.shape[1], offset)


def _encode_floats(kind: Filter, points: Array, at: int, panel: Panel, cell: int, to: Any) -> Any:
    codes, line, _ = to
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
    """Write a point's words. Return its squares, its step, and its error and length in steps."""
    at = point * points.heads.shape[1]
    square, step, error = _encode(panel.filter, points.heads, at, panel, cell, to)
    shrunk = square * (1 - (2 * panel.origins.shape[1] + 32) * ROUNDING)
    return shrunk + item(points.rests, 2 * point + 1), step, error, math.sqrt(square) / step


def _no_starts(kind: Filter, panel: Panel, block: int) -> None:
    pass


def _byte_starts(kind: Bytes, panel: Panel, block: int) -> None:
    fill_starts(panel.words, panel.starts, block)


_finish_block = variants(
    {Bytes: _byte_starts, Products: _no_starts, Sums: _no_starts, Maxima: _no_starts}
)


@kernel
def pack_blocks(
    panel: Panel, first: int, cells: Array, points: Points, codes: Array, largest: Array
) -> None:
    """Fill blocks from `first`, one for each of `cells`, with 16 points each.

    `codes` is scratch space for one point. `largest` gets each block's |e_b| and |B|.
    """
    words = panel.words.shape[1]
    for number in range(len(cells)):
        block, most_error, most_length = first + number, 0.0, 0.0
        for place in range(TILE_ROWS):
            point = number * TILE_ROWS + place
            square, step, error, length = _encode_point(
                panel, cells[number], points, point, (codes, 0, 0)
            )
            most_error, most_length = max(most_error, error), max(most_length, length + error)
            for word in range(words):
                put(panel.words, (block * words + word) * TILE_ROWS + place, item(codes, word))
            at = block * ROW_TERMS * TILE_ROWS + place
            put(panel.terms, at + SQUARE * TILE_ROWS, square)
            put(panel.terms, at + STEP * TILE_ROWS, step)
            put(panel.terms, at + REST * TILE_ROWS, item(points.rests, 2 * point))
        largest[number, 0], largest[number, 1] = most_error, most_length
        _finish_block(panel.filter, panel, block)


class Encoded(NamedTuple):
    """The queries that scan one cell, encoded for it. Both arrays have spare rows for a tile."""

    codes: Array
    terms: Array  # (query, QUERY_TERMS)


@helper
def encode_query(
    panel: Panel, cell: int, queries: Points, query: int, encoded: Encoded, line: int, shares: Any
) -> None:
    """Write a line of `encoded`. `shares` scale the error and rest terms: 1 keeps the bound."""
    square, step, error, length = _encode_point(
        panel, cell, queries, query, (encoded.codes, line, LARGEST_CODE)
    )
    slack = length * item(panel.largest, 2 * cell) + error * item(panel.largest, 2 * cell + 1)
    at = line * QUERY_TERMS
    put(encoded.terms, at + SQUARE, square)
    put(encoded.terms, at + STEP, -2 * step)
    put(encoded.terms, at + REST, -2 * shares[1] * item(queries.rests, 2 * query))
    put(encoded.terms, at + ERROR, -2 * shares[0] * step * slack)


@helper
def _query_term(encoded: Encoded, first: int, term: int) -> Any:
    return spread(encoded.terms, first * QUERY_TERMS + term, QUERY_TERMS)


@helper
def _row_term(panel: Panel, block: int, term: int) -> Any:
    return load16(panel.terms, (block * ROW_TERMS + term) * TILE_ROWS)


@helper
def _bracket(panel: Panel, block: int, encoded: Encoded, first: int, products: Any) -> Any:
    rests = _query_term(encoded, first, REST)
    sums = add_product(_row_term(panel, block, SQUARE), products, _row_term(panel, block, STEP))
    return add_product(sums, rests, _row_term(panel, block, REST))


def _byte_bounds(kind: Bytes, panel: Panel, block: int, encoded: Encoded, first: int) -> Any:
    products = byte_tile(encoded.codes, first, panel.words, panel.starts, block)
    errors, steps = _query_term(encoded, first, ERROR), _query_term(encoded, first, STEP)
    return _bracket(panel, block, encoded, first, add_product(errors, products, steps))


def _product_bounds(kind: Products, panel: Panel, block: int, encoded: Encoded, first: int) -> Any:
    columns = (0, panel.words.shape[1])
    products = float_tile(kind, encoded.codes, first, panel.words, block, columns)
    return _bracket(panel, block, encoded, first, products * -2)


def _gap_bounds(norm: Filter, panel: Panel, block: int, encoded: Encoded, first: int) -> Any:
    powers = float_tile(norm, encoded.codes, first, panel.words, block, (0, panel.words.shape[1]))
    return where(_row_term(panel, block, SQUARE) < np.inf, powers, np.inf)


def _bracket_limit(kind: Filter, encoded: Encoded, line: int, reach: float) -> float:
    return reach * reach - item(encoded.terms, line * QUERY_TERMS + SQUARE)


def _gap_limit(norm: Filter, encoded: Encoded, line: int, reach: float) -> float:
    return reach


# The values of six lines of `encoded` against a block, and the value that a reach lets through.
tile_bounds = variants(
    {Bytes: _byte_bounds, Products: _product_bounds, Sums: _gap_bounds, Maxima: _gap_bounds}
)
tile_limit = variants(
    {Bytes: _bracket_limit, Products: _bracket_limit, Sums: _gap_limit, Maxima: _gap_limit}
)
