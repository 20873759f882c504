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
    at_least,
    best_rows,
    count_shared,
    population,
)
from fastknn.engines.bits.logic import BLOCK_ROWS, PLANE_WORDS, xor
from fastknn.engines.bits.planes import Planes
from fastknn.runtime.arrays import Array, Array1, Array2
from fastknn.runtime.jit import helper, kernel, subroutine, wide_kernel
from fastknn.runtime.records import EMPTY, Counter, Record
from fastknn.runtime.simd.lanes import bits, lowest_bit
from fastknn.runtime.simd.memory import item, line_of, on_stack, put, store

# A query's number, its size, where its offsets start, and how many rows wait to be offered.
QUERY_STATE = np.dtype([("query", "i8"), ("size", "i8"), ("start", "i8"), ("waiting", "i8")])
MOST_WAITING = 64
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
    waiting: Array2[np.int32]
    carries: Array1[np.int64]
    offsets: Array1[np.uint32] = EMPTY  # Of the planes of each query's set bits, in whole groups.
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
def _needed(scan: Scan, line: int, block: int) -> int:
    found, planes = scan.collector.lists.states[line], scan.planes
    sizes = scan.states[line].size + item(planes.least_sizes, block)
    ties_lose = item(planes.lowest_ids, block) > found.last_row
    return shared_bits_needed(scan.is_jaccard, scan.n_bits, sizes, found.limit, ties_lose)


@kernel
def begin_queries(scan: Scan, words: Array, sizes: Array, order: Array) -> None:
    """Give each query a line, in `order`, and list the set bits of its int64 `words`."""
    flips, offsets, end = scan.planes.flips, scan.offsets, 0
    for line in range(len(scan.states)):
        state = scan.states[line]
        state.query, state.size = item(order, line), item(sizes, item(order, line))
        state.start, state.waiting = end, 0
        for j in range(len(flips)):
            word = item(words, state.query * len(flips) + j) ^ item(flips, j)
            while word:
                put(offsets, end, (64 * j + lowest_bit(word)) * PLANE_WORDS)
                word, end = word & (word - 1), end + 1
        while end % GROUP:
            put(offsets, end, len(flips) * BLOCK_ROWS)
            end += 1
        begin(scan.collector, line, state.query, 0.0)


@helper
def _offer_waiting(scan: Scan, line: int) -> None:
    state = scan.states[line]
    offer(
        scan.collector, line, state.query, line_of(scan.waiting, line, MOST_WAITING), state.waiting
    )
    scan.work += state.waiting * (_OFFER_CYCLES + 2 * len(scan.planes.flips))
    state.waiting = 0


@subroutine
def _hold_rows(scan: Scan, line: int, block: int, passed: Any, at_once: int) -> None:
    """Let the rows of a plane wait, as an offer of several costs little more than one of one."""
    state, words = scan.states[line], on_stack(np.int64, PLANE_WORDS)
    store(words, 0, passed)
    lanes = bits(passed != 0)
    while lanes:
        number = lowest_bit(lanes)
        word, lanes = item(words, number), lanes & (lanes - 1)
        while word:
            row = item(
                scan.planes.ids, block * BLOCK_ROWS + lowest_bit(word) * PLANE_WORDS + number
            )
            put(scan.waiting, line * MOST_WAITING + state.waiting, row)
            state.waiting += row >= 0
            word &= word - 1
            if state.waiting == MOST_WAITING:
                _offer_waiting(scan, line)
    if state.waiting >= at_once:
        _offer_waiting(scan, line)


@helper
def _scan_block(scan: Scan, line: int, block: int, digits: Array) -> None:
    planes, state, collector = scan.planes, scan.states[line], scan.collector
    needed, groups = _needed(scan, line, block), (state.size + GROUP - 1) // GROUP
    if needed > min(state.size, item(planes.most_sizes, block)):
        return
    words = line_of(planes.words, block, planes.words.shape[1])
    places = count_shared(words, scan.offsets, state.start, groups, scan.carries, digits)
    scan.work += BLOCK_CYCLES + state.size
    passed, k = at_least(digits, places, needed), collector.k
    if not bits(passed != 0):
        return
    if k < BLOCK_ROWS and population(passed) > 2 * k + 8:
        # The best rows go first, since they will rule out most of the others.
        best = passed & best_rows(digits, places, k + 1)
        _hold_rows(scan, line, block, best, 1)
        passed = xor(passed, best) & at_least(digits, places, _needed(scan, line, block))
    _hold_rows(scan, line, block, passed, k)


@wide_kernel
def scan_planes(scan: Scan) -> bool:
    """Answer the queries, until the work passes the budget. Return whether any work is left."""
    blocks, lines, digits = (
        len(scan.planes.words),
        len(scan.states),
        on_stack(np.int64, DIGIT_WORDS),
    )
    slabs, most_work = (blocks + scan.slab - 1) // scan.slab, scan.work + scan.budget
    slab, line = divmod(scan.done, lines)
    while slab < slabs and scan.work <= most_work:
        for block in range(slab * scan.slab, min((slab + 1) * scan.slab, blocks)):
            _scan_block(scan, line, block, digits)
        if slab == slabs - 1:
            state = scan.states[line]
            finish(
                scan.collector,
                line,
                state.query,
                line_of(scan.waiting, line, MOST_WAITING),
                state.waiting,
            )
        line += 1
        if line == lines:
            slab, line = slab + 1, 0
    scan.done = slab * lines + line
    return slab < slabs
