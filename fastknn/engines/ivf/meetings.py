"""Two groups of rows meet: the hosts are packed, the guests scan them, and each hit serves both.

Both are sorted by depth behind their bisector, so deep guests stop after the first few blocks.
"""

from functools import partial

import numpy as np

from fastknn.core.codecs.codec import Tile
from fastknn.core.codecs.panels import (
    Encode,
    FilterSlab,
    PackBlocks,
    encode_queries,
    filter_slab,
    new_panel,
    new_queries,
    pack_blocks,
)
from fastknn.core.shortlist import NO_LIMIT, new_shortlist
from fastknn.engines.ivf.batch import PICKS
from fastknn.engines.ivf.bisectors import (
    NO_ROWS,
    Groups,
    Side,
    find_axis,
    line_up,
    may_meet,
    measure_depths,
    new_side,
    with_row,
)
from fastknn.engines.ivf.cells import Cells
from fastknn.engines.ivf.hits import Hits, new_hits, post_hits
from fastknn.engines.ivf.inboxes import Inboxes
from fastknn.engines.ivf.scan import scan_cell
from fastknn.runtime.arrays import Array, Array1, Array2, Array3, aligned, padded
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.memory import item, line_of, load8, put, store
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS
from fastknn.runtime.threads import TASK_WORK


class Meeting(Record):
    """One thread's space for one meeting after another."""

    groups: Groups
    inboxes: Inboxes
    hits: Hits
    pack: PackBlocks
    encode: Encode
    filter: FilterSlab
    is_euclidean: bool
    tile_cycles: float  # For one guest and one block.

    axis: Array1[np.float32]
    hosts: Side
    guests: Side
    tile: Tile  # Its panel has one cell, and its ids are places.
    block_points: Array2[np.float32]  # These three are for packing a block.
    block_cell: Array1[np.int64]
    line_codes: Array3[np.float32]
    least: Array2[np.float32]  # The least depth and excess of the hosts from each block on.
    work: Counter = 0

    def limit(self, line: int) -> float:
        radius = item(self.inboxes.prune_radii, item(self.guests.places, line))
        return _tile_value(self, radius) - item(self.tile.queries.terms, line)

    def last_block(self, first: int, lines: int, start: int, stop: int) -> int:
        guests, end = NO_ROWS, start
        for line in range(first, first + lines):
            guests = with_row(guests, self.guests, item(self.guests.places, line))
        while end < stop:
            middle = (end + stop) >> 1
            hosts = item(self.least, 2 * middle), item(self.least, 2 * middle + 1)
            is_needed = may_meet(guests, hosts)
            end, stop = (middle + 1 if is_needed else end), (stop if is_needed else middle)
        self.work += int(lines * (end - start) * self.tile_cycles)
        return end


def new_meeting(cells: Cells, groups: Groups, inboxes: Inboxes) -> Meeting:
    codec, columns = cells.codec, cells.panel.origins.shape[1]
    size = padded(int(np.diff(groups.starts).max()), TILE_ROWS)
    hosts, blocks = new_side(size), size // TILE_ROWS
    panel, terms = new_panel(
        codec,
        cells.prefix.size if cells.prefix else cells.space.width,
        hosts.places.reshape(blocks, TILE_ROWS),
        np.zeros(2, np.int64),
        np.zeros((1, columns), np.float32),
    )
    limits, ends = np.zeros(8, np.float32), np.empty(TILE_QUERIES, np.int64)
    queries, passed = new_queries(codec, size, columns), new_shortlist(PICKS)
    return Meeting(
        groups=groups,
        inboxes=inboxes,
        hits=new_hits(inboxes, cells.refine_codes, codec.is_euclidean),
        pack=partial(pack_blocks, codec),
        encode=partial(encode_queries, codec),
        filter=partial(filter_slab, codec),
        is_euclidean=codec.is_euclidean,
        tile_cycles=cells.block_cycles,
        axis=np.empty(groups.centres.shape[1], np.float32),
        hosts=hosts,
        guests=new_side(size),
        tile=Tile(panel, terms, queries, limits, passed, ends, aligned((size,))),
        block_points=aligned((TILE_ROWS, columns)),
        block_cell=np.zeros(1, np.int64),
        line_codes=codec.new_codes(1, columns),
        least=np.empty((blocks, 2), np.float32),
    )


@helper
def _tile_value(meeting: Meeting, radius: float) -> float:
    return min(radius * abs(radius) if meeting.is_euclidean else radius, NO_LIMIT)


@helper
def _pack_hosts(meeting: Meeting, count: int) -> None:
    tile, hosts, points = meeting.tile, meeting.hosts, meeting.groups.points
    blocks, columns, least = -(-count // TILE_ROWS), meeting.block_points.shape[1], NO_ROWS
    for block in range(blocks - 1, -1, -1):
        for row in range(TILE_ROWS):
            at = block * TILE_ROWS + row
            place = item(hosts.places, min(at, count - 1))
            for j in range(0, columns, 8):
                values = load8(points, place * points.shape[1] + j)
                store(meeting.block_points, row * columns + j, values)
            put(tile.row_limits, at, _tile_value(meeting, item(meeting.inboxes.prune_radii, place)))
            least = with_row(least, hosts, place)
        put(meeting.least, 2 * block, least[0])
        put(meeting.least, 2 * block + 1, least[1])
        meeting.pack(
            tile.panel,
            tile.terms,
            block,
            meeting.block_cell,
            meeting.block_points,
            meeting.line_codes,
        )
    for at in range(count, blocks * TILE_ROWS):
        put(tile.terms.values, at, np.inf)
    put(tile.panel.first_block, 1, blocks)


@helper
def _meet(meeting: Meeting, host: int, guest: int) -> None:
    groups, radii, axis, tile = (
        meeting.groups,
        meeting.inboxes.prune_radii,
        meeting.axis,
        meeting.tile,
    )
    middle = find_axis(groups, host, guest, axis)
    of_hosts = measure_depths(groups, host, axis, 1.0, middle, radii, meeting.hosts)
    of_guests = measure_depths(groups, guest, axis, -1.0, middle, radii, meeting.guests)
    hosts, guests = line_up(meeting.hosts, of_guests), line_up(meeting.guests, of_hosts)
    meeting.work += (meeting.hosts.size + meeting.guests.size) * (len(axis) + 20)
    if not (hosts and guests):
        return
    origin = line_of(tile.panel.origins, 0, tile.queries.columns)
    if meeting.is_euclidean:  # Bytes err the least on short points.
        for j in range(len(axis)):
            put(origin, j, (groups.centres[host, j] + groups.centres[guest, j]) / 2)
    _pack_hosts(meeting, hosts)
    meeting.encode(tile.queries, origin, groups.points, meeting.guests.places, guests)
    if not meeting.is_euclidean:
        for line in range(guests):
            put(tile.queries.terms, line, 0)
    hits = scan_cell(meeting.hits, meeting, 0, guests)
    post_hits(meeting.hits)
    meeting.work += hits * (meeting.hits.refine_codes.shape[1] // 3 + 100)
    meeting.work += (hosts + guests) * 2 * len(origin)


@kernel
def hold_meetings(meeting: Meeting, pairs: Array) -> int:
    """Let pairs of groups meet, and return how many have.

    It stops when the work passes the budget, or the inboxes are due to be measured.
    """
    inboxes, done, meeting.work = meeting.inboxes, 0, 0
    while done < len(pairs) and meeting.work <= TASK_WORK and inboxes.used[0] < inboxes.due_at:
        _meet(meeting, pairs[done, 0], pairs[done, 1])
        done += 1
    return done
