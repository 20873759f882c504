"""Finding, for each hole, the nearest rows that have a value in its column."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import kernel
from fastknn.runtime.threads import run_spans
from fastknn.search.index import Index
from fastknn.search.request import Request

BATCH_NEIGHBORS = 2**18  # Looked at in one step, for all its holes together.
_LEAST_SHARE = 0.2  # A column with fewer donors than this is always searched alone.


class Donors(NamedTuple):
    """Some holes, each with a line of k donors. A place that no donor fills is at distance NaN."""

    queries: Array
    columns: Array
    distances: Array
    values: Array


def find_donors(
    index: Index, shares: Array, Q: Array, holes: Array, k: int, n_jobs: int | None
) -> Iterator[Donors]:
    """The `k` nearest donors for each place of `Q` that `holes` marks.

    `shares` says how much of each column of the index is filled. One search, with some neighbours
    to spare, serves all the holes of a query. Where too few of those have a column, a second search
    looks among that column's donors alone.
    """
    rows, unserved = index.data, holes.copy()
    common = shares >= _LEAST_SHARE
    share = shares.min(where=common & holes.any(axis=0), initial=1)
    # Enough for nearly all holes, if they fall at random. One more for the query's own row.
    width = min(len(rows), math.ceil((k + 4 * math.sqrt(k * (1 - share))) / share) + 1)
    holes = holes & common
    for batch in _batches(holes.sum(axis=1), width):
        found = index.nearest(Request(Q[batch], n_jobs, name="X"), width)
        donors = _donors_among(rows, batch, holes[batch], *found, min(k, width), n_jobs)
        served = ~np.isnan(donors.distances[:, -1])
        donors.distances[~served] = np.nan
        unserved[donors.queries[served], donors.columns[served]] = False
        yield donors
    for column in np.flatnonzero(unserved.any(axis=0)):
        among = ~np.isnan(rows[:, column])
        for batch in _batches(unserved[:, column], k):
            request = Request(Q[batch], n_jobs, name="X", among=among)
            distances, nearest = index.nearest(request, min(k, int(among.sum())))
            yield Donors(batch, np.full(len(batch), column), distances, rows[nearest, column])


def _donors_among(
    rows: Array, batch: Array, holes: Array, near: Array, found: Array, k: int, n_jobs: int | None
) -> Donors:
    """For the `holes` of a `batch` of queries, from the rows `found` at the distances `near`."""
    lines, columns = np.divmod(np.flatnonzero(holes), holes.shape[1])
    distances, values = np.full((len(lines), k), np.nan), np.zeros((len(lines), k))

    def pick(span: slice) -> None:
        pick_donors(rows, near, found, lines[span], columns[span], distances[span], values[span])

    run_spans(pick, len(lines), 20 * k, n_jobs)
    return Donors(batch[lines], columns, distances, values)


@kernel
def pick_donors(
    rows: Array,
    near: Array,
    found: Array,
    lines: Array,
    columns: Array,
    distances: Array,
    values: Array,
) -> None:
    """For each hole, write the first of the rows on its line that have its column."""
    for hole in range(len(lines)):
        line, count = lines[hole], 0
        for place in range(found.shape[1]):
            value = rows[found[line, place], columns[hole]]
            if count < values.shape[1] and not math.isnan(value):
                distances[hole, count], values[hole, count] = near[line, place], value
                count += 1


def _batches(hole_counts: Array, width: int) -> list[Array]:
    """The queries that have holes, in runs that need about `BATCH_NEIGHBORS` at `width` a hole."""
    queries = np.flatnonzero(hole_counts)
    runs = np.cumsum(hole_counts[queries]) * width // BATCH_NEIGHBORS
    return np.split(queries, np.flatnonzero(np.diff(runs)) + 1) if len(queries) else []
