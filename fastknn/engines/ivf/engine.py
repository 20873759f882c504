"""The engine that scans cells."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastknn.core.source import Source
from fastknn.engines.ivf.approximate import CellApproximations, Shortcut
from fastknn.engines.ivf.cells import Cells
from fastknn.engines.ivf.self_join import SelfJoin, repays_joining
from fastknn.engines.ivf.workspace import ScanWorkspace, largest_scan_batch, scan_cycles
from fastknn.runtime.arrays import Array
from fastknn.runtime.simd.vector import TILE_ROWS


class IvfEngine(NamedTuple):
    cells: Cells

    @property
    def algorithm(self) -> str:
        return "brute" if self.cells.quantiser is None else "kmeans"

    @property
    def is_scan(self) -> bool:
        return True

    def describe(self) -> str:
        cells = self.cells
        parts = [] if cells.quantiser is None else [f"{cells.n_cells} clusters"]
        if cells.prefix is not None:
            parts.append(f"PCA prefix of {cells.prefix.size}")
        return ", ".join([*parts, f"{cells.codec.name} filter"])

    def renumbered(self, numbers: Array) -> IvfEngine:
        return IvfEngine(self.cells.renumbered(numbers))

    def approximations(self) -> CellApproximations | None:
        quantiser = self.cells.quantiser
        return None if quantiser is None else CellApproximations(self.cells, quantiser)

    def pruned_by(self, least: Array, greatest: Array) -> Shortcut:
        ids, starts = self.cells.panel.ids.ravel(), self.cells.panel.first_block[:-1] * TILE_ROWS
        bounds = np.minimum.reduceat(least[ids], starts), np.maximum.reduceat(greatest[ids], starts)
        return Shortcut(self.cells, partial(ScanWorkspace, cell_keys=np.column_stack(bounds)))

    def self_join(
        self, source: Source, k: int, leave_out: bool, n_jobs: int | None
    ) -> tuple[Array, Array, Array] | None:
        if not repays_joining(self.cells, source, k):
            return None
        return SelfJoin(self.cells, source, k, n_jobs).run(leave_out)

    def query_cycles(self) -> float:
        return scan_cycles(self.cells)

    def largest_batch(self, k: int) -> int:
        return largest_scan_batch(self.cells, k)

    def workspace(self, source: Source, n_queries: int, most_k: int) -> ScanWorkspace:
        return ScanWorkspace(self.cells, source, n_queries, most_k)
