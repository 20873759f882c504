"""The two steps of Lloyd's k-means."""

import math
from typing import NamedTuple

import numpy as np

from fastknn.core.codecs.codec import (
    SLAB_LINES,
    TILE_VALUES,
    Encoded,
    Panel,
    Tile,
    encode_query,
    prepare_slab,
    tile_bounds,
)
from fastknn.core.formulas import sqeuclidean
from fastknn.core.margins import Margins, prune_radius_for
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.lanes import bits, lane_min, lowest_bit, zeros8
from fastknn.runtime.simd.memory import item, load8, load16, on_stack, put, store
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS


@kernel
def add_rows(rows: Array, labels: Array, sums: Array, first: int, stop: int) -> None:
    """Add the rows of clusters first:stop to their `sums`, which may lack the last columns."""
    width = sums.shape[1]
    for row in range(len(labels)):
        if first <= item(labels, row) < stop:
            source, target = row * rows.shape[1], item(labels, row) * width
            for j in range(width):
                put(sums, target + j, item(sums, target + j) + np.float64(item(rows, source + j)))


class Assignment(NamedTuple):
    """Rows with their nearest centres so far."""

    rows: Array
    lengths: Array  # Of their points.
    packed_squares: Array  # The panel's `squares`, as they were packed.
    labels: Array
    squares: Array  # Exact, to those centres.
    margins: Margins


@kernel
def encode_centres(panel: Panel, centres: Array, encoded: Encoded, count: int) -> None:
    for centre in range(count):
        encode_query(panel, 0, centres, centre, encoded, centre)


@helper
def _assign(state: Assignment, panel: Panel, row: int, label: int, square: float) -> None:
    put(state.labels, row, label)
    put(state.squares, row, square)
    slack = state.margins.slack + state.margins.rounding * item(state.lengths, row)
    reach = prune_radius_for(state.margins, math.sqrt(square), slack)
    allowed = min(reach * reach, 2.0**110)  # Finite, and beyond any two points.
    put(panel.squares, row, item(state.packed_squares, row) - allowed)


@kernel
def relabel(
    state: Assignment, panel: Panel, centres: Array, encoded: Encoded, start: int, stop: int
) -> None:
    """Move each of rows start:stop to its nearest centre, or to the first of the nearest.

    The rows are packed once, in order, and the centres play the queries. But here the reach belongs
    to the row: its distance to its centre, which rules out nearly all others. Its square is taken
    off the row's own in the panel.
    """
    rows, (count, width), limits = state.rows, centres.shape, on_stack(np.float32, 8)
    needed, values = on_stack(np.int32, SLAB_LINES), on_stack(np.float32, TILE_VALUES)
    for top in range(start, stop, TILE_ROWS):
        block, real = top // TILE_ROWS, min(TILE_ROWS, stop - top)
        for row in range(top, top + real):
            label = item(state.labels, row)
            square = sqeuclidean(rows, row * width, centres, label * width, width, centres)
            _assign(state, panel, row, label, square)
        put(panel.shared, 2 * block + 1, lane_min(load16(panel.squares, top)))
        for first in range(0, count, TILE_QUERIES):
            store(limits, 0, zeros8() - load8(encoded.squares, first))
            tile = Tile(first, limits, needed, values)
            prepare_slab(panel.filter, panel, (block, block + 1), encoded, tile)
            if not tile_bounds(panel.filter, panel, block, encoded, tile):
                continue
            for centre in range(first, min(first + TILE_QUERIES, count)):
                passed = load16(values, (centre - first) * TILE_ROWS) <= item(
                    limits, centre - first
                )
                chosen = bits(passed & (load16(state.labels, top) != centre)) & ((1 << real) - 1)
                while chosen:
                    row, chosen = top + lowest_bit(chosen), chosen & (chosen - 1)
                    square = sqeuclidean(rows, row * width, centres, centre * width, width, centres)
                    best = item(state.squares, row)
                    if square < best or (square == best and centre < item(state.labels, row)):
                        _assign(state, panel, row, centre, square)
