"""The two ways from a tile to the collector: by bounds, which is exact, or by estimates."""

from typing import Any, NamedTuple

import numpy as np

from fastknn.core.codecs.codec import Panel, tile_limit
from fastknn.core.collector import Collector, begin, offer
from fastknn.core.shortlist import keep_between, kth_bound
from fastknn.engines.ivf.batch import PICKS, RUN, Batch, Scratch
from fastknn.engines.ivf.estimates import nominate
from fastknn.engines.ivf.refine import narrow, refine, release
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, variants


class Bounds(NamedTuple):
    """Every row that passes a tile is checked at once."""


class Estimates(NamedTuple):
    """Rows are only ranked, as in `estimate.py`, until the scan ends."""

    margin: float  # As a share of what an estimate leaves unsure, which is the sum of:
    rests: Array  # the squared length of the part of the query that is not read,
    blur: float  # and, for the bytes' error, this share of its squared length in the cell.


Ranking = Bounds | Estimates


@helper
def _sift_picks(
    batch: Batch, collector: Collector, scratch: Scratch, query: int, count: int
) -> int:
    if not len(batch.sketches[0]):
        return count
    own = (query, batch.lengths[query])
    return refine(batch.sketches, scratch.waiting, collector, own, scratch.picks, count)


def _offer_run(
    way: Bounds, panel: Panel, place: Any, batch: Batch, collector: Collector, scratch: Scratch
) -> int:
    """The most promising rows go first, and may rule out the others."""
    (first, line), shortlist, share, checked = place, scratch.shortlist, collector.goal.k, 0
    query, start, end = np.int64(scratch.visitors.ids[first + line]), line * RUN, scratch.ends[line]
    while end > start:
        cut = kth_bound(shortlist.values, start, end, share) if end - start > 2 * share else np.inf
        chosen = keep_between(shortlist, start, end, -np.inf, cut, PICKS) - PICKS
        checked += chosen
        chosen = _sift_picks(batch, collector, scratch, query, chosen)
        if chosen:
            offer(collector, query, query, scratch.picks, chosen)
        reach = collector.lists.states[query].prune_radius
        limit = tile_limit(panel.filter, scratch.encoded, first + line, reach)
        end, share = keep_between(shortlist, start, end, cut, limit, start), 2 * share
    return checked


def _nominate_run(
    way: Estimates, panel: Panel, place: Any, batch: Batch, collector: Collector, scratch: Scratch
) -> int:
    first, line = place
    if scratch.ends[line] > line * RUN:
        query = np.int64(scratch.visitors.ids[first + line])
        square = scratch.encoded.squares[first + line]
        margin = way.margin * (way.rests[query] + way.blur * square)
        found = (scratch.shortlist, line * RUN, scratch.ends[line])
        nominate(scratch.waiting, collector, (query, margin), found, square)
    return 0


def _waiting_rows(
    way: Bounds, query: int, batch: Batch, collector: Collector, scratch: Scratch
) -> tuple[int, int]:
    return release(scratch.waiting, query, scratch.picks, 0), 0


def _best_candidates(
    way: Estimates, query: int, batch: Batch, collector: Collector, scratch: Scratch
) -> tuple[int, int]:
    checked, length = release(scratch.waiting, query, scratch.picks, 0), batch.lengths[query]
    begin(collector, query, query, length)  # The reach was only an estimate.
    count = _sift_picks(batch, collector, scratch, query, checked)
    narrow(scratch.waiting, collector, (query, length))  # Fewer rows give a closer k-th.
    return release(scratch.waiting, query, scratch.picks, count), checked - count


# Empty the run of a tile's line, and return how many rows were checked.
hand_on = variants({Bounds: _offer_run, Estimates: _nominate_run})
# Make the picks what is left to measure for a query. Return their count, and that of rows checked.
last_rows = variants({Bounds: _waiting_rows, Estimates: _best_candidates})
