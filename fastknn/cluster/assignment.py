"""Lloyd's assignment step: each row's nearest centre.

A tile fills a table with each row's distances to all centres, and the least of a line is the likely
centre. Where that must be sure, the few centres that the table cannot rule out are measured in
float64. With many wide centres the tile is of bytes, which is quicker but gives only bounds.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastknn.core.codecs.choice import codecs_for
from fastknn.core.codecs.codec import Codec
from fastknn.core.codecs.float32 import L2Gaps
from fastknn.core.codecs.panels import encode_queries, fill_values, new_queries, pack
from fastknn.core.formulas import sqeuclidean
from fastknn.core.margins import Margins, prune_radius_for
from fastknn.core.norms import L2
from fastknn.core.shortlist import NO_LIMIT
from fastknn.core.space import SPARE_ROWS, euclidean_lengths
from fastknn.core.tables import as_blocks, fill_table
from fastknn.runtime.arrays import Array, padded
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.lanes import bits, lane_min, lane_numbers16, lowest_bit
from fastknn.runtime.simd.memory import item, load16, put
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS, minimum
from fastknn.runtime.threads import TASK_WORK

_BYTES = codecs_for(L2())[0]
_GAPS = L2Gaps()
_TABLE_VALUES = 2**16  # A table of this size stays in a core's own cache.
_ENCODING_CYCLES, _SETTLING_CYCLES = 150, 150  # For one row, on top of a cycle a column.


def assignment_cycles(clusters: int, width: int) -> float:
    """About what one row costs."""
    return min(_cycles(_GAPS, clusters, width), _cycles(_BYTES, clusters, width))


def _cycles(codec: Codec, clusters: int, width: int) -> float:
    tile = clusters * (0.3 + width * codec.cycles_a_value) + 40
    return tile if codec is _GAPS else tile + _ENCODING_CYCLES + _SETTLING_CYCLES + 2 * width


@kernel
def least_columns(table: Array, columns: Array, values: Array) -> None:
    """The first column that holds each line's least value, and that value."""
    width = table.shape[1]
    for line in range(len(columns)):
        start = line * width
        lanes = load16(table, start)
        for at in range(start + TILE_ROWS, start + width, TILE_ROWS):
            lanes = minimum(lanes, load16(table, at))
        least, column = lane_min(lanes), 0
        for at in range(width - TILE_ROWS, -1, -TILE_ROWS):
            found = bits(load16(table, start + at) == least)
            column = at + lowest_bit(found) if found else column
        put(columns, line, column)
        put(values, line, least)


@kernel
def settle_labels(
    rows: Array,
    centres: Array,
    margins: Margins,
    table: Array,
    terms: Array,
    lengths: Array,
    labels: Array,
    squares: Array,
) -> None:
    """Change likely `labels` to the first of the nearest centres, and write the exact `squares`.

    A row's line of the table plus its term bounds its squared gaps. `lengths` are of its point.
    """
    width = centres.shape[1]
    for row in range(len(labels)):
        start, line, label = row * rows.shape[1], row * table.shape[1], np.int64(item(labels, row))
        best = sqeuclidean(rows, start, centres, label * width, width, centres)
        slack = margins.slack + margins.rounding * item(lengths, row)
        radius = prune_radius_for(margins, math.sqrt(best), slack)
        limit, likely = min(radius * radius - item(terms, row), NO_LIMIT), label
        for first in range(0, table.shape[1], TILE_ROWS):
            rivals = bits(
                (load16(table, line + first) <= limit) & (lane_numbers16() != likely - first)
            )
            while rivals:
                rival, rivals = first + lowest_bit(rivals), rivals & (rivals - 1)
                square = sqeuclidean(rows, start, centres, rival * width, width, centres)
                if square < best or (square == best and rival < label):
                    label, best = np.int64(rival), square
        put(labels, row, label)
        put(squares, row, best)


class PreparedRows(NamedTuple):
    """Some rows, ready to be assigned any number of times."""

    rows: Array
    operand: Any  # Their points with spare rows, or those points encoded.
    terms: Array
    lengths: Array


class Assigner:
    """Assigns rows by their first `width` columns. `margins` are those of their points' space.

    Unless it is `exact`, a centre that is nearest but for the rounding of float32 may be taken.
    """

    def __init__(self, clusters: int, width: int, margins: Margins, exact: bool) -> None:
        self.cycles = assignment_cycles(clusters, width)
        self.clusters, self.width, self._margins = clusters, width, margins
        by_gaps = _cycles(_GAPS, clusters, width) + exact * _SETTLING_CYCLES
        self._in_bytes = bool(_BYTES.relative_error) and _cycles(_BYTES, clusters, width) < by_gaps
        self._settles = exact or self._in_bytes

    def longest_span(self) -> int:
        """Rows to take at once: their points stay in cache, and Ctrl-C is seen."""
        return max(48, min(2**18 // self.width, int(TASK_WORK / self.cycles)))

    def prepare(self, rows: Array, points: Array) -> PreparedRows:
        """`points` are those of the `rows`, and are followed by spare ones."""
        count, columns = len(rows), padded(self.width, 8)
        if not self._in_bytes:
            lengths = euclidean_lengths(points) if self._settles else points[:0, 0]
            return PreparedRows(rows, points, np.zeros(len(lengths), np.float32), lengths)
        encoded, origin = new_queries(_BYTES, count, columns), np.zeros(columns, np.float32)
        encode_queries(_BYTES, encoded, origin, points, np.arange(count, dtype=np.int32), count)
        return PreparedRows(rows, encoded, encoded.terms, np.sqrt(encoded.squares))

    def for_centres(
        self, centres: Array, points: Array
    ) -> Callable[[PreparedRows, Array, Array], None]:
        """A function that writes rows' labels and float64 squares, for float64 `centres`."""
        fill = self._table_filler(points[: len(centres)])
        columns = padded(len(centres), TILE_ROWS)
        length = padded(max(48, _TABLE_VALUES // columns), TILE_QUERIES)

        def assign(prepared: PreparedRows, labels: Array, squares: Array) -> None:
            table = np.empty((min(length, len(labels)) + SPARE_ROWS, columns), np.float32)
            for start in range(0, len(labels), length):
                span = slice(start, min(start + length, len(labels)))
                fill(prepared.operand, span, table)
                least_columns(table, labels[span], squares[span])
                if self._settles:
                    rows, terms, lengths = (
                        prepared.rows[span],
                        prepared.terms[span],
                        prepared.lengths[span],
                    )
                    settle_labels(
                        rows,
                        centres,
                        self._margins,
                        table,
                        terms,
                        lengths,
                        labels[span],
                        squares[span],
                    )

        return assign

    def _table_filler(self, points: Array) -> Callable[[Any, slice, Array], None]:
        count, width = len(points), self.width
        if self._in_bytes:
            packed = pack(
                _BYTES,
                points.__getitem__,
                np.arange(count),
                np.array([count]),
                np.zeros((1, width)),
                1,
            )
            return lambda encoded, span, table: fill_values(
                _BYTES, *packed, encoded, span.start, span.stop, table
            )
        blocks = as_blocks(points[:, :width], np.inf)
        return lambda own, span, table: fill_table(
            _GAPS, own[span.start : span.stop + SPARE_ROWS], blocks, table
        )
