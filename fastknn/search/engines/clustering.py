"""Building k-means cells: train centres on a sample, then place and pack every row."""

from collections.abc import Callable

import numpy as np

from fastknn.kernels.filters import Filter, Points
from fastknn.kernels.jit import Array, frozen
from fastknn.kernels.sketch import SKETCH_TERMS, Sketches, sketch_points
from fastknn.search.engines.cells import NO_SKETCHES, Cells, Clusters, pack
from fastknn.search.engines.head import Head, project
from fastknn.search.engines.lloyd import lloyd_step, means
from fastknn.search.engines.space import Space, embed, new_points, padded
from fastknn.search.engines.tables import SPARE_ROWS, as_panel, distance_table, nearest_centres
from fastknn.search.metrics import Metric
from fastknn.search.threads import run_spans

_ROWS_A_CENTRE = 40
_ITERATIONS = 5


def _with_spares(ids: Array) -> Array:
    return np.concatenate([ids, np.zeros(SPARE_ROWS, ids.dtype)])


def _project_all(
    rows: Array, metric: Metric, space: Space, head: Head, n_jobs: int | None
) -> tuple[Points, Sketches]:
    count, width, size = len(rows), len(space.centre), len(head.axes) * 16
    heads = Points(np.empty((count, size), np.float32), np.empty(count, np.float32))
    codes = np.empty((count, padded(width, 16)), np.int8)
    sketches = Sketches(codes, np.empty((count, SKETCH_TERMS)))

    def enter(span: slice) -> None:
        points = embed(rows[span], metric, space)
        sketch_points(points, Sketches(*(array[span] for array in sketches)), 127)
        for whole, part in zip(heads, project(points, head), strict=True):
            whole[span] = part[:-SPARE_ROWS]

    run_spans(enter, count, width * (size / 16 + 2), n_jobs, max(48, 2**17 // width))
    return heads, Sketches(*map(frozen, sketches))


def _train(sample: Array, width: int, clusters: int, n_jobs: int | None) -> Array:
    def labeller(centres: Array) -> Callable[[slice], Array]:
        panel = as_panel(centres, np.inf)
        return lambda span: nearest_centres(sample[span.start : span.stop + SPARE_ROWS], panel)[0]

    centres = frozen(sample[:clusters, :width], np.float64)
    for _ in range(_ITERATIONS):
        _, sums, sizes = lloyd_step(sample, len(sample) - SPARE_ROWS, centres, labeller, n_jobs)
        centres = means(sums, sizes, centres)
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
        return Points(*(frozen(array.take(_with_spares(ids), axis=0)) for array in heads))

    chosen = rng.choice(count, min(count, _ROWS_A_CENTRE * clusters), replace=False)
    centres = _train(points_of(chosen).heads, width, min(clusters, count), n_jobs)
    labels, squares = np.empty(count, np.int32), np.empty(count, np.float32)
    panel = as_panel(centres, np.inf)

    def place(span: slice) -> None:
        points = points_of(np.arange(span.start, span.stop)).heads
        labels[span], squares[span] = nearest_centres(points, panel)

    work = centres.size // 16 + 2 * width + 50
    run_spans(place, count, work, n_jobs, max(48, min(2**17 // width, 2**25 // work)))
    used = np.bincount(labels, minlength=len(centres)) > 0  # Drops coincident centres too.
    centres, labels = centres[used], (np.cumsum(used, dtype=np.int32) - 1)[labels]
    farthest = np.zeros(len(centres), np.float32)
    np.maximum.at(farthest, labels, squares)
    bounds = Clusters(as_panel(centres, np.inf), frozen(np.sqrt(farthest)), _gaps(centres, count))
    return Cells(pack(points_of, labels, squares, centres, kind, n_jobs), bounds, head, sketches)
