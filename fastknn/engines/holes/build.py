"""Laying out rows with holes in blocks, each with a box around it."""

import numpy as np

from fastknn.core.metrics import Metric
from fastknn.core.rows import widened
from fastknn.core.space import Space, fit_space
from fastknn.engines.holes.order import BLOCK, block_order
from fastknn.runtime.arrays import Array, Array1, Array3, aligned, padded
from fastknn.runtime.records import Record
from fastknn.runtime.threads import run_spans

BOXES = 16  # Boxes that are tested together.
_SAMPLE = 64


def fit_space_with_holes(rows: Array, metric: Metric) -> Space:
    """The space of a sample whose holes are filled with medians. In a point, a hole stays NaN."""
    sample = rows[:: 1 + len(rows) // _SAMPLE].astype(np.float64)
    holes = np.isnan(sample)
    medians = np.take_along_axis(np.sort(sample, axis=0), (~holes).sum(0, keepdims=True) // 2, 0)
    return fit_space(np.where(holes, np.nan_to_num(medians), sample), metric)


class Blocks(Record):
    """A place that only fills its block up has the id -1, and NaN as `filled`: it never passes."""

    values: Array3[np.float32]  # (block, column, BLOCK)
    ids: Array1[np.int32]  # For each place in a block.
    filled: Array1[np.float32]  # How many values the row at each place has.
    lows: Array3[np.float32]  # (block // BOXES, column, BOXES), and NaN if any row has a hole.
    highs: Array3[np.float32]
    centres: Array3[np.float32]  # Laid out alike, for the blocks of the largest group,
    first_centred: int  # which starts at this block.


def _in_panels(points: Array) -> Array:
    """A point for each block, laid out as `Blocks.lows`. Those that pad it are infinitely far."""
    panels = np.full((padded(len(points), BOXES), points.shape[1]), np.inf, np.float32)
    panels[: len(points)] = points
    return panels.reshape(-1, BOXES, points.shape[1]).swapaxes(1, 2).copy()


def build_blocks(rows: Array, space: Space, n_jobs: int | None) -> Blocks:
    count, width = rows.shape
    points = np.empty(rows.shape, np.float32)

    def embed(span: slice) -> None:
        space.embed_into(points, span.start * width, width, 1, widened(rows[span]))

    run_spans(embed, count, 4 * width, n_jobs)
    order, sizes = block_order(points, n_jobs)

    # The last row of each group is repeated to fill its block, which widens no box.
    repeats = np.ones(count, np.int64)
    np.add.at(repeats, np.cumsum(sizes) - 1, -sizes % BLOCK)
    places = order.repeat(repeats).reshape(-1, BLOCK)
    ids = np.full(places.size, -1, np.int32)
    ids[np.cumsum(repeats) - repeats] = order

    values, filled = aligned((len(places), width, BLOCK)), np.empty(places.shape, np.float32)
    lows, highs, centres = np.empty((3, len(places), width), np.float32)

    def pack(span: slice) -> None:
        members = points.take(places[span].T, axis=0)
        values[span] = members.transpose(1, 2, 0)
        lows[span], highs[span] = members.min(axis=0), members.max(axis=0)
        centres[span] = (np.fmin.reduce(members) + np.fmax.reduce(members)) / 2
        filled[span] = width - np.isnan(values[span]).sum(axis=1, dtype=np.int32)

    run_spans(pack, len(places), 16 * BLOCK * width, n_jobs)
    filled = np.where(ids < 0, np.nan, filled.ravel())
    edges = np.append(0, np.cumsum(-(-sizes // BLOCK)))
    first, stop = edges[sizes.argmax() :][:2].tolist()
    return Blocks(values, ids, filled, *map(_in_panels, (lows, highs, centres[first:stop])), first)
