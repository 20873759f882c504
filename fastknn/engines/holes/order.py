"""An order of rows with holes in which each block is compact.

A column bounds a block only if all its rows have a value there. So the rows of each common pattern
of holes form a group, which is cut along columns, as in a k-d tree. The rows of all rare patterns
form the last group. That is cut along principal axes, to which one hole matters little.
"""

import math
from functools import partial

import numpy as np

from fastknn.core.topk import PADDING, sort_between
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.memory import item, line_of, put
from fastknn.runtime.threads import run_spans

BLOCK = 64  # Rows that are scanned together.
_SAMPLE = 16  # Rows that choose a cut.
_POWER_STEPS = 2


@helper
def _offset(point: Array, centre: Array, j: int) -> float:
    """A hole counts as lying at the centre."""
    offset = item(point, j) - item(centre, j)
    return 0.0 if math.isnan(offset) else offset


@helper
def _height(point: Array, centre: Array, axis: Array) -> float:
    height = 0.0
    for j in range(len(point)):
        height += _offset(point, centre, j) * item(axis, j)
    return height


@helper
def _widest_column(points: Array, order: Array, sample: range, centre: Array) -> int:
    """Of some places in `order`. Their mean goes into `centre`."""
    width, widest, most = points.shape[1], 0, 0.0
    for j in range(width):
        total = squares = count = 0.0
        for at in sample:
            value = np.float64(item(points, item(order, at) * width + j))
            if not math.isnan(value):
                total, squares, count = total + value, squares + value * value, count + 1
        put(centre, j, total / max(count, 1))
        spread = squares - total * item(centre, j)
        if spread > most:
            widest, most = j, spread
    return widest


@helper
def _power_step(points: Array, order: Array, sample: range, scratch: Array) -> None:
    """Turn an axis towards the principal one of the sample."""
    centre, axis, turned = scratch[0], scratch[1], scratch[2]
    turned[:], largest = 0, 1e-300
    for at in sample:
        point = line_of(points, item(order, at), len(axis))
        height = _height(point, centre, axis)
        for j in range(len(axis)):
            put(turned, j, item(turned, j) + height * _offset(point, centre, j))
    for j in range(len(axis)):
        largest = max(largest, abs(item(turned, j)))
    for j in range(len(axis)):
        put(axis, j, item(turned, j) / largest)


@kernel
def cut_runs(
    points: Array, runs: Array, rare: int, order: Array, keys: Array, scratch: Array
) -> None:
    """Cut `order` at the middle of each (start, middle, stop). Rare patterns start at `rare`."""
    centre, axis, width = scratch[0], scratch[1], points.shape[1]
    for run in range(len(runs)):
        start, middle, stop = item(runs, 3 * run), item(runs, 3 * run + 1), item(runs, 3 * run + 2)
        sample = range(start, stop, (stop - start) // _SAMPLE)
        widest = _widest_column(points, order, sample, centre)
        if start < rare:
            for at in range(start, stop):
                put(keys, at, _offset(line_of(points, item(order, at), width), centre, widest))
        else:
            axis[:] = 0
            put(axis, widest, 1)
            for _ in range(_POWER_STEPS):
                _power_step(points, order, sample, scratch)
            for at in range(start, stop):
                put(keys, at, _height(line_of(points, item(order, at), width), centre, axis))
        sort_between(keys, order, start, stop, middle, middle + 1, 1.0)


def _by_pattern(holes: Array) -> tuple[Array, Array]:
    """An order of the rows, and the size of each group. A pattern is common if it fills a block."""
    packed = np.packbits(holes, axis=1)
    keys = packed.view(f"V{packed.shape[1]}" if packed.shape[1] > 2 else f"u{packed.shape[1]}")
    order = np.argsort(keys.ravel(), kind="stable")
    keys = keys.ravel()[order]
    sizes = np.diff(np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]])))
    common = np.sort(sizes[sizes >= BLOCK])[::-1]
    order = order[np.argsort(-sizes.repeat(sizes), kind="stable")]
    return order, np.append(common, len(order) - common.sum())


def block_order(points: Array, n_jobs: int | None) -> tuple[Array, Array]:
    """An order of the rows, and the size of each group. Only a group's last block is short."""
    order, sizes = _by_pattern(np.isnan(points))
    order, keys = np.append(order, np.zeros(PADDING, np.int64)), np.zeros(len(order) + PADDING)
    width, rare = points.shape[1], int(sizes[:-1].sum())

    def cut(runs: Array, span: slice) -> None:
        cut_runs(points, runs[span], rare, order, keys, np.empty((3, width)))

    stops = np.cumsum(sizes)
    starts = stops - sizes
    while (large := stops - starts > BLOCK).any():
        starts, stops = starts[large], stops[large]
        middles = starts + (stops - starts + BLOCK - 1) // (2 * BLOCK) * BLOCK
        runs, work = np.column_stack([starts, middles, stops]), np.mean(stops - starts)
        run_spans(partial(cut, runs), len(runs), (30 + 2 * width) * float(work), n_jobs)
        starts, stops = np.append(starts, middles), np.append(middles, stops)
    return order[:-PADDING], sizes
