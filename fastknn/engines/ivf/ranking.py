"""From a tile to the collector, exactly. `estimates.py` has the same three steps for a recall."""

import numpy as np

from fastknn.core.collector import keep_eligible, offer, selects_rows
from fastknn.core.shortlist import keep_between, kth_bound
from fastknn.engines.ivf.batch import PICKS, RUN, Batch
from fastknn.engines.ivf.candidates import refine, release
from fastknn.runtime.records import Record
from fastknn.runtime.simd.memory import item


class Bounds(Record):
    """Every row that passes a tile is checked at once."""

    def start(self, query: int) -> None:
        """Prepare for a query."""

    def hand_on(self, batch: Batch, first: int, line: int) -> int:
        """Empty the run of a tile's line, and return how many rows were checked.

        The most promising rows go first, and may rule out the others.
        """
        passed, share, checked = batch.tile.passed, batch.collector.k, 0
        query = np.int64(item(batch.visitors.ids, first + line))
        start, end = line * RUN, item(batch.tile.ends, line)
        if end > start and selects_rows(batch.collector):
            end = keep_eligible(batch.collector, query, passed, start, end)
        while end > start:
            cut = kth_bound(passed.values, start, end, share) if end - start > 2 * share else np.inf
            chosen = keep_between(passed, start, end, -np.inf, cut, PICKS) - PICKS
            checked += chosen
            chosen = refine(batch.candidates, batch.collector, query, batch.picks, chosen)
            if chosen:
                offer(batch.collector, query, query, batch.picks, chosen)
            limit = batch.limit(first + line)
            end, share = keep_between(passed, start, end, cut, limit, start), 2 * share
        return checked

    def last_rows(self, batch: Batch, query: int) -> tuple[int, int]:
        """Make the picks what is left to measure. Return their count, and that of rows checked."""
        return release(batch.candidates, query, batch.picks, 0), 0
