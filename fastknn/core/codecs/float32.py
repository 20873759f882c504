"""The float32 tile: 6 points against a block of 16, summed in registers.

A *panel* holds points in blocks of 16, column by column: its shape is (block, column, 16). Arrays
of points have a spare row for each line of a tile past the first, so a last tile can read whole.
"""

from typing import Any, NamedTuple

from fastknn.core.norms import L1, L2, LInf, Norm, accumulate_gap
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel, variants
from fastknn.runtime.simd.lanes import bits, lane_min, lowest_bit, zero_tile
from fastknn.runtime.simd.memory import load16, put, spread, store_tile
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS, add_product, minimum

# `fill_table` sums this many columns at a time, so a sum has far fewer roundings than terms.
SEGMENT = 64


class Products(NamedTuple):
    """Dot products, in place of a norm of differences."""


def _add_products(kind: Products, sums: Any, queries: Any, rows: Any) -> Any:
    return add_product(sums, queries, rows)


def _add_gaps(norm: Norm, sums: Any, queries: Any, rows: Any) -> Any:
    return accumulate_gap(norm, sums, queries, rows)


_step = variants({Products: _add_products, L2: _add_gaps, L1: _add_gaps, LInf: _add_gaps})


@helper
def float_tile(
    kind: Products | Norm, points: Array, first: int, panel: Array, block: int, columns: Any
) -> Any:
    """Products or powers of six points from `first` with a block, over a range of columns."""
    sums, width = zero_tile(), points.shape[1]
    start, stop = columns
    own, theirs = first * width + start, block * panel.shape[1] + start
    for j in range(stop - start):
        rows = load16(panel, (theirs + j) * TILE_ROWS)
        sums = _step(kind, sums, spread(points, own + j, width), rows)
    return sums


@kernel
def fill_table(kind: Products | L2, points: Array, panel: Array, table: Array) -> None:
    """The product, or the squared distance, of each point with each one of the panel.

    `points` and `table` have spare rows.
    """
    width, count = panel.shape[1], len(points) - TILE_QUERIES + 1
    group = max(1, 4096 // width)  # Blocks that stay in cache together.
    for first_block in range(0, len(panel), group):
        for first in range(0, count, TILE_QUERIES):
            for block in range(first_block, min(first_block + group, len(panel))):
                sums = zero_tile()
                for start in range(0, width, SEGMENT):
                    columns = (start, min(start + SEGMENT, width))
                    sums = sums + float_tile(kind, points, first, panel, block, columns)
                at = first * table.shape[1] + block * TILE_ROWS
                store_tile(table, at, sums, table.shape[1])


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
