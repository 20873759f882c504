"""Searching blocks of rows with holes.

Of w columns, let a row and a query share s, over which their squared gaps sum to P. Their distance
is the root of w P / s. So with a prune radius R, a row passes if its *mean* P / s is at most
R^2 / w. The query's own number of values is at least s, and stands in for it to rule out a block.

The margin is that of `core.margins`, over the shared columns, stretched like the distance by the
root of w / s. That is at most the root of w, by which the query's length is multiplied for it.
"""

import math
from typing import Annotated, Any

import numpy as np

from fastknn.core.collector import (
    Collector,
    begin,
    finish,
    keep_eligible,
    offer,
    rows_for_bound,
    selects_rows,
    tighten_bound,
)
from fastknn.core.shortlist import NO_LIMIT, SPARE, Shortlist, keep_between, kth_bound, push
from fastknn.engines.holes.build import BOXES, Blocks
from fastknn.engines.holes.cuts import BLOCK
from fastknn.runtime.arrays import Array, Array1, Array2
from fastknn.runtime.jit import helper, subroutine, wide_kernel
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.lanes import bits, lane_min, lowest_bit, zeros16
from fastknn.runtime.simd.memory import item, line_of, load8, load16, on_stack, put, store
from fastknn.runtime.simd.vector import add_product, maximum, minimum, where

_MEASURING_WORK = 64  # Of offering a row, in rows scanned.
_FIRST_BLOCKS, _MOST_FIRST_BLOCKS = 3, 16
_CHECKED_COLUMNS = 8  # After each so many, a block is left if none of its rows can pass.

LINE = np.dtype(
    [
        ("filled", "i8"),  # How many values the query has.
        ("length", "f8"),  # For its margin.
        ("limit", "f8"),  # The largest mean that passes.
        ("count", "i8"),  # Entries in its part of the shortlist,
        ("checked", "i8"),  # and how many there were when they last tightened the limit.
    ]
)


class Scan(Record):
    """The queries, of which a few at a time pass over the blocks together, each on its line."""

    blocks: Blocks
    collector: Collector
    points: Array2[np.float32]
    lines: Annotated[Array, LINE]
    columns: Array2[np.int32]  # For each line, those that its query has, and then its holes.
    bounds: Array2[np.float32]  # For each line and block, the least P; infinity once it is done.
    gaps: Array1[np.float32]  # From one query to each of the `centres`, squared.
    shortlist: Shortlist  # Of means. Each line has a part of `shortlist_size`.
    budget: int  # Of one call, in rows scanned.
    done: Counter = 0  # Queries.
    work: Counter = 0  # Rows scanned.


def shortlist_size(most_k: int) -> int:
    return 3 * (most_k + 1) + 3 * BLOCK + SPARE


@helper
def _part_start(scan: Scan, line: int) -> int:
    return line * (len(scan.shortlist.ids) // len(scan.lines))


@helper
def _update_limit(scan: Scan, line: int) -> None:
    radius = scan.collector.lists.states[line].prune_radius
    scan.lines[line].limit = min(radius * radius / scan.points.shape[1], NO_LIMIT)


@helper
def _power_limit(scan: Scan, line: int) -> float:
    """The largest P that can pass."""
    return min(scan.lines[line].limit * scan.lines[line].filled, NO_LIMIT)


@subroutine
def _thin_out(scan: Scan, line: int, is_last: bool) -> None:
    """Tighten the limit by the shortlist, and offer its rows if they are the last, or too many."""
    collector, shortlist, state = scan.collector, scan.shortlist, scan.lines[line]
    start, query = _part_start(scan, line), scan.done + line
    rank = rows_for_bound(collector)
    if 0 < rank <= state.count and state.count > state.checked:
        mean = np.float64(kth_bound(shortlist.values, start, start + state.count, rank))
        tighten_bound(collector, line, math.sqrt(mean * scan.points.shape[1]), state.length)
        _update_limit(scan, line)
        end = keep_between(shortlist, start, start + state.count, -1.0, state.limit, start)
        state.count = state.checked = end - start
    if is_last or state.count > 2 * rank + BLOCK:
        if is_last:
            finish(collector, line, query, shortlist.ids[start:], state.count)
        else:
            offer(collector, line, query, shortlist.ids[start:], state.count)
        scan.work += _MEASURING_WORK * state.count
        state.count = state.checked = 0
        _update_limit(scan, line)


@subroutine
def _shortlist_block(scan: Scan, line: int, block: int, means: Array) -> None:
    """Turn a block's P into `means`, and put the rows that pass on the shortlist."""
    blocks, state, width = scan.blocks, scan.lines[line], scan.points.shape[1]
    passing = 0
    for part in range(0, BLOCK, 16):
        shared = load16(blocks.filled, block * BLOCK + part)
        for hole in range(line * width + state.filled, (line + 1) * width):
            values = load16(
                blocks.values, (block * width + item(scan.columns, hole)) * BLOCK + part
            )
            shared = where(values == values, shared - 1, shared)
        some = where(shared == 0, NO_LIMIT, load16(means, part) / shared)
        store(means, part, some)
        passing |= bits(some <= state.limit) << part
    start = _part_start(scan, line)
    end = old_end = start + state.count
    while passing:
        part = lowest_bit(passing) & -8
        ids, chosen = load8(blocks.ids, block * BLOCK + part), passing >> part & 0xFF
        end = push(scan.shortlist, end, load8(means, part), ids, chosen)
        passing ^= chosen << part
    if selects_rows(scan.collector):
        end = keep_eligible(scan.collector, scan.done + line, scan.shortlist, old_end, end)
    state.count = end - start
    if state.count > state.checked + state.checked // 2:
        _thin_out(scan, line, False)


@helper
def _add_square(total: Any, values: Any, value: float) -> Any:
    gaps = where(values == values, values - value, 0)
    return add_product(total, gaps, gaps)


@helper
def _scan_block(scan: Scan, line: int, block: int) -> None:
    values, limit = scan.blocks.values, _power_limit(scan, line)
    point = line_of(scan.points, scan.done + line, scan.points.shape[1])
    a = b = c = d = zeros16()
    filled = scan.lines[line].filled
    scan.work += BLOCK
    for first in range(0, filled, _CHECKED_COLUMNS):
        for place in range(first, min(first + _CHECKED_COLUMNS, filled)):
            j = item(scan.columns, line * len(point) + place)
            at, value = (block * len(point) + j) * BLOCK, item(point, j)
            a = _add_square(a, load16(values, at), value)
            b = _add_square(b, load16(values, at + 16), value)
            c = _add_square(c, load16(values, at + 32), value)
            d = _add_square(d, load16(values, at + 48), value)
        if not bits(minimum(minimum(a, b), minimum(c, d)) <= limit):
            return
    powers = on_stack(np.float32, BLOCK)
    store(powers, 0, a)
    store(powers, 16, b)
    store(powers, 32, c)
    store(powers, 48, d)
    _shortlist_block(scan, line, block, powers)


@helper
def _powers_to_boxes(lows: Array, highs: Array, point: Array, out: Array) -> None:
    for first in range(0, len(out), BOXES):
        powers = zeros16()
        for j in range(len(point)):
            at, value = first * len(point) + j * BOXES, item(point, j)
            gaps = maximum(load16(lows, at) - value, zeros16() + value - load16(highs, at))
            gaps = maximum(gaps, 0)  # Also where they are NaN.
            powers = add_product(powers, gaps, gaps)
        store(out, first, powers)


@helper
def _place_of_least(values: Array) -> int:
    least = load16(values, 0)
    for first in range(16, len(values), 16):
        least = minimum(least, load16(values, first))
    value, first = lane_min(least), 0
    while not bits(load16(values, first) == value):
        first += 16
    return first + lowest_bit(bits(load16(values, first) == value))


@helper
def _begin_line(scan: Scan, line: int) -> None:
    point = line_of(scan.points, scan.done + line, scan.points.shape[1])
    state, power = scan.lines[line], 0.0
    state.filled = state.count = state.checked = 0
    for j in range(len(point)):
        if math.isnan(item(point, j)):
            put(scan.columns, (line + 1) * len(point) - 1 - (j - state.filled), j)
        else:
            put(scan.columns, line * len(point) + state.filled, j)
            power += np.float64(item(point, j)) ** 2
            state.filled += 1
    state.length = math.sqrt(power * len(point))
    begin(scan.collector, line, scan.done + line, state.length)
    _update_limit(scan, line)


@helper
def _scan_nearest(scan: Scan, line: int) -> None:
    """Begin a query with its nearest blocks, so that it has a short radius for all the others."""
    blocks, bounds = scan.blocks, line_of(scan.bounds, line, scan.bounds.shape[1])
    point = line_of(scan.points, scan.done + line, scan.points.shape[1])
    _powers_to_boxes(blocks.lows, blocks.highs, point, bounds)
    bounds[len(blocks.values) :] = np.inf
    _powers_to_boxes(blocks.centres, blocks.centres, point, scan.gaps)
    scan.work += len(bounds) + len(scan.gaps)
    for _ in range(min(_FIRST_BLOCKS + scan.collector.k // 16, _MOST_FIRST_BLOCKS)):
        place = _place_of_least(scan.gaps)
        put(scan.gaps, place, np.inf)
        block = blocks.first_centred + place
        if block < len(bounds) and item(bounds, block) <= _power_limit(scan, line):
            put(bounds, block, np.inf)
            _scan_block(scan, line, block)


@wide_kernel
def scan_blocks(scan: Scan) -> bool:
    """Answer queries until the work passes the budget. Return whether any are left."""
    bounds, stride, most_work = scan.bounds, scan.bounds.shape[1], scan.work + scan.budget
    while scan.done < len(scan.points) and scan.work <= most_work:
        lines = min(len(bounds), len(scan.points) - scan.done)
        for line in range(lines):
            _begin_line(scan, line)
            _scan_nearest(scan, line)
        for first in range(0, stride, BOXES):  # These blocks stay in the cache for all lines.
            for line in range(lines):
                near = bits(load16(bounds, line * stride + first) <= _power_limit(scan, line))
                while near:
                    _scan_block(scan, line, first + lowest_bit(near))
                    near &= near - 1
        for line in range(lines):
            _thin_out(scan, line, True)
        scan.done += lines
    return scan.done < len(scan.points)
