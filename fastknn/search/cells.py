"""The cell engine: rows packed by cell for a tile filter, and the scan over them.

Plain brute force is the same scan, over cells of consecutive rows that no bound rules out.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastknn.kernels.bytetile import HAS_BYTE_TILE, SEGMENT_WORDS
from fastknn.kernels.collector import Collector
from fastknn.kernels.filters import (
    QUERY_TERMS,
    ROW_TERMS,
    SQUARE,
    Bytes,
    Encoded,
    Filter,
    Panel,
    Points,
    pack_blocks,
)
from fastknn.kernels.jit import Array, frozen
from fastknn.kernels.norms import ROUNDING, Maxima, Norm, Squares, Sums
from fastknn.kernels.scan import (
    RUN,
    Batch,
    Effort,
    Scratch,
    bound_cells,
    finish_queries,
    scan_cells,
)
from fastknn.kernels.shortlist import new_shortlist
from fastknn.kernels.sketch import Sketches
from fastknn.kernels.tile import Products, least_columns
from fastknn.kernels.vector import TILE_QUERIES, TILE_ROWS
from fastknn.search.head import Head, project, squared_lengths
from fastknn.search.metrics import Metric
from fastknn.search.space import Space, embed, padded
from fastknn.search.tables import SPARE_ROWS, table
from fastknn.search.threads import TASK_WORK, checkpoint, run_spans

EXACT = Effort(1.0, 1.0, 1.0)
NO_SKETCHES = Sketches(frozen(np.empty((0, 0), np.int8)), frozen(np.empty((0, 2), np.float32)))
_ROUNDS = frozen([0.0, 0.1, 0.25, 1.0])
_ONE_ROUND = _ROUNDS[-1:]
_PLAIN_CELL = 4096
_SCRATCH_BYTES = 2**26


class Clusters(NamedTuple):
    """What bounds the cells, where they are k-means clusters of the heads."""

    centres: Array  # A panel.
    radii: Array
    gaps: Array  # Between each two centres; empty where that would outweigh the rows.


class Cells(NamedTuple):
    panel: Panel
    clusters: Clusters | None
    head: Head | None
    sketches: Sketches


def default_filter(norm: Norm) -> Filter:
    if isinstance(norm, Squares):
        return Bytes() if HAS_BYTE_TILE else Products()
    return norm


def pack(
    points_of: Callable[[Array], Points],
    labels: Array,
    origins: Array,
    kind: Filter,
    n_jobs: int | None,
) -> Panel:
    """Pack points by cell. `points_of` takes their ids, and no cell may be empty."""
    cells, width = origins.shape
    sizes = np.bincount(labels, minlength=cells)
    first_block = np.r_[0, np.cumsum(-(-sizes // TILE_ROWS))]
    blocks, cell_of = first_block[-1], np.repeat(np.arange(cells), np.diff(first_block))
    order = np.argsort(labels.astype(np.min_scalar_type(cells)), kind="stable")
    # Padding repeats a cell's last row, so that it changes none of the cell's statistics.
    places = np.arange(blocks * TILE_ROWS).reshape(blocks, TILE_ROWS)
    places += (np.cumsum(sizes) - sizes - first_block[:-1] * TILE_ROWS)[cell_of, None]
    last = (np.cumsum(sizes) - 1)[cell_of, None]
    ids = order[np.minimum(places, last)].astype(np.int32)

    words = -(-width // 4) if isinstance(kind, Bytes) else width
    segments = -(-words // SEGMENT_WORDS) if isinstance(kind, Bytes) else 0
    wide_origins = np.zeros((cells, padded(width, 8)), np.float32)
    if isinstance(kind, Bytes | Products):
        wide_origins[:, :width] = origins
    arrays = [np.empty((blocks, n, TILE_ROWS), np.float32) for n in (words, segments, ROW_TERMS)]
    largest = np.empty((blocks, 2), np.float32)
    panel = Panel(kind, *arrays, ids, first_block, wide_origins, largest)

    def fill(span: slice) -> None:
        codes = np.empty((1, wide_origins.shape[1]), np.float32)
        points = points_of(ids[span].ravel())
        pack_blocks(panel, span.start, cell_of[span], points, codes, largest[span])

    run_spans(fill, blocks, TILE_ROWS * (2 * width + 100), n_jobs, max(1, 8192 // width))
    panel.terms[:, SQUARE][places > last] = np.inf
    panel = panel._replace(largest=np.maximum.reduceat(largest, first_block[:-1]))
    return Panel(kind, *map(frozen, panel[1:]))


def plain_cells(
    rows: Array, metric: Metric, space: Space, kind: Filter, n_jobs: int | None
) -> Cells:
    labels = np.arange(len(rows)) // _PLAIN_CELL
    origins = np.zeros((labels[-1] + 1, len(space.centre)), np.float32)

    def points_of(ids: Array) -> Points:
        return project(embed(rows[ids], metric, space), None)

    return Cells(pack(points_of, labels, origins, kind, n_jobs), None, None, NO_SKETCHES)


def largest_batch(cells: Cells, width: int, k: int) -> int:
    """The most queries to scan for at once: scratch space and the work on one cell are bounded."""
    panel = cells.panel
    size = 24 * width + 4 * len(panel.origins) + 32 * k + 1024
    work = (panel.words.shape[1] + 8) * int(np.diff(panel.first_block).max())
    return max(1, min(_SCRATCH_BYTES // size, TASK_WORK // work))


def _route(
    clusters: Clusters, heads: Array, norm: Norm, n_probe: int | None
) -> tuple[Array, Array]:
    """The `bounds` and `spans` of a `Batch`."""
    count, width = len(heads) - SPARE_ROWS, clusters.centres.shape[1]
    bounds = table(Squares(), heads, clusters.centres)
    homes, squares = np.empty(count, np.int32), np.empty(count, np.float32)
    least_columns(bounds, homes, squares)
    if n_probe is not None:
        beyond = np.argpartition(bounds[:count], n_probe - 1, axis=1)[:, n_probe:]
    unit = width**-0.5 if isinstance(norm, Maxima) else 1.0  # The bounds are Euclidean.
    bound_cells(bounds, homes, clusters.radii, clusters.gaps, (width + 8) * ROUNDING, unit)
    if n_probe is not None:
        np.put_along_axis(bounds[:count], beyond, np.nan, axis=1)
    return bounds, np.sqrt(squares) + clusters.radii[homes]


def search_cells(
    cells: Cells,
    metric: Metric,
    space: Space,
    collector: Collector,
    effort: Effort = EXACT,
    n_probe: int | None = None,
) -> float:
    """Answer the collector's queries, and return the work that it took, in cycles."""
    count, panel = len(collector.queries), cells.panel
    points = embed(collector.queries, metric, space)
    heads = project(points, cells.head)
    if isinstance(metric.norm, Sums):
        lengths = np.abs(points[:count]).sum(axis=1)
    else:
        lengths = np.sqrt(squared_lengths(points[:count]))
    if cells.clusters is None:
        bounds, spans = np.zeros((count, len(panel.origins)), np.float32), lengths
    else:
        bounds, spans = _route(cells.clusters, heads.heads, metric.norm, n_probe)
    batch = Batch(points, heads, lengths, bounds, spans, effort)
    words = panel.origins.shape[1] // (4 if isinstance(panel.filter, Bytes) else 1)
    encoded = (np.zeros((count + SPARE_ROWS, n), np.float32) for n in (words, QUERY_TERMS))
    scratch = Scratch(
        np.empty(count, np.int64),
        Encoded(*encoded),
        new_shortlist((TILE_QUERIES + 1) * RUN),
        np.empty(TILE_QUERIES, np.int64),
        np.empty(TILE_QUERIES, np.float32),
        np.empty(TILE_QUERIES * TILE_ROWS, np.float32),
    )
    rounds = _ONE_ROUND if cells.clusters is None else _ROUNDS
    step, total = 0, 0
    while True:
        checkpoint()
        step, work = scan_cells(
            panel, cells.sketches, batch, collector, scratch, rounds, step, TASK_WORK
        )
        total += work
        if not step:
            finish_queries(collector, scratch.shortlist.ids)
            return total
