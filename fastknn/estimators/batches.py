"""Searching for a prediction's neighbours in batches, so that memory stays bounded."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.sparse import issparse

from fastknn.core.duplicates import distinct_rows
from fastknn.estimators.backends.filtering import padded
from fastknn.estimators.backends.lookup import Chosen, Lookup
from fastknn.runtime.arrays import Array

BATCH_NEIGHBORS = 2**22  # How many neighbours a prediction holds at a time.
_ALL = slice(None)

Found = tuple[Chosen, Array, Array]  # Some queries, with a line of distances and rows for each.


def nearest_batches(lookup: Lookup, k: int) -> Iterable[Found]:
    """The `k` nearest rows of every query."""
    count, size = len(lookup), BATCH_NEIGHBORS // k or 1
    if count <= size:
        return [(_ALL, *lookup.nearest(k))]
    spans = (slice(start, start + size) for start in range(0, count, size))
    return ((span, *lookup.nearest_to(span, k)) for span in spans)


def radius_batches(
    lookup: Lookup, radii: Array, sort: bool
) -> Iterator[tuple[slice, Array, Array, Array]]:
    """Spans of the queries, each with its flat distances and rows, and their offsets."""
    # The first batch allows for every row being in range; later ones go by the one before.
    start, size = 0, max(1, BATCH_NEIGHBORS // len(lookup.backend))
    while start < len(radii):
        span = slice(start, min(start + size, len(radii)))
        distances, rows, offsets = lookup.part(span).within(radii[span], sort)
        yield span, distances, rows, offsets
        start, size = span.stop, min(16 * size, 1 + size * BATCH_NEIGHBORS // (len(rows) + 1))


def tied_batches(lookup: Lookup, k: int) -> Iterator[Found]:
    """Lines that hold all rows tied at the k-th distance. Without such ties they have k."""
    numbers = np.arange(len(lookup))
    for span, distances, rows in nearest_batches(lookup, k + 1):
        tied = distances[:, k] == distances[:, k - 1]
        if not tied.any():
            yield span, distances[:, :k], rows[:, :k]
            continue
        if not tied.all():
            yield numbers[span][~tied], distances[~tied, :k], rows[~tied, :k]
        # A search by radius is many times faster than one for ever more neighbours.
        queries, radii = numbers[span][tied], distances[tied, k]
        for part, *flat in radius_batches(lookup.part(queries), radii, True):
            yield from _as_lines(queries[part], 2 * k + 2, *flat)


def _as_lines(
    queries: Array, least: int, distances: Array, rows: Array, offsets: Array
) -> Iterator[Found]:
    """Flat neighbours as lines. A line's width depends on its query alone, as its sums must."""
    counts = np.diff(offsets)
    widths = least * 2 ** np.ceil(np.log2(np.maximum(counts / least, 1))).astype(int)
    for width in np.unique(widths):
        lines = np.flatnonzero(widths == width)
        yield queries[lines], *padded(distances, rows, offsets[lines], counts[lines], width)


def distinct_queries(lookup: Lookup, traits: Sequence[Array]) -> tuple[Array, Array]:
    """One of each set of queries that are equal, also in `traits` and keys; and each query's set.

    Where thousands of rows tie, most queries repeat, and each set is worth answering only once.
    """
    points, count = lookup.points(), len(lookup)
    if issparse(points):
        return np.arange(count), np.arange(count)
    parts = points, *traits, *lookup.keys()
    columns = [np.ascontiguousarray(part).reshape(count, -1) for part in parts]
    return distinct_rows(np.hstack([part.view(np.uint8) for part in columns]))
