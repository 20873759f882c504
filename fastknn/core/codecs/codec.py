"""What a codec is, and the records that it works on.

A *tile* is 6 queries against a block of 16 rows, summed in registers. For Euclidean distance, let a
and b be the points of a query and a row, less their cell's centre:

    distance^2 >= |a|^2 + (|b|^2 - 2 a.b)

A tile gives the bracket, and |a|^2 moves into the query's limit. Every error in a.b is charged to
the two squared lengths, each for its own point, which makes them the *terms* of the query and the
row. So a tile pays nothing for margins, and an outlier loosens no bounds but those of its block.

Over h columns, float32 errs by under (2h + 32)u (|a|^2 + |b|^2): 4u from centring, hu from the
squared lengths, hu from the product as 2|a||b| <= |a|^2 + |b|^2, and a few u from joining them.

The other norms sum plain differences, whose rounding the collector's prune radius allows for.
"""

from typing import Any, ClassVar

import numpy as np

from fastknn.core.shortlist import Shortlist, push16
from fastknn.runtime.arrays import Array, Array1, Array2, Array3
from fastknn.runtime.jit import helper
from fastknn.runtime.records import EMPTY, Record
from fastknn.runtime.simd.lanes import any_lane, bits, lines_within, lowest_bit, zero_tile
from fastknn.runtime.simd.memory import item, load16, on_stack, put, spread, store_tile
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS, maximum

SLAB_BLOCKS = 64  # At most this many blocks are scanned before the limits are tightened.
SPARE_BLOCKS = 15  # Entries at the end of an array by block, which is read in sixteens.
TILE_VALUES = TILE_QUERIES * TILE_ROWS


class Panel(Record):
    """Encoded rows in blocks of 16. A cell has whole blocks, padded with rows that never pass."""

    words: Array3[np.float32]  # (block, word, 16): values, or four codes in the bits of one.
    starts: Array3[np.float32]  # (block, segment, 16): the bits that sums of codes start from.
    scales: Array1[np.float32]  # For each block, the value of a code of 1. Has `SPARE_BLOCKS`.
    ids: Array2[np.int32]  # (block, 16)
    first_block: Array1[np.int64]  # For each cell, and one more for the end.
    origins: Array2[np.float32]  # (cell, column padded to eights): what is taken off its points.


class RowTerms(Record):
    """What the rows of a panel add to a tile's values. It is infinite for padding."""

    values: Array2[np.float32]  # (block, 16)
    least: Array1[np.float32]  # Of each block. Has `SPARE_BLOCKS`.


class EncodedQueries(Record):
    """Points encoded for one cell, a line each, with spare lines for a tile."""

    columns: int  # So many leading columns are read: a multiple of eight.
    charged: bool  # Whether `terms` pay for the codes' error: a bound does, an estimate does not.
    codes: Array3[np.float32]  # (segment, line, word), so that a tile reads at a fixed stride.
    squares: Array1[np.float32]
    terms: Array1[np.float32]
    scales: Array1[np.float32]


class Codec(Record):
    """An encoding of points, with its tile and the bound on that tile's error.

    A `point` and an `origin` are arrays of one length. Six queries start at the line `first`.
    """

    name: ClassVar[str]
    cycles_a_value: ClassVar[float]  # For one column of one query and one row.
    is_euclidean: ClassVar[bool] = True  # If not, a tile's values are gaps, with no terms.
    query_offset: ClassVar[int] = 0  # What is added to a query's codes.
    relative_error: ClassVar[float] = 0.0  # Of a wide point's codes, typically.

    def words(self, width: int) -> int:
        """How many words a point takes."""
        raise NotImplementedError

    def segments(self, width: int) -> int:
        """How many `starts` a row has."""
        raise NotImplementedError

    def new_codes(self, lines: int, columns: int) -> Array:
        raise NotImplementedError

    def error_shares(self, points: Array) -> Array:
        """About the share of each point's squared length that is charged for its codes' error."""
        raise NotImplementedError

    # Kernels call these.

    def size(self, point: Array, origin: Array) -> Any:
        """The squared length of a point less an origin, and the least scale for its codes."""
        raise NotImplementedError

    def write(
        self, point: Array, origin: Array, scale: Any, codes: Array, line: int, offset: int
    ) -> Any:
        """Write the words of a point less an origin, and return the squared length they lose."""
        raise NotImplementedError

    def charge(self, square: Any, loss: Any, columns: int) -> Any:
        """What a point's term pays for its `loss`."""
        return np.float32(0)

    def finish_block(self, panel: Panel, block: int) -> None:
        """Work out what else a block needs, once its words are written."""

    def values(
        self, panel: Panel, terms: RowTerms, queries: EncodedQueries, first: int, block: int
    ) -> Any:
        """The tile."""
        raise NotImplementedError

    def filter(self, tile: Tile, first: int, start: int, stop: int) -> None:
        """Shortlist the rows of a slab of blocks whose values are within their lines' limits."""
        for block in range(start, stop):
            values = self.values(tile.panel, tile.terms, tile.queries, first, block)
            shortlist_passing(tile, first, block, values)


class Tile(Record):
    """Six encoded queries on their way through a panel, and the rows that pass for each."""

    panel: Panel
    terms: RowTerms
    queries: EncodedQueries
    limits: Array1[np.float32]  # For each line, padded to eight.
    passed: Shortlist  # A run for each line,
    ends: Array1[np.int64]  # and where each run ends.
    # Where the rows seek neighbours too: a row also passes if its value, plus the query's term, is
    # within the row's own limit.
    row_limits: Array1[np.float32] = EMPTY


@helper
def shortlist_passing(tile: Tile, first: int, block: int, values: Any) -> None:
    limits = spread(tile.limits, 0, 1)
    if len(tile.row_limits):
        theirs = load16(tile.row_limits, block * TILE_ROWS) - spread(tile.queries.terms, first, 1)
        excess = values - maximum(limits, theirs)
        lines = lines_within(excess, zero_tile()) if any_lane(excess <= 0) else 0
    else:
        lines = lines_within(values, limits)
    if not lines:
        return
    stored = on_stack(np.float32, TILE_VALUES)
    store_tile(stored, 0, values, TILE_ROWS)
    while lines:
        line = lowest_bit(lines) >> 3
        lines &= -256 << 8 * line
        some, at = load16(stored, line * TILE_ROWS), block * TILE_ROWS
        passes = some <= item(tile.limits, line)
        if len(tile.row_limits):
            term = item(tile.queries.terms, first + line)
            passes = passes | (some <= load16(tile.row_limits, at) - term)
        end, ids = item(tile.ends, line), tile.panel.ids
        end = push16(tile.passed, end, stored, line * TILE_ROWS, ids, at, bits(passes))
        put(tile.ends, line, end)
