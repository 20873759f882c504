"""From a tile to the collector, exactly. `estimates.py` has the same steps for a recall."""

import numpy as np

from fastknn.core.collector import is_too_far, keep_eligible, offer, prefetch_offer, selects_rows
from fastknn.core.shortlist import keep_between, kth_bound
from fastknn.engines.ivf.batch import GIVEN_UP, PICKS, Batch
from fastknn.engines.ivf.candidates import prefetch_refining, refine, release
from fastknn.runtime.jit import subroutine
from fastknn.runtime.records import Record
from fastknn.runtime.simd.memory import item, items_from

_MOST_FETCHED = 32
_REFINED = 4  # Refine codes rule out so many rows in the time that it takes to measure one.


class Bounds(Record):
    """Every row that passes a tile is checked at once."""

    def start(self, query: int) -> None:
        """Prepare for a query."""

    def look_ahead(self, batch: Batch, line: int, start: int, end: int) -> None:
        """Start fetching what `hand_on` will read, unless it first selects among many rows."""
        query, ids = np.int64(item(batch.visitors.ids, line)), batch.tile.passed.ids
        count = end - start if end - start <= min(2 * batch.collector.k, _MOST_FETCHED) else 0
        if len(batch.candidates.row_codes):
            prefetch_refining(batch.candidates, query, items_from(ids, start), count)
        else:
            prefetch_offer(batch.collector, query, query, items_from(ids, start), count)

    def hand_on(self, batch: Batch, line: int, start: int, end: int) -> int:
        """Empty the run start:end of an encoded query, and return how many rows were checked.

        The most promising rows go first, and may rule out the others.
        """
        passed, share, checked, measured = batch.tile.passed, batch.collector.k, 0, 0
        query = np.int64(item(batch.visitors.ids, line))
        if selects_rows(batch.collector):
            end = keep_eligible(batch.collector, query, passed, start, end)
        sample = item(passed.ids, start)
        while end > start:
            cut = kth_bound(passed.values, start, end, share) if end - start > 2 * share else np.inf
            chosen = keep_between(passed, start, end, -np.inf, cut, PICKS) - PICKS
            checked += chosen
            chosen = refine(batch.candidates, batch.collector, query, batch.picks, chosen)
            measured += chosen
            if chosen:
                offer(batch.collector, query, query, batch.picks, chosen)
            limit = batch.limit(line)
            end, share = keep_between(passed, start, end, cut, limit, start), 2 * share
        state, spent = batch.candidates.states[query], measured + (checked - measured) // _REFINED
        state.spent, batch.spent = state.spent + spent, batch.spent + spent
        if spent and state.spent > batch.patience:
            _note_waste(batch, query, sample, spent)
        return checked

    def last_rows(self, batch: Batch, query: int) -> tuple[int, int]:
        """Make the picks what is left to measure. Return their count, and that of rows checked."""
        return release(batch.candidates, query, batch.picks, 0), 0


@subroutine
def _note_waste(batch: Batch, query: int, sample: int, spent: int) -> None:
    """A query has had many checks. Give it up, or count the latest towards a finer scan.

    That would not spare the rows within a radius, or ties: a `sample` row stands for all here.
    """
    collector = batch.collector
    found = item(collector.counts, query) if len(collector.counts) else 0
    needless = batch.candidates.states[query].spent - found
    if needless <= batch.patience or not is_too_far(collector, query, query, sample):
        return
    if batch.gives_up:
        collector.lists.states[query].prune_radius = GIVEN_UP
        batch.given_up = 1
        return
    # Ordinary data has a few hard queries. So one must be very hard, or the batch hard on average.
    over_all = batch.spent - collector.total - len(batch.order) * batch.patience
    if max(needless, over_all) > batch.break_even:
        batch.wasted += spent
