"""The float32 space that filters work in: choosing it, and turning rows into its points."""

import math
from typing import NamedTuple

import numpy as np

from fastknn.core.margins import (
    CLAMP,
    FINE_ROUNDING,
    FINE_UNDERFLOW,
    UNDERFLOW,
    Margins,
    cast_margins,
)
from fastknn.core.metrics import Metric
from fastknn.core.norms import L2, ROUNDING, Norm, accumulate, join_lanes, to_length
from fastknn.core.rows import Rows, widened
from fastknn.runtime.arrays import Array, frozen, padded
from fastknn.runtime.jit import helper, kernel, wide_kernel
from fastknn.runtime.simd.lanes import zeros16
from fastknn.runtime.simd.memory import item, load8, load16, put, store
from fastknn.runtime.simd.vector import TILE_QUERIES, convert, where
from fastknn.runtime.threads import run_spans

SPARE_ROWS = TILE_QUERIES - 1  # After the last point, so that a last tile can read whole.
_SAMPLE = 64
_CACHED_ROWS = 256
_LIFT_CYCLES = 20  # For one value, roughly.


@helper
def _embedded(value: float, centre: float, scale: float) -> float:
    scaled: float = (np.float64(value) - centre) * scale
    scaled = -CLAMP if scaled < -CLAMP else scaled  # NaN stays.
    return CLAMP if scaled > CLAMP else scaled


@helper
def embed_row(row: Array, centre: Array, scales: Array, point: Array) -> None:
    for j in range(len(row)):
        put(point, j, _embedded(item(row, j), item(centre, j), item(scales, j)))


@wide_kernel
def embed_rows(rows: Array, centre: Array, scales: Array, points: Array) -> None:
    """Write each row's point, with zeros in any further lines.

    A line is as long as a row, or padded to sixteens, and then with zeros.
    """
    width, stride, whole = rows.shape[1], points.shape[1], rows.shape[1] & -8
    for row in range(len(rows)):
        start, to = row * width, row * stride
        if stride >= 16:
            store(points, to + stride - 16, zeros16())
        for j in range(0, whole, 8):
            values = convert(load8(rows, start + j), np.float64)
            scaled = (values - load8(centre, j)) * load8(scales, j)
            clamped = where(scaled < -CLAMP, -CLAMP, scaled)
            store(points, to + j, convert(where(scaled > CLAMP, CLAMP, clamped), np.float32))
        for j in range(whole, width):
            put(points, to + j, _embedded(item(rows, start + j), item(centre, j), item(scales, j)))
    for at in range(len(rows) * stride, points.size):
        put(points, at, 0)


@kernel
def embed_columns(rows: Array, centre: Array, scales: Array, columns: Array, at: int) -> None:
    width = rows.shape[1]
    for first in range(0, len(rows), _CACHED_ROWS):
        for j in range(width):
            origin, scale, to = item(centre, j), item(scales, j), j * columns.shape[1] + at
            for row in range(first, min(first + _CACHED_ROWS, len(rows))):
                put(columns, to + row, _embedded(item(rows, row * width + j), origin, scale))


@helper
def point_power(norm: Norm, points: Array, point: int, start: int, stop: int) -> float:
    """The norm's power of a point's columns start:stop, which are multiples of 16."""
    powers, first = zeros16(), point * points.shape[1]
    for at in range(first + start, first + stop, 16):
        powers = accumulate(norm, powers, load16(points, at))
    return join_lanes(norm, powers)


@kernel
def point_lengths(norm: Norm, points: Array, start: int, stop: int, out: Array) -> None:
    for point in range(len(out)):
        put(out, point, to_length(norm, point_power(norm, points, point, start, stop)))


class Space(NamedTuple):
    """How the rows of a metric become points, and the margins that this calls for."""

    metric: Metric
    anchor: Array  # A central row.
    centre: Array  # The origin, among the lifted rows.
    scales: Array
    margins: Margins

    @property
    def width(self) -> int:
        return len(self.centre)

    def stand_ins(self, distances: Array) -> Array:
        """How far apart the points of rows at these distances are, if the metric `is_tight`."""
        if self.metric.lifted_distances is not None:
            distances = self.metric.lifted_distances(distances)
        with np.errstate(over="ignore"):
            return self.margins.stretch * (
                np.sqrt(distances) if self.margins.squared else distances
            )

    def embed(self, rows: Array) -> Array:
        """The points of `rows`, laid out by `new_points`."""
        points = empty_points(len(rows), self.width)
        self.embed_into(widened(rows), points)
        return points

    def embed_into(self, rows: Array, points: Array) -> None:
        """Write the points of C-ordered rows: unpadded, or laid out as by `new_points`."""
        embed_rows(self.lifted(rows), self.centre, self.scales, points)

    def embed_by_column(self, rows: Array, columns: Array, at: int) -> None:
        """Write the points of C-ordered rows, from the place `at` of each of `columns`."""
        embed_columns(self.lifted(rows), self.centre, self.scales, columns, at)

    def lifted(self, rows: Array, n_jobs: int | None = 1) -> Array:
        if (lift := self.metric.lift) is None:
            return rows
        lifted = np.empty((len(rows), self.width))
        if n_jobs == 1:
            lift(self.metric, rows, self.anchor, lifted)
        else:
            run_spans(
                lambda span: lift(self.metric, rows[span], self.anchor, lifted[span]),
                len(rows),
                _LIFT_CYCLES * self.width,
                n_jobs,
            )
        return lifted

    def fine_margins(self) -> Margins:
        """For points in float64."""
        unit = self.margins.stretch / self.metric.stretch
        return _margins(self.metric, self.centre, unit, FINE_ROUNDING, FINE_UNDERFLOW)


def _margins(
    metric: Metric, centre: Array, unit: float, rounding: float, underflow: float
) -> Margins:
    cast = cast_margins(len(centre), rounding, underflow)
    return Margins(
        stretch=metric.stretch * unit,
        squared=metric.squared,
        slack=cast.slack + unit * float(metric.slack + metric.rounding * np.abs(centre).sum()),
        rounding=cast.rounding + metric.rounding,
        growth=cast.growth + metric.rounding,
    )


def has_space(rows: Rows, metric: Metric) -> bool:
    """Whether the rows are dense, and a norm of their points can stand in for the metric."""
    return isinstance(rows, np.ndarray) and metric.has_norm


def _median(sample: Array) -> Array:
    return frozen(np.sort(sample, axis=0)[len(sample) // 2], np.float64)


def fit_space(rows: Array, metric: Metric) -> Space:
    """A space in which a typical row is near the origin, at a length of about 1."""
    sample = widened(rows[:: 1 + len(rows) // _SAMPLE])
    anchor = centre = _median(sample)
    if metric.lift is not None:
        lifted = np.empty((len(sample), len(anchor) + metric.added_columns))
        metric.lift(metric, sample, anchor, lifted)
        sample, centre = lifted, _median(lifted)
    sizes = np.abs((sample - centre) * metric.scales).max(axis=1)
    typical = float(_median(sizes)[0]) or float(sizes.max()) or 1.0
    unit = 2.0 ** -min(max(math.frexp(typical)[1], -500), 500)
    scales = frozen(np.full(len(centre), unit) * metric.scales)
    margins = _margins(metric, centre, unit, ROUNDING, UNDERFLOW)
    return Space(metric, anchor, centre, scales, margins)


def new_points(count: int, width: int) -> Array:
    """Zeroed points as tiles read them, with spare rows, and columns padded to sixteens."""
    return np.zeros((count + SPARE_ROWS, padded(width, 16)), np.float32)


def empty_points(count: int, width: int) -> Array:
    """`new_points`, for a kernel that writes them all."""
    return np.empty((count + SPARE_ROWS, padded(width, 16)), np.float32)


def as_points(vectors: Array) -> Array:
    """A copy of unpadded `vectors`, laid out by `new_points`."""
    points = new_points(*vectors.shape)
    points[: len(vectors), : vectors.shape[1]] = vectors
    return points


def euclidean_lengths(points: Array, start: int = 0, stop: int | None = None) -> Array:
    """Of points laid out by `new_points`, the spare rows too, in columns start:stop."""
    lengths = np.empty(len(points), np.float32)
    point_lengths(L2(), points, start, points.shape[1] if stop is None else stop, lengths)
    return lengths
