"""Tables of squared distances between two sets of points, by the float32 tile."""

import numpy as np

from fastknn.core.codecs.float32 import Products, fill_table, least_columns
from fastknn.core.norms import L2
from fastknn.core.space import aligned, new_points, padded
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS
from fastknn.runtime.steps import Do, do_now
from fastknn.runtime.threads import run_spans

SPARE_ROWS = TILE_QUERIES - 1
_TABLE_VALUES = 2**16  # A table of this size stays in a core's own cache.


def as_panel(points: Array, fill: float) -> Array:
    """Unpadded points as a panel, with `fill` in the places of a last block that have no point."""
    whole = np.full((padded(len(points), TILE_ROWS), points.shape[1]), fill, np.float32)
    whole[: len(points)] = points
    panel = aligned((len(whole) // TILE_ROWS, points.shape[1], TILE_ROWS))
    panel[...] = whole.reshape(-1, TILE_ROWS, points.shape[1]).transpose(0, 2, 1)
    return frozen(panel)


def as_points(vectors: Array) -> Array:
    """A copy of unpadded `vectors`, laid out by `new_points`."""
    points = new_points(*vectors.shape)
    points[: len(vectors), : vectors.shape[1]] = vectors
    return points


def product_table(left: Array, right: Array, n_jobs: int | None = 1) -> Array:
    """`left @ right.T` in float32."""
    panel, out = as_panel(right, 0), np.empty((len(left), len(right)), np.float32)

    def multiply(span: slice) -> None:
        points = frozen(as_points(left[span]))
        table = np.empty((len(points), len(panel) * TILE_ROWS), np.float32)
        fill_table(Products(), points, panel, table)
        out[span] = table[:-SPARE_ROWS, : len(right)]

    run_spans(multiply, len(left), right.size / 16, n_jobs)
    return out


def distance_table(points: Array, panel: Array, do: Do = do_now) -> Array:
    """Squared distances: a line for each of `points`, spare rows too, and a column for each place
    of the panel."""
    out = np.empty((len(points), len(panel) * TILE_ROWS), np.float32)
    out[-SPARE_ROWS:] = 0
    do(fill_table, L2(), frozen(points), panel, out)
    return out


def nearest_centres(points: Array, centres: Array, labels: Array, squares: Array) -> None:
    """Write each point's nearest in a panel of centres, and its squared distance."""
    step = padded(max(48, _TABLE_VALUES // (len(centres) * TILE_ROWS)), TILE_QUERIES)
    table = np.empty((min(step, len(labels)) + SPARE_ROWS, len(centres) * TILE_ROWS), np.float32)
    for start in range(0, len(labels), step):
        fill_table(L2(), frozen(points[start : start + step + SPARE_ROWS]), centres, table)
        least_columns(table, labels[start : start + step], squares[start : start + step])
