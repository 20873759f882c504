"""Scanning k-means cells: each cell once, for all the queries that need it."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastknn.kernels.collector import Collector, begin, finish, offer
from fastknn.kernels.filters import Encoded, Panel, Points, encode_query, tile_bounds, tile_limit
from fastknn.kernels.jit import Array, helper, kernel
from fastknn.kernels.lanes import bits
from fastknn.kernels.memory import item, load8, put, spread, store_tile
from fastknn.kernels.shortlist import NO_LIMIT, SPARE, Shortlist, keep_between, kth_bound, push
from fastknn.kernels.sketch import Sketches, fetch_sketch, sketch_bound
from fastknn.kernels.space import UNDERFLOW
from fastknn.kernels.vector import TILE_QUERIES, TILE_ROWS

SLAB_BLOCKS = 64  # At most this many blocks are scanned before the limits are tightened.
RUN = SLAB_BLOCKS * TILE_ROWS + SPARE  # The length of one query's run of the shortlist.
_SLAB_WORDS = 3072  # With 64 bytes for each, a slab stays in a core's own cache.


class Effort(NamedTuple):
    """How much of each worst case the filter allows for. Ones make it exact."""

    error: float  # The share of the bytes' error bound.
    rest: float  # The cosine that is assumed between two rests.


class Batch(NamedTuple):
    points: Array  # Whole, for the sketches.
    heads: Points
    lengths: Array  # Of the whole points.
    bounds: Array  # (query, cell): at most the distance to its rows; NaN once it needs no scan.
    spans: Array  # A typical distance, that orders the cells until the reach is shorter.
    rounds: Array  # Rising shares of the reach.
    effort: Effort


class Scratch(NamedTuple):
    queries: Array  # The ones that scan the current cell.
    encoded: Encoded
    shortlist: Shortlist  # A run for the rows that are measured next, then one a line of a tile.
    ends: Array  # Of each line's run.
    limits: Array  # For each line.
    tile: Array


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
    start, stop = blocks
    for block in range(start, stop):
        values = tile_bounds(panel.filter, panel, block, scratch.encoded, first)
        if not bits(values <= spread(scratch.limits, 0, 1)):
            continue
        store_tile(scratch.tile, 0, values, TILE_ROWS)
        for line in range(lines):
            end, limit = item(scratch.ends, line), item(scratch.limits, line)
            for half in range(0, TILE_ROWS, 8):
                some = load8(scratch.tile, line * TILE_ROWS + half)
                ids = load8(panel.ids, block * TILE_ROWS + half)
                end = push(scratch.shortlist, end, some, ids, bits(some <= limit))
            put(scratch.ends, line, end)


@helper
def _sift(
    sketches: Sketches, points: Array, query: int, ids: Array, count: int, reach: float
) -> int:
    """Keep those of the first `count` ids whose sketches are within reach; return how many."""
    kept = 0
    for ahead in range(count + 4):
        if ahead < count:
            fetch_sketch(sketches, item(ids, ahead))
        if ahead >= 4:
            point = item(ids, ahead - 4)
            put(ids, kept, point)
            kept += sketch_bound(sketches, point, points, query) <= reach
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
                limit = np.nan
                if line < lines:
                    reach = states[scratch.queries[first + line]].reach
                    limit = min(tile_limit(panel.filter, encoded, first + line, reach), NO_LIMIT)
                scratch.limits[line], scratch.ends[line] = limit, (line + 1) * RUN
            _filter_slab(panel, blocks, first, lines, scratch)
            for line in range(lines):
                query, share = scratch.queries[first + line], collector.goal.k
                start, end = (line + 1) * RUN, scratch.ends[line]
                passed += end - start
                while end > start:  # The most promising go first, and may rule out the others.
                    cut = np.inf
                    if end - start > 2 * share:
                        cut = kth_bound(shortlist.values, start, end, share)
                    chosen = keep_between(shortlist, start, end, -np.inf, cut, 0)
                    reach = states[query].reach
                    if len(sketches.codes) and reach < np.inf:
                        chosen = _sift(sketches, batch.points, query, shortlist.ids, chosen, reach)
                    offer(collector, query, query, shortlist.ids, chosen)
                    limit = tile_limit(panel.filter, encoded, first + line, states[query].reach)
                    end = keep_between(shortlist, start, end, cut, limit, start)
                    share *= 2
    return passed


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
    queries, work, width = len(batch.lengths), 0, batch.points.shape[1]
    if step == 0:
        for query in range(queries):
            begin(collector, query, query, batch.lengths[query])
    while step < len(rounds) * cells:
        cell, turn, count = step % cells, step // cells, 0
        for query in range(queries):
            at, reach = query * batch.bounds.shape[1] + cell, states[query].reach
            if turn < len(rounds) - 1:
                reach = min(reach, batch.spans[query])
            if item(batch.bounds, at) <= rounds[turn] * reach:
                put(batch.bounds, at, np.nan)
                scratch.queries[count] = query
                encode_query(panel, cell, batch.heads, query, scratch.encoded, count, batch.effort)
                count += 1
        if count:
            passed = _scan_cell(panel, sketches, cell, count, batch, collector, scratch)
            blocks = panel.first_block[cell + 1] - panel.first_block[cell]
            work += count * blocks * (panel.words.shape[1] + 4) + passed * (width // 4 + 32)
        step += 1
        if work > budget:
            return step, work
    for query in range(queries):
        finish(collector, query, query)
    return 0, work
