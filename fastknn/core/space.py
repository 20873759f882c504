"""Rows as float32 points: choosing the space of `kernels/space.py`, and entering it."""

import math
from typing import NamedTuple

import numpy as np

from fastknn.core.margins import UNDERFLOW, Margins, embed_rows, point_lengths
from fastknn.core.metrics import Metric
from fastknn.core.norms import ROUNDING, Norm
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.simd.vector import TILE_QUERIES
from fastknn.runtime.steps import Do, do_now

_SAMPLE = 64
_ALL = slice(None)


class Space(NamedTuple):
    anchor: Array  # A central row.
    centre: Array  # The origin, among the lifted rows.
    scales: Array
    margins: Margins


def _median(sample: Array) -> Array:
    return frozen(np.sort(sample, axis=0)[len(sample) // 2], np.float64)


def fit_space(rows: Array, metric: Metric) -> Space:
    """A space in which a typical row is near the origin, at a length of about 1."""
    sample = frozen(rows[:: 1 + len(rows) // _SAMPLE])
    anchor = centre = _median(sample)
    if metric.lift is not None:
        lifted = np.empty((len(sample), len(anchor) + metric.added_columns))
        metric.lift(metric, sample, anchor, lifted)
        sample, centre = lifted, _median(lifted)
    sizes = np.abs((sample - centre) * metric.scales).max(axis=1)
    typical = float(_median(sizes)[0]) or float(sizes.max()) or 1.0
    unit = 2.0 ** -min(max(math.frexp(typical)[1], -500), 500)
    scales = frozen(np.full(len(centre), unit) * metric.scales)
    # The cast costs u(2a + r), and a float32 power of w columns (w + 4)u. The formula's own
    # error, and that of the limits made from a reach, fit in what is added to those.
    margins = Margins(
        stretch=metric.stretch * unit,
        squared=metric.squared,
        slack=UNDERFLOW + unit * float(metric.slack + metric.rounding * np.abs(centre).sum()),
        rounding=4 * ROUNDING + metric.rounding,
        growth=1 + (len(centre) + 16) * ROUNDING + metric.rounding,
    )
    return Space(anchor, centre, scales, margins)


def embed_into(
    out: Array,
    at: int,
    steps: tuple[int, int],
    rows: Array,
    metric: Metric,
    space: Space,
    do: Do = do_now,
) -> None:
    """Write the points of `frozen` rows from a flat offset, with steps by row and by column."""
    if metric.lift is not None:
        lifted = np.empty((len(rows), len(space.centre)))
        do(metric.lift, metric, rows, space.anchor, lifted)
        rows = frozen(lifted)
    do(embed_rows, rows, space.centre, space.scales, out, at, *steps)


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned(shape: tuple[int, ...]) -> Array:
    """An empty float32 array that starts a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    spacious = np.empty(size + 16, np.float32)
    start = -spacious.ctypes.data % 64 // 4
    return spacious[start : start + size].reshape(shape)


def new_points(count: int, width: int) -> Array:
    """Zeroed points as tiles and sketches read them, with spare rows and columns."""
    return np.zeros((count + TILE_QUERIES - 1, padded(width, 16)), np.float32)


def embed(rows: Array, metric: Metric, space: Space, do: Do = do_now) -> Array:
    """The points of `rows`, laid out by `new_points`."""
    points = new_points(len(rows), len(space.centre))
    embed_into(points, 0, (points.shape[1], 1), frozen(rows), metric, space, do)
    return frozen(points)


def lengths_of(points: Array, norm: Norm, do: Do = do_now, columns: slice = _ALL) -> Array:
    """The lengths of points from `embed`, with the spare rows'."""
    lengths = np.empty(len(points), np.float32)
    do(point_lengths, norm, points, *columns.indices(points.shape[1])[:2], lengths)
    return frozen(lengths)
