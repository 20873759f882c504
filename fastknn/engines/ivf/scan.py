"""Scanning k-means cells: each cell once, for all the queries that need it."""

import math
from typing import Any

import numpy as np

from fastknn.core.codecs.codec import (
    SLAB_BLOCKS,
    SLAB_LINES,
    TILE_VALUES,
    Panel,
    Tile,
    encode_query,
    prepare_slab,
    tile_bounds,
    tile_limit,
)
from fastknn.core.collector import Collector, begin, finish
from fastknn.core.margins import UNDERFLOW
from fastknn.core.shortlist import NO_LIMIT, push
from fastknn.engines.ivf.batch import RUN, Batch, Scratch
from fastknn.engines.ivf.ranking import Ranking, hand_on, last_rows
from fastknn.engines.ivf.refine import clear_candidates
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.lanes import bits, lane_numbers, lowest_bit
from fastknn.runtime.simd.memory import item, load8, on_stack, prefetch, put, store
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS, where

_SLAB_WORDS = 3072  # With 64 bytes for each, a slab stays in a core's own cache.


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


@helper
def _scan_cell(
    way: Ranking,
    panel: Panel,
    cell: int,
    count: int,
    batch: Batch,
    collector: Collector,
    scratch: Scratch,
) -> int:
    """Hand on the rows that pass for `count` encoded queries, and count those checked."""
    encoded, states = scratch.encoded, collector.lists.states
    slab, checked = min(max(_SLAB_WORDS // panel.words.shape[1], 1), SLAB_BLOCKS), 0
    for block in range(panel.first_block[cell], panel.first_block[cell + 1], slab):
        blocks = (block, min(block + slab, panel.first_block[cell + 1]))
        for first in range(0, count, TILE_QUERIES):
            lines = min(TILE_QUERIES, count - first)
            for line in range(TILE_QUERIES):
                limit = -np.inf
                if line < lines:
                    reach = states[scratch.visitors.ids[first + line]].prune_radius
                    limit = min(tile_limit(panel.filter, encoded, first + line, reach), NO_LIMIT)
                scratch.limits[line], scratch.ends[line] = limit, line * RUN
            _filter_slab(panel, blocks, first, scratch)
            for line in range(lines):
                checked += hand_on(way, panel, (first, line), batch, collector, scratch)
    return checked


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
        if item(visitors.values, number) <= batch.rounds[-1] * states[query].prune_radius:
            put(visitors.ids, count, query)
            encode_query(panel, cell, batch.heads, query, scratch.encoded, count)
            count += 1
    return count


@helper
def _start_round(turn: int, batch: Batch, collector: Collector, scratch: Scratch) -> None:
    for query in range(len(batch.lengths)):
        if turn == 0:
            begin(collector, query, query, batch.lengths[query])
            clear_candidates(scratch.waiting, query)
        longest = np.inf if turn == len(batch.rounds) - 1 else batch.spans[query]
        reach = collector.lists.states[query].prune_radius
        scratch.allowed[query] = batch.rounds[turn] * min(reach, longest)


@kernel
def scan_cells(
    way: Ranking,
    panel: Panel,
    batch: Batch,
    collector: Collector,
    scratch: Scratch,
    budget: int,
) -> bool:
    """Answer the queries, until the work passes `budget`. Return whether any work is left.

    Each round visits every cell, for the queries whose bound on it is within that round's share of
    their reach. Near cells thus come first, and shorten the reach for the others.
    """
    (queries, width), cells = collector.queries.shape, len(panel.origins)
    visits = len(batch.rounds) * cells
    step, work, columns = scratch.progress[0], 0, panel.origins.shape[1]
    tile_work = 4 + (columns * 5 // 16 if panel.starts.shape[1] else columns)  # For one query.
    while step < visits + queries and work <= budget:
        if step < visits:
            cell, turn = step % cells, step // cells
            if cell == 0:
                _start_round(turn, batch, collector, scratch)
            count = _gather(panel, cell, batch, collector.lists.states, scratch)
            checked = _scan_cell(way, panel, cell, count, batch, collector, scratch)
            blocks = panel.first_block[cell + 1] - panel.first_block[cell]
            work += count * (blocks * tile_work + 2 * columns + 100)
        else:
            query = batch.order[step - visits]
            count, checked = last_rows(way, query, batch, collector, scratch)
            finish(collector, query, query, scratch.picks, count)
            work += count * (width + 100)
        step, work = step + 1, work + checked * (width // 3 + 100)
    scratch.progress[0] = step % (visits + queries)
    scratch.progress[1] += work
    return step < visits + queries
