"""Cells: rows packed, cell by cell, for a tile filter.

Plain brute force is a scan over cells that no bound rules out.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastknn.core.codecs.codec import Codec, Encoded, Int8, Panel, pack_blocks
from fastknn.core.codecs.float32 import Products
from fastknn.core.codecs.int8 import SEGMENT_WORDS
from fastknn.core.metrics import Metric
from fastknn.core.norms import L2, Norm
from fastknn.core.space import Space, aligned, embed, lengths_of, padded
from fastknn.core.tables import SPARE_ROWS
from fastknn.engines.ivf.pca_prefix import PcaPrefix
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import HAS_AVX2
from fastknn.runtime.simd.vector import TILE_ROWS
from fastknn.runtime.threads import run_spans

NO_REFINE_CODES = frozen(np.empty((0, 0), np.int8))
_PLAIN_CELL = 4096


class Clusters(NamedTuple):
    """What cells have more where they are k-means clusters of the heads."""

    centres: Array  # A panel, of the leading columns alone.
    radii: Array
    gaps: Array  # Between each two centres; empty where that would outweigh the rows.
    estimates: Array  # What stands for the panel's `squares` in an approximate search.


class Cells(NamedTuple):
    panel: Panel
    clusters: Clusters | None
    head: PcaPrefix | None
    sketches: Array  # By id. Empty without a head.


def default_codec(norm: Norm) -> Codec:
    if isinstance(norm, L2):
        return Int8() if HAS_AVX2 else Products()
    return norm


def new_codes(panel: Panel, lines: int) -> Array:
    """Room for so many points, encoded for the panel's filter."""
    if isinstance(panel.filter, Int8):
        segments = -(-panel.origins.shape[1] // (4 * SEGMENT_WORDS))
        return np.zeros((segments, lines, SEGMENT_WORDS), np.float32)
    return np.zeros((lines, panel.origins.shape[1]), np.float32)


def new_encoded(panel: Panel, count: int, charged: bool = True) -> Encoded:
    squares, steps = np.zeros((2, count + 8), np.float32)
    return Encoded(new_codes(panel, count + SPARE_ROWS), squares, steps, charged)


def pack(
    points_of: Callable[[Array], Array],
    labels: Array,
    squares: Array,
    origins: Array,
    kind: Codec,
    n_jobs: int | None,
) -> Panel:
    """Pack points by cell, which none may leave empty, then by their `squares` from its origin.

    `points_of` takes their ids.
    """
    cells, width = origins.shape
    sizes = np.bincount(labels, minlength=cells)
    first_block = np.r_[0, np.cumsum(-(-sizes // TILE_ROWS))]
    blocks, cell_of = first_block[-1], np.repeat(np.arange(cells), np.diff(first_block))
    # NumPy sorts 16 bits in linear time, and the leading ones are enough.
    order = np.argsort((squares.view(np.uint32) >> 15).astype(np.uint16), kind="stable")
    order = order[np.argsort(labels.astype(np.min_scalar_type(cells))[order], kind="stable")]
    # Padding repeats a cell's last row.
    places = np.arange(blocks * TILE_ROWS).reshape(blocks, TILE_ROWS)
    places += (np.cumsum(sizes) - sizes - first_block[:-1] * TILE_ROWS)[cell_of, None]
    last = (np.cumsum(sizes) - 1)[cell_of, None]
    ids = order[np.minimum(places, last)].astype(np.int32)

    words = -(-width // 4) if isinstance(kind, Int8) else width
    segments = -(-words // SEGMENT_WORDS) if isinstance(kind, Int8) else 0
    wide_origins = np.zeros((cells, padded(width, 8)), np.float32)
    if isinstance(kind, Int8 | Products):
        wide_origins[:, :width] = origins
    values, starts = (aligned((blocks, n, TILE_ROWS)) for n in (words, segments))
    shrunk, shared = aligned((blocks, TILE_ROWS)), np.empty((blocks, 2), np.float32)
    panel = Panel(kind, values, starts, shrunk, shared, ids, first_block, frozen(wide_origins))

    def fill(span: slice) -> None:
        points = points_of(ids[span].ravel())
        pack_blocks(panel, span.start, cell_of[span], points, new_codes(panel, 1))

    run_spans(fill, blocks, TILE_ROWS * (2 * width + 100), n_jobs, max(1, 8192 // width))
    shrunk[places > last] = np.inf
    return Panel(kind, *map(frozen, panel[1:]))


def plain_cells(
    rows: Array, metric: Metric, space: Space, kind: Codec, n_jobs: int | None
) -> Cells:
    count, width = len(rows), len(space.centre)
    cells, squares = -(-count // _PLAIN_CELL), np.empty(count, np.float32)

    def measure(span: slice) -> None:
        squares[span] = lengths_of(embed(rows[span], metric, space), L2())[:-SPARE_ROWS] ** 2

    run_spans(measure, count, 2 * width + 20, n_jobs, max(1, 2**17 // width))
    # Each cell is a fair sample, so sorted rows do not bring ever nearer ones, cell after cell.
    labels, origins = np.arange(count) % cells, np.zeros((cells, width), np.float32)

    def points_of(ids: Array) -> Array:
        return embed(rows.take(ids, axis=0), metric, space)

    return Cells(
        pack(points_of, labels, squares, origins, kind, n_jobs), None, None, NO_REFINE_CODES
    )
