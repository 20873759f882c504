"""Building cells: train centres on a sample, then place and pack every row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastknn.cluster.assignment import Assigner
from fastknn.cluster.lloyd import Clustering
from fastknn.cluster.seeding import random_centres
from fastknn.core.codecs.codec import SPARE_BLOCKS, Codec, Panel, RowTerms
from fastknn.core.codecs.panels import pack
from fastknn.core.margins import CLAMP, cast_margins
from fastknn.core.norms import L2
from fastknn.core.rows import take
from fastknn.core.space import (
    SPARE_ROWS,
    Space,
    as_points,
    euclidean_lengths,
    new_points,
    point_power,
)
from fastknn.core.tables import as_blocks, distance_table
from fastknn.engines.engine import BuildTask
from fastknn.engines.ivf.cells import Cells, Quantiser
from fastknn.engines.ivf.ordering import order_rows
from fastknn.engines.ivf.pca_prefix import PcaPrefix
from fastknn.engines.ivf.refine_codes import (
    LARGEST_ROW_CODE,
    NO_REFINE_CODES,
    new_refine_codes,
    write_refine_codes,
)
from fastknn.runtime.arrays import Array, aligned
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.memory import item, put
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS
from fastknn.runtime.threads import run_spans

ROWS_A_CENTRE = 40
ITERATIONS = 4
FLAT_CELL = 4096
# Near points' rests lean the same way, so only this share of their squares adds to the distance.
_REST_SHARE = 0.4
_L2 = L2()


class _Points(NamedTuple):
    """What is clustered and packed for each row: its whole point, or its prefix."""

    of: Callable[[Any], Array]  # For ids; or for a span, and then with spare rows.
    width: int
    clustered: int  # So many leading columns decide a row's cell.
    # What the other columns add to a row's squared distance from its centre.
    bound_rests: Array | None = None
    estimate_rests: Array | None = None


class _Placed(NamedTuple):
    """Each row's nearest centre, and its squared distance: as clustered, and with either rest."""

    labels: Array
    squares: Array
    bounds: Array
    estimates: Array


def flat_cells(task: BuildTask, codec: Codec) -> Cells:
    rows, space, n_jobs = task.rows, task.space, task.n_jobs
    points, count = _whole_points(task), len(rows)
    cells, squares = -(-count // FLAT_CELL), np.empty(count, np.float32)

    def measure(span: slice) -> None:
        squares[span] = euclidean_lengths(points.of(span))[:-SPARE_ROWS] ** 2

    run_spans(measure, count, 2 * space.width + 20, n_jobs, max(1, 2**19 // space.width))
    # Each cell is a fair sample, so sorted rows do not bring ever nearer ones, cell after cell.
    labels = np.tile(np.arange(cells, dtype=np.int32), FLAT_CELL)[:count]
    order, starts = order_rows(labels, cells, squares, n_jobs)
    origins = np.zeros((cells, space.width), np.float32)
    return Cells(space, codec, *pack(codec, points.of, order, np.diff(starts), origins, n_jobs))


def kmeans_cells(task: BuildTask, clusters: int, codec: Codec, prefix: PcaPrefix | None) -> Cells:
    """At most so many `clusters`: those that get no rows are dropped."""
    rows, space, n_jobs = task.rows, task.space, task.n_jobs
    points, refine_codes = _whole_points(task), NO_REFINE_CODES
    if prefix is not None:
        points, refine_codes = _prefixes(task, prefix)
    width, clusters = points.clustered, min(clusters, len(rows))
    assigner = Assigner(clusters, width, cast_margins(width), exact=False)
    centres = _train(task, points, assigner)
    assigner.move_centres(centres, as_points(centres))
    placed = _place(points, len(rows), assigner, n_jobs)
    order, starts = order_rows(placed.labels, len(centres), placed.bounds, n_jobs)
    if space.metric.by_direction:
        # A row of no length looks a unit away, but ranks as root 2 would.
        zero = _Points(lambda _: _zero_point(space, prefix), points.width, points.clustered)
        label, square, _, _ = _place(zero, 1, assigner, 1)
        is_zero = (placed.squares == square) & (placed.labels == label)
        placed.estimates[is_zero] += min(space.scales[0], CLAMP) ** 2

    sizes = np.diff(starts)
    centres, sizes = centres[sizes > 0], sizes[sizes > 0]  # Drops coincident centres too.
    origins = np.zeros((len(centres), points.width), np.float32)
    origins[:, : points.clustered] = centres
    panel, terms = pack(codec, points.of, order, sizes, origins, n_jobs)
    quantiser = _quantiser(centres, panel, terms, placed, n_jobs)
    return Cells(space, codec, panel, terms, quantiser, prefix, refine_codes)


@kernel
def gather_squares(
    ids: Array, terms: Array, squares: Array, estimates: Array, out: Array, extremes: Array
) -> None:
    """The rows' `estimates` by block. `extremes` gets the least, and the greatest of `squares`."""
    for block in range(len(ids)):
        least, greatest = np.float32(np.inf), np.float32(0)
        for at in range(block * TILE_ROWS, (block + 1) * TILE_ROWS):
            row = item(ids, at)
            put(out, at, item(estimates, row) if item(terms, at) < np.inf else np.inf)
            least, greatest = min(least, item(out, at)), max(greatest, item(squares, row))
        put(extremes, 2 * block, least)
        put(extremes, 2 * block + 1, greatest)


def _quantiser(
    centres: Array, panel: Panel, terms: RowTerms, placed: _Placed, n_jobs: int | None
) -> Quantiser:
    estimates, extremes = aligned(panel.ids.shape), np.empty((len(panel.ids), 2), np.float32)

    def gather(span: slice) -> None:
        of_rows = placed.squares, placed.estimates
        gather_squares(
            panel.ids[span], terms.values[span], *of_rows, estimates[span], extremes[span]
        )

    run_spans(gather, len(estimates), 12 * TILE_ROWS, n_jobs)
    few_gaps = len(centres) ** 2 <= 2**20 + 4 * len(placed.labels)
    squared_gaps = distance_table(centres, centres, n_jobs) if few_gaps else np.empty((0, 0))
    return Quantiser(
        centres=as_blocks(centres, np.inf),
        radii=np.sqrt(np.maximum.reduceat(extremes[:, 1], panel.first_block[:-1])),
        gaps=np.sqrt(squared_gaps, dtype=np.float32),
        estimate_terms=RowTerms(
            estimates, np.append(extremes[:, 0], np.ones(SPARE_BLOCKS, np.float32))
        ),
    )


def _whole_points(task: BuildTask) -> _Points:
    rows, space = task.rows, task.space

    def points_of(chosen: Any) -> Array:
        return space.embed(rows[chosen] if isinstance(chosen, slice) else take(rows, chosen))

    return _Points(points_of, space.width, space.width)


@kernel
def measure_rests(
    prefixes: Array, lengths: Array, clustered: int, estimated: int, bound: Array, estimate: Array
) -> None:
    """The squares of the columns past the `clustered`: for a bound, and for an estimate."""
    for point in range(len(bound)):
        leading = point_power(_L2, prefixes, point, 0, clustered)
        middle = point_power(_L2, prefixes, point, clustered, estimated)
        put(bound, point, middle + point_power(_L2, prefixes, point, estimated, prefixes.shape[1]))
        unread = max(item(lengths, point) ** 2 - leading - middle, 0)
        put(estimate, point, middle + _REST_SHARE * unread)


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
        parts = prefix.clustered, prefix.estimated
        measure_rests(prefixes[span], lengths, *parts, bound[span], estimate[span])

    tiles, work = -(-count // TILE_QUERIES), TILE_QUERIES * width * (size / 24 + 2)
    run_spans(enter, tiles, work, n_jobs, max(8, 2**17 // width))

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


def _train(task: BuildTask, points: _Points, assigner: Assigner) -> Array:
    """Centres in float32, from a few of Lloyd's steps on a sample."""
    count, clusters = len(task.rows), assigner.clusters
    if clusters == count:
        return points.of(slice(0, count))[:count, : points.clustered]
    chosen = task.rng.choice(count, min(count, ROWS_A_CENTRE * clusters), replace=False)
    sample = points.of(chosen)[: len(chosen)]
    clustering = Clustering(sample, as_points, assigner, task.n_jobs)
    centres = random_centres(clustering, task.rng)
    for _ in range(ITERATIONS):
        clustering.assign(centres)
        centres = clustering.means(centres)
    return centres.astype(np.float32)


def _place(points: _Points, count: int, assigner: Assigner, n_jobs: int | None) -> _Placed:
    placed = _Placed(np.empty(count, np.int32), *np.empty((3, count), np.float32))
    with_rests = (placed.bounds, points.bound_rests), (placed.estimates, points.estimate_rests)

    def place(span: slice) -> None:
        own, squares = points.of(span), np.empty(span.stop - span.start)
        assigner.assign(assigner.prepare(own[: len(squares)], own), placed.labels[span], squares)
        placed.squares[span] = squares
        for sums, rests in with_rests:
            np.add(placed.squares[span], 0 if rests is None else rests[span], out=sums[span])

    run_spans(place, count, assigner.cycles, n_jobs, assigner.longest_span())
    return placed
