"""Searching for a prediction's neighbours in batches, so that memory stays bounded."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.sparse import issparse

from fastknn.core.duplicates import link_duplicates
from fastknn.estimators.backends.lookup import Chosen, Lookup
from fastknn.runtime.arrays import Array

BATCH_NEIGHBORS = 2**22  # How many neighbours a prediction holds at a time.
_WIDENING = 4  # How much longer each search is than the last, while its lines end in a tie.
_ALL = slice(None)

Found = tuple[Chosen, Array, Array]  # Some queries, with a line of distances and rows for each.


def nearest_batches(lookup: Lookup, k: int) -> Iterable[Found]:
    """The `k` nearest rows of every query."""
    count, size = len(lookup), BATCH_NEIGHBORS // k or 1
    if count <= size:
        return [(_ALL, *lookup.nearest(k))]
    spans = (slice(start, start + size) for start in range(0, count, size))
    return ((span, *lookup.nearest_to(span, k)) for span in spans)


def tied_batches(lookup: Lookup, k: int) -> Iterator[Found]:
    """Lines that go on past all rows tied at the k-th distance. Short ones come first."""
    waiting, width, most = np.arange(len(lookup)), k + 1, max(k, len(lookup.backend))
    while len(waiting):
        unfinished = []
        part = lookup if len(waiting) == len(lookup) else lookup.part(waiting)
        for span, distances, rows in nearest_batches(part, min(width, most)):
            done = (distances[:, -1] != distances[:, k - 1]) | (width >= most)
            unfinished.append(waiting[span][~done])
            if done.any():
                yield waiting[span][done], distances[done], rows[done]
        waiting, width = np.concatenate(unfinished), _WIDENING * width


def distinct_queries(lookup: Lookup, traits: Sequence[Array]) -> tuple[Array, Array]:
    """One of each set of queries that are equal, also in `traits` and keys; and each query's set.

    Where thousands of rows tie, most queries repeat, and each set is worth answering only once.
    """
    points, count = lookup.points(), len(lookup)
    if issparse(points):
        return np.arange(count), np.arange(count)
    parts = points, *traits, *lookup.keys()
    columns = [np.ascontiguousarray(part).reshape(count, -1) for part in parts]
    higher, highest = link_duplicates(np.hstack([part.view(np.uint8) for part in columns]))
    distinct = np.flatnonzero(higher < 0)
    return distinct, distinct.searchsorted(highest)
