"""The queries of a scan over cells, and the space that it works in."""

import numpy as np

from fastknn.core.codecs.codec import SLAB_BLOCKS, Codec, Tile
from fastknn.core.codecs.panels import Encode, FilterSlab
from fastknn.core.collector import Collector
from fastknn.core.shortlist import SPARE, Shortlist
from fastknn.engines.costs import COSTS
from fastknn.engines.ivf.candidates import Candidates
from fastknn.engines.ivf.origins import Origins
from fastknn.runtime.arrays import Array1, Array2
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.memory import item
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS

RUN = SLAB_BLOCKS * TILE_ROWS + SPARE  # The length of each line's run of rows that passed a tile.
# Tiles take turns on two sets of runs. One more run starts here, for the rows that go on next.
PICKS = 2 * TILE_QUERIES * RUN
NO_KEYS = np.empty((0, 2), np.int32)
GIVEN_UP = -np.inf  # As a prune radius: no row passes, and a finer scan will answer.


def block_cycles(codec: Codec, columns: int) -> float:
    """Of the tile, for one query and one block."""
    return TILE_ROWS * (COSTS.tile_rows + columns * codec.cycles_a_value)


class Batch(Record):
    collector: Collector
    candidates: Candidates
    tile: Tile
    encode: Encode
    filter: FilterSlab
    is_euclidean: bool
    tile_cycles: float  # For one query and one block.
    budget: int  # Of one call, in cycles.

    points: Array2[np.float32]  # What the tile reads: prefixes, or whole points.
    origins: Origins
    # (cell, query): how far off the cell's rows are, at least or by a guess. NaN: no visit is due.
    cell_bounds: Array2[np.float32]
    home_distances: Array1[np.float32]  # They order the cells until the prune radius is shorter.
    order: Array1[np.int64]  # To finish in: queries with one home share rows, which stay in cache.
    rounds: Array1[np.float64]  # Rising shares of the prune radius.

    allowed: Array1[np.float32]  # For each query, the highest cell bound that this round visits.
    visitors: Shortlist  # The queries that visit the current cell.
    picks: Array1[np.int32]  # The ids of the last run.
    cell_keys: Array2[np.int32]  # The least and the greatest key in each cell. Optional.
    gives_up: bool = False  # Whether another search will answer a query that is given up.
    # These two are for one query, in rows measured: see `fallback.py`.
    patience: float = np.inf
    break_even: float = np.inf
    done: Counter = 0  # Visits to cells, and then answers.
    work: Counter = 0
    checked: Counter = 0  # Rows that passed a tile.
    spent: Counter = 0  # What checking them cost, in rows measured,
    wasted: Counter = 0  # and how much of that a finer scan would have spared.
    given_up: Counter = 0  # Not zero if any query was.

    def limit(self, line: int) -> float:
        """The highest value of a tile within the prune radius, for a line of the encoding."""
        query = item(self.visitors.ids, line)
        radius = self.collector.lists.states[query].prune_radius
        if len(self.origins.radii):
            return self.origins.limit(line, query, radius)
        if self.is_euclidean:
            return radius * abs(radius) - item(self.tile.queries.terms, line)  # Keeps `GIVEN_UP`.
        return radius

    def last_block(self, first: int, lines: int, start: int, stop: int) -> int:
        """Where so many lines from `first` may leave the blocks start:stop."""
        return stop
