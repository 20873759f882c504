"""Laying out rows with holes in blocks, each with a box around it."""

import math

import numpy as np

from fastknn.core.metrics import Metric
from fastknn.core.rows import widened
from fastknn.core.space import Space, fit_space
from fastknn.engines.holes.cuts import BLOCK, cut_into_blocks
from fastknn.engines.holes.leaves import hash_patterns, sort_into_leaves
from fastknn.runtime.arrays import Array, Array1, Array3, aligned, padded
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Record
from fastknn.runtime.simd.lanes import bits, lane_max, lane_min, zeros16
from fastknn.runtime.simd.memory import item, load16, put
from fastknn.runtime.simd.vector import maximum, minimum
from fastknn.runtime.spans import run_by_offsets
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


def _new_panels(count: int, width: int) -> Array:
    """Room for a point a block, laid out as `Blocks.lows`. Those that pad it are infinitely far."""
    panels = np.empty((padded(count, BOXES) // BOXES, width, BOXES), np.float32)
    panels[-1] = np.inf
    return panels


@helper
def _put_in_panels(panels: Array, block: int, column: int, value: float) -> None:
    put(panels, (block // BOXES * panels.shape[1] + column) * BOXES + block % BOXES, value)


@helper
def _extent(values: Array, start: int) -> tuple[float, float, bool]:
    """The least and the greatest value of a block's column, and whether it has a hole.

    If it has nothing else, they are infinite, and so their mean is NaN.
    """
    lows, highs, known = zeros16() + np.inf, zeros16() - np.inf, 0xFFFF
    for at in range(start, start + BLOCK, 16):
        some = load16(values, at)
        lows, highs = minimum(some, lows), maximum(some, highs)  # These pass over NaN.
        known &= bits(some == some)
    return lane_min(lows), lane_max(highs), known != 0xFFFF


@kernel
def fill_blocks(
    points: Array, order: Array, ends: Array, block: int, end_centred: int, blocks: Blocks
) -> None:
    """Fill blocks from the one given. The run between each two `ends` begins a new one."""
    values, width = blocks.values, points.shape[1]
    for run in range(len(ends) - 1):
        stop = item(ends, run + 1)
        for first in range(item(ends, run), stop, BLOCK):
            for place in range(BLOCK):
                # The last row is repeated to fill the block, which widens no box.
                row = item(order, min(first + place, stop - 1))
                is_real, filled = first + place < stop, 0
                for j in range(width):
                    value = item(points, row * width + j)
                    put(values, (block * width + j) * BLOCK + place, value)
                    filled += not math.isnan(value)
                put(blocks.ids, block * BLOCK + place, row if is_real else -1)
                put(blocks.filled, block * BLOCK + place, filled if is_real else np.nan)
            for j in range(width):
                low, high, has_hole = _extent(values, (block * width + j) * BLOCK)
                _put_in_panels(blocks.lows, block, j, np.nan if has_hole else low)
                _put_in_panels(blocks.highs, block, j, np.nan if has_hole else high)
                if blocks.first_centred <= block < end_centred:
                    _put_in_panels(
                        blocks.centres, block - blocks.first_centred, j, (low + high) / 2
                    )
            block += 1


def build_blocks(rows: Array, space: Space, n_jobs: int | None) -> Blocks:
    count, width = rows.shape
    points, patterns = np.empty(rows.shape, np.float32), np.empty(count, np.uint64)

    def embed(span: slice) -> None:
        space.embed_into(widened(rows[span]), points[span])
        hash_patterns(points[span], patterns[span])

    run_spans(embed, count, 10 + 4 * width, n_jobs)
    order, starts, first_leaves = sort_into_leaves(points, patterns, n_jobs)
    first_blocks = np.append(0, np.cumsum(-(-np.diff(starts) // BLOCK)))
    largest = np.diff(starts[first_leaves]).argmax()
    first_centred, end_centred = first_blocks[first_leaves[largest : largest + 2]].tolist()
    n_blocks = first_blocks[-1]
    blocks = Blocks(
        values=aligned((n_blocks, width, BLOCK)),
        ids=np.empty(n_blocks * BLOCK, np.int32),
        filled=np.empty(n_blocks * BLOCK, np.float32),
        lows=_new_panels(n_blocks, width),
        highs=_new_panels(n_blocks, width),
        centres=_new_panels(end_centred - first_centred, width),
        first_centred=first_centred,
    )

    def fill(span: slice) -> None:
        ends = starts[span.start : span.stop + 1]
        members, ends = order[ends[0] : ends[-1]], ends - ends[0]
        members, _ = cut_into_blocks(points, members, ends, first_leaves[-2] - span.start)
        fill_blocks(points, members, ends, first_blocks[span.start], end_centred, blocks)

    run_by_offsets(fill, starts, 300 + 30 * width, n_jobs)
    return blocks
