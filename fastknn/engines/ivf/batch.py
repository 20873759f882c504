"""The queries of a scan over cells, and the space that it works in."""

from typing import NamedTuple

from fastknn.core.codecs.codec import SLAB_BLOCKS, Encoded
from fastknn.core.shortlist import SPARE, Shortlist
from fastknn.engines.ivf.refine import Candidates
from fastknn.runtime.arrays import Array
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS

RUN = SLAB_BLOCKS * TILE_ROWS + SPARE  # The length of one query's run of the shortlist.
PICKS = TILE_QUERIES * RUN  # Where its last run starts.


class Batch(NamedTuple):
    heads: Array
    sketches: tuple[Array, Array]  # The rows' by id, empty without a head; and the queries'.
    lengths: Array  # Of the whole points.
    bounds: Array  # (cell, query): how far off its rows are, at least or by a guess. NaN: no scan.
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
    waiting: Candidates
    progress: Array  # How many visits to cells and then answers are done, and their work.
