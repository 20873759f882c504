"""The 8-bit codecs: a point is scaled and rounded, and its codes lie four to a 32-bit word.

Codes hold a' = a - e and b' = b - f, so a.b - a'.b' = a.f + e.b'. For any n > 0, twice that is at
most n|a|^2 + |f|^2 / n + |e|^2 / n + n|b'|^2. This is tightest where n = |e| / |a|.

Some instructions take one unsigned operand. Queries are then stored with an offset added, and a
row's sums start from minus what that adds. Each instruction set has a subclass in its own file.
"""

import math
from typing import Any, ClassVar

import numpy as np

from fastknn.core.codecs.codec import (
    SLAB_BLOCKS,
    Codec,
    EncodedQueries,
    Panel,
    RowTerms,
    Tile,
    shortlist_passing,
)
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper
from fastknn.runtime.simd.lanes import any_above, lane_max, lane_sum, zero_tile, zeros8, zeros16
from fastknn.runtime.simd.memory import item, load8, load16, on_stack, spread, store, store_tile
from fastknn.runtime.simd.vector import (
    TILE_QUERIES,
    TILE_ROWS,
    absolute,
    add_product,
    convert,
    maximum,
    minimum,
    reinterpret,
    rounded,
)

SEGMENT_WORDS = 32
SEGMENT_COLUMNS = 4 * SEGMENT_WORDS
SLAB_LINES = SLAB_BLOCKS * TILE_QUERIES
LEAST_SCALE = np.float32(2**-60)  # Values whose squares underflow then round to zero.
# Rounding a million columns adds up to 512 to this, and two such lengths multiply to under 2^30.
_PER_LENGTH = np.float32(1 / 32_000)


@helper
def code_at(codes: Array, line: int, segment: int) -> int:
    return (segment * codes.shape[1] + line) * SEGMENT_WORDS


class Int8(Codec):
    """With an instruction that adds four products of bytes to each 32-bit lane: `add_products`."""

    name = "8-bit"
    largest_code: ClassVar[int] = 127
    relative_error = 1 / 110

    def words(self, width: int) -> int:
        return -(-width // 4)

    def segments(self, width: int) -> int:
        return -(-width // SEGMENT_COLUMNS)

    def new_codes(self, lines: int, columns: int) -> Array:
        return np.zeros((self.segments(columns), lines, SEGMENT_WORDS), np.float32)

    def error_shares(self, points: Array) -> Array:
        # Rounding loses a twelfth of the squared scale in each column.
        scales = np.abs(points).max(axis=1) / self.largest_code
        squares, n = np.einsum("ij,ij->i", points, points) + 1e-30, self.relative_error
        return n + np.maximum(points.shape[1] / 12 * scales**2 / squares / n, n)

    def size(self, point: Array, origin: Array) -> Any:
        largest, squares = zeros8(), zeros8()
        for j in range(0, len(point), 8):
            values = load8(point, j) - load8(origin, j)
            squares, largest = (
                add_product(squares, values, values),
                maximum(largest, absolute(values)),
            )
        square = lane_sum(squares)
        scale = lane_max(largest) * np.float32(1 / self.largest_code)
        return square, max(max(scale, math.sqrt(square) * _PER_LENGTH), LEAST_SCALE)

    def write(
        self, point: Array, origin: Array, scale: Any, codes: Array, line: int, offset: int
    ) -> Any:
        factor, losses = np.float32(1) / scale, zeros8()
        for j in range(0, len(point), 8):
            values = (load8(point, j) - load8(origin, j)) * factor
            whole = rounded(values)
            losses = add_product(losses, values - whole, values - whole)
            small = convert(convert(whole, np.int32) + offset, np.int8)
            word = code_at(codes, line, j // SEGMENT_COLUMNS) + j // 4 % SEGMENT_WORDS
            store(codes, word, reinterpret(small, np.float32))
        return lane_sum(losses) * scale * scale

    def charge(self, square: Any, loss: Any, columns: int) -> Any:
        n = np.float32(min(math.sqrt(columns) / 10, 1.0) * self.relative_error)
        # |b'|^2 <= (1 + n)|b|^2 + (1 + 1/n)|f|^2, so one charge serves rows and queries.
        return (n * square + loss / n) * np.float32(1 + n + n)

    def as_sums(self, words: Any) -> Any:
        """The same bits, in the lanes that `add_products` sums in."""
        return reinterpret(words, np.int32)

    def add_products(self, sums: Any, queries: Any, rows: Any) -> Any:
        raise NotImplementedError

    def widen(self, sums: Any) -> Any:
        """The sums of a segment, in 32 bits a row."""
        return sums

    def finish_block(self, panel: Panel, block: int) -> None:
        offsets = reinterpret(zeros16(), np.int32) + self.query_offset * 0x01010101
        count, segments = panel.words.shape[1], panel.starts.shape[1]
        for segment in range(segments):
            sums = self.as_sums(zeros16())
            for word in range(segment * SEGMENT_WORDS, min((segment + 1) * SEGMENT_WORDS, count)):
                rows = load16(panel.words, (block * count + word) * TILE_ROWS)
                sums = self.add_products(sums, offsets, rows)
            negated = reinterpret(self.as_sums(zeros16()) - sums, np.float32)
            store(panel.starts, (block * segments + segment) * TILE_ROWS, negated)

    def segment_products(
        self, panel: Panel, codes: Array, first: int, block: int, segment: int
    ) -> Any:
        words, at = panel.words, code_at(codes, first, segment)
        count = words.shape[1]
        start = load16(panel.starts, (block * panel.starts.shape[1] + segment) * TILE_ROWS)
        sums = self.as_sums(zero_tile()) + self.as_sums(start)
        row = (block * count + segment * SEGMENT_WORDS) * TILE_ROWS
        end = at + min(SEGMENT_WORDS, count - segment * SEGMENT_WORDS)
        while True:  # A loop that might not run at all would make LLVM copy every sum.
            sums = self.add_products(sums, spread(codes, at, SEGMENT_WORDS), load16(words, row))
            at, row = at + 1, row + TILE_ROWS
            if at == end:
                return self.widen(sums)

    def products(self, panel: Panel, codes: Array, first: int, block: int) -> Any:
        sums = reinterpret(zero_tile(), np.int32)
        for segment in range(len(codes)):
            sums = sums + self.segment_products(panel, codes, first, block, segment)
        return sums

    def values(
        self, panel: Panel, terms: RowTerms, queries: EncodedQueries, first: int, block: int
    ) -> Any:
        products = self.products(panel, queries.codes, first, block)
        return _brackets(products, panel, terms, queries, first, block)

    def filter(self, tile: Tile, first: int, start: int, stop: int) -> None:
        needed, panel, codes = on_stack(np.int32, SLAB_LINES), tile.panel, tile.queries.codes
        unscreened = fill_needed(tile, first, start, stop, needed)
        block = start
        while block < stop:  # A `range` would keep its state in memory here.
            if len(codes) == 1:  # Apart to the end, so that short sums stay in registers.
                products = self.segment_products(panel, codes, first, block, 0)
                if unscreened or any_above(products, spread(needed, block - start, SLAB_BLOCKS)):
                    shortlist_products(tile, first, block, products)
            else:
                products = self.products(panel, codes, first, block)
                if unscreened or any_above(products, spread(needed, block - start, SLAB_BLOCKS)):
                    shortlist_products(tile, first, block, products)
            block += 1


@helper
def fill_needed(tile: Tile, first: int, start: int, stop: int, needed: Array) -> bool:
    """Nearly all tiles fail, so their test stays in integers: can the shortest row pass?

    `needed` gets, for each line and each block from `start`, the product that a row must exceed.
    Return True instead if rows have limits of their own: those differ too much for such a test.
    """
    if len(tile.row_limits):
        for at in range(0, SLAB_LINES, 16):
            store(needed, at, reinterpret(zeros16(), np.int32))
        return True
    limits, scales = spread(tile.limits, 0, 1), spread(tile.queries.scales, first, 1)
    for block in range(start, stop, 16):
        room = limits - load16(tile.terms.least, block)
        products = room / (scales * (load16(tile.panel.scales, block) * -2))
        products = minimum(maximum(products, -(2**30)), 2**30)
        store_tile(needed, block - start, convert(products, np.int32) - 2, SLAB_BLOCKS)
    return False


@helper
def _factors(panel: Panel, queries: EncodedQueries, first: int, block: int) -> Any:
    """For each line, what a product of codes adds to the bracket."""
    return load8(queries.scales, first) * (np.float32(-2) * item(panel.scales, block))


@helper
def _brackets(
    products: Any, panel: Panel, terms: RowTerms, queries: EncodedQueries, first: int, block: int
) -> Any:
    factors = on_stack(np.float32, 8)
    store(factors, 0, _factors(panel, queries, first, block))
    row_terms = load16(terms.values, block * TILE_ROWS)
    return add_product(row_terms, convert(products, np.float32), spread(factors, 0, 1))


@helper
def shortlist_products(tile: Tile, first: int, block: int, products: Any) -> None:
    brackets = _brackets(products, tile.panel, tile.terms, tile.queries, first, block)
    shortlist_passing(tile, first, block, brackets)
