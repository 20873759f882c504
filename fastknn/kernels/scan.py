"""Scanning k-means cells: each cell once, for all the queries that need it."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastknn.kernels.collector import Collector, begin, finish, offer
from fastknn.kernels.estimate import Estimates, nominate
from fastknn.kernels.filters import (
    SLAB_BLOCKS,
    SLAB_LINES,
    TILE_VALUES,
    Encoded,
    Panel,
    Tile,
    encode_query,
    prepare_slab,
    tile_bounds,
    tile_limit,
)
from fastknn.kernels.jit import Array, helper, kernel, variants
from fastknn.kernels.lanes import bits, lane_numbers, lowest_bit
from fastknn.kernels.memory import item, load8, on_stack, prefetch, put, store
from fastknn.kernels.shortlist import NO_LIMIT, SPARE, Shortlist, keep_between, kth_bound, push
from fastknn.kernels.sift import Waiting, narrow, release, sift, start_waiting
from fastknn.kernels.space import UNDERFLOW
from fastknn.kernels.vector import TILE_QUERIES, TILE_ROWS, where

RUN = SLAB_BLOCKS * TILE_ROWS + SPARE  # The length of one query's run of the shortlist.
PICKS = TILE_QUERIES * RUN  # Where its last run starts.
_SLAB_WORDS = 3072  # With 64 bytes for each, a slab stays in a core's own cache.


class Bounds(NamedTuple):
    """Makes a scan exact within the cells that it visits."""


Way = Bounds | Estimates


class Batch(NamedTuple):
    heads: Array
    sketches: Array
    lengths: Array  # Of the whole points.
    bounds: Array  # (cell, query): at most the distance to its rows; NaN if it needs no scan.
    spans: Array  # A typical distance, that orders the cells until the reach is shorter.
    order: Array  # To finish in: queries with one home share rows, which then stay in cache.
    rounds: Array  # Rising shares of the reach.


class Scratch(NamedTuple):
    visitors: Shortlist  # The queries that scan the current cell.
    allowed: Array  # For each query, the highest bound that this round scans.
    encoded: Encoded
    shortlist: Shortlist  # A run for each line of a tile, then one for the rows that go on next.
    picks: Array  # The ids of that last run.
    ends: Array  # Of each line's run.
    limits: Array  # For each line, padded to eight.
    waiting: Waiting
    step: Array  # How many visits to cells, and then how many answers, are done.


@kernel
def bound_cells(
    table: Array,
    homes: Array,
    spans: Array,
    radii: Array,
    gaps: Array,
    rounding: float,
    unit: float,
) -> None:
    """Turn each query's squared distances to the centres into bounds on the cells' rows.

    NaN stays so. `spans` comes in as the squared distance to each query's home.

    No row is nearer than its centre less the cell's radius. And rows sit with their nearest centre,
    so they lie beyond the plane halfway along the gap to the centre of the query's home. Every
    float32 sum here, and those that chose the rows' centres, errs by the share `rounding` at most.
    Where the bound matters, a neighbour is at most twice as far from either centre as the query is
    from the cell's. So the difference of squares errs by under 10 `rounding` times the larger one.
    """
    width, low, high = table.shape[1], np.float32(1 - rounding), np.float32(1 + rounding)
    lower, walls = np.float32(1 - 10 * rounding), len(gaps) > 0
    for query in range(len(homes)):
        start, home = query * width, min(homes[query], len(radii) - 1)
        nearest = item(spans, query)
        spans[query] = math.sqrt(nearest) + radii[home]
        for cell in range(len(radii)):
            square = item(table, start + cell)
            bound = math.sqrt(square) * low - item(radii, cell) * high
            if walls:
                gap = item(gaps, home * len(radii) + cell) * high + np.float32(UNDERFLOW)
                wall = (square * lower - nearest) / (gap + gap)
                bound = wall if wall > bound else bound
            put(table, start + cell, bound * np.float32(unit))


@helper
def _filter_slab(panel: Panel, blocks: Any, first: int, scratch: Scratch) -> None:
    """Shortlist the rows of some blocks that pass, for six encoded queries from `first`."""
    (start, stop), limits, values = blocks, scratch.limits, on_stack(np.float32, TILE_VALUES)
    tile = Tile(first, limits, on_stack(np.int32, SLAB_LINES), values)
    prepare_slab(panel.filter, panel, blocks, scratch.encoded, tile)
    for block in range(start, stop):
        lines = tile_bounds(panel.filter, panel, block, scratch.encoded, tile)
        while lines:
            line = lowest_bit(lines) >> 3
            lines &= -256 << 8 * line
            end, limit = item(scratch.ends, line), item(limits, line)
            for half in range(0, TILE_ROWS, 8):
                some = load8(values, line * TILE_ROWS + half)
                ids = load8(panel.ids, block * TILE_ROWS + half)
                end = push(scratch.shortlist, end, some, ids, bits(some <= limit))
            put(scratch.ends, line, end)


def _offer_run(
    way: Bounds,
    panel: Panel,
    sketches: Array,
    place: Any,
    batch: Batch,
    collector: Collector,
    scratch: Scratch,
) -> None:
    """Empty the run of a tile's line. The most promising rows go first, and may rule out others."""
    (first, line), shortlist, share = place, scratch.shortlist, collector.goal.k
    query, start, end = np.int64(scratch.visitors.ids[first + line]), line * RUN, scratch.ends[line]
    while end > start:
        cut = kth_bound(shortlist.values, start, end, share) if end - start > 2 * share else np.inf
        chosen = keep_between(shortlist, start, end, -np.inf, cut, PICKS) - PICKS
        if len(sketches):
            both, own = (sketches, batch.sketches), (query, batch.lengths[query])
            chosen = sift(both, scratch.waiting, collector, own, scratch.picks, chosen)
        if chosen:
            offer(collector, query, query, scratch.picks, chosen)
        reach = collector.lists.states[query].reach
        limit = tile_limit(panel.filter, scratch.encoded, first + line, reach)
        end, share = keep_between(shortlist, start, end, cut, limit, start), 2 * share


def _nominate_run(
    way: Estimates,
    panel: Panel,
    sketches: Array,
    place: Any,
    batch: Batch,
    collector: Collector,
    scratch: Scratch,
) -> None:
    first, line = place
    if scratch.ends[line] > line * RUN:
        query = np.int64(scratch.visitors.ids[first + line])
        found, square = (
            (scratch.shortlist, line * RUN, scratch.ends[line]),
            scratch.encoded.squares[first + line],
        )
        nominate(
            scratch.waiting,
            collector,
            (query, way.margins[query] + way.blur * square),
            found,
            square,
        )


def _waiting_rows(
    way: Bounds, sketches: Array, query: int, batch: Batch, collector: Collector, scratch: Scratch
) -> int:
    return release(scratch.waiting, query, scratch.picks, 0)


def _candidates(
    way: Estimates,
    sketches: Array,
    query: int,
    batch: Batch,
    collector: Collector,
    scratch: Scratch,
) -> int:
    count, length = release(scratch.waiting, query, scratch.picks, 0), batch.lengths[query]
    begin(collector, query, query, length)  # The reach was only an estimate.
    if not len(sketches):
        return count
    both = (sketches, batch.sketches)
    count = sift(both, scratch.waiting, collector, (query, length), scratch.picks, count)
    narrow(scratch.waiting, collector, (query, length))  # Fewer rows give a closer k-th.
    return release(scratch.waiting, query, scratch.picks, count)


_hand_on = variants({Bounds: _offer_run, Estimates: _nominate_run})
# Make the picks what is left to measure for a query, and return how many they are.
_last_rows = variants({Bounds: _waiting_rows, Estimates: _candidates})


@helper
def _scan_cell(
    way: Way,
    panel: Panel,
    sketches: Array,
    cell: int,
    count: int,
    batch: Batch,
    collector: Collector,
    scratch: Scratch,
) -> int:
    """Offer `count` encoded queries the rows that no filter rules out; return how many passed."""
    encoded, states = scratch.encoded, collector.lists.states
    slab, passed = min(max(_SLAB_WORDS // panel.words.shape[1], 1), SLAB_BLOCKS), 0
    for block in range(panel.first_block[cell], panel.first_block[cell + 1], slab):
        blocks = (block, min(block + slab, panel.first_block[cell + 1]))
        for first in range(0, count, TILE_QUERIES):
            lines = min(TILE_QUERIES, count - first)
            for line in range(TILE_QUERIES):
                limit = -np.inf
                if line < lines:
                    reach = states[scratch.visitors.ids[first + line]].reach
                    limit = min(tile_limit(panel.filter, encoded, first + line, reach), NO_LIMIT)
                scratch.limits[line], scratch.ends[line] = limit, line * RUN
            _filter_slab(panel, blocks, first, scratch)
            for line in range(lines):
                passed += scratch.ends[line] - line * RUN
                _hand_on(way, panel, sketches, (first, line), batch, collector, scratch)
    return passed


@helper
def _gather(panel: Panel, cell: int, batch: Batch, states: Array, scratch: Scratch) -> int:
    """Encode the queries that scan a cell in this round, and return how many do."""
    heads, visitors, start = batch.heads, scratch.visitors, cell * batch.bounds.shape[1]
    listed = count = 0
    for first in range(0, len(batch.lengths), 8):
        bounds = load8(batch.bounds, start + first)
        due = bounds <= load8(scratch.allowed, first)
        listed = push(visitors, listed, bounds, lane_numbers() + first, bits(due))
        store(batch.bounds, start + first, where(due, np.nan, bounds))
    for number in range(listed):
        query = np.int64(item(visitors.ids, number))
        later = item(visitors.ids, min(number + 2, listed - 1))
        for j in range(0, heads.shape[1], 16):
            prefetch(heads, later * heads.shape[1] + j)
        prefetch(states, later)
        # The reach may have shrunk since the round began.
        if item(visitors.values, number) <= batch.rounds[-1] * states[query].reach:
            put(visitors.ids, count, query)
            encode_query(panel, cell, batch.heads, query, scratch.encoded, count)
            count += 1
    return count


@kernel
def scan_cells(
    way: Way,
    panel: Panel,
    sketches: Array,
    batch: Batch,
    collector: Collector,
    scratch: Scratch,
    budget: int,
) -> bool:
    """Answer the queries, until the work passes `budget`. Return whether any work is left.

    Each round visits every cell, for the queries whose bound on it is within that round's share of
    their reach. Near cells thus come first, and shorten the reach for the others.
    """
    states, cells, rounds = collector.lists.states, len(panel.origins), batch.rounds
    (queries, width), work, step = collector.queries.shape, 0, scratch.step[0]
    while step < len(rounds) * cells:
        cell, turn = step % cells, step // cells
        for query in range(0 if cell else queries):
            if turn == 0:
                begin(collector, query, query, batch.lengths[query])
                start_waiting(scratch.waiting, query)
            longest = np.inf if turn == len(rounds) - 1 else batch.spans[query]
            scratch.allowed[query] = rounds[turn] * min(states[query].reach, longest)
        count = _gather(panel, cell, batch, states, scratch)
        if count:
            passed = _scan_cell(way, panel, sketches, cell, count, batch, collector, scratch)
            blocks = panel.first_block[cell + 1] - panel.first_block[cell]
            work += count * blocks * (panel.words.shape[1] + 4) + passed * (width // 8 + 32)
        step += 1
        if work > budget:
            scratch.step[0] = step
            return True
    for number in range(step - len(rounds) * cells, queries):
        query = batch.order[number]
        count = _last_rows(way, sketches, query, batch, collector, scratch)
        finish(collector, query, query, scratch.picks, count)
        work += count * (width + 100)
        if work > budget:
            scratch.step[0] = len(rounds) * cells + number + 1
            return True
    scratch.step[0] = 0
    return False
