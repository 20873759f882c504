"""When a scan gives queries up to the finer one, and when that is built."""

from collections.abc import Callable

import numpy as np

from fastknn.core.codecs.choice import codecs_for
from fastknn.core.collector import ANY_COUNT
from fastknn.core.source import Source
from fastknn.engines.costs import building_cycles, measuring_cycles
from fastknn.engines.ivf.batch import GIVEN_UP, Batch, block_cycles
from fastknn.engines.ivf.cells import Cells
from fastknn.engines.ivf.fine import build_fine_cells, scan_finely
from fastknn.runtime.simd.vector import TILE_ROWS
from fastknn.runtime.threads import checkpoint

_USUAL_CHECKS = 50  # For each neighbour,
_LEAST_CHECKS = 10  # and for each of very many, which nearer ones replace in any scan.
# A query is given up once its further checks have cost this share of a finer scan.
_PATIENCE = 0.1


def limits_on_checks(cells: Cells, k: int) -> tuple[float, float]:
    """The *patience* and the *break-even* of one query, in rows measured.

    Past the first, it is given up. Past the second, it has cost more than if it had been.
    """
    metric, width, rows = cells.space.metric, cells.space.width, cells.panel.ids.size
    if not (metric.is_tight or metric.is_euclidean):  # Any filter in another norm lets many pass.
        return np.inf, np.inf
    usual = max(_USUAL_CHECKS * min(k, rows / 1000), _LEAST_CHECKS * k * (k != ANY_COUNT))
    cycles = rows / TILE_ROWS * block_cycles(codecs_for(metric.norm)[-1], width)
    finer = cycles / measuring_cycles(1, width)
    return usual + _PATIENCE * finer, usual + (1 + _PATIENCE) * finer


def scan_to_the_end(scan: Callable[[], bool], batch: Batch, cells: Cells, source: Source) -> int:
    """Call `scan` until it ends, answer what it gives up, and return about how many cycles."""
    batch.gives_up = source.fallback.structure is not None
    while scan():
        checkpoint()
        _charge_waste(batch, cells, source)
    _charge_waste(batch, cells, source)
    if not batch.given_up:
        return batch.work
    queries = np.flatnonzero(batch.collector.lists.states["prune_radius"] == GIVEN_UP)
    return batch.work + scan_finely(source.fallback.structure, batch, queries)


def _charge_waste(batch: Batch, cells: Cells, source: Source) -> None:
    """Build the finer cells, if the checks that were wasted so far repay that."""
    if not batch.wasted:
        return
    space, ids = cells.space, cells.panel.ids
    finer = source.fallback.repaid(
        measuring_cycles(batch.wasted, space.width),
        building_cycles(ids.size, space.width),
        lambda: build_fine_cells(space, source.rows, ids),
    )
    batch.wasted, batch.gives_up = 0, finer is not None
