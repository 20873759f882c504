"""Building k-means cells: train centres on a sample, then place and pack every row."""

from collections.abc import Callable

import numpy as np

from fastknn.cluster.means import cluster_means
from fastknn.core.codecs.codec import Codec
from fastknn.core.margins import CLAMP
from fastknn.core.metrics import Metric
from fastknn.core.norms import L2
from fastknn.core.space import Space, embed, lengths_of, new_points, padded
from fastknn.core.tables import SPARE_ROWS, as_panel, as_points, distance_table, nearest_centres
from fastknn.engines.ivf.cells import NO_REFINE_CODES, Cells, Clusters, pack
from fastknn.engines.ivf.pca_prefix import PcaPrefix, new_prefixes, project, squared_rests
from fastknn.engines.ivf.refine_codes import TAIL_BYTES, write_refine_codes
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS
from fastknn.runtime.threads import run_spans

_ROWS_A_CENTRE = 40
_ITERATIONS = 4
# Near points' rests lean the same way, so only this share of their squares adds to the distance.
_REST_SHARE = 0.4


def _with_spares(ids: Array) -> Array:
    return np.concatenate([ids, np.zeros(SPARE_ROWS, ids.dtype)])


def _project_all(
    rows: Array, metric: Metric, space: Space, head: PcaPrefix, n_jobs: int | None
) -> tuple[Array, Array, Array]:
    """Heads, sketches, and what the columns that are not clustered add to each row's squared
    distance from its centre: first for a bound, then for an estimate."""
    count, width, size = len(rows), len(space.centre), len(head.axes) * TILE_ROWS
    heads, added = new_points(count, size), np.empty((2, count), np.float32)
    sketches = np.empty((count, padded(width, 16) + TAIL_BYTES), np.int8)

    def enter(tiles: slice) -> None:
        span = slice(tiles.start * TILE_QUERIES, tiles.stop * TILE_QUERIES)
        points = embed(rows[span], metric, space)
        write_refine_codes(points, sketches[span], 127)
        lengths, own = lengths_of(points, L2()), heads[span]
        project(points, lengths, head, own)
        own = frozen(own[: len(points) - SPARE_ROWS])
        rests = squared_rests(lengths[: len(own)], own, head)
        bound, estimate = (
            lengths_of(own, L2(), columns=slice(head.clustered, stop)) ** 2
            for stop in (size, head.estimated)
        )
        added[:, span] = bound, estimate + _REST_SHARE * rests

    tiles, work = -(-count // TILE_QUERIES), TILE_QUERIES * width * (size / 24 + 2)
    run_spans(enter, tiles, work, n_jobs, max(8, 2**15 // width))
    return heads, frozen(sketches), added


def _place(
    heads_of: Callable[[slice], Array], count: int, centres: Array, n_jobs: int | None
) -> tuple[Array, Array]:
    """Each point's nearest centre, and its squared distance. `heads_of` adds the spare rows."""
    labels, squares = np.empty(count, np.int32), np.empty(count, np.float32)
    panel, width = as_panel(centres, np.inf), centres.shape[1]

    def place(span: slice) -> None:
        nearest_centres(heads_of(span), panel, labels[span], squares[span])

    work = centres.size // 12 + 2 * width + 50
    run_spans(place, count, work, n_jobs, max(48, min(2**17 // width, 2**25 // work)))
    return labels, squares


def _train(sample: Array, width: int, clusters: int, n_jobs: int | None) -> Array:
    def heads_of(span: slice) -> Array:
        return sample[span.start : span.stop + SPARE_ROWS]

    centres = frozen(sample[:clusters, :width], np.float64)
    for _ in range(_ITERATIONS):
        labels, _ = _place(heads_of, len(sample) - SPARE_ROWS, centres, n_jobs)
        centres = cluster_means(sample, labels, centres, n_jobs)
    return centres.astype(np.float32)


def _gaps(centres: Array, rows: int) -> Array:
    if len(centres) ** 2 > 2**20 + 4 * rows:
        return frozen(np.empty((0, 0), np.float32))
    squares = distance_table(as_points(centres), as_panel(centres, np.inf))
    return frozen(np.sqrt(squares[: len(centres), : len(centres)]))


def _place_zero(
    metric: Metric, space: Space, head: PcaPrefix | None, centres: Array
) -> tuple[Array, Array]:
    point = embed(np.zeros((1, len(space.anchor))), metric, space)
    if head is not None:
        point = new_prefixes(point, lengths_of(point, L2()), head)
    return _place(lambda _: point, 1, centres, 1)


def cluster_cells(
    rows: Array,
    metric: Metric,
    space: Space,
    plan: tuple[int, Codec, PcaPrefix | None],
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Cells:
    """Cells by a `plan`: at most so many clusters, their filter, and the head if any."""
    (clusters, kind, head), count = plan, len(rows)
    width = clustered = len(space.centre)
    sketches, added = NO_REFINE_CODES, np.zeros((2, 1), np.float32)
    if head is not None:
        heads, sketches, added = _project_all(rows, metric, space, head, n_jobs)
        width, clustered = heads.shape[1], head.clustered

    def points_of(ids: Array) -> Array:
        if head is None:
            return embed(rows.take(ids, axis=0), metric, space)
        return frozen(heads.take(_with_spares(ids), axis=0))

    def heads_of(span: slice) -> Array:
        if head is None:
            return embed(rows[span], metric, space)
        return heads[span.start : span.stop + SPARE_ROWS]

    chosen = rng.choice(count, min(count, _ROWS_A_CENTRE * clusters), replace=False)
    centres = _train(points_of(chosen), clustered, min(clusters, count), n_jobs)
    labels, squares = _place(heads_of, count, centres, n_jobs)
    used = np.bincount(labels, minlength=len(centres)) > 0  # Drops coincident centres too.
    centres, labels = centres[used], (np.cumsum(used, dtype=np.int32) - 1)[labels]
    farthest = np.zeros(len(centres), np.float32)
    np.maximum.at(farthest, labels, squares)
    origins = np.pad(centres, ((0, 0), (0, width - clustered)))
    panel = pack(points_of, labels, squares + added[0], origins, kind, n_jobs)
    estimates = squares + added[1]
    if metric.by_direction:  # A row of no length looks a unit away, but ranks as root 2 would.
        label, square = _place_zero(metric, space, head, centres)
        estimates[(squares == square) & (labels == label)] += min(space.scales[0], CLAMP) ** 2
    estimates = np.where(panel.squares < np.inf, estimates[panel.ids], panel.squares)
    bounds = (as_panel(centres, np.inf), np.sqrt(farthest), _gaps(centres, count), estimates)
    return Cells(panel, Clusters(*map(frozen, bounds)), head, sketches)
