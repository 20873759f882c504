"""Building cells: train centres on a sample, then place and pack every row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastknn.cluster.assignment import (
    Assigner,
)
from fastknn.cluster.lloyd import Clustering
from fastknn.cluster.seeding import random_centres
from fastknn.core.codecs.codec import Codec, Panel, RowTerms
from fastknn.core.codecs.panels import pack
from fastknn.core.margins import CLAMP, cast_margins
from fastknn.core.rows import take
from fastknn.core.space import SPARE_ROWS, Space, as_points, euclidean_lengths, new_points
from fastknn.core.tables import as_blocks, distance_table
from fastknn.engines.engine import BuildTask
from fastknn.engines.ivf.cells import Cells, Quantiser
from fastknn.engines.ivf.pca_prefix import PcaPrefix
from fastknn.engines.ivf.refine_codes import LARGEST_ROW_CODE, new_refine_codes, write_refine_codes
from fastknn.runtime.arrays import Array
from fastknn.runtime.simd.vector import TILE_QUERIES
from fastknn.runtime.threads import run_spans

ROWS_A_CENTRE = 40
ITERATIONS = 4
_FLAT_CELL = 4096
# Near points' rests lean the same way, so only this share of their squares adds to the distance.
_REST_SHARE = 0.4


class _Points(NamedTuple):
    """What is clustered and packed for each row: its whole point, or its prefix."""

    of: Callable[[Any], Array]  # For ids; or for a span, and then with spare rows.
    width: int
    clustered: int  # So many leading columns decide a row's cell.
    # What the other columns add to a row's squared distance from its centre.
    bound_rests: Any = np.float32(0)
    estimate_rests: Any = np.float32(0)


def flat_cells(task: BuildTask, codec: Codec) -> Cells:
    rows, space, n_jobs = task.rows, task.space, task.n_jobs
    points, count = _whole_points(task), len(rows)
    cells, squares = -(-count // _FLAT_CELL), np.empty(count, np.float32)

    def measure(span: slice) -> None:
        squares[span] = euclidean_lengths(points.of(span))[:-SPARE_ROWS] ** 2

    run_spans(measure, count, 2 * space.width + 20, n_jobs, max(1, 2**17 // space.width))
    # Each cell is a fair sample, so sorted rows do not bring ever nearer ones, cell after cell.
    labels, origins = np.arange(count) % cells, np.zeros((cells, space.width), np.float32)
    return Cells(space, codec, *_pack(codec, points, labels, squares, origins, n_jobs))


def kmeans_cells(task: BuildTask, clusters: int, codec: Codec, prefix: PcaPrefix | None) -> Cells:
    """At most so many `clusters`: those that get no rows are dropped."""
    rows, space, n_jobs = task.rows, task.space, task.n_jobs
    points, refine_codes = _whole_points(task), np.empty((0, 0), np.int8)
    if prefix is not None:
        points, refine_codes = _prefixes(task, prefix)
    centres = _train(task, points, min(clusters, len(rows)))
    labels, squares = _place(points.of, len(rows), centres, n_jobs)
    used = np.bincount(labels, minlength=len(centres)) > 0  # Drops coincident centres too.
    centres, labels = centres[used], (np.cumsum(used, dtype=np.int32) - 1)[labels]
    farthest = np.zeros(len(centres), np.float32)
    np.maximum.at(farthest, labels, squares)
    origins = np.zeros((len(centres), points.width), np.float32)
    origins[:, : points.clustered] = centres
    panel, terms = _pack(codec, points, labels, squares + points.bound_rests, origins, n_jobs)

    estimates = squares + points.estimate_rests
    if (
        space.metric.by_direction
    ):  # A row of no length looks a unit away, but ranks as root 2 would.
        label, square = _place(lambda _: _zero_point(space, prefix), 1, centres, 1)
        estimates[(squares == square) & (labels == label)] += min(space.scales[0], CLAMP) ** 2
    estimates = np.where(terms.values < np.inf, estimates[panel.ids], terms.values)
    few_gaps = len(centres) ** 2 <= 2**20 + 4 * len(rows)
    quantiser = Quantiser(
        centres=as_blocks(centres, np.inf),
        radii=np.sqrt(farthest),
        gaps=np.sqrt(distance_table(centres, centres))
        if few_gaps
        else np.empty((0, 0), np.float32),
        estimate_terms=RowTerms(estimates, estimates.min(axis=1)),
    )
    return Cells(space, codec, panel, terms, quantiser, prefix, refine_codes)


def _whole_points(task: BuildTask) -> _Points:
    rows, space = task.rows, task.space

    def points_of(chosen: Any) -> Array:
        return space.embed(rows[chosen] if isinstance(chosen, slice) else take(rows, chosen))

    return _Points(points_of, space.width, space.width)


def _prefixes(task: BuildTask, prefix: PcaPrefix) -> tuple[_Points, Array]:
    """All rows' prefixes, and their refine codes."""
    rows, space, n_jobs = task.rows, task.space, task.n_jobs
    count, width, size = len(rows), space.width, prefix.size
    prefixes, (bound, estimate) = new_points(count, size), np.empty((2, count), np.float32)
    codes = new_refine_codes(count, width, np.int8)

    def enter(tiles: slice) -> None:
        span = slice(tiles.start * TILE_QUERIES, tiles.stop * TILE_QUERIES)
        points = space.embed(rows[span])
        write_refine_codes(points, codes[span], LARGEST_ROW_CODE)
        lengths = euclidean_lengths(points)
        prefix.project(points, lengths, prefixes[span])
        own = prefixes[span][: len(points) - SPARE_ROWS]
        bound[span] = euclidean_lengths(own, prefix.clustered) ** 2
        estimate[span] = euclidean_lengths(own, prefix.clustered, prefix.estimated) ** 2
        estimate[span] += _REST_SHARE * prefix.squared_rests(lengths[: len(own)], own)

    tiles, work = -(-count // TILE_QUERIES), TILE_QUERIES * width * (size / 24 + 2)
    run_spans(enter, tiles, work, n_jobs, max(8, 2**15 // width))

    def prefixes_of(chosen: Any) -> Array:
        is_span = isinstance(chosen, slice)
        return (
            prefixes[chosen.start : chosen.stop + SPARE_ROWS] if is_span else take(prefixes, chosen)
        )

    return _Points(prefixes_of, size, prefix.clustered, bound, estimate), codes


def _zero_point(space: Space, prefix: PcaPrefix | None) -> Array:
    point = space.embed(np.zeros((1, len(space.anchor))))
    if prefix is None:
        return point
    projected = new_points(1, prefix.size)
    prefix.project(point, euclidean_lengths(point), projected)
    return projected


def _assigner(clusters: int, width: int) -> Assigner:
    return Assigner(clusters, width, cast_margins(width), exact=False)


def _train(task: BuildTask, points: _Points, clusters: int) -> Array:
    """Centres in float32, from a few of Lloyd's steps on a sample."""
    count, width = len(task.rows), points.clustered
    chosen = task.rng.choice(count, min(count, ROWS_A_CENTRE * clusters), replace=False)
    sample = points.of(chosen)[: len(chosen)]
    clustering = Clustering(sample, as_points, _assigner(clusters, width), task.n_jobs)
    centres = random_centres(clustering, task.rng)
    for _ in range(ITERATIONS):
        clustering.assign(centres)
        centres = clustering.means(centres)
    return centres.astype(np.float32)


def _place(
    points_of: Callable[[slice], Array], count: int, centres: Array, n_jobs: int | None
) -> tuple[Array, Array]:
    """Each point's nearest centre, and its squared distance."""
    labels, squares, assigner = (
        np.empty(count, np.int32),
        np.empty(count),
        _assigner(*centres.shape),
    )
    assign = assigner.for_centres(centres.astype(np.float64), as_points(centres))

    def place(span: slice) -> None:
        points = points_of(span)
        assign(
            assigner.prepare(points[: span.stop - span.start], points), labels[span], squares[span]
        )

    run_spans(place, count, assigner.cycles, n_jobs, assigner.longest_span())
    return labels, squares.astype(np.float32)


def _pack(
    codec: Codec, points: _Points, labels: Array, squares: Array, origins: Array, n_jobs: int | None
) -> tuple[Panel, RowTerms]:
    """Pack points by cell, and then by their float32 `squares` from its origin."""
    # NumPy sorts 16 bits in linear time, and the leading ones are enough.
    order = np.argsort((squares.view(np.uint32) >> 15).astype(np.uint16), kind="stable")
    order = order[np.argsort(labels.astype(np.min_scalar_type(len(origins)))[order], kind="stable")]
    sizes = np.bincount(labels, minlength=len(origins))
    return pack(codec, points.of, order, sizes, origins, n_jobs)
