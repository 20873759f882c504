"""Scanning k-means cells: each cell once, for all the queries that need it."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastknn.kernels.collector import Collector, begin, finish, offer
from fastknn.kernels.filters import (
    SLAB_BLOCKS,
    Encoded,
    Panel,
    Points,
    Tile,
    encode_query,
    prepare_slab,
    tile_bounds,
    tile_limit,
)
from fastknn.kernels.jit import Array, helper, kernel
from fastknn.kernels.lanes import bits, lane_numbers
from fastknn.kernels.memory import item, load8, on_stack, prefetch, put, store
from fastknn.kernels.shortlist import NO_LIMIT, SPARE, Shortlist, keep_between, kth_bound, push
from fastknn.kernels.sketch import Sketches, fetch_sketch, sketch_within
from fastknn.kernels.space import UNDERFLOW
from fastknn.kernels.vector import TILE_QUERIES, TILE_ROWS, where

RUN = SLAB_BLOCKS * TILE_ROWS + SPARE  # The length of one query's run of the shortlist.
_TILE_VALUES, _SLAB_LINES = TILE_QUERIES * TILE_ROWS, SLAB_BLOCKS * 8
_SLAB_WORDS = 3072  # With 64 bytes for each, a slab stays in a core's own cache.


class Batch(NamedTuple):
    heads: Points
    sketches: Sketches
    lengths: Array  # Of the whole points.
    bounds: Array  # (cell, query): at most the distance to its rows; NaN if it needs no scan.
    spans: Array  # A typical distance, that orders the cells until the reach is shorter.
    rounds: Array  # Rising shares of the reach.


class Scratch(NamedTuple):
    visitors: Shortlist  # The queries that scan the current cell.
    allowed: Array  # For each query, the highest bound that this round scans.
    encoded: Encoded
    shortlist: Shortlist  # A run for the rows that are measured next, then one a line of a tile.
    ends: Array  # Of each line's run.
    limits: Array  # For each line, padded to eight.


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
        nearest = item(table, start + home)
        spans[query] = math.sqrt(nearest) + radii[home]
        for cell in range(len(radii)):
            square = item(table, start + cell)
            bound = math.sqrt(square) * low - item(radii, cell) * high
            if walls:
                gap = item(gaps, home * len(radii) + cell) * high + np.float32(UNDERFLOW)
                bound = max(bound, (square * lower - nearest) / (gap + gap))
            put(table, start + cell, bound * np.float32(unit))


@helper
def _filter_slab(panel: Panel, blocks: Any, first: int, lines: int, scratch: Scratch) -> None:
    """Shortlist the rows of some blocks that pass, for `lines` encoded queries from `first`."""
    (start, stop), limits, values = blocks, scratch.limits, on_stack(np.float32, _TILE_VALUES)
    tile = Tile(first, limits, on_stack(np.int32, _SLAB_LINES), values)
    prepare_slab(panel.filter, panel, blocks, scratch.encoded, tile)
    for block in range(start, stop):
        if not tile_bounds(panel.filter, panel, block, scratch.encoded, tile):
            continue
        for line in range(lines):
            end, limit = item(scratch.ends, line), item(limits, line)
            for half in range(0, TILE_ROWS, 8):
                some = load8(values, line * TILE_ROWS + half)
                ids = load8(panel.ids, block * TILE_ROWS + half)
                end = push(scratch.shortlist, end, some, ids, bits(some <= limit))
            put(scratch.ends, line, end)


@helper
def _sift(
    sketches: Sketches, queries: Sketches, query: int, ids: Array, count: int, reach: float
) -> int:
    """Keep those of the first `count` ids whose sketches are within reach; return how many."""
    kept = 0
    for ahead in range(count + 4):
        if ahead < count:
            fetch_sketch(sketches, item(ids, ahead))
        if ahead >= 4:
            point = item(ids, ahead - 4)
            put(ids, kept, point)
            kept += sketch_within(sketches, point, queries, query, reach)
    return kept


@helper
def _scan_cell(
    panel: Panel,
    sketches: Sketches,
    cell: int,
    count: int,
    batch: Batch,
    collector: Collector,
    scratch: Scratch,
) -> int:
    """Offer `count` encoded queries the rows that no filter rules out; return how many passed."""
    shortlist, encoded, states = scratch.shortlist, scratch.encoded, collector.lists.states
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
                scratch.limits[line], scratch.ends[line] = limit, (line + 1) * RUN
            _filter_slab(panel, blocks, first, lines, scratch)
            for line in range(lines):
                query, share = np.int64(scratch.visitors.ids[first + line]), collector.goal.k
                start, end = (line + 1) * RUN, scratch.ends[line]
                passed += end - start
                while end > start:  # The most promising go first, and may rule out the others.
                    cut = np.inf
                    if end - start > 2 * share:
                        cut = kth_bound(shortlist.values, start, end, share)
                    chosen = keep_between(shortlist, start, end, -np.inf, cut, 0)
                    reach = states[query].reach
                    if len(sketches.codes) and reach < np.inf:
                        chosen = _sift(
                            sketches, batch.sketches, query, shortlist.ids, chosen, reach
                        )
                    offer(collector, query, query, shortlist.ids, chosen)
                    limit = tile_limit(panel.filter, encoded, first + line, states[query].reach)
                    end = keep_between(shortlist, start, end, cut, limit, start)
                    share *= 2
    return passed


@helper
def _gather(panel: Panel, cell: int, batch: Batch, states: Array, scratch: Scratch) -> int:
    """Encode the queries that scan a cell in this round, and return how many do."""
    heads, visitors, start = batch.heads.heads, scratch.visitors, cell * batch.bounds.shape[1]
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
        # The reach may have shrunk since the round began.
        if item(visitors.values, number) <= batch.rounds[-1] * states[query].reach:
            put(visitors.ids, count, query)
            encode_query(panel, cell, batch.heads, query, scratch.encoded, count)
            count += 1
    return count


@kernel
def scan_cells(
    panel: Panel,
    sketches: Sketches,
    batch: Batch,
    collector: Collector,
    scratch: Scratch,
    step: int,
    budget: int,
) -> tuple[int, int]:
    """Go on from `step` until the work passes `budget`; return the next step, or 0, and the work.

    Each round visits every cell, for the queries whose bound on it is within that round's share of
    their reach. Near cells thus come first, and shorten the reach for the others.
    """
    states, cells, rounds = collector.lists.states, len(panel.origins), batch.rounds
    (queries, width), work = collector.queries.shape, 0
    while step < len(rounds) * cells:
        cell, turn = step % cells, step // cells
        for query in range(0 if cell else queries):
            if turn == 0:
                begin(collector, query, query, batch.lengths[query])
            longest = np.inf if turn == len(rounds) - 1 else batch.spans[query]
            scratch.allowed[query] = rounds[turn] * min(states[query].reach, longest)
        count = _gather(panel, cell, batch, states, scratch)
        if count:
            passed = _scan_cell(panel, sketches, cell, count, batch, collector, scratch)
            blocks = panel.first_block[cell + 1] - panel.first_block[cell]
            work += count * blocks * (panel.words.shape[1] + 4) + passed * (width // 8 + 32)
        step += 1
        if work > budget:
            return step, work
    for query in range(queries):
        finish(collector, query, query)
    return 0, work
