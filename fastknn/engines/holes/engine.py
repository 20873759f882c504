"""The engine for rows with holes, under `nan_euclidean`."""

from typing import NamedTuple

import numpy as np

from fastknn.core.shortlist import new_shortlist
from fastknn.core.source import Source
from fastknn.core.space import Space
from fastknn.engines.costs import COSTS
from fastknn.engines.holes.build import BOXES, Blocks
from fastknn.engines.holes.scan import LINE, Scan, scan_blocks, shortlist_size
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import TASK_WORK, checkpoint

_MOST_LINES = 32
_ROW_CYCLES, _VALUE_CYCLES = 0.3, 0.12


def scanning_cycles(rows: float, width: int) -> float:
    return rows * (_ROW_CYCLES + width * _VALUE_CYCLES)


class HolesEngine(NamedTuple):
    space: Space
    blocks: Blocks

    @property
    def algorithm(self) -> str:
        return "holes"

    @property
    def is_scan(self) -> bool:
        return False  # K-means cannot place rows with holes.

    def describe(self) -> str:
        return f"{len(self.blocks.values)} blocks"

    def renumbered(self, numbers: Array) -> HolesEngine:
        ids = np.where(self.blocks.ids < 0, -1, numbers.take(self.blocks.ids)).astype(np.int32)
        return self._replace(blocks=self.blocks._replace(ids=ids))

    def approximations(self) -> None:
        return None

    def query_cycles(self) -> float:
        return COSTS.scan_queries + scanning_cycles(len(self.blocks.ids), self.space.width)

    def largest_batch(self, k: int) -> int:
        return max(1, min(2**11, 2**21 // self.space.width))

    def workspace(self, source: Source, n_queries: int, most_k: int) -> HolesWorkspace:
        return HolesWorkspace(self, source, n_queries, most_k)


class HolesWorkspace:
    def __init__(self, engine: HolesEngine, source: Source, n_queries: int, most_k: int) -> None:
        self._space, blocks = engine
        width = self._space.width
        self._row_cycles = scanning_cycles(1, width)
        affordable = min(int(4 * TASK_WORK / engine.query_cycles()), 2**18 // most_k)
        lines = max(1, min(_MOST_LINES, n_queries, affordable))
        self.collector = source.collector(self._space.margins, lines, most_k)
        self.collector.is_tight = True  # No norm stands in for the metric, but the means do.
        self._scan = Scan(
            blocks=blocks,
            collector=self.collector,
            points=np.empty((n_queries, width), np.float32),
            lines=np.empty(lines, LINE),
            columns=np.empty((lines, width), np.int32),
            bounds=np.empty((lines, len(blocks.lows) * BOXES), np.float32),
            gaps=np.empty(len(blocks.centres) * BOXES, np.float32),
            shortlist=new_shortlist(lines * shortlist_size(most_k)),
            budget=int(TASK_WORK / self._row_cycles),
        )

    def search(self) -> int:
        scan = self._scan
        self._space.embed_into(self.collector.queries, scan.points)
        scan.done = scan.work = 0
        while scan_blocks(scan):
            checkpoint()
        return int(scan.work * self._row_cycles)
