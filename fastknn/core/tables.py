"""Tables of squared distances or of products between two sets of points, by the float32 tile.

One set comes as *blocks*: 16 points each, column by column, in the shape (block, column, 16).
"""

import numpy as np

from fastknn.core.codecs.float32 import Float32, L2Gaps, Products
from fastknn.core.space import SPARE_ROWS, as_points
from fastknn.runtime.arrays import Array, aligned, frozen
from fastknn.runtime.jit import wide_kernel
from fastknn.runtime.simd.lanes import zero_tile
from fastknn.runtime.simd.memory import store_tile
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS
from fastknn.runtime.threads import run_spans

# `fill_table` sums this many columns at a time, so a sum has far fewer roundings than terms.
SEGMENT = 64


@wide_kernel
def fill_table(codec: Float32, points: Array, blocks: Array, table: Array) -> None:
    """The codec's sum for each of `points` with each point of the blocks.

    `points` and `table` have spare rows.
    """
    width, count = blocks.shape[1], len(points) - SPARE_ROWS
    group = max(1, 4096 // width)  # Blocks that stay in cache together.
    for first_block in range(0, len(blocks), group):
        for first in range(0, count, TILE_QUERIES):
            for block in range(first_block, min(first_block + group, len(blocks))):
                sums = zero_tile()
                for start in range(0, width, SEGMENT):
                    stop = min(start + SEGMENT, width)
                    sums = sums + codec.tile(points, first, blocks, block, start, stop)
                at = first * table.shape[1] + block * TILE_ROWS
                store_tile(table, at, sums, table.shape[1])


def as_blocks(points: Array, fill: float, n_jobs: int | None = 1) -> Array:
    """Unpadded points as blocks, with `fill` in the places of the last that have no point."""
    (whole, odd), width = divmod(len(points), TILE_ROWS), points.shape[1]
    blocks = aligned((whole + (odd > 0), width, TILE_ROWS))
    turned = points[: whole * TILE_ROWS].reshape(whole, TILE_ROWS, width).transpose(0, 2, 1)
    run_spans(lambda span: np.copyto(blocks[span], turned[span]), whole, 50 * width, n_jobs)
    if odd:
        blocks[-1, :, :odd], blocks[-1, :, odd:] = points[-odd:].T, fill
    return frozen(blocks)


def new_table(points: Array, blocks: Array) -> Array:
    return np.empty((len(points), len(blocks) * TILE_ROWS), np.float32)


def _table(codec: Float32, left: Array, right: Array, n_jobs: int | None) -> Array:
    blocks, out = as_blocks(right, 0, n_jobs), np.empty((len(left), len(right)), np.float32)

    def fill(span: slice) -> None:
        points = as_points(left[span])
        table = new_table(points, blocks)
        fill_table(codec, points, blocks, table)
        out[span] = table[:-SPARE_ROWS, : len(right)]

    run_spans(fill, len(left), right.size / 16 + 2 * right.shape[1], n_jobs)
    return out


def distance_table(left: Array, right: Array, n_jobs: int | None = 1) -> Array:
    """The squared distance of each of `left` to each of `right`, in float32."""
    return _table(L2Gaps(), left, right, n_jobs)


def product_table(left: Array, right: Array, n_jobs: int | None = 1) -> Array:
    """`left @ right.T` in float32."""
    return _table(Products(), left, right, n_jobs)
