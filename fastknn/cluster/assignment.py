"""Lloyd's assignment step: each row's nearest centre.

A tile fills a table with each row's distances to all centres, and the least of a line is the likely
centre. Where that must be sure, the few centres that the table cannot rule out are measured in
float64. With many wide centres the tile is of bytes, which is quicker but gives only bounds.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastknn.core.codecs.choice import codecs_for
from fastknn.core.codecs.codec import Codec, EncodedQueries, Panel, RowTerms
from fastknn.core.codecs.float32 import L2Gaps
from fastknn.core.codecs.panels import (
    FillValues,
    encode_queries,
    fill_values,
    new_panel,
    new_queries,
    pack_blocks,
)
from fastknn.core.formulas import sqeuclidean
from fastknn.core.margins import Margins, prune_radius_for
from fastknn.core.norms import L2
from fastknn.core.shortlist import NO_LIMIT
from fastknn.core.space import euclidean_lengths
from fastknn.runtime.arrays import Array, Array2, aligned, frozen, padded
from fastknn.runtime.jit import helper, wide_kernel
from fastknn.runtime.records import EMPTY, Record
from fastknn.runtime.simd.lanes import bits, lane_min, lane_numbers16
from fastknn.runtime.simd.masks import each_bit
from fastknn.runtime.simd.memory import item, load16, put
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS, convert, minimum, where
from fastknn.runtime.threads import TASK_WORK

_BYTES = codecs_for(L2())[0]
_GAPS = L2Gaps()
_TABLE_VALUES = 2**12  # A table of this size stays in the first cache.
_ENCODING_CYCLES, _SETTLING_CYCLES = 150, 150  # For one row, on top of a cycle a column.


def assignment_cycles(clusters: int, width: int) -> float:
    """About what one row costs."""
    return min(_cycles(_GAPS, clusters, width), _cycles(_BYTES, clusters, width))


def _cycles(codec: Codec, clusters: int, width: int) -> float:
    tile = clusters * (0.3 + width * codec.cycles_a_value) + 40
    return tile if codec is _GAPS else tile + _ENCODING_CYCLES + _SETTLING_CYCLES + 2 * width


class Centres(Record):
    """The centres of one step, exact and packed."""

    panel: Panel
    terms: RowTerms
    fill: FillValues
    margins: Margins
    settles: bool  # Whether the table's choice is checked in float64.
    exact: Array2[np.float64] = EMPTY


class PreparedRows(NamedTuple):
    """Some rows, ready to be assigned any number of times."""

    rows: Array
    encoded: EncodedQueries  # A row's line of the table plus its term bounds its squared gaps.


@helper
def _least_column(table: Array, line: int) -> tuple[Any, Any]:
    """The first column that holds a line's least value, and that value."""
    width, numbers = table.shape[1], convert(lane_numbers16(), np.int32)
    lanes, columns = load16(table, line * width), numbers
    for first in range(TILE_ROWS, width, TILE_ROWS):
        values = load16(table, line * width + first)
        columns, lanes = where(values < lanes, numbers + first, columns), minimum(lanes, values)
    least = lane_min(lanes)
    return lane_min(where(lanes > least, width, columns)), least


@wide_kernel
def least_columns(table: Array, columns: Array, values: Array) -> None:
    for line in range(len(columns)):
        column, least = _least_column(table, line)
        put(columns, line, column)
        put(values, line, least)


@helper
def _settled(
    centres: Centres, rows: Array, encoded: Any, row: int, table: Array, line: int, likely: int
) -> tuple[Any, float]:
    """The first of a row's nearest centres, and its exact squared distance."""
    exact, margins, width = centres.exact, centres.margins, centres.exact.shape[1]
    start, label = row * rows.shape[1], np.int64(likely)
    best = sqeuclidean(rows, start, exact, label * width, width, exact)
    slack = margins.slack + margins.rounding * math.sqrt(item(encoded.squares, row))
    radius = prune_radius_for(margins, math.sqrt(best), slack)
    limit = min(radius * radius - item(encoded.terms, row), NO_LIMIT)
    for first in range(0, table.shape[1], TILE_ROWS):
        for place in each_bit(bits(load16(table, line * table.shape[1] + first) <= limit)):
            rival = first + place
            square = sqeuclidean(rows, start, exact, rival * width, width, exact)
            if square < best or (square == best and rival < label):
                label, best = np.int64(rival), square
    return label, best


@wide_kernel
def assign_rows(
    centres: Centres, rows: Array, encoded: Any, table: Array, labels: Array, squares: Array
) -> None:
    """Write each row's label, and its squared distance. `table` is scratch space."""
    for start in range(0, len(labels), len(table)):
        stop = min(start + len(table), len(labels))
        centres.fill(centres.panel, centres.terms, encoded, start, stop, table)
        for row in range(start, stop):
            label, least = _least_column(table, row - start)
            put(labels, row, label)
            put(squares, row, least)
            put(table, (row - start) * table.shape[1] + label, np.inf)  # Only its rivals stay.
        if not centres.settles:
            continue
        for row in range(start, stop):
            label, best = _settled(
                centres, rows, encoded, row, table, row - start, item(labels, row)
            )
            put(labels, row, label)
            put(squares, row, best)


class Assigner:
    """Assigns rows by their first `width` columns. `margins` are those of their points' space.

    Unless it is `exact`, a centre that is nearest but for the rounding of float32 may be taken.
    """

    def __init__(self, clusters: int, width: int, margins: Margins, exact: bool) -> None:
        self.cycles = assignment_cycles(clusters, width)
        self.clusters, self.width = clusters, width
        by_gaps = _cycles(_GAPS, clusters, width) + exact * _SETTLING_CYCLES
        in_bytes = bool(_BYTES.relative_error) and _cycles(_BYTES, clusters, width) < by_gaps
        self._codec = codec = _BYTES if in_bytes else _GAPS
        # The centres are one cell, whose padding repeats the last.
        ids = np.arange(padded(clusters, TILE_ROWS), dtype=np.int32).clip(max=clusters - 1)
        ids, origin = ids.reshape(-1, TILE_ROWS), np.zeros((1, padded(width, 8)), np.float32)
        panel, terms = new_panel(codec, width, ids, np.array([0, len(ids)]), origin)
        fill, settles = partial(fill_values, codec), exact or in_bytes
        self._centres = Centres(panel, terms, fill, margins, settles)

    def longest_span(self) -> int:
        """Rows to take at once: their points stay in cache, and Ctrl-C is seen."""
        return max(48, min(2**18 // self.width, int(TASK_WORK / self.cycles)))

    def prepare(self, rows: Array, points: Array) -> PreparedRows:
        """`points` are those of the `rows`, and are followed by spare ones."""
        count, columns = len(rows), padded(self.width, 8)
        if self._codec is _GAPS:  # Points are their own codes.
            zeros = np.zeros(len(points), np.float32)
            squares = euclidean_lengths(points) ** 2 if self._centres.settles else zeros
            return PreparedRows(
                rows, EncodedQueries(columns, True, points[None], squares, zeros, zeros)
            )
        encoded, origin = new_queries(_BYTES, count, columns), np.zeros(columns, np.float32)
        encode_queries(_BYTES, encoded, origin, points, np.arange(count, dtype=np.int32), count)
        return PreparedRows(rows, encoded)

    def move_centres(self, exact: Array, points: Array) -> None:
        """From now on, assign rows to these float64 centres, which have these `points`."""
        centres, codec = self._centres, self._codec
        panel, terms, centres.exact = centres.panel, centres.terms, frozen(exact, np.float64)
        cells, codes = np.zeros(len(panel.ids), np.int64), codec.new_codes(1, panel.origins.size)
        pack_blocks(codec, panel, terms, 0, cells, points.take(panel.ids.ravel(), 0), codes)
        terms.values.reshape(-1)[self.clusters :] = np.inf

    def assign(self, prepared: PreparedRows, labels: Array, squares: Array) -> None:
        """Write the rows' labels, and their float64 squares. Threads may do so at once."""
        columns = self._centres.panel.ids.size
        table = aligned((padded(1 + _TABLE_VALUES // columns, TILE_QUERIES), columns))
        assign_rows(self._centres, *prepared, table, labels, squares)
