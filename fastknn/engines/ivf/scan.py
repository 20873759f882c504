"""Scanning cells: each cell once, for all the queries that need it."""

from typing import Any

import numpy as np

from fastknn.core.codecs.codec import SLAB_BLOCKS
from fastknn.core.collector import begin, finish, keys_for
from fastknn.core.keys import may_pass
from fastknn.core.shortlist import NO_LIMIT, push
from fastknn.engines.ivf.batch import RUN, Batch
from fastknn.engines.ivf.estimates import Estimates
from fastknn.engines.ivf.origins import move_to_origin
from fastknn.engines.ivf.ranking import Bounds
from fastknn.runtime.jit import helper, wide_kernel
from fastknn.runtime.simd.lanes import bits, lane_numbers
from fastknn.runtime.simd.masks import each_bit
from fastknn.runtime.simd.memory import item, line_of, load8, on_stack, put, store
from fastknn.runtime.simd.vector import TILE_QUERIES, where

_SLAB_WORDS = 3072  # With 64 bytes for each, a slab stays in a core's own cache.
_LONG_CALL = 6  # Budgets. Ctrl-C is still seen in about a tenth of a second.


@helper
def _run_start(line: int) -> int:
    return line % (2 * TILE_QUERIES) * RUN


@helper
def _filter_lines(batch: Any, first: int, count: int, start: int, stop: int) -> int:
    """Run the tile of the lines from `first`. Return a bit for each that some rows pass for."""
    tile, lines, passing = batch.tile, min(TILE_QUERIES, count - first), 0
    stop, first_run = batch.last_block(first, lines, start, stop), _run_start(first)
    if stop == start:
        return 0
    for line in range(TILE_QUERIES):
        limit = min(batch.limit(first + line), NO_LIMIT) if line < lines else -np.inf
        put(tile.limits, line, limit)
        put(tile.ends, line, first_run + line * RUN)
    batch.filter(tile, first, start, stop)
    for line in range(lines):  # A row's own limit may pass it for a spare line too.
        passing |= int(item(tile.ends, line) > first_run + line * RUN) << line
    return passing


@helper
def scan_cell(ranking: Any, batch: Any, cell: int, count: int) -> int:
    """Hand on the rows that pass for `count` encoded queries, and count those checked.

    A tile's rows wait for the next tile, while memory fetches what their checks will read.
    `batch` is a `Batch` or a `Meeting`.
    """
    tile, ends = batch.tile, on_stack(np.int64, TILE_QUERIES)
    start, stop = item(tile.panel.first_block, cell), item(tile.panel.first_block, cell + 1)
    slab, checked = min(max(_SLAB_WORDS // tile.panel.words.shape[1], 1), SLAB_BLOCKS), 0
    for block in range(start, stop, slab):
        waiting, end = 0, min(block + slab, stop)
        for first in range(0, count + TILE_QUERIES, TILE_QUERIES):
            passing = _filter_lines(batch, first, count, block, end) if first < count else 0
            for place in each_bit(waiting):
                line = first - TILE_QUERIES + place
                checked += ranking.hand_on(batch, line, _run_start(line), item(ends, place))
            for place in each_bit(passing):
                put(ends, place, item(tile.ends, place))
                ranking.look_ahead(batch, first + place, _run_start(first + place), ends[place])
            waiting = passing
    return checked


@helper
def _gather(batch: Batch, cell: int) -> int:
    """Encode the queries that visit a cell in this round, and return how many do."""
    visitors, states, cell_bounds = batch.visitors, batch.collector.lists.states, batch.cell_bounds
    start, listed, count = cell * cell_bounds.shape[1], 0, 0
    for first in range(0, len(batch.allowed), 8):
        bounds = load8(cell_bounds, start + first)
        due = bounds <= load8(batch.allowed, first)
        listed = push(visitors, listed, bounds, lane_numbers() + first, bits(due))
        store(cell_bounds, start + first, where(due, np.nan, bounds))
    share = item(batch.rounds, len(batch.rounds) - 1)
    for number in range(listed):  # Prune radii may have shrunk since the round began.
        query = item(visitors.ids, number)
        put(visitors.ids, count, query)
        visits = item(visitors.values, number) <= share * states[query].prune_radius
        if len(batch.cell_keys):
            least, greatest = item(batch.cell_keys, 2 * cell), item(batch.cell_keys, 2 * cell + 1)
            visits &= may_pass(keys_for(batch.collector, np.int64(query)), least, greatest)
        count += visits
    if len(batch.origins.radii):
        move_to_origin(batch.origins, cell, visitors.ids, count, batch.points)
    queries = batch.tile.queries
    origin = line_of(batch.tile.panel.origins, cell, queries.columns)
    batch.encode(queries, origin, batch.points, visitors.ids, count)
    return count


@helper
def _start_round(ranking: Any, batch: Batch, turn: int) -> None:
    collector, candidates = batch.collector, batch.candidates
    for query in batch.order:
        if turn == 0:
            begin(collector, query, query, item(candidates.lengths, query))
            state = candidates.states[query]
            state.count, state.doubt, state.spent = 0, 0.0, 0
            ranking.start(query)
        longest = np.inf if turn == len(batch.rounds) - 1 else item(batch.home_distances, query)
        radius = collector.lists.states[query].prune_radius
        put(batch.allowed, query, item(batch.rounds, turn) * min(radius, longest))


@wide_kernel
def scan_cells(ranking: Bounds | Estimates, batch: Batch) -> bool:
    """Answer the queries, until the work passes the budget. Return whether any work is left.

    Each round visits every cell, for the queries whose bound on it is within that round's share of
    their prune radius. Near cells thus come first, and shorten the radius for the others.
    """
    first_block, columns = batch.tile.panel.first_block, batch.tile.queries.columns
    cells, width = len(first_block) - 1, batch.collector.queries.shape[1]
    visits, work = len(batch.rounds) * cells, 0
    while batch.done < visits + len(batch.order):
        # Each return runs Python from a cold cache, under the GIL. So few are made, if all is well.
        if work > batch.budget * (1 if batch.wasted else _LONG_CALL):
            break
        if batch.done < visits:
            cell = batch.done % cells
            if cell == 0:
                _start_round(ranking, batch, batch.done // cells)
            count = _gather(batch, cell)
            checked = scan_cell(ranking, batch, cell, count)
            blocks = item(first_block, cell + 1) - item(first_block, cell)
            work += count * (int(blocks * batch.tile_cycles) + 2 * columns + 100)
        else:
            query = item(batch.order, batch.done - visits)
            count, checked = ranking.last_rows(batch, query)
            finish(batch.collector, query, query, batch.picks, count)
            work += count * (width + 100)
        work += checked * (width // 3 + 100)
        batch.done, batch.checked = batch.done + 1, batch.checked + checked
    batch.work += work
    return batch.done < visits + len(batch.order)
