"""Scanning bit planes: a few blocks at a time, for all the queries of a batch.

A row of size b that shares s bits with a query of size a differs from it in a + b - 2s columns, of
the a + b - s that either has set. Both distances fall with s and rise with b, so the least size in
a block gives the fewest bits that any of its rows must share.
"""

import math
from typing import Annotated, Any

import numpy as np

from fastknn.core.collector import Collector, begin, finish, offer
from fastknn.core.formulas import jaccard_of
from fastknn.engines.bits.counts import (
    DIGIT_WORDS,
    GROUP,
    Counting,
    at_least,
    best_rows,
    count_shared,
    population,
    write_offset,
)
from fastknn.engines.bits.logic import BLOCK_ROWS, PLANE_WORDS, filled, xor
from fastknn.engines.bits.planes import PARTS, Planes
from fastknn.runtime.arrays import Array, Array2, Array3
from fastknn.runtime.jit import helper, kernel, subroutine, wide_kernel
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.lanes import bit_count, bits, lowest_bit
from fastknn.runtime.simd.memory import item, line_of, load8, on_stack, prefetch, put, store

QUERY_STATE = np.dtype(
    [
        ("query", "i8"),
        ("size", "i8"),
        ("common", "i8"),  # So many groups of offsets are the same for a pair of lines,
        ("common_start", "i8"),  # and begin here.
        ("start", "i8"),  # The first of its other groups.
        ("planes", "i8"),  # How many wait to be offered,
        ("rows", "i8"),  # with about so many rows.
    ]
)
_FEWEST_COMMON = 4  # Fewer groups do not repay a loop of their own.
_IDS_AT_ONCE = 256
_AHEAD = 8  # So many planes of the next slab are fetched during each query's turn.
# Over twice what float64 can lose, for each bit of the two sizes, in solving for the shared bits.
_ROUNDING = 2.0**-48
BLOCK_CYCLES, _OFFER_CYCLES = 60, 60


class Scan(Record):
    """A batch of queries on its way through the planes, with a line for each."""

    planes: Planes
    collector: Collector
    is_jaccard: bool
    n_bits: int
    slab: int  # So many blocks stay in the first-level cache.
    budget: int
    states: Annotated[Array, QUERY_STATE]
    # Planes of rows that passed, and their blocks. An offer of several costs little more than one.
    waiting: Array3[np.int64]
    waiting_blocks: Array2[np.int32]
    counting: Counting
    done: Counter = 0
    work: Counter = 0


@helper
def shared_bits_needed(
    is_jaccard: bool, n_bits: int, sizes: int, limit: float, ties_lose: bool
) -> int:
    """The fewest bits that rows whose `sizes` add up to so many must share to be within `limit`.

    The solution is rounded down by its margin, and the formula itself then settles the last bit.
    """
    if limit > 1:
        return 0
    solution = sizes * (1 - limit) / (2 - limit) if is_jaccard else (sizes - limit * n_bits) / 2
    needed = max(math.ceil(solution - _ROUNDING * (sizes + n_bits)), 0)
    differing = sizes - 2 * needed
    distance = jaccard_of(differing, sizes - needed) if is_jaccard else differing / n_bits
    return needed + ((distance > limit) | ((distance == limit) & ties_lose))


@helper
def _needed(scan: Scan, line: int, block: int, part: int) -> int:
    """For the rows of a block, from a part on."""
    found, planes = scan.collector.lists.states[line], scan.planes
    sizes = scan.states[line].size + item(planes.sizes, block * (PARTS + 1) + part)
    ties_lose = item(planes.lowest_ids, block) > found.last_row
    return shared_bits_needed(scan.is_jaccard, scan.n_bits, sizes, found.limit, ties_lose)


@helper
def _common_groups(ours: Array, theirs: Array, flips: Array) -> int:
    count = 0
    for j in range(len(flips)):
        count += bit_count((item(ours, j) ^ item(flips, j)) & (item(theirs, j) ^ item(flips, j)))
    return count // GROUP if count >= _FEWEST_COMMON * GROUP else 0


@helper
def _list_bits(scan: Scan, ours: Array, theirs: Array, common: int, own: bool, end: int) -> int:
    """List the first `common` bits that two queries have both set, or else our `own` others."""
    flips, counting = scan.planes.flips, scan.counting
    for j in range(len(flips)):
        word = item(ours, j) ^ item(flips, j)
        both = word & (item(theirs, j) ^ item(flips, j)) if common else 0
        while bit_count(both) > common:
            both &= both - 1
        word, common = word ^ both if own else both, common - bit_count(both)
        while word:
            write_offset(counting, end, (64 * j + lowest_bit(word)) * PLANE_WORDS)
            word, end = word & (word - 1), end + 1
    while end % GROUP:
        write_offset(counting, end, len(flips) * BLOCK_ROWS)
        end += 1
    return end


@kernel
def begin_queries(scan: Scan, words: Array, sizes: Array, order: Array) -> None:
    """Give each query a line, in `order`, and list the set bits of its int64 `words`."""
    flips, lines, end = scan.planes.flips, len(scan.states), 0
    scan.counting.common_tag = -1
    for line in range(lines):
        state, partner = scan.states[line], min(line ^ 1, lines - 1)
        state.query, state.size = item(order, line), item(sizes, item(order, line))
        ours = line_of(words, state.query, len(flips))
        theirs = line_of(words, item(order, partner), len(flips))
        state.common = _common_groups(ours, theirs, flips) if partner != line else 0
        state.common_start = scan.states[partner].common_start if partner < line else end // GROUP
        if partner > line:
            end = _list_bits(scan, ours, theirs, GROUP * state.common, False, end)
        state.start, state.planes, state.rows = end // GROUP, 0, 0
        end = _list_bits(scan, ours, theirs, GROUP * state.common, True, end)
        begin(scan.collector, line, state.query, 0.0)


@helper
def _hold(scan: Scan, line: int, block: int, passed: Any) -> None:
    """Let a plane wait, unless it is empty. That is a toss-up, so it takes no branch."""
    state, lanes = scan.states[line], bits(passed != 0)
    slot = line * scan.waiting.shape[1] + state.planes
    store(scan.waiting, slot * PLANE_WORDS, passed)
    put(scan.waiting_blocks, slot, block)
    state.planes += lanes != 0
    state.rows += population(passed) if lanes == 0xFF else bit_count(lanes)


@subroutine
def _offer_waiting(scan: Scan, line: int) -> None:
    state, waiting, ids = scan.states[line], scan.waiting, on_stack(np.int32, _IDS_AT_ONCE)
    start, count = line * waiting.shape[1], 0
    for first in range(start, start + state.planes, 8):
        lanes = 0  # A bit for each word of eight planes that has rows left.
        for slot in range(first, min(first + 8, start + state.planes)):
            lanes |= bits(load8(waiting, slot * PLANE_WORDS) != 0) << (slot - first) * PLANE_WORDS
        while lanes:
            left = lanes
            while left:  # Most words have one row, so a round takes one from each.
                number = lowest_bit(left)
                at, left = first * PLANE_WORDS + number, left & (left - 1)
                word, block = item(waiting, at), item(scan.waiting_blocks, at >> 3)
                place = lowest_bit(word) * PLANE_WORDS + (at & 7)
                row = item(scan.planes.ids, block * BLOCK_ROWS + place)
                put(ids, count, row)
                put(waiting, at, word & (word - 1))
                count += row >= 0
                lanes ^= np.int64(word & (word - 1) == 0) << number
            if count > _IDS_AT_ONCE - 64:
                _offer(scan, line, ids, count)
                count = 0
    _offer(scan, line, ids, count)
    state.planes = state.rows = 0


@helper
def _offer(scan: Scan, line: int, ids: Array, count: int) -> None:
    offer(scan.collector, line, scan.states[line].query, ids, count)
    scan.work += count * (_OFFER_CYCLES + 2 * len(scan.planes.flips))


@helper
def _thin_out(scan: Scan, line: int, block: int, passed: Any, digits: Array, places: int) -> Any:
    """Offer the best rows of a crowded plane, and return the others that can still compete.

    Where rows are few, sizes vary much within a block, so each part gets its own threshold.
    """
    best, others = passed & best_rows(digits, places, scan.collector.k + 1), filled(0)
    _hold(scan, line, block, best)
    _offer_waiting(scan, line)
    for part in range(PARTS):
        needed = _needed(scan, line, block, part)
        others = others | (at_least(digits, places, needed) & (0xFF << 8 * part))
    return xor(passed, best) & others


@helper
def _scan_block(scan: Scan, line: int, block: int, digits: Array) -> None:
    planes, state, k = scan.planes, scan.states[line], scan.collector.k
    needed, tag = _needed(scan, line, block, 0), block * len(scan.states) + (line >> 1)
    if needed > min(state.size, item(planes.sizes, block * (PARTS + 1) + PARTS)):
        return
    words = line_of(planes.words, block, planes.words.shape[1])
    places, passed = count_shared(scan.counting, words, state, tag, needed, digits)
    if bits(passed != 0) == 0xFF and population(passed) > 2 * k + 8:
        passed = _thin_out(scan, line, block, passed, digits, places)
    _hold(scan, line, block, passed)
    if (state.rows >= k) | (state.planes == scan.waiting.shape[1]):
        _offer_waiting(scan, line)


@helper
def _fetch_share(planes: Planes, block: int, line: int) -> None:
    start = block * planes.words.shape[1] + line * _AHEAD * PLANE_WORDS
    if start + _AHEAD * PLANE_WORDS <= planes.words.size:
        for plane in range(_AHEAD):
            prefetch(planes.words, start + plane * PLANE_WORDS)


@wide_kernel
def scan_planes(scan: Scan) -> bool:
    """Answer the queries, until the work passes the budget. Return whether any work is left."""
    blocks, lines = len(scan.planes.words), len(scan.states)
    digits, no_ids = on_stack(np.int64, DIGIT_WORDS), on_stack(np.int32, 1)
    slabs, most_work = (blocks + scan.slab - 1) // scan.slab, scan.work + scan.budget
    slab, line = divmod(scan.done, lines)
    while slab < slabs and scan.work <= most_work:
        state, stop = scan.states[line], min((slab + 1) * scan.slab, blocks)
        if line * _AHEAD * PLANE_WORDS < scan.slab * scan.planes.words.shape[1]:
            _fetch_share(scan.planes, stop, line)
        for block in range(slab * scan.slab, stop):
            _scan_block(scan, line, block, digits)
        scan.work += scan.slab * (BLOCK_CYCLES + state.size)
        if stop == blocks:
            _offer_waiting(scan, line)
            finish(scan.collector, line, state.query, no_ids, 0)
        line += 1
        if line == lines:
            slab, line = slab + 1, 0
    scan.done = slab * lines + line
    return slab < slabs
