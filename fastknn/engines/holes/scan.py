"""Searching blocks of rows with holes.

Of w columns, let a row and a query share s, over which their squared gaps sum to P. Their distance
is the root of P w / s. So with a prune radius R, a row passes if P <= s R^2 / w. The query's own
number of values is at least s, and stands in for it until few rows are left.

The margin is that of `core.margins`, over the shared columns, stretched like the distance by the
root of w / s. That is at most the root of w, by which the query's length is multiplied for it.
"""

import math
from typing import Any

import numpy as np

from fastknn.core.collector import Collector, begin, finish, first_eligible, offer
from fastknn.core.shortlist import NO_LIMIT
from fastknn.engines.holes.build import BLOCK, BOXES, Blocks
from fastknn.runtime.arrays import Array, Array1, Array2
from fastknn.runtime.jit import helper, subroutine, wide_kernel
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.lanes import bits, lane_min, lowest_bit, zeros16
from fastknn.runtime.simd.memory import item, line_of, load16, on_stack, put, store
from fastknn.runtime.simd.vector import add_product, maximum, minimum, where

_MEASURING_WORK = 16  # Of offering a row, in rows scanned.
_FIRST_BLOCKS, _MOST_FIRST_BLOCKS = 3, 16


class Scan(Record):
    """The queries, of which a few at a time pass over the blocks together, each on its line."""

    blocks: Blocks
    collector: Collector
    points: Array2[np.float32]
    bounds: Array2[np.float32]  # For each line and block, the least P; infinity once it is done.
    filled: Array1[np.float32]  # For each line, how many values its query has.
    budget: int  # Of one call, in rows scanned.
    done: Counter = 0  # Queries.
    work: Counter = 0  # Rows scanned.


@helper
def _add_square(total: Any, gap: Any) -> Any:
    """A gap of NaN adds nothing, since `maximum` then gives its second argument."""
    return maximum(add_product(total, gap, gap), total)


@helper
def _limit_a_column(scan: Scan, line: int) -> float:
    """R^2 / w."""
    radius = scan.collector.lists.states[line].prune_radius
    return min(radius * radius / scan.points.shape[1], NO_LIMIT)


@helper
def _limit(scan: Scan, line: int) -> float:
    return min(_limit_a_column(scan, line) * item(scan.filled, line), NO_LIMIT)


@helper
def _bound_blocks(blocks: Blocks, point: Array, bounds: Array) -> None:
    lows, highs, width = blocks.lows, blocks.highs, len(point)
    for first in range(0, len(bounds), BOXES):
        powers = zeros16()
        for j in range(width):
            at, value = first * width + j * BOXES, item(point, j)
            gaps = maximum(load16(lows, at) - value, zeros16() + value - load16(highs, at))
            gaps = maximum(gaps, 0)
            powers = add_product(powers, gaps, gaps)
        store(bounds, first, powers)
    for block in range(len(blocks.values), len(bounds)):
        put(bounds, block, np.inf)


@helper
def _offer_passing(scan: Scan, line: int, block: int, powers: Array, near: int) -> None:
    """Count the shared columns of a block's rows that are `near`, and offer those that pass."""
    collector, values, query = scan.collector, scan.blocks.values, scan.done + line
    point = line_of(scan.points, query, scan.points.shape[1])
    for part in range(0, BLOCK, 16):
        if not near >> part & 0xFFFF:
            continue
        shared = zeros16()
        for j in range(len(point)):
            gaps = load16(values, (block * len(point) + j) * BLOCK + part) - item(point, j)
            shared = shared + where(gaps == gaps, zeros16() + 1, 0)
        passing = bits(load16(powers, part) <= shared * _limit_a_column(scan, line))
        if collector.lists.states[line].limit < np.inf:  # Rows that share nothing come last.
            passing &= bits(shared > 0)
        ids, count = on_stack(np.int32, 16), 0
        while passing:
            row = item(scan.blocks.ids, block * BLOCK + part + lowest_bit(passing))
            put(ids, count, row)
            count += first_eligible(collector, query, np.int64(row)) >= 0
            passing &= passing - 1
        if count:
            offer(collector, line, query, ids, count)
            scan.work += _MEASURING_WORK * count


@subroutine
def _scan_block(scan: Scan, line: int, block: int) -> None:
    values, point = scan.blocks.values, line_of(scan.points, scan.done + line, scan.points.shape[1])
    a = b = c = d = zeros16()
    for j in range(len(point)):
        at, value = (block * len(point) + j) * BLOCK, item(point, j)
        a = _add_square(a, load16(values, at) - value)
        b = _add_square(b, load16(values, at + 16) - value)
        c = _add_square(c, load16(values, at + 32) - value)
        d = _add_square(d, load16(values, at + 48) - value)
    scan.work += BLOCK
    limit = _limit(scan, line)
    if bits(minimum(minimum(a, b), minimum(c, d)) <= limit):
        powers = on_stack(np.float32, BLOCK)
        store(powers, 0, a)
        store(powers, 16, b)
        store(powers, 32, c)
        store(powers, 48, d)
        near = bits(a <= limit) | bits(b <= limit) << 16 | bits(c <= limit) << 32
        _offer_passing(scan, line, block, powers, near | bits(d <= limit) << 48)


@helper
def _nearest_block(bounds: Array, count: int) -> int:
    """The block of the least bound, among the first `count` at least."""
    least = load16(bounds, 0)
    for first in range(BOXES, count, BOXES):
        least = minimum(least, load16(bounds, first))
    bound, first = lane_min(least), 0
    while not bits(load16(bounds, first) == bound):
        first += BOXES
    return first + lowest_bit(bits(load16(bounds, first) == bound))


@helper
def _start(scan: Scan, line: int) -> None:
    """Begin a query with its nearest blocks, so that it has a short radius for all the others."""
    query, blocks = scan.done + line, scan.blocks
    point = line_of(scan.points, query, scan.points.shape[1])
    bounds, power, filled = line_of(scan.bounds, line, scan.bounds.shape[1]), 0.0, 0
    for j in range(len(point)):
        if not math.isnan(item(point, j)):
            power, filled = power + np.float64(item(point, j)) ** 2, filled + 1
    put(scan.filled, line, filled)
    begin(scan.collector, line, query, math.sqrt(power * len(point)))
    _bound_blocks(blocks, point, bounds)
    scan.work += len(bounds)
    for _ in range(min(_FIRST_BLOCKS + scan.collector.k // 16, blocks.leading, _MOST_FIRST_BLOCKS)):
        block = _nearest_block(bounds, blocks.leading)
        if item(bounds, block) > _limit(scan, line):
            break
        put(bounds, block, np.inf)
        _scan_block(scan, line, block)


@wide_kernel
def scan_blocks(scan: Scan) -> bool:
    """Answer queries until the work passes the budget. Return whether any are left."""
    bounds, stride, most_work = scan.bounds, scan.bounds.shape[1], scan.work + scan.budget
    while scan.done < len(scan.points) and scan.work <= most_work:
        lines = min(len(bounds), len(scan.points) - scan.done)
        for line in range(lines):
            _start(scan, line)
        for first in range(0, stride, BOXES):  # These blocks stay in the cache for all lines.
            for line in range(lines):
                near = bits(load16(bounds, line * stride + first) <= _limit(scan, line))
                while near:
                    _scan_block(scan, line, first + lowest_bit(near))
                    near &= near - 1
        for line in range(lines):
            finish(scan.collector, line, scan.done + line, scan.blocks.ids, 0)
        scan.done += lines
    return scan.done < len(scan.points)
