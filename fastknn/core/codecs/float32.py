"""The float32 codecs: points as they are, with a tile of products or of differences."""

from typing import Any, ClassVar

import numpy as np

from fastknn.core.codecs.codec import Codec, EncodedQueries, Panel, RowTerms
from fastknn.core.norms import L1, L2, LInf, Norm, accumulate_gap
from fastknn.runtime.arrays import Array
from fastknn.runtime.cpu import LEVEL
from fastknn.runtime.simd.lanes import lane_sum, zero_tile, zeros8
from fastknn.runtime.simd.memory import load8, load16, spread, store
from fastknn.runtime.simd.vector import TILE_ROWS, add_product, where

_WIDENING = 1.7 if "avx512f" in LEVEL.features else 1  # What 512-bit vectors gain.


class Float32(Codec):
    name = "float32"

    def words(self, width: int) -> int:
        return width

    def segments(self, width: int) -> int:
        return 0

    def new_codes(self, lines: int, columns: int) -> Array:
        return np.zeros((1, lines, columns), np.float32)

    def error_shares(self, points: Array) -> Array:
        return np.zeros(len(points))

    def size(self, point: Array, origin: Array) -> Any:
        squares = zeros8()
        for j in range(0, len(point), 8):
            values = load8(point, j) - load8(origin, j)
            squares = add_product(squares, values, values)
        return lane_sum(squares), np.float32(1)

    def write(
        self, point: Array, origin: Array, scale: Any, codes: Array, line: int, offset: int
    ) -> Any:
        for j in range(0, len(point), 8):
            store(codes, line * codes.shape[2] + j, load8(point, j) - load8(origin, j))
        return np.float32(0)

    def add_column(self, sums: Any, queries: Any, rows: Any) -> Any:
        raise NotImplementedError

    def tile(
        self, points: Array, first: int, blocks: Array, block: int, start: int, stop: int
    ) -> Any:
        """The sums of six points from `first` with a block, over columns start:stop."""
        sums, width = zero_tile(), points.shape[-1]
        own, theirs = first * width + start, block * blocks.shape[1] + start
        for j in range(stop - start):
            rows = load16(blocks, (theirs + j) * TILE_ROWS)
            sums = self.add_column(sums, spread(points, own + j, width), rows)
        return sums


class Products(Float32):
    """Euclidean distance from dot products."""

    cycles_a_value = 1 / 13 / _WIDENING

    def add_column(self, sums: Any, queries: Any, rows: Any) -> Any:
        return add_product(sums, queries, rows)

    def values(
        self, panel: Panel, terms: RowTerms, queries: EncodedQueries, first: int, block: int
    ) -> Any:
        stop = min(panel.words.shape[1], queries.columns)
        products = self.tile(queries.codes, first, panel.words, block, 0, stop)
        return add_product(load16(terms.values, block * TILE_ROWS), products, -2)


class Gaps(Float32):
    """A norm's power of the differences. Nothing cancels, so points need no origin nearby."""

    cycles_a_value = 1 / 10 / _WIDENING
    is_euclidean = False
    norm: ClassVar[Norm]

    def add_column(self, sums: Any, queries: Any, rows: Any) -> Any:
        return accumulate_gap(self.norm, sums, queries, rows)

    def values(
        self, panel: Panel, terms: RowTerms, queries: EncodedQueries, first: int, block: int
    ) -> Any:
        powers = self.tile(queries.codes, first, panel.words, block, 0, panel.words.shape[1])
        return where(load16(terms.values, block * TILE_ROWS) < np.inf, powers, np.inf)


class L1Gaps(Gaps):
    norm = L1()


class LInfGaps(Gaps):
    norm = LInf()


class L2Gaps(Gaps):
    """For tables of squared distances."""

    norm = L2()
