"""Building k-means cells: train centres on a sample, then place and pack every row."""

from collections.abc import Callable

import numpy as np

from fastknn.kernels.filters import Filter, Points
from fastknn.kernels.jit import Array, frozen
from fastknn.kernels.sketch import TAIL_BYTES, sketch_points
from fastknn.search.engines.cells import NO_SKETCHES, Cells, Clusters, pack
from fastknn.search.engines.head import Head, project
from fastknn.search.engines.means import cluster_means
from fastknn.search.engines.space import Space, embed, new_points, padded
from fastknn.search.engines.tables import SPARE_ROWS, as_panel, distance_table, nearest_centres
from fastknn.search.metrics import Metric
from fastknn.search.threads import run_spans

_ROWS_A_CENTRE = 40
_ITERATIONS = 4


def _with_spares(ids: Array) -> Array:
    return np.concatenate([ids, np.zeros(SPARE_ROWS, ids.dtype)])


def _project_all(
    rows: Array, metric: Metric, space: Space, head: Head, n_jobs: int | None
) -> tuple[Points, Array]:
    count, width, size = len(rows), len(space.centre), len(head.axes) * 16
    heads = Points(new_points(count, size), np.empty(count, np.float32))
    sketches = np.empty((count, padded(width, 16) + TAIL_BYTES), np.int8)

    def enter(span: slice) -> None:
        points = embed(rows[span], metric, space)
        sketch_points(points, sketches[span], 127)
        for whole, part in zip(heads, project(points, head), strict=True):
            whole[span] = part[:-SPARE_ROWS]

    run_spans(enter, count, width * (size / 16 + 2), n_jobs, max(48, 2**17 // width))
    return heads, frozen(sketches)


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
    points = new_points(*centres.shape)
    points[: len(centres), : centres.shape[1]] = centres
    squares = distance_table(points, as_panel(centres, np.inf))
    return frozen(np.sqrt(squares[: len(centres), : len(centres)]))


def cluster_cells(
    rows: Array,
    metric: Metric,
    space: Space,
    plan: tuple[int, Filter, Head | None],
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Cells:
    """Cells by a `plan`: at most so many clusters, their filter, and the head if any."""
    (clusters, kind, head), count = plan, len(rows)
    width, sketches = len(space.centre), NO_SKETCHES
    if head is not None:
        heads, sketches = _project_all(rows, metric, space, head, n_jobs)
        width = heads.heads.shape[1]

    def points_of(ids: Array) -> Points:
        if head is None:
            return project(embed(rows.take(ids, axis=0), metric, space), None)
        return Points(frozen(heads.heads.take(_with_spares(ids), axis=0)), frozen(heads.rests[ids]))

    def heads_of(span: slice) -> Array:
        if head is None:
            return embed(rows[span], metric, space)
        return heads.heads[span.start : span.stop + SPARE_ROWS]

    chosen = rng.choice(count, min(count, _ROWS_A_CENTRE * clusters), replace=False)
    centres = _train(points_of(chosen).heads, width, min(clusters, count), n_jobs)
    labels, squares = _place(heads_of, count, centres, n_jobs)
    used = np.bincount(labels, minlength=len(centres)) > 0  # Drops coincident centres too.
    centres, labels = centres[used], (np.cumsum(used, dtype=np.int32) - 1)[labels]
    farthest = np.zeros(len(centres), np.float32)
    np.maximum.at(farthest, labels, squares)
    bounds = Clusters(as_panel(centres, np.inf), frozen(np.sqrt(farthest)), _gaps(centres, count))
    return Cells(pack(points_of, labels, squares, centres, kind, n_jobs), bounds, head, sketches)
