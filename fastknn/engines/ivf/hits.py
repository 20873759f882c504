"""In a self-join, from a tile to the inboxes: a pair that passes may serve either row, or both."""

import math
from typing import Any

import numpy as np

from fastknn.core.shortlist import Shortlist, new_shortlist
from fastknn.engines.ivf.batch import RUN
from fastknn.engines.ivf.inboxes import Inboxes, post
from fastknn.engines.ivf.refine_codes import refine_distance
from fastknn.runtime.arrays import Array, Array1, Array2
from fastknn.runtime.jit import subroutine
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.memory import item, prefetch_line, put

_ENOUGH = 128
_AHEAD = 6


class Hits(Record):
    """A ranking that gathers pairs, to check them in a loop that waits for no memory."""

    inboxes: Inboxes
    refine_codes: Array2[np.int8]
    is_squared: bool  # Whether the tile's values are.
    guests: Array1[np.int32]  # A place for each pair,
    hosts: Shortlist  # and another, with the tile's value.
    receivers: Array1[np.int32]  # These two are for `post`.
    found: Shortlist
    count: Counter = 0

    def look_ahead(self, meeting: Any, line: int, start: int, end: int) -> None:
        """`post_hits` does so by itself."""

    def hand_on(self, meeting: Any, line: int, start: int, end: int) -> int:
        tile, term = meeting.tile, item(meeting.tile.queries.terms, line)
        for at in range(start, end):
            put(self.guests, self.count, item(meeting.guests.places, line))
            put(self.hosts.ids, self.count, item(tile.passed.ids, at))
            put(self.hosts.values, self.count, item(tile.passed.values, at) + term)
            self.count += 1
        if self.count >= _ENOUGH:
            post_hits(self)
        return end - start


def new_hits(inboxes: Inboxes, refine_codes: Array, is_squared: bool) -> Hits:
    size = _ENOUGH + RUN
    guests, receivers = np.empty(size, np.int32), np.empty(2 * size, np.int32)
    hosts, found = new_shortlist(size), new_shortlist(2 * size)
    return Hits(inboxes, refine_codes, is_squared, guests, hosts, receivers, found)


@subroutine
def post_hits(hits: Hits) -> None:
    """Post each pair to those of its rows whose prune radius it is within."""
    ids, radii, codes, posted = hits.inboxes.ids, hits.inboxes.prune_radii, hits.refine_codes, 0
    for at in range(hits.count):
        guest, host = item(hits.guests, at), item(hits.hosts.ids, at)
        gap: float = np.float64(item(hits.hosts.values, at))
        if len(codes):
            later = min(at + _AHEAD, hits.count - 1)
            prefetch_line(codes, item(ids, item(hits.guests, later)))
            prefetch_line(codes, item(ids, item(hits.hosts.ids, later)))
            square, doubt = refine_distance(codes, item(ids, host), codes, item(ids, guest))
            gap = math.sqrt(square) - doubt
        elif hits.is_squared:
            gap = math.sqrt(max(gap, 0.0))
        for place, other in ((guest, host), (host, guest)):
            put(hits.receivers, posted, place)
            put(hits.found.ids, posted, item(ids, other))
            put(hits.found.values, posted, gap)
            posted += gap <= item(radii, place)
    post(hits.inboxes, hits.receivers, hits.found, posted)
    hits.count = 0
