"""Laying out rows with holes in blocks, each with a box around it.

A column bounds a block only if all its rows have a value there. So the rows of each common pattern
of holes get blocks of their own, cut as in a k-d tree. All other rows share the last blocks.
"""

from functools import partial

import numpy as np

from fastknn.core.metrics import Metric
from fastknn.core.rows import widened
from fastknn.core.space import Space, fit_space
from fastknn.core.topk import PADDING, sort_between
from fastknn.runtime.arrays import Array, Array1, Array3, aligned, padded
from fastknn.runtime.jit import kernel
from fastknn.runtime.records import Record
from fastknn.runtime.simd.memory import item, put
from fastknn.runtime.threads import run_spans

BLOCK = 64  # Rows that are scanned together.
BOXES = 16  # Boxes that are tested together.
_SAMPLE = 64
_CUT_SAMPLE = 16


def fit_space_with_holes(rows: Array, metric: Metric) -> Space:
    """The space of a sample whose holes are filled with medians. In a point, a hole stays NaN."""
    sample = rows[:: 1 + len(rows) // _SAMPLE].astype(np.float64)
    holes = np.isnan(sample)
    medians = np.take_along_axis(np.sort(sample, axis=0), (~holes).sum(0, keepdims=True) // 2, 0)
    return fit_space(np.where(holes, np.nan_to_num(medians), sample), metric)


class Blocks(Record):
    values: Array3[np.float32]  # (block, column, BLOCK)
    ids: Array1[np.int32]  # For each place in a block. A place that only fills it up has -1.
    filled: Array1[np.float32]  # How many values each place has; NaN, so never passing, beside -1.
    lows: Array3[np.float32]  # (block // BOXES, column, BOXES), and NaN if any row has a hole.
    highs: Array3[np.float32]
    leading: int  # The first so many blocks hold the commonest pattern.


@kernel
def cut_runs(points: Array, runs: Array, order: Array, keys: Array) -> None:
    """For each (start, middle, stop), put the rows of `order` that are lower in the run's widest
    column before the middle."""
    width = points.shape[1]
    for run in range(len(runs)):
        start, middle, stop = item(runs, 3 * run), item(runs, 3 * run + 1), item(runs, 3 * run + 2)
        widest, most, step = 0, 0.0, (stop - start) // _CUT_SAMPLE
        for j in range(width):
            spread = 0.0
            for at in range(start, stop - step, step):
                one, other = item(order, at) * width + j, item(order, at + step) * width + j
                spread += abs(item(points, one) - item(points, other))
            if spread > most:  # Never true of NaN.
                widest, most = j, spread
        if most > 0:
            for at in range(start, stop):
                put(keys, at, item(points, item(order, at) * width + widest))
            sort_between(keys, order, start, stop, middle, middle + 1, 1.0)


def _by_pattern(points: Array) -> tuple[Array, Array]:
    """An order of the rows, and the size of each pattern that leads it, the commonest first.

    A pattern counts if it fills a block.
    """
    packed = np.packbits(np.isnan(points), axis=1)
    keys = packed.view(f"V{packed.shape[1]}" if packed.shape[1] > 2 else f"u{packed.shape[1]}")
    order = np.argsort(keys.ravel(), kind="stable")
    keys = keys.ravel()[order]
    sizes = np.diff(np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]])))
    common = np.sort(sizes[sizes >= BLOCK])[::-1]
    return order[np.argsort(-sizes.repeat(sizes), kind="stable")], common


def _cut_into_blocks(points: Array, order: Array, sizes: Array, n_jobs: int | None) -> Array:
    """`order`, with each of its leading runs of these `sizes` halved until it is in blocks."""
    order, keys = np.append(order, np.zeros(PADDING, np.int64)), np.zeros(len(order) + PADDING)

    def cut(runs: Array, span: slice) -> None:
        cut_runs(points, runs[span], order, keys)

    stops = np.cumsum(sizes)
    starts = stops - sizes
    while (large := stops - starts > BLOCK).any():
        starts, stops = starts[large], stops[large]
        middles = starts + (stops - starts + BLOCK - 1) // (2 * BLOCK) * BLOCK
        runs = np.column_stack([starts, middles, stops])
        run_spans(partial(cut, runs), len(runs), 30 * float(np.mean(stops - starts)), n_jobs)
        starts, stops = np.append(starts, middles), np.append(middles, stops)
    return order[:-PADDING]


def build_blocks(rows: Array, space: Space, n_jobs: int | None) -> Blocks:
    count, width = rows.shape
    points = np.empty(rows.shape, np.float32)

    def embed(span: slice) -> None:
        space.embed_into(points, span.start * width, width, 1, widened(rows[span]))

    run_spans(embed, count, 4 * width, n_jobs)
    order, sizes = _by_pattern(points)
    order = _cut_into_blocks(points, order, sizes, n_jobs)

    # The last row of each pattern is repeated to fill its block, which widens no box.
    sizes = np.append(sizes, count - sizes.sum())
    repeats = np.ones(count, np.int64)
    np.add.at(repeats, np.cumsum(sizes) - 1, -sizes % BLOCK)
    places = order.repeat(repeats).reshape(-1, BLOCK)
    ids = np.full(places.size, -1, np.int32)
    ids[np.cumsum(repeats) - repeats] = order

    filled = np.full(places.size, np.nan, np.float32)
    filled[ids >= 0] = (width - np.count_nonzero(np.isnan(points), axis=1))[order]

    values = aligned((len(places), width, BLOCK))
    lows, highs = np.zeros((2, padded(len(places), BOXES), width), np.float32)

    def pack(span: slice) -> None:
        members = points.take(places[span].T, axis=0)
        values[span] = members.transpose(1, 2, 0)
        lows[span], highs[span] = members.min(axis=0), members.max(axis=0)

    run_spans(pack, len(places), 16 * BLOCK * width, n_jobs)
    lows, highs = (side.reshape(-1, BOXES, width).swapaxes(1, 2).copy() for side in (lows, highs))
    return Blocks(values, ids, filled, lows, highs, padded(int(sizes[0]), BLOCK) // BLOCK)
