"""Lloyd's assignment step: each row's nearest centre, or the first of the nearest.

The rows play the queries. A tile bounds their distances to all centres, and only the centres that
those bounds cannot rule out are measured, in float64.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastknn.core.codecs.choice import codecs_for
from fastknn.core.codecs.codec import EncodedQueries, Panel, RowTerms
from fastknn.core.codecs.panels import FillValues, encode_queries, fill_values, new_queries, pack
from fastknn.core.formulas import sqeuclidean
from fastknn.core.margins import Margins, prune_radius_for
from fastknn.core.norms import L2
from fastknn.core.shortlist import NO_LIMIT
from fastknn.core.tables import least_of_line
from fastknn.runtime.arrays import Array, Array2, padded
from fastknn.runtime.jit import kernel
from fastknn.runtime.records import Record
from fastknn.runtime.simd.lanes import bits, lowest_bit
from fastknn.runtime.simd.memory import item, load16, put
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS

_CODEC = codecs_for(L2())[0]


class EncodedRows(NamedTuple):
    """Some rows, ready to be assigned any number of times."""

    rows: Array
    queries: EncodedQueries


class Centres(Record):
    values: Array2[np.float64]  # They may lack the rows' last columns.
    panel: Panel
    terms: RowTerms
    margins: Margins
    fill: FillValues


def encode_rows(rows: Array, points: Array, width: int) -> EncodedRows:
    """Encode `rows` by the first `width` columns of their `points`."""
    count, columns = len(rows), padded(width, 8)
    queries, origin = new_queries(_CODEC, count, columns), np.zeros(columns, np.float32)
    encode_queries(_CODEC, queries, origin, points, np.arange(count, dtype=np.int32), count)
    return EncodedRows(rows, queries)


def pack_centres(centres: Array, points: Array, margins: Margins) -> Centres:
    """Pack float64 `centres` by their `points`, in the space whose `margins` are given."""
    (count, width), order = centres.shape, np.arange(len(centres))
    packed = pack(_CODEC, points.__getitem__, order, np.array([count]), np.zeros((1, width)), 1)
    return Centres(centres, *packed, margins, partial(fill_values, _CODEC))


def assignment_cycles(clusters: int, width: int) -> float:
    """About what one row costs."""
    return clusters * (0.4 + width * _CODEC.cycles_a_value) + width + 100


def assign(encoded: EncodedRows, centres: Centres, labels: Array, squares: Array) -> None:
    """Write each row's nearest centre, and its squared distance."""
    table = np.empty((TILE_QUERIES, centres.panel.ids.size), np.float32)
    assign_rows(encoded.rows, encoded.queries, centres, table, labels, squares)


@kernel
def assign_rows(
    rows: Array, queries: EncodedQueries, centres: Centres, table: Array, labels: Array, out: Array
) -> None:
    values, margins, width = centres.values, centres.margins, centres.values.shape[1]
    for row in range(len(labels)):
        line, start = row % TILE_QUERIES, row * rows.shape[1]
        if line == 0:
            centres.fill(centres.panel, centres.terms, queries, row, table)
        likely, _ = least_of_line(table, line)
        label, best = likely, sqeuclidean(rows, start, values, likely * width, width, values)
        slack = margins.slack + margins.rounding * math.sqrt(item(queries.squares, row))
        radius = prune_radius_for(margins, math.sqrt(best), slack)
        limit = min(radius * radius - item(queries.terms, row), NO_LIMIT)
        put(table, line * table.shape[1] + likely, np.inf)
        for first in range(0, table.shape[1], TILE_ROWS):
            rivals = bits(load16(table, line * table.shape[1] + first) <= limit)
            while rivals:
                rival, rivals = first + lowest_bit(rivals), rivals & (rivals - 1)
                square = sqeuclidean(rows, start, values, rival * width, width, values)
                if square < best or (square == best and rival < label):
                    label, best = rival, square
        put(labels, row, label)
        put(out, row, best)
