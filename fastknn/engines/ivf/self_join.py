"""The nearest rows of every row, with one product for each pair in place of two.

First each row searches its own cell, which gives it a prune radius. Then every two cells meet once,
and a pair that passes for either row goes to that row's inbox. Cells meet in waves, the nearest
first. After each wave the inboxes are measured, which shortens the radii for the next.
"""

import math
from collections.abc import Iterator

import numpy as np

from fastknn.core.collector import Collector
from fastknn.core.margins import CLAMP
from fastknn.core.rows import take
from fastknn.core.shortlist import SPARE, new_shortlist
from fastknn.core.source import Source
from fastknn.engines.costs import NEIGHBOUR_CYCLES, measuring_cycles
from fastknn.engines.ivf.batch import GIVEN_UP
from fastknn.engines.ivf.bisectors import Groups
from fastknn.engines.ivf.cells import Cells
from fastknn.engines.ivf.inboxes import CLOSED, END, FINDING, empty_inboxes, new_inboxes
from fastknn.engines.ivf.meetings import Meeting, hold_meetings, new_meeting
from fastknn.engines.ivf.refine_codes import LARGEST_ROW_CODE, largest_query_code
from fastknn.engines.ivf.routing import euclidean_unit
from fastknn.engines.ivf.workspace import ScanWorkspace, largest_scan_batch
from fastknn.runtime.arrays import Array, aligned, padded
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.memory import item, prefetch, put
from fastknn.runtime.simd.vector import TILE_ROWS
from fastknn.runtime.threads import TASK_WORK, checkpoint, run_spans, thread_count

_LONGEST_SPAN = 2048  # Its queries and lists stay in cache.
_GROUP_ROWS = 1024, 4096  # Cells are cut to the first for the threads' sake, the second for cache.
_GROWTH = 3  # Of the cells that a row has met, from one wave to the next.
# A join saves only products. They repay its extra steps if a full scan would take so many cycles,
_LEAST_CYCLES, _LEAST_CYCLES_A_NEIGHBOUR = 15_000, 1000
_LEAST_CELL, _LEAST_CELL_A_NEIGHBOUR = 128, 4  # and if a typical cell has so many rows.
_MOST_CLOSED = 0.5  # Beyond this share of the rows, searching all of them anew is quicker.
_FREE_BYTES = 2**28  # Scratch space may take this, and twice the rows' size, and the answer's.


def repays_joining(cells: Cells, source: Source, k: int) -> bool:
    """Whether a join is possible, faster than a search for each row, and fits in memory."""
    count, space = len(source.rows), cells.space
    if len(source.next_copy) or not (space.metric.is_tight or space.metric.by_direction):
        return False
    if cells.prefix and largest_query_code(space.width) < LARGEST_ROW_CODE:
        return False
    scratch = 4 * padded(cells.panel.origins.shape[1], 16) + FINDING.itemsize * k  # For a row.
    return (
        count / TILE_ROWS * cells.block_cycles >= _LEAST_CYCLES + _LEAST_CYCLES_A_NEIGHBOUR * k
        and 1 < cells.n_cells <= count / (_LEAST_CELL + _LEAST_CELL_A_NEIGHBOUR * k)
        and count * scratch <= _FREE_BYTES + 2 * source.rows.nbytes + 16 * count * k
        and 32 * cells.n_cells**2 <= _FREE_BYTES  # For the order of the meetings.
        and count * k < 2**28  # Findings are numbered in 32 bits.
    )


@kernel
def put_lines(lines: Array, numbers: Array, out: Array) -> None:
    """`out[numbers] = lines`, for which NumPy would hold the GIL."""
    width = out.shape[1]
    for line in range(len(numbers)):
        prefetch(out, item(numbers, min(line + 8, len(numbers) - 1)) * width)
        for j in range(width):
            put(out, item(numbers, line) * width + j, item(lines, line * width + j))


class HomeWorkspace(ScanWorkspace):
    """Scans one given cell for each query. Those that it gives up are left unanswered."""

    def __init__(self, cells: Cells, source: Source, homes: Array, k: int) -> None:
        super().__init__(cells._replace(quantiser=None), source, len(homes), k)
        self._homes = homes

    def _route(self) -> None:
        self._batch.cell_bounds.fill(np.nan)
        self._batch.cell_bounds[self._homes, np.arange(len(self._homes))] = 0

    def _finish(self) -> int:
        self._batch.gives_up = True
        while self._scan():
            checkpoint()
        return self._batch.work

    def mean_checked(self) -> float:
        """How many rows passed the tile for a query."""
        return self._batch.checked / len(self._homes)

    def points_and_lengths(self) -> tuple[Array, Array]:
        """Of the queries, once they have been searched."""
        return self._batch.points[: len(self._homes)], self._lengths[: len(self._homes)]


class SelfJoin:
    """The state of one call. The answers go by row, and all else by place."""

    def __init__(self, cells: Cells, source: Source, k: int, n_jobs: int | None) -> None:
        self._cells, self._source, self._k, self._n_jobs = cells, source, k, n_jobs
        self._threads = thread_count(n_jobs)
        ids, self._group_cells, self._groups = _divide(cells, self._threads)
        in_meetings = 2 * self._threads * int(np.diff(self._groups.starts).max())
        self._inboxes = new_inboxes(ids, k, min(in_meetings, len(ids)))
        self._distances, self._rows = np.empty((len(ids), k)), np.empty((len(ids), k), np.int64)
        self._idle: list[Meeting] = []

    def run(self, leave_out: bool) -> tuple[Array, Array, Array]:
        """As `JoinsItself.self_join`."""
        self._search_homes(leave_out)
        for pairs in _waves(self._cells, self._group_cells):
            if (self._inboxes.prune_radii == CLOSED).mean() > _MOST_CLOSED:
                self._inboxes.prune_radii[:] = CLOSED
                break
            while len(pairs):
                pairs = self._hold(pairs)
                self._measure()
        is_left = np.zeros(len(self._rows), bool)
        is_left[self._inboxes.ids[self._inboxes.prune_radii == CLOSED]] = True
        return self._distances, self._rows, is_left

    def _load(self, collector: Collector, ids: Array, distances: Array, rows: Array) -> None:
        """Make the rows `ids` the queries."""
        self._source.load(collector, take(self._source.rows, ids), "X")
        collector.k, collector.distances, collector.rows = self._k, distances, rows

    def _keep(self, collector: Collector, ids: Array) -> None:
        put_lines(collector.distances.view(np.int64), ids, self._distances.view(np.int64))
        put_lines(collector.rows, ids, self._rows)

    def _search_homes(self, leave_out: bool) -> None:
        cells, inboxes, k = self._cells, self._inboxes, self._k
        homes = self._group_cells.repeat(np.diff(self._groups.starts))

        def search(span: slice) -> None:
            workspace = HomeWorkspace(cells, self._source, homes[span], k)
            collector, ids = workspace.collector, inboxes.ids[span].astype(np.int64)
            self._load(collector, ids, np.empty((len(ids), k)), np.empty((len(ids), k), np.int64))
            if leave_out:
                collector.own = ids
            workspace.search()
            self._keep(collector, ids)
            self._groups.points[span], inboxes.lengths[span] = workspace.points_and_lengths()
            # A row with too few neighbours at home, or only remote ones, would let all others pass.
            # Rows that the tile blurs would fill the space that all inboxes share.
            radii = collector.lists.states["prune_radius"][: len(ids)]
            is_open = (collector.rows[:, -1] >= 0) & (radii > GIVEN_UP) & (radii < CLAMP)
            is_open &= workspace.mean_checked() < inboxes.room
            inboxes.prune_radii[span] = np.where(is_open, radii, CLOSED)

        blocks = len(cells.panel.ids) / cells.n_cells
        cycles = blocks * cells.block_cycles + self._measuring_cycles()
        longest = min(largest_scan_batch(cells, k), _LONGEST_SPAN)
        run_spans(search, len(homes), cycles, self._n_jobs, longest)

    def _hold(self, pairs: Array) -> Array:
        """Let pairs of groups meet until the inboxes are due. Return the pairs that are left."""

        def hold(span: slice) -> Array:
            try:
                meeting = self._idle.pop()
            except IndexError:
                meeting = new_meeting(self._cells, self._groups, self._inboxes)
            waiting = pairs[span]
            while done := hold_meetings(meeting, waiting):
                waiting = waiting[done:]
                checkpoint()
            self._idle.append(meeting)
            return waiting

        size = len(self._rows) / len(self._group_cells)
        cycles = size * size / TILE_ROWS * self._cells.block_cycles
        longest = -(-len(pairs) // (8 * self._threads))  # Meetings differ much in their work.
        return np.concatenate(run_spans(hold, len(pairs), cycles, self._n_jobs, longest))

    def _measure(self) -> None:
        inboxes, cycles = self._inboxes, self._measuring_cycles()
        due = np.flatnonzero((inboxes.heads != END) & (inboxes.prune_radii != CLOSED))

        def measure(span: slice) -> None:
            collector = self._source.collector(self._cells.margins, 1, self._k)
            ids, run = inboxes.ids[due[span]].astype(np.int64), inboxes.room + SPARE
            self._load(collector, ids, self._distances.take(ids, 0), self._rows.take(ids, 0))
            collector.radii = collector.distances[:, -1].copy()
            found = new_shortlist(2 * run)
            empty_inboxes(inboxes, due[span], collector, found, found.ids[run:])
            self._keep(collector, ids)

        longest = min(_LONGEST_SPAN, 1 + int(TASK_WORK / cycles))
        run_spans(measure, len(due), cycles, self._n_jobs, longest)
        inboxes.heads[:], inboxes.counts[:], inboxes.used[:] = END, 0, 0

    def _measuring_cycles(self) -> float:
        """For one row's neighbours."""
        space, k = self._cells.space, self._k
        return measuring_cycles(k, space.width) * space.metric.slowness + NEIGHBOUR_CYCLES * k


def _divide(cells: Cells, threads: int) -> tuple[Array, Array, Groups]:
    """The row in each place, each group's cell, and the groups, with room for their points."""
    panel, quantiser = cells.panel, cells.quantiser
    is_row = cells.bound_terms.values < np.inf
    ids, sizes = panel.ids[is_row], np.add.reduceat(is_row.sum(axis=1), panel.first_block[:-1])
    # A meeting is not interrupted, and a wave must have enough of them for all threads.
    longest = math.sqrt(4 * TASK_WORK * TILE_ROWS / cells.block_cycles)
    parts = -(-sizes // int(min(longest, np.clip(len(ids) / (2 * threads), *_GROUP_ROWS))))
    members = [
        cell[first::step]
        for cell, step in zip(np.split(ids, np.cumsum(sizes[:-1])), parts, strict=True)
        for first in range(step)
    ]
    group_cells = np.arange(cells.n_cells).repeat(parts)
    centres, radii = np.empty((len(members), 0), np.float32), np.zeros(len(members), np.float32)
    if quantiser is not None:
        width = quantiser.centres.shape[1]
        centres = np.zeros((len(members), padded(width, 8)), np.float32)
        centres[:, :width] = quantiser.centres.transpose(0, 2, 1).reshape(-1, width)[group_cells]
        radii = quantiser.radii[group_cells]
    groups = Groups(
        starts=np.cumsum([0, *map(len, members)]),
        points=aligned((len(ids), padded(panel.origins.shape[1], 16))),
        centres=centres,
        radii=radii,
        unit=euclidean_unit(cells.space.metric.norm, centres.shape[1] or 1),
    )
    return np.concatenate(members), group_cells, groups


def _waves(cells: Cells, group_cells: Array) -> Iterator[Array]:
    """Each two groups of different cells, wave by wave."""
    numbers = np.arange(cells.n_cells, dtype=np.int32)
    if cells.quantiser is not None and len(cells.quantiser.gaps):
        ranks = cells.quantiser.gaps.argsort().argsort()
        ranks = np.minimum(ranks, ranks.T)
    else:
        ranks = (numbers + numbers[:, None]) % cells.n_cells + 1  # Each rank pairs all cells off.
    ranks[numbers <= numbers[:, None]] = -1
    start, stop = 0, _GROWTH
    while start <= cells.n_cells:
        yield np.argwhere(((start <= ranks) & (ranks < stop))[group_cells][:, group_cells])
        start, stop = stop, stop * _GROWTH
